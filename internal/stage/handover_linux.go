package stage

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// ErrNoPatch means that no patch would do just what a plan does.
var ErrNoPatch = errors.New("a patch cannot carry the result")

// Unpatchable adds to without what a patch cannot express: git's own data,
// folders that no carried file implies, and permissions but the execute bit.
func (s *Stage) Unpatchable(without map[string]bool) error {
	w, err := s.judged()
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, c := range slices.Backward(w.changes) {
		path, parent := s.show(c.path), w.byPath[fstree.Parent(c.path)]
		carried := c.role == roleWork && !without[path] && c.held == "" && c.excused == "" && c.secret == ""
		switch {
		case c.base.Type == manifest.File && c.new.Type == manifest.File:
			carried = carried && (c.base.Digest != c.new.Digest || (c.base.Mode^c.new.Mode)&0o100 != 0)
		case c.base.IsLeaf() || c.new.IsLeaf():
		case c.new.Exists():
			carried = carried && needed[c.path] && !c.base.Exists()
		default:
			carried = carried && (needed[c.path] || parent != nil && !parent.new.IsDir())
		}
		if carried {
			needed[fstree.Parent(c.path)] = true
		} else {
			without[path] = true
		}
	}
	return nil
}

// WritePlanPatch writes a patch that makes of the workspace's files what applying the plan would.
func (s *Stage) WritePlanPatch(plan *Plan, w io.Writer) error {
	if len(plan.Conflicts) > 0 {
		return fmt.Errorf("%w: %w", ErrNoPatch, &ConflictError{Conflicts: plan.Conflicts})
	}
	var changes []*fileChange
	for _, m := range plan.planner.sorted() {
		switch c := m.change; {
		case c == nil || m.from.IsDir() && m.to.IsDir():
		case !m.from.Same(c.base):
			return fmt.Errorf("%w: %q has changed in the workspace too", ErrNoPatch, m.path)
		case max(c.base.Size, c.new.Size) > maxPatchSize:
			return fmt.Errorf("%w: %q is over 1 GiB", ErrNoPatch, m.path)
		default:
			changes = append(changes, &fileChange{change: c, from: c.base, to: c.new})
		}
	}
	p := patcher{work: plan.planner.work, format: plan.planner.format()}
	return p.write(w, p.parts(changes))
}

// A Handover is the git work that goes with a patch.
type Handover struct {
	Refs    []RefUpdate // those that the bundle has
	LeftOut []RefUpdate // those with new commits that it cannot have; Waits says why
	// Lost says that some of those commits are not the ones whose files the patch has.
	Lost bool

	repo *repo
	tips map[string]string
}

// handover takes the branches and tags of the workspace's own repository, and its HEAD if that is detached.
func (w *work) handover() (out Handover) {
	out.tips = map[string]string{}
	for _, f := range w.facts {
		key, tip := f.key(), tipOf(f.key(), f.new.Target)
		if f.repo == nil || !f.differs() || tip == "" || isProgressKey(key) || strings.HasPrefix(key, "refs/remotes/") {
			continue
		}
		own, h := w.checkoutFor(f.repo), w.historyFor(f.repo)
		u := w.describeRef(f.repo, key, f.base.Target, f.new.Target)
		switch {
		case f.secret != "":
			u = RefUpdate{Repo: u.Repo, Name: "a ref", Gained: 1, Waits: f.secret}
		case f.held != "":
			u.Waits = f.held
		case len(h.heldBy(tip)) > 0:
			u.Waits = "its new commits change the held file " + h.heldBy(tip)[0]
		case !own.HasWorkTree || own.WorkTree != "" || strings.HasPrefix(key, keyStash) || key == keyHead && f.repo != own:
			u.Waits = "a bundle has only the branches and tags of the workspace's own repository"
		default:
			out.Refs, out.repo, out.tips[key] = append(out.Refs, u), w.repos[f.repo.Common], tip
			continue
		}
		if u.Gained > 0 {
			out.LeftOut = append(out.LeftOut, u)
			out.Lost = out.Lost || !h.contains(w.head(own, runValue).commit, tip)
		}
	}
	return out
}

// WriteHandover writes the run's commits as a bundle for git fetch, and as text. It writes nothing if there are none.
func (s *Stage) WriteHandover(plan *Plan, bundle, text io.Writer) (Handover, error) {
	w := plan.planner.work
	defer w.close()
	out := w.handover()
	if len(out.Refs) == 0 {
		return out, nil
	}
	h := w.historyOf(out.repo)
	if err := h.WriteBundle(bundle, out.tips, w.sharedWith(out)); err != nil {
		return out, fmt.Errorf("%w: %w", ErrNoPatch, &GitError{s.show(out.repo.GitDir), err})
	}
	buffered, p := bufio.NewWriter(text), patcher{work: w, format: out.repo.format, readable: true}
	for _, u := range out.Refs {
		p.writeRef(buffered, out.repo, u)
		tip, _ := h.Peel(u.New)
		from, _ := h.MergeBase(w.baseHead(w.checkoutFor(out.repo)).commit, tip)
		changed, _ := h.Changed(from, tip) // WriteBundle has read them
		p.writeBlobs(buffered, w.checkoutFor(out.repo), "", changed)
	}
	return out, buffered.Flush()
}

// sharedWith lists the tips that whoever takes a bundle is expected to have.
func (w *work) sharedWith(out Handover) []string {
	return slices.DeleteFunc(tipsOf(w.startRefs(out.repo)), func(id string) bool { return !gitdata.IsID(id) })
}
