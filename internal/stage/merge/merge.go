// Package merge joins two edited versions of a text, line by line.
//
// It decides as git merge-file does: changes that overlap or touch conflict,
// unless they are the same. Lines are compared as bytes, ends included, so no
// byte is added or converted. Where repeated lines let a change be read in
// several ways, it may read it differently from git.
package merge

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxSize is the largest version that Text takes.
const MaxSize = 8 << 20

const maxLines = 1 << 18

var (
	// ErrNotText means that a version has a zero byte.
	ErrNotText = errors.New("it is not text")
	// ErrTooLarge means that a version has too many bytes or lines.
	ErrTooLarge = errors.New("it is too large to merge")
)

// Lines is a range of lines, counted from 1.
type Lines struct{ First, Last int }

// A Conflict lists the lines of our version that theirs changes in another way.
type Conflict []Lines

func (c Conflict) Error() string {
	const most = 5
	var ranges []string
	for _, l := range c[:min(len(c), most)] {
		if l.First == l.Last {
			ranges = append(ranges, fmt.Sprint(l.First))
		} else {
			ranges = append(ranges, fmt.Sprintf("%d-%d", l.First, l.Last))
		}
	}
	if len(c) > most {
		ranges = append(ranges, "and more")
	}
	if len(c) == 1 && c[0].First == c[0].Last {
		return "both versions change line " + ranges[0]
	}
	return "both versions change lines " + strings.Join(ranges, ", ")
}

// Text returns base with the changes of both sides. The error is a Conflict if they cannot be joined.
func Text(base, ours, theirs []byte) ([]byte, error) {
	var lines [3][]string
	for i, text := range [][]byte{base, ours, theirs} {
		if bytes.IndexByte(text, 0) >= 0 {
			return nil, ErrNotText
		} else if len(text) > MaxSize || bytes.Count(text, []byte{'\n'}) > maxLines {
			return nil, ErrTooLarge
		}
		lines[i] = slices.Collect(strings.Lines(string(text)))
	}
	a, b := &side{lines: lines[1], hunks: diff(lines[0], lines[1])}, &side{lines: lines[2], hunks: diff(lines[0], lines[2])}
	var merged []string
	var conflict Conflict
	done := 0
	for len(a.hunks)+len(b.hunks) > 0 {
		start := min(a.next(), b.next())
		end, fromA, fromB := start, start+a.shift, start+b.shift
		for a.take(&end) || b.take(&end) {
		}
		was, mine, other := lines[0][start:end], a.lines[fromA:end+a.shift], b.lines[fromB:end+b.shift]
		switch {
		case slices.Equal(mine, was):
			mine = other
		case !slices.Equal(other, was) && !slices.Equal(other, mine):
			first := min(fromA+1, max(len(a.lines), 1))
			conflict = append(conflict, Lines{first, max(first, fromA+len(mine))})
		}
		merged, done = append(append(merged, lines[0][done:start]...), mine...), end
	}
	if conflict != nil {
		return nil, conflict
	}
	return []byte(strings.Join(append(merged, lines[0][done:]...), "")), nil
}

// side is one edited version, with the hunks that are yet to be merged.
type side struct {
	lines []string
	hunks []hunk
	shift int // how many lines the earlier hunks have added
}

func (s *side) next() int {
	if len(s.hunks) == 0 {
		return maxLines + 2
	}
	return s.hunks[0].Start
}

// take consumes the next hunk if it touches a region of the base, and moves the region's end past it.
func (s *side) take(end *int) bool {
	if s.next() > *end {
		return false
	}
	h := s.hunks[0]
	s.hunks, s.shift, *end = s.hunks[1:], h.ReplEnd-h.End, max(*end, h.End)
	return true
}
