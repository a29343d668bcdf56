package stage

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// Capture reads what the workload has left, and makes it durable. Call it once
// the workload has ended, or later after a crash. It changes nothing on the
// host, and does nothing if the changes were captured before.
func (s *Stage) Capture() error {
	_, err := s.Salvage()
	return err
}

// Salvage is Capture for a run that was cut off. If the machine has gone down
// since, the view may hold incomplete files. The run's changes are then those of its
// last checkpoint, and the view, if it differs, becomes the checkpoint that is returned.
func (s *Stage) Salvage() (unsynced *Checkpoint, err error) {
	if !s.Rec.Mounted || s.Loan != nil {
		return nil, nil
	}
	if err := s.Exclusive(); err != nil {
		return nil, err
	}
	if s.Unconverted != nil {
		return nil, s.Unconverted
	}
	err = s.WithContentsKept(func() error {
		unsynced, err = s.captureLast()
		return err
	})
	if err != nil {
		return nil, err
	}
	s.IsLive = false
	return unsynced, nil
}

func (s *Stage) captureLast() (unsynced *Checkpoint, err error) {
	was := s.Rec.Now
	err = s.openView()
	readable := err == nil && !s.Rec.Rewriting
	if err != nil && !errors.Is(err, snapshot.ErrViewLost) {
		return nil, err
	}
	if readable {
		if err := s.CaptureView(snapshot.Ended); err != nil {
			return nil, err
		}
	}
	if readable && s.View.Rebooted() && s.Rec.Now != was {
		unsynced = s.AddCheckpoint("", "what was on disk after the machine went down")
		s.Rec.Now, s.Latest = was, nil
	} else if s.Rec.Now != was {
		s.AddCheckpoint("", "the end of a run")
	}
	s.Rec.Mounted, s.Rec.Rewriting = false, false
	if err := s.Save(s.HasHistory() || s.Rec.Now != s.Rec.Checkpoints[0].Version); err != nil {
		return nil, err
	}
	if readable {
		s.View.Release()
	}
	return unsynced, nil
}

func (s *Stage) openView() (err error) {
	if s.View == nil {
		s.View, err = s.Project.ReopenView(filepath.Base(s.Dir), s.Rec.View)
	}
	return err
}

// CaptureView makes what the view has the latest version. The caller holds the project, and saves the record.
func (s *Stage) CaptureView(moment snapshot.Moment) error {
	if len(s.Rec.Secrets) > 0 && len(s.HeldValues) == 0 {
		return ErrNotSearched
	}
	was, err := s.load()
	if err != nil {
		return err
	}
	if err := s.View.Read(moment, was.unstored); err != nil {
		return err
	}
	c := capture{was: was, view: s.View, layers: s.View.Layers()}
	next, err := c.run()
	if err == nil {
		err = next.Search(was)
	}
	if err == nil {
		err = s.adoptOwn(next)
	}
	if err != nil {
		return fmt.Errorf("capture the changes: %w", err)
	}
	return nil
}

// unstored names the files of a view that no version will keep: those that hold
// git's state, and objects that the snapshot has. It is safe for concurrent use.
func (w *Changeset) unstored(path string) bool {
	for _, r := range w.Known {
		if path != r.GitDir && fstree.Within(path, r.GitDir) {
			name := fstree.Below(path, r.GitDir)
			if gitstate.IsStateFile(name) || isObject(name) && w.HadObject(path) {
				return true
			}
		}
	}
	return false
}

// A capture compares a view with its snapshot.
type capture struct {
	was       *Changeset
	view      *snapshot.View
	layers    []snapshot.Layer
	host, own *fstree.Root    // the workspace and the view's copy, opened if needed
	compared  map[string]bool // the paths in parts that inPart has seen
	since     int64           // a ctime in a part that is later than this may be the user's edit
	changes   []*Entry
}

