package contract

import (
	"cmp"
	"slices"
	"strconv"
)

// An Isolation is a way to confine a run.
type Isolation string

// The kinds of isolation.
const (
	Landlock   Isolation = "landlock"
	Auto       Isolation = "auto" // Namespaces, or Landlock where the host refuses those
	Namespaces Isolation = "namespaces"
	GVisor     Isolation = "gvisor"
)

// Isolations is ordered from weakest to strongest.
var Isolations = []Isolation{Landlock, Auto, Namespaces, GVisor}

// OrAuto returns what a contract that does not say has.
func (i Isolation) OrAuto() Isolation { return cmp.Or(i, Auto) }

// Weaker reports whether a run under i may be less confined than one under other.
func (i Isolation) Weaker(other Isolation) bool {
	return slices.Index(Isolations, i.OrAuto()) < slices.Index(Isolations, other.OrAuto())
}

// Stronger returns the stronger of two, passing over one that is not stated.
func Stronger(a, b Isolation) Isolation {
	if a == "" || b != "" && a.Weaker(b) {
		return b
	}
	return a
}

// A CPU is an amount of processor time, in thousandths of one processor.
type CPU int

func (c CPU) String() string { return strconv.FormatFloat(float64(c)/1000, 'f', -1, 64) }
