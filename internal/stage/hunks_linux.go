package stage

import (
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// FileHunks is one change that waits, in the pieces that can be applied apart.
type FileHunks struct {
	Change
	Version string   // names the two versions, for a HunkChoice
	Hunks   []string // in the form of a patch; none if the change can only be taken whole
	Ignored string   // the ignored folder that it is in, or its own path
}

// Hunks lists the changes to files that wait, at or below paths. Those that a secret bars are left out.
func (s *Stage) Hunks(paths []string) (files []FileHunks, err error) {
	w, err := s.judged()
	if err != nil {
		return nil, err
	}
	picked, err := w.pick(paths)
	for _, c := range w.changes {
		if !picked[c] || !c.pending() || c.role != roleWork || c.secret != "" {
			continue
		}
		file := FileHunks{Change: w.describe(c, c.base, c.new), Version: hunksVersion(c), Ignored: c.ignored}
		if c.ignored == "" {
			_, hunks := w.hunksOf(c)
			for _, hunk := range hunks {
				_, text, _ := strings.Cut(udiff.UnifiedDiff{Hunks: []*udiff.Hunk{hunk}}.String(), "@@")
				file.Hunks = append(file.Hunks, "@@"+text)
			}
		}
		files = append(files, file)
	}
	return files, err
}

func hunksVersion(c *change) string {
	return c.base.Digest.String() + c.new.Digest.String() + c.new.Target + string(rune('a'+c.new.Type)) + string(rune(c.new.Mode+'a'))
}

// hunksOf returns none unless both versions are texts that may be shown.
func (w *work) hunksOf(c *change) (base string, hunks []*udiff.Hunk) {
	var texts [2]string
	for i, n := range []node{c.base, c.new} {
		data, err := w.read(n, maxTextSize)
		if n.Exists() && (err != nil || !isText(data)) || c.conceal || w.stage.isHidden(c.path) {
			return "", nil
		}
		texts[i] = string(data)
	}
	diff, _ := udiff.ToUnifiedDiff("", "", texts[0], udiff.Lines(texts[0], texts[1]), udiff.DefaultContextLines)
	return texts[0], diff.Hunks
}

// withHunks returns the version that has only the chosen hunks of a change. A change of mode comes with any of them.
func (w *work) withHunks(c *change, choice HunkChoice) (node, error) {
	if choice.Version != hunksVersion(c) {
		return node{}, ErrStalePlan
	} else if !slices.Contains(choice.Take, false) {
		return c.new, nil
	} else if !slices.Contains(choice.Take, true) {
		return c.base, nil
	}
	base, hunks := w.hunksOf(c)
	if len(hunks) != len(choice.Take) {
		return node{}, ErrStalePlan
	}
	lines, done := slices.Collect(strings.Lines(base)), 0
	var text strings.Builder
	for i, hunk := range hunks {
		if !choice.Take[i] {
			continue
		}
		start := max(hunk.FromLine-1, 0)
		text.WriteString(strings.Join(lines[done:start], ""))
		done = start
		for _, line := range hunk.Lines {
			if line.Kind != udiff.Delete {
				text.WriteString(line.Content)
			}
			if line.Kind != udiff.Insert {
				done++
			}
		}
	}
	text.WriteString(strings.Join(lines[done:], ""))
	return w.put([]byte(text.String()), c.new.Mode)
}
