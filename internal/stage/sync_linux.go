package stage

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/held"
)

// maxRebasedTexts bounds the files whose text one Sync keeps for later merges, apart from those it merges.
const maxRebasedTexts = 500

// Synced says what Sync did about what both sides had changed.
type Synced struct {
	Merged    []string
	Conflicts []Conflict // each side keeps its version of these
	Final     []string   // applied, and edited since, so no longer to be undone
	Notes     []string
	OwnLine   bool // the workspace's own repository was left as the run has it
}

// syncer brings the staged trees up to date with the host.
type syncer struct {
	*planner
	Synced
	into      roots // the staged trees, for writing
	rules     *held.Rules
	baselines []baseline     // nil for an overlay
	busy      map[place]bool // git directories that stay as the run has them
	texts     int
}

// Sync brings the host's edits into the stage, and merges those to files that
// the run has changed too. It begins a round, whose start is the host as it is now.
// If the stage is mounted, the workload must be frozen, and the mount refreshed afterwards.
func (s *Stage) Sync() (*Synced, error) {
	live := s.mounted
	if err := errors.Join(s.writable(), s.Capture()); err != nil {
		return nil, err
	}
	y, err := s.newSyncer()
	if err != nil {
		return nil, err
	}
	err = y.run()
	y.close()
	if s.manifest = nil; err != nil {
		return &y.Synced, fmt.Errorf("bring in the host's edits: %w", errors.Join(err, s.Outdate()))
	}
	err = s.Capture()
	if s.mounted = live; err != nil {
		return &y.Synced, err
	}
	plan, err := s.Plan(Selection{IncludeHeld: true, Run: "sync"})
	if err == nil {
		y.Conflicts = plan.Conflicts
	}
	return &y.Synced, err
}

func (s *Stage) newSyncer() (y *syncer, err error) {
	y = &syncer{baselines: make([]baseline, len(s.setup.Trees))}
	if y.rules, err = held.New(nil, s.setup.Hide); err != nil {
		return nil, err
	} else if y.planner, err = s.newPlanner(&Plan{}); err != nil {
		return nil, err
	}
	for _, dir := range s.stagedDirs() {
		root, err := fstree.Open(dir, fstree.Write)
		if err != nil {
			y.close()
			return nil, err
		}
		y.into = append(y.into, root)
	}
	return y, nil
}

func (y *syncer) close() {
	y.into.close()
	y.planner.close()
}

func (y *syncer) run() error {
	s := y.stage
	start, err := fileTime(s.lock) // before the host is read
	if err == nil {
		err = y.findOwnLines(func(int) bool { return true })
	}
	for i, t := range s.setup.Trees {
		if err == nil && t.Method == Copy {
			err = readRecord(s.baselineFile(i), &y.baselines[i])
		}
		if err == nil {
			err = y.folder(place{Tree: i}, t.Method == Copy, 1)
		}
	}
	if err != nil {
		return err
	}
	lines := map[place]int64{}
	for _, repo := range slices.SortedFunc(maps.Keys(y.busy), place.compare) {
		lines[repo], y.OwnLine = s.startOf(repo), y.OwnLine || s.hostPath(repo) == commonDir(s.setup.Git.GitDir)
		y.Notes = append(y.Notes, "the run has unapplied git work in "+s.display(repo)+", so it does not see your commits there, and takes their files for uncommitted edits; apply and merge it, then sync again")
	}
	s.setup.OwnLines = lines
	return y.beginRound(start)
}

