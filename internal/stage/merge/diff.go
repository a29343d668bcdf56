package merge

import (
	"slices"
	"sort"

	"github.com/aymanbagabas/go-udiff/lcs"
)

type hunk = lcs.Diff

// exact is about how many changed lines the library finds before it settles for one large hunk.
const exact = 90

func diff(a, b []string) []hunk {
	hunks, changed := between(a, b, pair{}, pair{len(a), len(b)}), 0
	for _, h := range hunks {
		changed += h.End - h.Start + h.ReplEnd - h.ReplStart
	}
	if changed > exact {
		hunks = nil
		from := pair{}
		for _, to := range append(anchors(a, b), pair{len(a), len(b)}) {
			hunks, from = append(hunks, between(a, b, from, to)...), pair{to.a + 1, to.b + 1}
		}
	}
	return slide(a, b, hunks)
}

// pair is a position in each of two texts.
type pair struct{ a, b int }

func between(a, b []string, from, to pair) []hunk {
	for from.a < to.a && from.b < to.b && a[from.a] == b[from.b] {
		from = pair{from.a + 1, from.b + 1}
	}
	for from.a < to.a && from.b < to.b && a[to.a-1] == b[to.b-1] {
		to = pair{to.a - 1, to.b - 1}
	}
	if from == to {
		return nil
	}
	hunks := lcs.DiffLines(a[from.a:to.a], b[from.b:to.b])
	for i, h := range hunks {
		hunks[i] = hunk{Start: h.Start + from.a, End: h.End + from.a, ReplStart: h.ReplStart + from.b, ReplEnd: h.ReplEnd + from.b}
	}
	return hunks
}

// anchors returns the longest run, in the order of both texts, of lines that each has once.
func anchors(a, b []string) []pair {
	counts, inB := map[string]pair{}, map[string]int{}
	for _, line := range a {
		counts[line] = pair{counts[line].a + 1, 0}
	}
	for i, line := range b {
		counts[line], inB[line] = pair{counts[line].a, counts[line].b + 1}, i
	}
	type link struct {
		pair
		before *link
	}
	ends := []*link{nil} // by length
	for i, line := range a {
		if counts[line] == (pair{1, 1}) {
			n := sort.Search(len(ends)-1, func(n int) bool { return ends[n+1].b > inB[line] })
			ends = slices.Replace(ends, n+1, min(n+2, len(ends)), &link{pair{i, inB[line]}, ends[n]})
		}
	}
	var run []pair
	for l := ends[len(ends)-1]; l != nil; l = l.before {
		run = append(run, l.pair)
	}
	slices.Reverse(run)
	return run
}

// slide gives an insertion or a deletion among repeated lines one place, as git does: against
// another hunk if it can reach one, else as late as it can go. So the same change is seen as the same.
func slide(a, b []string, hunks []hunk) (slid []hunk) {
	by := func(h hunk, n int) hunk {
		return hunk{Start: h.Start + n, End: h.End + n, ReplStart: h.ReplStart + n, ReplEnd: h.ReplEnd + n}
	}
	slides := func(h hunk) bool { // by one line, to later
		return h.Start == h.End && b[h.ReplStart] == b[h.ReplEnd] || h.ReplStart == h.ReplEnd && a[h.Start] == a[h.End]
	}
	for i, h := range hunks {
		last, floor, ceiling := len(slid)-1, 0, len(a)
		if last >= 0 {
			floor = slid[last].End
		}
		if i+1 < len(hunks) {
			ceiling = hunks[i+1].Start
		}
		for h.Start > floor && slides(by(h, -1)) {
			h = by(h, -1)
		}
		if last >= 0 && h.Start == floor {
			h.Start, h.ReplStart, slid = slid[last].Start, slid[last].ReplStart, slid[:last]
		}
		for h.End < ceiling && slides(h) {
			h = by(h, 1)
		}
		slid = append(slid, h)
	}
	return slid
}
