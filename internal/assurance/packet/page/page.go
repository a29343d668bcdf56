// Package page lays a packet out as HTML and as Markdown. Each text that it is given may hold anything, and stays text.
package page

import "github.com/cordon-run/cordon/internal/assurance/certify"

// A Document is a packet as a person reads it.
type Document struct {
	Workload, Revision, Date string
	Fictional                bool
	Claims                   []Claim
	Next                     *Claim // the first that does not hold
	Parts                    []Part
}

// A Claim is one of the four, whether it holds or not.
type Claim struct {
	Name, Meaning string
	Holds         bool
	Lacks         []string
}

// A Part is a heading, and whichever of the rest it has, in this order.
type Part struct {
	Title, Intro string
	Minor        bool
	Half         string // "observed" or "word", if it opens that half of the page
	Map          *ZoneMap
	Timeline     *Timeline
	Facts        [][2]string
	Head         []string
	Rows         [][]Cell
	Items        []string
}

// A Cell has a status, a text or both. Note is smaller, and Code is a name to search for.
type Cell struct {
	Status           certify.Status
	Text, Note, Code string
}
