package revise

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// Rewind takes the run's files and git state back to a checkpoint, or with paths only what is
// there. It returns the checkpoint that has what was replaced. The rest is as for Sync.
func Rewind(s *stage.Stage, ref string, paths []string, announce func() error) (replaced stage.Checkpoint, err error) {
	to, err := s.CheckpointAt(ref)
	if err != nil {
		return replaced, err
	}
	err = replaceLatest(s, "before a rewind", announce, func() (*stage.Changeset, error) {
		then, err := s.LoadVersion(to.Version)
		if err != nil {
			return nil, err
		}
		defer then.Close()
		then.Classify()
		return rewound(s, then, paths)
	})
	return newestCheckpoint(s), err
}

// rewound returns the version that a rewind to then leads to.
func rewound(s *stage.Stage, then *stage.Changeset, paths []string) (next *stage.Changeset, err error) {
	concealed, err := conceal(then)
	if err != nil {
		return nil, err
	}
	defer concealed.Close()
	if len(paths) > 0 {
		next, err = withPathsOf(s.Latest, concealed.Changeset, paths)
	} else {
		next, err = fitted(s, concealed.Changeset)
	}
	if err != nil || !s.IsLive || !s.Rec.WasLaxer {
		return next, err
	}
	return next, errors.Join(keepHidden(next, s.Latest), concealed.check(next))
}

func newestCheckpoint(s *stage.Stage) stage.Checkpoint {
	return s.Rec.Checkpoints[len(s.Rec.Checkpoints)-1].Public()
}

// fitted returns a version as the run can have it now. A live view cannot get other mounts.
func fitted(s *stage.Stage, then *stage.Changeset) (*stage.Changeset, error) {
	now := s.Latest
	next := then.With(stage.WorthKeeping(then.Paths), stage.WorthKeeping(then.GitFacts))
	if s.IsLive && (!slices.Equal(then.Parts, now.Parts) || then.Objects != now.Objects) {
		next.Files, next.Parts, next.Objects, next.Known = snapshot.Splice(then.Files, now.Files, stage.Union(then.Parts, now.Parts)), now.Parts, now.Objects, nil
		var err error
		next.Snapshot, err = manifest.Entries.Save(now.Store, next.Files)
		if err != nil {
			return nil, err
		}
		for _, c := range next.Paths {
			if then.PartOf(c.Path) != "" && next.PartOf(c.Path) == "" {
				c.Start = next.Files.Node(c.Path)
			}
		}
		next.Classify()
		if err := addMissingObjects(next, then, true); err != nil {
			return nil, err
		}
	}
	for _, c := range now.Paths {
		if c.Done != nil && c.Done.Took && c.Done.WasEpoch >= then.Epoch && next.PartOf(c.Path) != "" && next.ByPath[c.Path] == nil && !stage.IsStored(c) {
			own := next.ChangeAt(c.Path, false, c.Start)
			own.OnlyApplied = false
			if err := recall(next, own, c); err != nil {
				return nil, err
			}
		}
	}
	next.Index()
	next.Classify()
	return next, next.Search(then)
}

// recall takes a path in a part back to what the run found there. Once the run's change has
// been applied, the host no longer shows that, but the apply has kept it for undo.
func recall(w *stage.Changeset, own, changed *stage.Entry) error {
	own.New = own.Start
	if changed == nil || changed.Done == nil || !own.Start.Is(manifest.Unread) || !changed.Done.Was.Same(own.Start) {
		return nil
	}
	kept, err := w.Store.Get(own.Start.Digest)
	if err != nil {
		return fmt.Errorf("the earlier version of %q: %w", w.Of.Show(own.Path), err)
	}
	defer kept.Close()
	own.New.Flags, own.New.Seen = 0, 0
	own.New.Digest, own.New.Size, err = w.Store.PutFile(kept.File(), kept.Size())
	return err
}

// addMissingObjects gives w what its facts need and only source has; with all, what its snapshot's refs need too.
func addMissingObjects(w *stage.Changeset, source *stage.Changeset, all bool) error {
	added, err := missingObjects(w, source)
	if err == nil && all {
		var more []*stage.Entry
		more, err = missingFromSnapshot(w, source)
		added = append(added, more...)
	}
	for _, c := range added {
		w.ChangeAt(c.Path, false, stage.Node{}).New, w.ByPath[c.Path].OnlyApplied = c.New, false
	}
	w.Index()
	return err
}

