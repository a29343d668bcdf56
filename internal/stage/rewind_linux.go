package stage

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// Rewind takes the run's files and git state back to a checkpoint, or with paths only what is
// there. It returns the checkpoint that has what was replaced. The rest is as for Sync.
func (s *Stage) Rewind(ref string, paths []string, announce func() error) (replaced Checkpoint, err error) {
	to, err := s.find(ref)
	if err != nil {
		return replaced, err
	}
	err = s.revise("before a rewind", announce, func() (*work, error) {
		then, err := s.loadVersion(to.Version)
		if err != nil {
			return nil, err
		}
		defer then.close()
		then.classify()
		if len(paths) > 0 {
			return s.work.withPathsOf(then, paths)
		}
		return s.fitted(then)
	})
	return s.lastCheckpoint(), err
}

func (s *Stage) lastCheckpoint() Checkpoint {
	return s.state.Checkpoints[len(s.state.Checkpoints)-1].public()
}

// fitted returns a version as the run can have it now. A live view cannot get other mounts.
func (s *Stage) fitted(then *work) (*work, error) {
	now := s.work
	next := then.with(stored(then.changes), stored(then.facts))
	if s.live && (!slices.Equal(then.parts, now.parts) || then.Objects != now.Objects) {
		next.files, next.parts, next.Objects, next.known = snapshot.Splice(then.files, now.files, union(then.parts, now.parts)), now.parts, now.Objects, nil
		var err error
		next.Snapshot, err = manifest.Entries.Save(now.store, next.files)
		if err != nil {
			return nil, err
		}
		for _, c := range next.changes {
			if then.partOf(c.path) != "" && next.partOf(c.path) == "" {
				c.start = next.files.Node(c.path)
			}
		}
		next.classify()
		if err := next.addMissingObjects(then, true); err != nil {
			return nil, err
		}
	}
	for _, c := range now.changes {
		if c.done != nil && c.done.took && c.done.wasEpoch >= then.Epoch && next.partOf(c.path) != "" && next.byPath[c.path] == nil && !isStored(c) {
			own := next.changeAt(c.path, false, c.start)
			own.ghost = false
			if err := next.recall(own, c); err != nil {
				return nil, err
			}
		}
	}
	next.index()
	next.classify()
	return next, next.search(then)
}

// recall takes a path in a part back to what the run found there. Once the run's change has
// been applied, the host no longer shows that, but the apply has kept it for undo.
func (w *work) recall(own, changed *change) error {
	own.new = own.start
	if changed == nil || changed.done == nil || !own.start.Is(manifest.Unread) || !changed.done.was.Same(own.start) {
		return nil
	}
	kept, err := w.store.Get(own.start.Digest)
	if err != nil {
		return fmt.Errorf("the earlier version of %q: %w", w.stage.show(own.path), err)
	}
	defer kept.Close()
	own.new.Flags, own.new.Seen = 0, 0
	own.new.Digest, own.new.Size, err = w.store.PutFile(kept.File(), kept.Size())
	return err
}

// addMissingObjects gives w what its facts need and only source has; with all, what its snapshot's refs need too.
func (w *work) addMissingObjects(source *work, all bool) error {
	added, err := w.missingObjects(source)
	if err == nil && all {
		var more []*change
		more, err = w.missingFromSnapshot(source)
		added = append(added, more...)
	}
	for _, c := range added {
		w.changeAt(c.path, false, node{}).new, w.byPath[c.path].ghost = c.new, false
	}
	w.index()
	return err
}

// missingFromSnapshot is missingObjects for a snapshot that has been given the objects of the run's present one.
func (w *work) missingFromSnapshot(source *work) ([]*change, error) {
	var refs []*change
	for _, r := range w.known {
		for key, value := range w.startRefs(r) {
			refs = append(refs, &change{path: factPath(r.GitDir, key), new: valueNode(value)})
		}
	}
	present := w.stage.work.with(w.changes, refs)
	present.findKnown()
	present.repos = map[string]*repo{}
	return present.missingObjects(source)
}

// withPathsOf returns w with what then has at or below paths.
func (w *work) withPathsOf(then *work, paths []string) (*work, error) {
	back := between(w, then)
	picked, err := back.pick(paths)
	if err != nil {
		return nil, err
	}
	back.pickWholeRepos(picked)
	next := w.with(stored(w.changes), stored(w.facts))
	next.classify()
	for _, c := range slices.Concat(back.changes, back.facts) {
		if picked[c] && c.differs() && (c.role != roleObject || c.new.Exists()) {
			own := next.changeAt(c.path, isFactPath(c.path), c.base)
			own.new, own.ghost = c.new, false
			if !c.new.Is(manifest.Unread) {
				continue
			} else if err := next.recall(own, w.byPath[c.path]); err != nil {
				return nil, err
			}
		}
	}
	next.addParents(then)
	next.classify()
	if err := next.addMissingObjects(then, false); err != nil {
		return nil, err
	}
	next.classify()
	return next, next.search(then)
}

