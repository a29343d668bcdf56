package apply

import (
	"bytes"
	"errors"
	"maps"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/merge"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// unmergeable says why two versions cannot be joined. It is empty if they are not both plain files.
type unmergeable string

func (u unmergeable) Error() string { return string(u) }

// merge settles a path that both sides have changed, or leaves in m why it cannot.
func (p *Planner) merge(m *Move) error {
	c := m.Change
	if p.Sel.Verbatim {
		return nil
	}
	// Of two builds' output the user's stays, or in a sync the run's. Tools make it again if it is out of date.
	isCompiled := strings.HasSuffix(c.Path, ".pyc") && strings.Contains("/"+c.Path, "/__pycache__/")
	if !m.From.IsDir() && !m.To.IsDir() && !c.Base.IsDir() && (isCompiled || hold.IsMadeByTools(p.Changeset, c)) {
		m.Why = ""
		if !p.Syncing {
			m.Skip, m.To = true, m.From
		}
		return nil
	}
	merged, err := p.mergeFile(c, m.base, m.From, m.To)
	if why, ok := errors.AsType[unmergeable](err); ok {
		m.Why = strings.TrimSuffix(m.Why+"; "+string(why), "; ")
		return nil
	} else if err != nil {
		return err
	}
	m.Why, m.Merged, m.To, m.Skip = "", true, merged, m.From.Same(merged)
	return nil
}

// mergeFile returns the run's version of a file joined with the user's.
func (p *draft) mergeFile(c *stage.Entry, base, ours, theirs stage.Node) (merged stage.Node, err error) {
	switch {
	case c.Role != stage.RoleWork || c.Secret != "" || ours.Type != manifest.File || theirs.Type != manifest.File || base.Type != manifest.File:
		return stage.Node{}, unmergeable("")
	case p.Of.IsHidden(c.Path):
		return stage.Node{}, unmergeable("a hidden file is never merged")
	case !base.Readable() || !ours.Readable():
		return stage.Node{}, unmergeable("")
	case ours.Digest == base.Digest:
		merged = theirs
	case theirs.Digest == base.Digest || theirs.Digest == ours.Digest:
		merged = ours
	default:
		merged, err = p.mergeText(base, ours, theirs)
		if err != nil {
			return stage.Node{}, err
		}
	}
	merged.Group = 0
	switch {
	case ours.Mode == base.Mode:
		merged.Mode = theirs.Mode
	case theirs.Mode == base.Mode || theirs.Mode == ours.Mode:
		merged.Mode = ours.Mode
	default:
		return stage.Node{}, unmergeable("both versions change its mode")
	}
	return merged, nil
}

func (p *draft) mergeText(versions ...stage.Node) (stage.Node, error) {
	var texts [3][]byte
	for i, n := range versions {
		if n.Size > merge.MaxSize {
			return stage.Node{}, unmergeable(merge.ErrTooLarge.Error())
		}
		var err error
		texts[i], err = p.Read(n, merge.MaxSize)
		if err != nil {
			return stage.Node{}, err
		}
	}
	text, err := merge.Text(texts[0], texts[1], texts[2])
	if err != nil {
		return stage.Node{}, unmergeable(err.Error())
	}
	return p.Put(text, 0)
}

// mergeConfig joins git's settings: the harmless ones one by one, and the rest, if it is wanted, by lines.
func (p *Planner) mergeConfig(m *Move) (err error) {
	c := m.Change
	if !m.From.Readable() || !c.Base.Readable() || m.From.Size > workspace.MaxConfigSize {
		m.Why = describeEdit(c.Base, m.From)
		return nil
	}
	baseRest, base := gitconfig.SplitHarmless(p.Small(m.base))
	runRest, run := gitconfig.SplitHarmless(p.Small(m.To))
	hostRest, host := gitconfig.SplitHarmless(p.Small(m.From))
	changed, wanted := map[string]string{}, map[string]string{}
	for _, key := range stage.Union(stage.KeysOf(base), stage.KeysOf(run)) {
		if base[key] == run[key] {
			continue
		}
		// The settings of a branch go only with the branch. Where the user has changed one too, theirs stays.
		changed[key] = run[key]
		if host[key] == base[key] && (run[key] != "" || !p.Git.keepsBranchOf(c.Repo, key)) {
			wanted[key] = run[key]
		}
	}
	text := p.Small(m.From)
	switch {
	case c.Held != "" && !p.Sel.IncludeHeld:
		m.run, err = p.Put(gitconfig.SetHarmless(p.Small(c.Base), changed), c.Base.Mode)
		if err != nil {
			return err
		}
	case m.From.Same(m.base) && maps.Equal(changed, wanted):
		return nil
	case !bytes.Equal(baseRest, runRest):
		rest, err := merge.Text(baseRest, hostRest, runRest)
		if err != nil {
			m.Why = describeEdit(c.Base, m.From) + "; " + err.Error()
			return nil //nolint:nilerr // a conflict is part of the plan, and no failure
		}
		text = gitconfig.SetHarmless(rest, host)
	}
	m.To, err = p.Put(gitconfig.SetHarmless(text, wanted), m.From.Mode)
	m.Skip = m.To.Same(m.From)
	return err
}

// keepsBranchOf reports whether a setting is that of a branch which the run deleted, and which stays on the host.
func (p *GitPlanner) keepsBranchOf(r *stage.Repo, setting string) bool {
	rest, _ := strings.CutPrefix(setting, "branch.")
	f := p.ByPath[stage.FactPath(r.GitDir, stage.Branches+rest[:max(0, strings.LastIndexByte(rest, '.'))])]
	if f == nil || f.New.Exists() || !f.Differs() || p.Syncing {
		return false
	}
	return p.Sets[f.Path] == nil
}
