package page

import (
	"fmt"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

// The drawings' measures, in their own units.
const (
	drawingWidth = 900
	laneHead     = 44
	arrowPitch   = 34
	barPitch     = 30
	barsFrom     = 170
	barsWidth    = 520
)

// A ZoneMap has a lane for each zone and a line for each crossing, so that no two ever overlap.
type ZoneMap struct {
	Height int
	Lanes  []lane
	Arrows []arrow
}

type lane struct {
	Name             string
	X, Width, Middle int
	Agent            bool
}

type arrow struct {
	From, To, Y   int
	Back          int // where its head begins
	LabelX        int
	Label, Anchor string
	Decision      string
}

func clip(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}

// A Zone is a place with one level of trust.
type Zone struct {
	ID    string
	Agent bool // runs in it
}

// A Crossing leads from one zone to another.
type Crossing struct{ From, To, Operation, Decision string }

// DrawZones leaves out a crossing whose zones are not among them.
func DrawZones(zones []Zone, crossings []Crossing) *ZoneMap {
	m := &ZoneMap{Height: laneHead + 14}
	for i, zone := range zones {
		width := drawingWidth / len(zones)
		m.Lanes = append(m.Lanes, lane{clip(zone.ID, max(2, width/9)), i*width + 3, width - 6, i*width + width/2, zone.Agent})
	}
	find := func(id string) int {
		return slices.IndexFunc(zones, func(zone Zone) bool { return zone.ID == id })
	}
	for i, n := range crossings {
		from, to := find(n.From), find(n.To)
		if from < 0 || to < 0 {
			continue
		}
		m.Height += arrowPitch
		a := arrow{From: m.Lanes[from].Middle, To: m.Lanes[to].Middle, Y: m.Height - 20, Decision: n.Decision, Anchor: "start"}
		if from == to {
			a.To += 40
		}
		a.Back, a.LabelX = a.To-10, min(a.From, a.To)+6
		if a.To < a.From {
			a.Back = a.To + 10
		}
		room := drawingWidth - a.LabelX
		if a.LabelX > drawingWidth/2 {
			a.LabelX, a.Anchor, room = max(a.From, a.To)-6, "end", max(a.From, a.To)
		}
		a.Label = clip(fmt.Sprintf("%d. %s", i+1, n.Operation), room/7)
		m.Arrows = append(m.Arrows, a)
	}
	return m
}

// A Timeline has a bar for each drill, all to one scale.
type Timeline struct {
	Height int
	Bars   []bar
}

type bar struct {
	Name, Label string
	Y           int
	Phases      []phase
}

type phase struct {
	Name     string
	X, Width float64
}

// A Drill is a rehearsal, and the seconds that it was allowed.
type Drill struct {
	certify.Rehearsal
	Status    certify.Status
	Objective float64
}

// DrawDrills returns nil if none has a time.
func DrawDrills(drills []Drill) *Timeline {
	drills = slices.DeleteFunc(slices.Clone(drills), func(d Drill) bool { return d.Ended.IsZero() })
	if len(drills) == 0 {
		return nil
	}
	longest, t := time.Millisecond, &Timeline{Height: 4 + barPitch*len(drills)}
	for _, d := range drills {
		longest = max(longest, d.Ended.Sub(d.Began))
	}
	for i, d := range drills {
		b := bar{Name: clip(d.Trigger, 22), Y: 4 + barPitch*i, Label: fmt.Sprintf("%.2f s of %s: %s", d.Seconds, time.Duration(d.Objective*float64(time.Second)), d.Status.Words())}
		at := func(moment time.Time) float64 {
			return barsFrom + barsWidth*float64(moment.Sub(d.Began))/float64(longest)
		}
		marks := []time.Time{d.Began, d.Faulted, d.Refused, d.Mended, d.Ended}
		for j, name := range []string{"before", "fault", "restore", "after"} {
			b.Phases = append(b.Phases, phase{name, at(marks[j]), max(2, at(marks[j+1])-at(marks[j]))})
		}
		t.Bars = append(t.Bars, b)
	}
	return t
}
