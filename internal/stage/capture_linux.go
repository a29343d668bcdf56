package stage

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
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
	if !s.state.Mounted || s.loan != nil {
		return nil, nil
	}
	if err := s.exclusive(); err != nil {
		return nil, err
	}
	if s.unconverted != nil {
		return nil, s.unconverted
	}
	err = s.holding(func() error {
		unsynced, err = s.captureLast()
		return err
	})
	if err != nil {
		return nil, err
	}
	s.live = false
	return unsynced, nil
}

func (s *Stage) captureLast() (unsynced *Checkpoint, err error) {
	was := s.state.Now
	err = s.openView()
	readable := err == nil && !s.state.Rewriting
	if err != nil && !errors.Is(err, snapshot.ErrViewLost) {
		return nil, err
	}
	if readable {
		if err := s.capture(snapshot.Ended); err != nil {
			return nil, err
		}
	}
	if readable && s.view.Rebooted() && s.state.Now != was {
		unsynced = s.addCheckpoint("", "what was on disk after the machine went down")
		s.state.Now, s.work = was, nil
	} else if s.state.Now != was {
		s.addCheckpoint("", "the end of a run")
	}
	s.state.Mounted, s.state.Rewriting = false, false
	if err := s.save(s.HasHistory() || s.state.Now != s.state.Checkpoints[0].Version); err != nil {
		return nil, err
	}
	if readable {
		s.view.Release()
	}
	return unsynced, nil
}

func (s *Stage) openView() (err error) {
	if s.view == nil {
		s.view, err = s.project.ReopenView(filepath.Base(s.dir), s.state.View)
	}
	return err
}

// capture makes what the view has the latest version. The caller holds the project, and saves the record.
func (s *Stage) capture(moment snapshot.Moment) error {
	if len(s.state.Secrets) > 0 && len(s.values) == 0 {
		return ErrNotSearched
	}
	was, err := s.load()
	if err != nil {
		return err
	}
	if err := s.view.Read(moment, was.unstored); err != nil {
		return err
	}
	c := capture{was: was, view: s.view, layers: s.view.Layers()}
	next, err := c.run()
	if err == nil {
		err = next.search(was)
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
func (w *work) unstored(path string) bool {
	for _, r := range w.known {
		if path != r.GitDir && fstree.Within(path, r.GitDir) {
			name := fstree.Below(path, r.GitDir)
			if gitdata.IsStateFile(name) || isObject(name) && w.hadObject(path) {
				return true
			}
		}
	}
	return false
}

// A capture compares a view with its snapshot.
type capture struct {
	was       *work
	view      *snapshot.View
	layers    []snapshot.Layer
	host, own *fstree.Root    // the workspace and the view's copy, opened if needed
	compared  map[string]bool // the paths in parts that inPart has seen
	since     int64           // a ctime in a part that is later than this may be the user's edit
	changes   []*change
}

func (c *capture) run() (next *work, err error) {
	if c.own, err = c.view.Copy.Open(fstree.Read); err != nil {
		return nil, err
	}
	defer c.own.Close()
	c.compareSources()
	if err := c.compareParts(); err != nil {
		return nil, err
	}
	next = c.was.with(c.changes, nil)
	next.classify()
	touched := next.touchedRepos()
	next.changes = slices.DeleteFunc(next.changes, next.isImplied)
	if err := c.readUnread(next.changes); err != nil {
		return nil, err
	}
	next.changes = slices.DeleteFunc(next.changes, func(c *change) bool { return !c.worthStoring() })
	var facts []*change
	var reading sync.WaitGroup
	reading.Go(func() {
		for _, t := range touched {
			facts = c.appendFacts(facts, t)
		}
		facts = slices.DeleteFunc(facts, func(c *change) bool { return !c.worthStoring() })
		sortChanges(facts)
	})
	next.byPath = make(map[string]*change, 2*len(next.changes))
	next.enter(next.changes)
	next.classify()
	reading.Wait()
	next.facts = facts
	next.enter(facts)
	next.classifyFacts()
	return next, nil
}

func (c *capture) compareSources() {
	for had, has := range manifest.Pairs(c.was.files, c.view.Files) {
		var start, now manifest.Entry
		if had != nil {
			start = *had
			now.Path = had.Path
		}
		if has != nil {
			now = *has
		}
		if had != nil && has != nil && had.Node == has.Node && len(c.was.byPath) == 0 || c.was.partOf(now.Path) != "" {
			continue
		}
		c.add(now.Path, start.Node, start.Node, now.Node)
	}
	// A path that neither has can still matter, as when the user has deleted what the run was going to.
	for _, prior := range c.was.changes {
		if !prior.start.Exists() && prior.origin.Exists() && c.view.Files.Find(prior.path) == nil && c.was.partOf(prior.path) == "" {
			c.add(prior.path, prior.start, prior.origin, node{})
		}
	}
}

// add notes what the run has at a path, if that is worth storing.
func (c *capture) add(path string, start, origin, now node) {
	next := change{path: path, start: start, origin: origin, new: now}
	if prior := c.was.byPath[path]; prior != nil && !prior.ghost {
		next.origin = prior.origin
	}
	switch {
	case now.Type == manifest.Special:
		next.new, next.skip = node{}, "FIFOs, sockets and devices are not applied"
	case now.Is(manifest.TooDeep) && !start.Is(manifest.TooDeep):
		next.skip = fmt.Sprintf("its contents are more than %d folders deep", MaxDepth)
	}
	if next.new.IsDir() {
		next.new.Flags = 0
	}
	if next.worthStoring() {
		kept := next
		c.changes = append(c.changes, &kept)
	}
}

// readUnread stores the few files that unstored named in vain, as when the run has broken their repository.
func (c *capture) readUnread(changes []*change) error {
	for _, ch := range changes {
		if !ch.new.Is(manifest.Unread) || ch.new.Same(ch.start) || ch.new.Same(ch.origin) {
			continue
		}
		e := manifest.Entry{Path: ch.path, Node: ch.new}
		if err := e.Read(c.own, c.was.store); err != nil && !fstree.Absent(err) {
			return err
		}
		ch.new = e.Node
		if !e.Readable() {
			ch.new = ch.start
		}
	}
	return nil
}

// isImplied reports whether a change is one of a git directory's that its facts stand for, or that is never kept.
func (w *work) isImplied(c *change) bool {
	r := c.repo
	if r == nil || !r.known {
		return false
	}
	name := fstree.Below(c.path, r.GitDir)
	switch {
	case c.new.Type == manifest.Link:
		return false
	case gitdata.IsStateFile(name) || fstree.Within(name, "refs") || fstree.Within(name, "reftable"):
		return true
	case c.role == roleObject && c.new.Type == manifest.File && !w.hadObject(c.path):
		c.start, c.origin = node{}, node{} // the host's own git may have made the same object since
		return false
	}
	return fstree.Within(name, "objects") && c.role != rolePrivate
}