// missingFromSnapshot is missingObjects for a snapshot that has been given the objects of the run's present one.
func missingFromSnapshot(w *stage.Changeset, source *stage.Changeset) ([]*stage.Entry, error) {
	var refs []*stage.Entry
	for _, r := range w.Known {
		for key, value := range w.StartRefs(r) {
			refs = append(refs, &stage.Entry{Path: stage.FactPath(r.GitDir, key), New: stage.ValueNode(value)})
		}
	}
	present := w.Of.Latest.With(w.Paths, refs)
	present.FindKnown()
	present.ReposByDir = map[string]*stage.Repo{}
	return missingObjects(present, source)
}

// withPathsOf returns w with what then has at or below paths.
func withPathsOf(w *stage.Changeset, then *stage.Changeset, paths []string) (*stage.Changeset, error) {
	back := stage.Between(w, then)
	picked, err := apply.Pick(back, paths)
	if err != nil {
		return nil, err
	}
	pickWholeRepos(back, picked)
	next := w.With(stage.WorthKeeping(w.Paths), stage.WorthKeeping(w.GitFacts))
	next.Classify()
	for _, c := range slices.Concat(back.Paths, back.GitFacts) {
		if picked[c] && c.Differs() && (c.Role != stage.RoleObject || c.New.Exists()) {
			own := next.ChangeAt(c.Path, stage.IsFactPath(c.Path), c.Base)
			own.New, own.OnlyApplied = c.New, false
			if !c.New.Is(manifest.Unread) {
				continue
			} else if err := recall(next, own, w.ByPath[c.Path]); err != nil {
				return nil, err
			}
		}
	}
	next.AddParents(then)
	next.Classify()
	if err := addMissingObjects(next, then, false); err != nil {
		return nil, err
	}
	next.Classify()
	return next, next.Search(then)
}

// pickWholeRepos picks all of a repository's state if any of it is picked, as a part would make no sense.
func pickWholeRepos(w *stage.Changeset, picked map[*stage.Entry]bool) {
	isState := func(c *stage.Entry) bool {
		return c.Repo != nil && c.Repo.Known && c.Role != stage.RolePrivate && c.Role != stage.RoleConfig
	}
	all, repos := slices.Concat(w.Paths, w.GitFacts), map[string]bool{}
	for _, c := range all {
		if picked[c] && isState(c) {
			repos[c.Repo.Common] = true
		}
	}
	for _, c := range all {
		picked[c] = picked[c] || isState(c) && repos[c.Repo.Common]
	}
}

// Discarded says what Discard did.
type Discarded struct {
	Changes   []stage.Change
	Replaced  stage.Checkpoint // has what was dropped
	Committed []string         // those of the files that the run's commits still change
}

// Discard drops the run's unapplied changes at or below paths. The rest is as for Sync.
func Discard(s *stage.Stage, paths []string, announce func() error) (done Discarded, err error) {
	err = replaceLatest(s, "before a discard", announce, func() (*stage.Changeset, error) {
		w := s.Latest
		picked, err := apply.Pick(w, paths)
		if err != nil {
			return nil, err
		}
		pickWholeRepos(w, picked)
		pickEmptied(w, picked)
		next := w.With(stage.WorthKeeping(w.Paths), stage.WorthKeeping(w.GitFacts))
		next.Classify()
		for _, c := range slices.Concat(w.Paths, w.GitFacts) {
			if !picked[c] || !c.Differs() || c.Role == stage.RoleObject {
				continue
			}
			own := next.ChangeAt(c.Path, stage.IsFactPath(c.Path), c.Start)
			own.New, own.Origin, own.Skip = c.Base, c.Start, ""
			if c.Base == c.Origin || !c.Base.Readable() && c.Base.Type == manifest.File {
				own.New = c.Start
			}
			if s.IsLive && s.Rec.WasLaxer && own.New.Readable() && s.IsHidden(c.Path) { // to write there would lift the mask
				return nil, fmt.Errorf("%s is hidden from the run, so its change can be discarded only once the run has ended", s.Show(c.Path))
			}
			own.Secret, own.Inherent, own.Shown = "", false, ""
			if c.Role != stage.RoleScratch {
				done.Changes = append(done.Changes, w.Describe(c, c.Base, c.New))
			}
		}
		if len(done.Changes) == 0 {
			return nil, fmt.Errorf("%w %q: what is there has been applied", stage.ErrNoMatch, s.Show(s.Project.Host.Parse(paths[0])))
		}
		next.AddParents(w)
		next.Classify()
		done.Committed = stillCommitted(w, picked)
		return next, nil
	})
	done.Replaced = newestCheckpoint(s)
	return done, err
}