// pickWholeRepos picks all of a repository's state if any of it is picked, as a part would make no sense.
func (w *work) pickWholeRepos(picked map[*change]bool) {
	isState := func(c *change) bool {
		return c.repo != nil && c.repo.known && c.role != rolePrivate && c.role != roleConfig
	}
	all, repos := slices.Concat(w.changes, w.facts), map[string]bool{}
	for _, c := range all {
		if picked[c] && isState(c) {
			repos[c.repo.Common] = true
		}
	}
	for _, c := range all {
		picked[c] = picked[c] || isState(c) && repos[c.repo.Common]
	}
}

// Discarded says what Discard did.
type Discarded struct {
	Changes   []Change
	Replaced  Checkpoint // has what was dropped
	Committed []string   // those of the files that the run's commits still change
}

// Discard drops the run's unapplied changes at or below paths. The rest is as for Sync.
func (s *Stage) Discard(paths []string, announce func() error) (done Discarded, err error) {
	err = s.revise("before a discard", announce, func() (*work, error) {
		w := s.work
		picked, err := w.pick(paths)
		if err != nil {
			return nil, err
		}
		w.pickWholeRepos(picked)
		w.pickEmptied(picked)
		next := w.with(stored(w.changes), stored(w.facts))
		next.classify()
		for _, c := range slices.Concat(w.changes, w.facts) {
			if !picked[c] || !c.differs() || c.role == roleObject {
				continue
			}
			own := next.changeAt(c.path, isFactPath(c.path), c.start)
			own.new, own.origin, own.skip = c.base, c.start, ""
			if c.base == c.origin || !c.base.Readable() && c.base.Type == manifest.File {
				own.new = c.start
			}
			own.secret, own.inherent, own.shown = "", false, ""
			if c.role != roleScratch {
				done.Changes = append(done.Changes, w.describe(c, c.base, c.new))
			}
		}
		if len(done.Changes) == 0 {
			return nil, fmt.Errorf("%w %q: what is there has been applied", ErrNoMatch, s.show(s.project.Host.Parse(paths[0])))
		}
		next.addParents(w)
		next.classify()
		done.Committed = w.stillCommitted(picked)
		return next, nil
	})
	done.Replaced = s.lastCheckpoint()
	return done, err
}

// pickEmptied adds the new folders in which everything is picked.
func (w *work) pickEmptied(picked map[*change]bool) {
	kept := map[string]bool{}
	emptied := map[string]bool{}
	for _, c := range slices.Backward(w.changes) {
		if emptied[c.path] && !kept[c.path] && !c.base.Exists() {
			picked[c] = true
		}
		if parent := fstree.Parent(c.path); picked[c] {
			emptied[parent] = true
		} else if c.new.Exists() {
			kept[parent] = true
		}
	}
}

func (w *work) stillCommitted(picked map[*change]bool) (paths []string) {
	for _, r := range w.known {
		from, to := w.baseHead(r), w.head(r, runValue)
		if !r.HasWorkTree || from.commit == to.commit || slices.ContainsFunc(w.factsOf(r), func(f *change) bool { return picked[f] }) {
			continue
		}
		changed, _ := w.historyFor(r).Changed(from.commit, to.commit)
		for name := range changed {
			if path := fstree.Join(r.WorkTree, name); picked[w.byPath[path]] {
				paths = append(paths, path)
			}
		}
	}
	return union(paths, nil)
}

// Fork makes a stage in dir, as Create does, that begins with this one's files
// and git state at a checkpoint, or if ref is empty, with its latest. This one stays as it is.
func (s *Stage) Fork(ref, dir string, o Options) (*Stage, error) {
	if _, err := s.captured(); err != nil {
		return nil, err
	}
	from := s.state.Now
	if ref != "" {
		c, err := s.find(ref)
		if err != nil {
			return nil, err
		}
		from = c.Version
	}
	o.Protect, o.Hold, o.Hide = union(o.Protect, s.state.Protect), union(o.Hold, s.state.Hold), union(o.Hide, s.state.Hide)
	for _, source := range s.state.Secrets {
		if !slices.ContainsFunc(o.Secrets, func(now SecretSource) bool { return now.Name == source.Name }) {
			o.Secrets = append(o.Secrets, source)
		}
	}
	return create(dir, o, func(fork *Stage) (err error) {
		if fork.project.Host != s.project.Host {
			return fmt.Errorf("the earlier run was in %s, with other git directories or at another path", s.state.Workspace)
		}
		fork.state.StandIns = s.state.StandIns
		fork.state.Applied, err = s.undoneIn(from.Epoch)
		if err != nil {
			return err
		}
		from.Epoch = 0
		fork.work, err = fork.loadVersion(from)
		if err == nil && fork.state.WhyCopy != "" && len(fork.work.parts) > 0 {
			err = fmt.Errorf("the earlier run's large folders need an overlay, and %s", fork.state.WhyCopy)
		}
		return err
	})
}

// undoneIn stores the records that a fork of a version needs: those of the run's work that is in
// its snapshot, but that an undo has taken off the host. Without them it would not be applied again.
func (s *Stage) undoneIn(epoch int) (content.Digest, error) {
	records := map[string]*applied{}
	for path, done := range s.work.records {
		if done.undone && done.epoch >= epoch {
			records[path] = &applied{path: path, fact: done.fact, undone: true, start: done.start, run: done.run}
		}
	}
	list, err := s.work.saveRecords(records)
	return list, errors.Join(err, s.project.Store.Flush())
}
