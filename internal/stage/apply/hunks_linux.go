package apply

import (
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/hold"
)

// FileHunks is one change that waits, in the pieces that can be applied apart.
type FileHunks struct {
	stage.Change
	Version string   // names the two versions, for a HunkChoice
	Hunks   []string // in the form of a patch; none if the change can only be taken whole
	Ignored string   // the ignored folder that it is in, or its own path
}

// Hunks lists the changes to files that wait, at or below paths. Those that a secret bars are left out.
func Hunks(s *stage.Stage, paths []string) (files []FileHunks, err error) {
	w, err := hold.Latest(s)
	if err != nil {
		return nil, err
	}
	picked, err := Pick(w, paths)
	for _, c := range w.Paths {
		if !picked[c] || !c.Pending() || c.Role != stage.RoleWork || c.Secret != "" {
			continue
		}
		file := FileHunks{Change: w.Describe(c, c.Base, c.New), Version: HunksVersion(c), Ignored: c.Ignored}
		if c.Ignored == "" {
			_, hunks := HunksOf(w, c)
			for _, hunk := range hunks {
				_, text, _ := strings.Cut(udiff.UnifiedDiff{Hunks: []*udiff.Hunk{hunk}}.String(), "@@")
				file.Hunks = append(file.Hunks, "@@"+text)
			}
		}
		files = append(files, file)
	}
	return files, err
}

// HunksVersion identifies the two versions between which a file's hunks lie.
func HunksVersion(c *stage.Entry) string {
	return c.Base.Digest.String() + c.New.Digest.String() + c.New.Target + string(rune('a'+c.New.Type)) + string(rune(c.New.Mode+'a'))
}

// HunksOf returns none unless both versions are texts that may be shown.
func HunksOf(w *stage.Changeset, c *stage.Entry) (base string, hunks []*udiff.Hunk) {
	var texts [2]string
	for i, n := range []stage.Node{c.Base, c.New} {
		data, err := w.Read(n, stage.MaxTextSize)
		if n.Exists() && (err != nil || !safetext.IsText(data)) || c.Conceal || w.Of.IsHidden(c.Path) {
			return "", nil
		}
		texts[i] = string(data)
	}
	diff, _ := udiff.ToUnifiedDiff("", "", texts[0], udiff.Lines(texts[0], texts[1]), udiff.DefaultContextLines)
	return texts[0], diff.Hunks
}

// WithHunks returns the version that has only the chosen hunks of a change. A change of mode comes with any of them.
func WithHunks(w *stage.Changeset, c *stage.Entry, choice HunkChoice) (stage.Node, error) {
	if choice.Version != HunksVersion(c) {
		return stage.Node{}, stage.ErrStalePlan
	} else if !slices.Contains(choice.Take, false) {
		return c.New, nil
	} else if !slices.Contains(choice.Take, true) {
		return c.Base, nil
	}
	base, hunks := HunksOf(w, c)
	if len(hunks) != len(choice.Take) {
		return stage.Node{}, stage.ErrStalePlan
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
	return w.Put([]byte(text.String()), c.New.Mode)
}
