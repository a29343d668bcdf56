package diff

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// ErrNoPatch means that no patch would do just what a plan does.
var ErrNoPatch = errors.New("a patch cannot carry the result")

// Unpatchable adds to without what a patch cannot express: git's own data,
// folders that no carried file implies, and permissions but the execute bit.
func Unpatchable(s *stage.Stage, without map[string]bool) error {
	w, err := hold.Latest(s)
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, c := range slices.Backward(w.Paths) {
		path, parent := s.Show(c.Path), w.ByPath[fstree.Parent(c.Path)]
		carried := c.Role == stage.RoleWork && !without[path] && c.Held == "" && c.Excused == "" && c.Secret == ""
		switch {
		case c.Base.Type == manifest.File && c.New.Type == manifest.File:
			carried = carried && (c.Base.Digest != c.New.Digest || (c.Base.Mode^c.New.Mode)&0o100 != 0)
		case c.Base.IsLeaf() || c.New.IsLeaf():
		case c.New.Exists():
			carried = carried && needed[c.Path] && !c.Base.Exists()
		default:
			carried = carried && (needed[c.Path] || parent != nil && !parent.New.IsDir())
		}
		if carried {
			needed[fstree.Parent(c.Path)] = true
		} else {
			without[path] = true
		}
	}
	return nil
}

// WritePlanPatch writes a patch that makes of the workspace's files what applying the plan would.
func WritePlanPatch(s *stage.Stage, plan *apply.Plan, w io.Writer) error {
	if len(plan.Conflicts) > 0 {
		return fmt.Errorf("%w: %w", ErrNoPatch, &apply.ConflictError{Conflicts: plan.Conflicts})
	}
	var changes []*fileChange
	for _, m := range plan.Planner.Sorted() {
		switch c := m.Change; {
		case c == nil || m.From.IsDir() && m.To.IsDir():
		case !m.From.Same(c.Base):
			return fmt.Errorf("%w: %q has changed in the workspace too", ErrNoPatch, m.Path)
		case max(c.Base.Size, c.New.Size) > stage.MaxPatchSize:
			return fmt.Errorf("%w: %q is over 1 GiB", ErrNoPatch, m.Path)
		default:
			changes = append(changes, &fileChange{Entry: c, from: c.Base, to: c.New})
		}
	}
	p := patcher{Changeset: plan.Planner.Changeset, format: plan.Planner.Format()}
	return p.write(w, p.parts(changes))
}

// A Handover is the git work that goes with a patch.
type Handover struct {
	Refs    []stage.RefUpdate // those that the bundle has
	LeftOut []stage.RefUpdate // those with new commits that it cannot have; Waits says why
	// Lost says that some of those commits are not the ones whose files the patch has.
	Lost bool

	Repo *stage.Repo
	Tips map[string]string
}

// HandoverOf takes the branches and tags of the workspace's own repository, and its HEAD if that is detached.
func HandoverOf(w *stage.Changeset) (out Handover) {
	out.Tips = map[string]string{}
	for _, f := range w.GitFacts {
		key, tip := f.Key(), stage.TipOf(f.Key(), f.New.Target)
		if f.Repo == nil || !f.Differs() || tip == "" || stage.IsProgressKey(key) || strings.HasPrefix(key, "refs/remotes/") {
			continue
		}
		own, h := w.CheckoutFor(f.Repo), w.HistoryFor(f.Repo)
		u := apply.DescribeRef(w, f.Repo, key, f.Base.Target, f.New.Target)
		switch {
		case f.Secret != "":
			u = stage.RefUpdate{Repo: u.Repo, Name: "a ref", Gained: 1, Waits: f.Secret}
		case f.Held != "":
			u.Waits = f.Held
		case len(hold.HeldBy(h, tip)) > 0:
			u.Waits = "its new commits change the held file " + hold.HeldBy(h, tip)[0]
		case !own.HasWorkTree || own.WorkTree != "" || strings.HasPrefix(key, stage.KeyStash) || key == stage.KeyHead && f.Repo != own:
			u.Waits = "a bundle has only the branches and tags of the workspace's own repository"
		default:
			out.Refs, out.Repo, out.Tips[key] = append(out.Refs, u), w.ReposByDir[f.Repo.Common], tip
			continue
		}
		if u.Gained > 0 {
			out.LeftOut = append(out.LeftOut, u)
			out.Lost = out.Lost || !h.IsAncestor(w.Head(own, stage.RunValue).Commit, tip)
		}
	}
	return out
}

// WriteHandover writes the run's commits as a bundle for git fetch, and as text. It writes nothing if there are none.
func WriteHandover(s *stage.Stage, plan *apply.Plan, bundle, text io.Writer) (Handover, error) {
	w := plan.Planner.Changeset
	defer w.Close()
	out := HandoverOf(w)
	if len(out.Refs) == 0 {
		return out, nil
	}
	h := w.HistoryOf(out.Repo)
	if err := h.WriteBundle(bundle, out.Tips, sharedWith(w, out)); err != nil {
		return out, fmt.Errorf("%w: %w", ErrNoPatch, &stage.GitError{Repo: s.Show(out.Repo.GitDir), Err: err})
	}
	buffered, p := bufio.NewWriter(text), patcher{Changeset: w, format: out.Repo.Format, readable: true}
	for _, u := range out.Refs {
		p.writeRef(buffered, out.Repo, u)
		tip, _ := h.Peel(u.New)
		from, _ := h.MergeBase(w.BaseHead(w.CheckoutFor(out.Repo)).Commit, tip)
		changed, _ := h.Changed(from, tip) // WriteBundle has read them
		p.writeBlobs(buffered, w.CheckoutFor(out.Repo), "", changed)
	}
	return out, buffered.Flush()
}

// sharedWith lists the tips that whoever takes a bundle is expected to have.
func sharedWith(w *stage.Changeset, out Handover) []string {
	return slices.DeleteFunc(stage.TipsOf(w.StartRefs(out.Repo)), func(id string) bool { return !gitdata.IsID(id) })
}
