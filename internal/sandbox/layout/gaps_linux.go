package layout

import (
	"fmt"
	"slices"
)

// A Gap is something of the user's set-up that a run lacks.
type Gap struct {
	Text   string // what it is, and what brings it in
	Breaks bool   // commands fail for it; otherwise a tool falls back on its default
}

func (l *Layout) addGap(text string, breaks bool) {
	if gap := (Gap{text, breaks}); !slices.Contains(l.Gaps, gap) {
		l.Gaps = append(l.Gaps, gap)
	}
}

// lack adds a gap for a path, with the grant that shows it, if there can be one.
func (l *Layout) lack(path, what string, breaks bool) {
	real, _ := Follow(path)
	if why := l.forbidden(real); why != "" {
		l.addGap(fmt.Sprintf("%s; no contract can show %s, which %s", what, path, why), breaks)
		return
	}
	l.addGap(fmt.Sprintf("%s; to show it, add to the contract: files: {read: [%q]}", what, path), breaks)
}
