package packet

import (
	"fmt"
	"slices"
	"time"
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

// A zoneMap has a lane for each zone and a line for each crossing, so that no two ever overlap.
type zoneMap struct {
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

func (p *Packet) zoneMap() *zoneMap {
	zones, crossings := p.records[Boundary].rows("zones"), p.records[Boundary].rows("crossings")
	m := &zoneMap{Height: laneHead + 14}
	for i, zone := range zones {
		width := drawingWidth / len(zones)
		m.Lanes = append(m.Lanes, lane{clip(zone.at("id"), max(2, width/9)), i*width + 3, width - 6, i*width + width/2, zone.at("kind") == "execution"})
	}
	find := func(id string) int {
		return slices.IndexFunc(zones, func(zone *node) bool { return zone.at("id") == id })
	}
	for i, n := range crossings {
		from, to := find(n.at("from")), find(n.at("to"))
		if from < 0 || to < 0 {
			continue
		}
		m.Height += arrowPitch
		a := arrow{From: m.Lanes[from].Middle, To: m.Lanes[to].Middle, Y: m.Height - 20, Decision: p.decisionOf(n), Anchor: "start"}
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
		a.Label = clip(fmt.Sprintf("%d. %s", i+1, n.at("operation")), room/7)
		m.Arrows = append(m.Arrows, a)
	}
	return m
}

// A timeline has a bar for each drill, all to one scale.
type timeline struct {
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

func timelineOf(drills []Drill) *timeline {
	drills = slices.DeleteFunc(slices.Clone(drills), func(d Drill) bool { return d.Ended.IsZero() })
	if len(drills) == 0 {
		return nil
	}
	longest, t := time.Millisecond, &timeline{Height: 4 + barPitch*len(drills)}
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