// pickEmptied adds the new folders in which everything is picked.
func pickEmptied(w *stage.Changeset, picked map[*stage.Entry]bool) {
	kept := map[string]bool{}
	emptied := map[string]bool{}
	for _, c := range slices.Backward(w.Paths) {
		if emptied[c.Path] && !kept[c.Path] && !c.Base.Exists() {
			picked[c] = true
		}
		if parent := fstree.Parent(c.Path); picked[c] {
			emptied[parent] = true
		} else if c.New.Exists() {
			kept[parent] = true
		}
	}
}

func stillCommitted(w *stage.Changeset, picked map[*stage.Entry]bool) (paths []string) {
	for _, r := range w.Known {
		from, to := w.BaseHead(r), w.Head(r, stage.RunValue)
		if !r.HasWorkTree || from.Commit == to.Commit || slices.ContainsFunc(w.FactsOf(r), func(f *stage.Entry) bool { return picked[f] }) {
			continue
		}
		changed, _ := w.HistoryFor(r).Changed(from.Commit, to.Commit)
		for name := range changed {
			if path := fstree.Join(r.WorkTree, name); picked[w.ByPath[path]] {
				paths = append(paths, path)
			}
		}
	}
	return stage.Union(paths, nil)
}

// Fork makes a stage in dir, as Create does, that begins with this one's files
// and git state at a checkpoint, or if ref is empty, with its latest. This one stays as it is.
func Fork(s *stage.Stage, ref, dir string, o stage.Options) (*stage.Stage, error) {
	if _, err := s.CapturedChanges(); err != nil {
		return nil, err
	}
	from := s.Rec.Now
	if ref != "" {
		c, err := s.CheckpointAt(ref)
		if err != nil {
			return nil, err
		}
		from = c.Version
	}
	o.Protect, o.Hold, o.Hide = stage.Union(o.Protect, s.Rec.Protect), stage.Union(o.Hold, s.Rec.Hold), stage.Union(o.Hide, s.Rec.Hide)
	for _, source := range s.Rec.Secrets {
		if !slices.ContainsFunc(o.Secrets, func(now stage.SecretSource) bool { return now.Name == source.Name }) {
			o.Secrets = append(o.Secrets, source)
		}
	}
	return stage.CreateWith(dir, o, func(fork *stage.Stage) (err error) {
		if fork.Project.Host != s.Project.Host {
			return fmt.Errorf("the earlier run was in %s, with other git directories or at another path", s.Rec.Workspace)
		}
		fork.Rec.StandIns, fork.Rec.WasLaxer = slices.Clone(s.Rec.StandIns), s.Rec.WasLaxer || s.Rec.ShowsMoreThan(o)
		fork.Rec.Applied, err = undoneIn(s, from.Epoch)
		if err != nil {
			return err
		}
		from.Epoch = 0
		then, err := fork.LoadVersion(from)
		if err != nil {
			return err
		} else if fork.Rec.WhyCopy != "" && len(then.Parts) > 0 {
			return fmt.Errorf("the earlier run's large folders need an overlay, and %s", fork.Rec.WhyCopy)
		}
		concealed, err := conceal(then)
		if err != nil {
			return err
		}
		fork.Latest = concealed.Changeset
		return concealed.check(fork.Latest)
	})
}

// undoneIn stores the records that a fork of a version needs: those of the run's work that is in
// its snapshot, but that an undo has taken off the host. Without them it would not be applied again.
func undoneIn(s *stage.Stage, epoch int) (content.Digest, error) {
	records := map[string]*stage.AppliedPath{}
	for path, done := range s.Latest.AppliedPaths {
		if done.Undone && done.Epoch >= epoch {
			records[path] = &stage.AppliedPath{Path: path, Fact: done.Fact, Undone: true, Start: done.Start, Run: done.Run}
		}
	}
	list, err := s.Latest.SaveRecords(records)
	return list, errors.Join(err, s.Project.Store.Flush())
}
