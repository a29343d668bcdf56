package diff

import (
	"cmp"
	"hash/maphash"
	"path"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// Bounds on the search for similar files. What lies beyond them is shown as deleted and added.
const (
	similarPercent = 50
	maxSimilarRead = 32 << 20   // bytes of each side
	maxSimilarWork = 30_000_000 // lines compared
	maxSimilarKept = 100_000    // pairs
)

type rename struct {
	from, to *fileChange
	percent  int
}

// findRenames pairs deleted files with added ones.
func (p patcher) findRenames(entries []*fileChange) {
	var gone, made []*fileChange
	for _, e := range entries {
		switch {
		case e.Role != stage.RoleWork:
		case e.from.IsLeaf() && !e.to.Exists():
			gone = append(gone, e)
		case e.to.IsLeaf() && !e.from.Exists():
			made = append(made, e)
		}
	}
	paired := func(e *fileChange) bool { return e.pair != nil }
	anyName := func(string) string { return "" }
	for _, find := range []func(gone, made []*fileChange) []rename{identical(path.Base), identical(anyName), p.similar} {
		gone, made = slices.DeleteFunc(gone, paired), slices.DeleteFunc(made, paired)
		if len(gone) == 0 || len(made) == 0 {
			break
		}
		found := find(gone, made)
		for i, r := range found {
			// One line of a list must not stand for two changes that apply treats differently.
			if !paired(r.from) && !paired(r.to) && (r.from.Held == "") == (r.to.Held == "") && r.from.Pending() == r.to.Pending() {
				r.from.pair, r.to.pair = &found[i], &found[i]
			}
		}
	}
}

func (r rename) rank() int {
	if path.Base(r.from.Path) == path.Base(r.to.Path) {
		return 2*r.percent + 1
	}
	return 2 * r.percent
}

// identical returns a search for files that have the same content, and of whose paths name says the same.
func identical(name func(path string) string) func(gone, made []*fileChange) []rename {
	type key struct {
		digest       content.Digest
		target, name string
	}
	return func(gone, made []*fileChange) []rename {
		sources := make(map[key][]*fileChange, len(gone))
		for _, e := range gone {
			if e.from.Type == manifest.Link || e.from.Readable() && e.from.Size > 0 {
				k := key{e.from.Digest, e.from.Target, name(e.Path)}
				sources[k] = append(sources[k], e)
			}
		}
		found := make([]rename, 0, min(len(gone), len(made)))
		for _, e := range made {
			k := key{e.to.Digest, e.to.Target, name(e.Path)}
			if same := sources[k]; len(same) > 0 {
				found, sources[k] = append(found, rename{same[0], e, 100}), same[1:]
			}
		}
		return found
	}
}

// A fingerprint is a text's lines, sorted by their hashes.
type fingerprint struct {
	entry *fileChange
	size  int
	lines []hashedLine
}

type hashedLine struct {
	hash uint64
	size int
}

func (p patcher) fingerprints(entries []*fileChange, seed maphash.Seed) (all []fingerprint) {
	budget := int64(maxSimilarRead)
	for _, e := range entries {
		size := e.from.Size + e.to.Size // one of them is absent
		if size == 0 || size > min(stage.MaxTextSize, budget) {
			continue
		}
		budget -= size
		before, after, done, err := p.sides(e, e)
		done()
		if err != nil || !before.IsText || !after.IsText {
			continue
		}
		f := fingerprint{entry: e, size: int(size)}
		for line := range strings.Lines(before.Text + after.Text) {
			f.lines = append(f.lines, hashedLine{maphash.String(seed, line), len(line)})
		}
		slices.SortFunc(f.lines, func(a, b hashedLine) int { return cmp.Compare(a.hash, b.hash) })
		all = append(all, f)
	}
	return all
}

// similar returns the best pairs first. It tries files of the same name first, so that a moved folder costs little.
func (p patcher) similar(gone, made []*fileChange) (found []rename) {
	seed, work := maphash.MakeSeed(), 0
	sources, named := p.fingerprints(gone, seed), map[string][]fingerprint{}
	if len(sources) == 0 {
		return nil
	}
	for _, from := range sources {
		name := path.Base(from.entry.Path)
		named[name] = append(named[name], from)
	}
	search := func(to fingerprint, among []fingerprint) bool {
		before := len(found)
		for _, from := range among {
			larger := max(from.size, to.size)
			work++
			if work > maxSimilarWork || len(found) == maxSimilarKept {
				break
			} else if min(from.size, to.size)*100 < larger*similarPercent {
				continue
			}
			work += len(from.lines) + len(to.lines)
			if percent := sharedBytes(from.lines, to.lines) * 100 / larger; percent >= similarPercent {
				found = append(found, rename{from.entry, to.entry, min(percent, 99)})
			}
		}
		return len(found) > before
	}
	for _, to := range slices.DeleteFunc(p.fingerprints(made, seed), func(to fingerprint) bool { return search(to, named[path.Base(to.entry.Path)]) }) {
		search(to, sources)
	}
	slices.SortStableFunc(found, func(a, b rename) int { return cmp.Compare(b.rank(), a.rank()) })
	return found
}

func sharedBytes(a, b []hashedLine) (shared int) {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].hash < b[0].hash:
			a = a[1:]
		case a[0].hash > b[0].hash:
			b = b[1:]
		default:
			shared, a, b = shared+a[0].size, a[1:], b[1:]
		}
	}
	return shared
}