func (c *capture) run() (next *Changeset, err error) {
	if c.own, err = c.view.Copy.Open(fstree.Read); err != nil {
		return nil, err
	}
	defer c.own.Close()
	c.compareSources()
	if err := errors.Join(c.restorePaths(), c.compareParts()); err != nil {
		return nil, err
	}
	next = c.was.With(c.changes, nil)
	next.Classify()
	touched := next.touchedRepos()
	next.Paths = slices.DeleteFunc(next.Paths, next.IsImplied)
	if err := c.readUnread(next.Paths); err != nil {
		return nil, err
	}
	next.Paths = slices.DeleteFunc(next.Paths, func(c *Entry) bool { return !c.worthStoring() })
	var facts []*Entry
	var reading sync.WaitGroup
	reading.Go(func() {
		for _, t := range touched {
			facts = c.appendFacts(facts, t)
		}
		facts = slices.DeleteFunc(facts, func(c *Entry) bool { return !c.worthStoring() })
		sortChanges(facts)
	})
	next.ByPath = make(map[string]*Entry, 2*len(next.Paths))
	next.enter(next.Paths)
	next.Classify()
	reading.Wait()
	next.GitFacts = facts
	next.enter(facts)
	next.classifyFacts()
	return next, nil
}

func (c *capture) compareSources() {
	for had, has := range manifest.Pairs(c.was.Files, c.view.Files) {
		var start, now manifest.Entry
		if had != nil {
			start = *had
			now.Path = had.Path
		}
		if has != nil {
			now = *has
		}
		if had != nil && has != nil && had.Node == has.Node && len(c.was.ByPath) == 0 || c.was.PartOf(now.Path) != "" {
			continue
		}
		c.add(now.Path, start.Node, start.Node, now.Node)
	}
	// A path that neither has can still matter, as when the user has deleted what the run was going to.
	for _, prior := range c.was.Paths {
		if !prior.Start.Exists() && prior.Origin.Exists() && c.view.Files.Find(prior.Path) == nil && c.was.PartOf(prior.Path) == "" {
			c.add(prior.Path, prior.Start, prior.Origin, Node{})
		}
	}
}

// add notes what the run has at a path, if that is worth storing.
func (c *capture) add(path string, start, origin, now Node) {
	next := Entry{Path: path, Start: start, Origin: origin, New: now}
	if prior := c.was.ByPath[path]; prior != nil && !prior.OnlyApplied {
		next.Origin = prior.Origin
	}
	switch {
	case now.Type == manifest.Special:
		next.New, next.Skip = Node{}, "FIFOs, sockets and devices are not applied"
	case now.Is(manifest.TooDeep) && !start.Is(manifest.TooDeep):
		next.Skip = fmt.Sprintf("its contents are more than %d folders deep", MaxDepth)
	}
	if next.New.IsDir() {
		next.New.Flags = 0
	}
	if next.worthStoring() {
		kept := next
		c.changes = append(c.changes, &kept)
	}
}

// readUnread stores the few files that unstored named in vain, as when the run has broken their repository.
func (c *capture) readUnread(changes []*Entry) error {
	for _, ch := range changes {
		if !ch.New.Is(manifest.Unread) || ch.New.Same(ch.Start) || ch.New.Same(ch.Origin) {
			continue
		}
		e := manifest.Entry{Path: ch.Path, Node: ch.New}
		if err := e.Read(c.own, c.was.Store); err != nil && !fstree.Absent(err) {
			return err
		}
		ch.New = e.Node
		if !e.Readable() {
			ch.New = ch.Start
		}
	}
	return nil
}

// IsImplied reports whether a change is one of a git directory's that its facts stand for, or that is never kept.
func (w *Changeset) IsImplied(c *Entry) bool {
	r := c.Repo
	if r == nil || !r.Known {
		return false
	}
	name := fstree.Below(c.Path, r.GitDir)
	switch {
	case c.New.Type == manifest.Link:
		return false
	case gitstate.IsStateFile(name) || fstree.Within(name, "refs") || fstree.Within(name, "reftable"):
		return true
	case c.Role == RoleObject && c.New.Type == manifest.File && !w.HadObject(c.Path):
		c.Start, c.Origin = Node{}, Node{} // the host's own git may have made the same object since
		return false
	}
	return fstree.Within(name, "objects") && c.Role != RolePrivate
}
