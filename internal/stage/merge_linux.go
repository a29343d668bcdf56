package stage

import (
	"bytes"
	"errors"
	"maps"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/merge"
)

// unmergeable says why two versions cannot be joined. It is empty if they are not both plain files.
type unmergeable string

func (u unmergeable) Error() string { return string(u) }

// merge settles a path that both sides have changed, or leaves in m why it cannot.
func (p *planner) merge(m *move) error {
	c := m.change
	if p.sel.Verbatim {
		return nil
	}
	// Of two builds' output the user's stays, or in a sync the run's. Tools make it again if it is out of date.
	isCompiled := strings.HasSuffix(c.path, ".pyc") && strings.Contains("/"+c.path, "/__pycache__/")
	if !m.from.IsDir() && !m.to.IsDir() && !c.base.IsDir() && (isCompiled || p.isMadeByTools(c)) {
		m.why = ""
		if !p.syncing {
			m.skip, m.to = true, m.from
		}
		return nil
	}
	merged, err := p.mergeFile(c, m.base, m.from, m.to)
	if why, ok := errors.AsType[unmergeable](err); ok {
		m.why = strings.TrimSuffix(m.why+"; "+string(why), "; ")
		return nil
	} else if err != nil {
		return err
	}
	m.why, m.merged, m.to, m.skip = "", true, merged, m.from.Same(merged)
	return nil
}

// mergeFile returns the run's version of a file joined with the user's.
func (p *planner) mergeFile(c *change, base, ours, theirs node) (merged node, err error) {
	switch {
	case c.role != roleWork || c.secret != "" || ours.Type != manifest.File || theirs.Type != manifest.File || base.Type != manifest.File:
		return node{}, unmergeable("")
	case p.stage.isHidden(c.path):
		return node{}, unmergeable("a hidden file is never merged")
	case !base.Readable() || !ours.Readable():
		return node{}, unmergeable("")
	case ours.Digest == base.Digest:
		merged = theirs
	case theirs.Digest == base.Digest || theirs.Digest == ours.Digest:
		merged = ours
	default:
		merged, err = p.mergeText(base, ours, theirs)
		if err != nil {
			return node{}, err
		}
	}
	merged.Group = 0
	switch {
	case ours.Mode == base.Mode:
		merged.Mode = theirs.Mode
	case theirs.Mode == base.Mode || theirs.Mode == ours.Mode:
		merged.Mode = ours.Mode
	default:
		return node{}, unmergeable("both versions change its mode")
	}
	return merged, nil
}

func (p *planner) mergeText(versions ...node) (node, error) {
	var texts [3][]byte
	for i, n := range versions {
		if n.Size > merge.MaxSize {
			return node{}, unmergeable(merge.ErrTooLarge.Error())
		}
		var err error
		texts[i], err = p.read(n, merge.MaxSize)
		if err != nil {
			return node{}, err
		}
	}
	text, err := merge.Text(texts[0], texts[1], texts[2])
	if err != nil {
		return node{}, unmergeable(err.Error())
	}
	return p.put(text, 0)
}

// mergeConfig joins git's settings: the harmless ones one by one, and the rest, if it is wanted, by lines.
func (p *planner) mergeConfig(m *move) (err error) {
	c := m.change
	if !m.from.Readable() || !c.base.Readable() || m.from.Size > maxConfigSize {
		m.why = describeEdit(c.base, m.from)
		return nil
	}
	baseRest, base := gitconfig.SplitHarmless(p.small(m.base))
	runRest, run := gitconfig.SplitHarmless(p.small(m.to))
	hostRest, host := gitconfig.SplitHarmless(p.small(m.from))
	changed, wanted := map[string]string{}, map[string]string{}
	for _, key := range union(keysOf(base), keysOf(run)) {
		if base[key] == run[key] {
			continue
		}
		// The settings of a branch go only with the branch. Where the user has changed one too, theirs stays.
		changed[key] = run[key]
		if host[key] == base[key] && (run[key] != "" || !p.keepsBranchOf(c.repo, key)) {
			wanted[key] = run[key]
		}
	}
	text := p.small(m.from)
	switch {
	case c.held != "" && !p.sel.IncludeHeld:
		m.run, err = p.put(gitconfig.SetHarmless(p.small(c.base), changed), c.base.Mode)
		if err != nil {
			return err
		}
	case m.from.Same(m.base) && maps.Equal(changed, wanted):
		return nil
	case !bytes.Equal(baseRest, runRest):
		rest, err := merge.Text(baseRest, hostRest, runRest)
		if err != nil {
			m.why = describeEdit(c.base, m.from) + "; " + err.Error()
			return nil //nolint:nilerr // a conflict is part of the plan, and no failure
		}
		text = gitconfig.SetHarmless(rest, host)
	}
	m.to, err = p.put(gitconfig.SetHarmless(text, wanted), m.from.Mode)
	m.skip = m.to.Same(m.from)
	return err
}

// keepsBranchOf reports whether a setting is that of a branch which the run deleted, and which stays on the host.
func (p *planner) keepsBranchOf(r *repo, setting string) bool {
	rest, _ := strings.CutPrefix(setting, "branch.")
	f := p.byPath[factPath(r.GitDir, branches+rest[:max(0, strings.LastIndexByte(rest, '.'))])]
	if f == nil || f.new.Exists() || !f.differs() || p.syncing {
		return false
	}
	return p.sets[f.path] == nil
}
