package stage

import (
	"errors"
	"os"
	"time"

	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// findOwnLines returns the git directories that must stay as the run has them. In the others the run
// is about to see the host's commits, so any index of its own takes in the host's entries first: a
// commit made from the older index would take the user's changes back.
func (y *syncer) findOwnLines(include func(tree int) bool) error {
	y.busy = map[place]bool{}
	for _, e := range y.manifest.Entries {
		if e.Role == roleRef && y.current(e).unapplied() {
			y.busy[e.commonRepo()] = true
		}
	}
	for _, e := range y.manifest.Entries {
		if e.Role != roleIndex || !y.current(e).unapplied() || y.busy[e.commonRepo()] || !include(e.At.Tree) {
			continue
		} else if err := y.joinIndex(e); errors.As(err, new(unmergeable)) {
			y.busy[e.commonRepo()] = true
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (y *syncer) joinIndex(e *entry) error {
	host, err := y.stage.observe(y.hosts, e)
	if err != nil || host.same(e.expected()) && (e.Stale == "" || e.Done != nil) {
		return err
	}
	base, err := y.hosts[e.At.Tree].ReadFile(e.At.Rel, gitdata.MaxIndexSize)
	if err != nil || e.Secret != "" {
		return unmergeable("")
	}
	merged, err := y.mergeIndex(&move{entry: e, from: host})
	if err != nil {
		return err
	}
	err = y.overwrite(e.At, e.New.perm(), func(out *os.File) (int64, error) {
		n, err := out.Write(merged)
		return int64(n), err
	})
	// Git trusts the cached times of files that are older than the index.
	if err = errors.Join(err, y.into[e.At.Tree].SetMtime(e.At.Rel, min(host.Mtime, e.New.Mtime)), y.stage.rebase(e, host, nil)); err != nil {
		return err
	}
	return y.stage.appendBases(func(out *baseWriter) (err error) {
		e.Start, err = out.add(base)
		return err
	})
}

// retime gives the present time to a file of the run's that the host's index could take for
// unchanged: git trusts a size and a time in whole seconds, if the index is younger than that.
func (y *syncer) retime(at place, staged, host node) error {
	second := func(t int64) int64 { return t / int64(time.Second) }
	if s := second(staged.Mtime); staged.Type != typeFile || s != second(y.stage.setup.Trees[at.Tree].Start) && s != second(host.Mtime) {
		return nil
	}
	return y.into[at.Tree].SetMtime(at.Rel, time.Now().UnixNano())
}

// catchUpIndexes is for an overlay that is to be mounted again, over the host as it is now.
func (s *Stage) catchUpIndexes() error {
	y, err := s.newSyncer()
	if err != nil {
		return err
	}
	defer y.close()
	overlay := func(tree int) bool { return s.setup.Trees[tree].Method == Overlay }
	for repo := range s.setup.OwnLines {
		if overlay(repo.Tree) {
			delete(s.setup.OwnLines, repo)
		}
	}
	return y.findOwnLines(overlay)
}

// startOf returns the time at which the run's view of a path was fixed.
func (s *Stage) startOf(at place) int64 {
	start := s.setup.Trees[at.Tree].Start
	for repo, earlier := range s.setup.OwnLines {
		if at.within(repo) {
			start = min(start, earlier)
		}
	}
	return start
}