// beginRound writes the manifest first: until the round changes, it alone says what is staged.
func (y *syncer) beginRound(start int64) error {
	s := y.stage
	y.manifest.Entries = slices.Collect(maps.Values(y.entries))
	sortEntries(y.manifest.Entries)
	if err := errors.Join(s.keepApplied(y.manifest.Entries), writeRecord(s.path(manifestFile), y.manifest, true)); err != nil {
		return err
	}
	for i, made := range y.baselines {
		if s.setup.Trees[i].Start = start; made != nil {
			if err := writeRecord(s.baselineFile(i), made, true); err != nil {
				return err
			}
		}
	}
	var earlier *os.File
	if y.OwnLine {
		earlier, s.startIndex = s.startIndex, nil
	}
	if _, err := s.begin(); err != nil {
		return err
	} else if earlier != nil {
		s.dropStartIndex()
		s.startIndex = earlier
	} else if s.startIndex == nil && s.setup.Git.GitDir != "" { // a copy starts afresh too
		s.startIndex, _ = os.OpenFile(filepath.Join(s.setup.Git.GitDir, "index"), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	}
	return errors.Join(RemoveTree(s.path(surveyFile)), writeRecord(s.path(setupFile), &s.setup, true))
}

// folder visits what is staged in dir. If it is detached, the host does not show
// through it, so what only the host has is visited too.
func (y *syncer) folder(dir place, detached bool, depth int) error {
	inside, err := names(y.into[dir.Tree], dir.Rel)
	if err != nil || depth > MaxDepth {
		return err
	}
	if detached {
		more, err := names(y.hosts[dir.Tree], dir.Rel)
		if err != nil && !unreadable(err) {
			return err
		}
		inside = union(inside, more)
	}
	for _, name := range inside {
		if at := dir.join(name); at.Tree > 0 || !y.rules.Hidden(at.Rel) {
			if err := y.visit(at, detached, depth); err != nil && !errors.Is(err, os.ErrPermission) {
				return err
			}
		}
	}
	return nil
}

func (y *syncer) visit(at place, detached bool, depth int) error {
	staged, err := statNode(y.into[at.Tree], at.Rel)
	host, hostErr := statNode(y.hosts[at.Tree], at.Rel)
	if err = errors.Join(err, hostErr); err != nil {
		return err
	}
	e := y.entries[at]
	theirs := e != nil && y.current(e).pending()
	if y.onOwnLine(at) {
		return nil
	} else if theirs && e.Repo == "" {
		if err := y.retime(at, staged, host); err != nil {
			return err
		}
	}
	if staged.isDir() {
		opaque, err := isOpaque(y.into[at.Tree], at.Rel)
		// One that the run made stays cut off from the host's for as long as a process has it open.
		own := y.baselines[at.Tree] == nil && (opaque || !hasFolderAttr(y.into[at.Tree], at.Rel, originAttr))
		if err == nil {
			err = y.folder(at, (detached || own) && host.isDir(), depth+1)
		}
		if err != nil {
			return err
		}
	}
	if theirs {
		return y.join(e)
	}
	return y.follow(at, host, staged, detached, depth)
}

// onOwnLine reports whether a path is in a git directory that is left as the run has it.
func (y *syncer) onOwnLine(at place) bool {
	for repo := range y.busy {
		if at != repo && at.within(repo) {
			return true
		}
	}
	return false
}

func hasFolderAttr(r *fstree.Root, rel, attr string) bool {
	fd, err := r.OpenDir(rel)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.Fgetxattr(fd, attr, nil)
	return err == nil
}

// join merges the host's edits into a file that the run has changed too, where that can be done.
func (y *syncer) join(e *entry) error {
	if e.Role != roleWork || y.current(e) != e {
		return nil
	}
	host, err := y.stage.observe(y.hosts, e)
	switch {
	case err != nil || host.same(e.expected()) && (e.Stale == "" || e.Done != nil):
		return err
	case host.same(e.New):
		return y.rebase(e, host, true)
	}
	merged, mode, err := y.stage.mergeFile(e, host, y.hosts, y.staged)
	if errors.As(err, new(unmergeable)) {
		return nil
	} else if err != nil {
		return err
	}
	if digestOf(merged) != host.Digest {
		y.Merged = append(y.Merged, y.stage.display(e.At))
	}
	err = y.overwrite(e.At, mode, func(out *os.File) (int64, error) {
		n, err := out.Write(merged)
		return int64(n), err
	})
	if err != nil {
		return err
	}
	return y.rebase(e, host, true)
}

func (y *syncer) rebase(e *entry, host node, always bool) error {
	var text []byte
	if host.Type == typeFile && (always || y.texts < maxRebasedTexts && host.Size <= maxKeptSize) {
		if text, _ = y.hosts[e.At.Tree].ReadFile(e.At.Rel, maxTextSize); digestOf(text) != host.Digest {
			text = nil
		}
		y.texts++
	}
	done, was := e.Done, *e
	if err := y.stage.rebase(e, host, text); err != nil || done == nil {
		return err
	} else if done.Detour != nil || !host.same(done.left()) {
		y.Final = append(y.Final, y.stage.display(e.At))
		return nil
	}
	// The host has what apply left, so that can still be undone.
	was.Done = &outcome{Was: done.Was, Now: host, Saved: done.Saved, Text: e.Text}
	*e = was
	return nil
}
