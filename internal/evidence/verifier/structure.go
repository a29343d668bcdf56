// Package verifier turns what was seen of a result into a verdict.
//
// The structural check reads only the result's list of entries. A program's
// verdict is its exit status: Cordon vouches for which program ran on which
// bytes, and not for whether it asks the right question.
package verifier

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// StructureName is the name of the structural check in receipts.
const StructureName = "structure"

const (
	defaultSize    = 64 << 30
	defaultEntries = 2_000_000
	maxListed      = 20
	maxLinkHops    = 40
)

// MaxSize returns how many bytes a result may have.
func MaxSize(limits contract.Limits) int64 { return cmp.Or(limits.ResultSize, defaultSize) }

// A Finding is a verdict with its reasons.
type Finding struct {
	Verdict string
	Reasons []string
}

// A Result is what would be promoted.
type Result struct {
	Entries  []proof.Entry
	TooLarge bool     // so its entries were not listed
	Special  []string // what the run made that cannot be carried
	Whole    bool     // nothing may be left out, because a verifier or a destination takes it as one piece
	Product  string   // the name that it is published under, if it is
}

// Structure checks a result's size, entries, special files and links.
func Structure(r Result, limits contract.Limits) Finding {
	f := Finding{Verdict: proof.Accept}
	note := func(rejects bool, format string, args ...any) {
		if rejects {
			f.Verdict = proof.Reject
		}
		if len(f.Reasons) < maxListed {
			f.Reasons = append(f.Reasons, fmt.Sprintf(format, args...))
		} else if len(f.Reasons) == maxListed {
			f.Reasons = append(f.Reasons, "and more")
		}
	}
	var size int64
	for _, e := range r.Entries {
		size += e.Size
	}
	if r.TooLarge || size > MaxSize(limits) {
		note(true, "the result has more than %d bytes, which is limits.result_size", MaxSize(limits))
	}
	if most := cmp.Or(limits.ResultEntries, defaultEntries); len(r.Entries) > most {
		note(true, "the result has %d entries, and limits.result_entries is %d", len(r.Entries), most)
	}
	for _, special := range r.Special {
		note(r.Whole, "%.300s", special)
	}
	for _, link := range leavingLinks(r) {
		note(r.Product != "", "the link %.200q points outside, to %.200q", link.Path, link.Target)
	}
	return f
}

func leavingLinks(r Result) (leaving []proof.Entry) {
	links := map[string]string{}
	for _, e := range r.Entries {
		if e.Type == "link" {
			links[e.Path] = e.Target
		}
	}
	for _, e := range r.Entries {
		if e.Type != "link" {
			continue
		}
		if end, ok := follow(e.Path, links); !ok || r.Product != "" && (len(end) == 0 || end[0] != r.Product) {
			leaving = append(leaving, e)
		}
	}
	return leaving
}

// follow resolves a path as the kernel would, since ".." after a link is not
// where it seems to be. It fails once the path is above the top.
func follow(name string, links map[string]string) (at []string, inside bool) {
	for rest, hops := strings.Split(name, "/"), 0; len(rest) > 0; {
		part := rest[0]
		rest = rest[1:]
		switch {
		case part == "" || part == ".":
		case part == ".." && len(at) == 0:
			return nil, false
		case part == "..":
			at = at[:len(at)-1]
		default:
			target, isLink := links[path.Join(path.Join(at...), part)]
			if !isLink {
				at = append(at, part)
			} else {
				hops++
				if hops > maxLinkHops || path.IsAbs(target) {
					return nil, false
				} else {
					rest = slices.Concat(strings.Split(target, "/"), rest)
				}
			}
		}
	}
	return at, true
}
