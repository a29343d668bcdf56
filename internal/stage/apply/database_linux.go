package apply

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A SQLite database and its journals only make sense together: one side's
// database under the other's journal is corrupt. So they are held, chosen and
// compared as one.

// JoinDatabases makes each database that the run has changed arrive whole, or conflict whole.
func (p *Planner) JoinDatabases() error {
	seen := map[string]bool{}
	for _, m := range p.Sorted() {
		// Passing over new files spares a look at the host for each of thousands.
		if _, isJournal := snapshot.DatabaseOf(m.Path); m.Change == nil || m.ViaCommit || !isJournal && !m.Change.Base.Exists() && !m.From.Exists() {
			continue
		}
		database := hold.DatabaseOf(p.Changeset, m.Change, func(path string) bool {
			return p.ByPath[path] != nil || p.Files.Find(path) != nil || p.Host.Exists(path)
		})
		if database == "" || seen[database] {
			continue
		}
		seen[database] = true
		if err := p.joinDatabase(database); err != nil {
			return err
		}
	}
	return nil
}

func (p *Planner) joinDatabase(database string) error {
	var members []*Move
	edited, writes := false, false
	for _, path := range hold.FilesOf(database) {
		c, err := p.listed(path)
		if err != nil {
			return err
		}
		if p.Moves[path] == nil {
			if err := p.add(c); err != nil {
				return err
			}
		}
		m := p.Moves[path]
		// The last is only an index of the others, which every reader rewrites.
		matters := path != database+"-shm" && (m.From.Size > 0 || c.Base.Size > 0 || path == database)
		edited = edited || matters && !m.From.Same(c.Base) && !p.Host.holds(path, m.From, c.Base)
		writes = writes || (matters || c.Differs()) && !m.From.Same(c.New)
		members = append(members, m)
	}
	for _, m := range members {
		m.To, m.Merged, m.Why = m.Change.New, false, ""
		m.Skip = !writes || m.From.Same(m.To)
		if edited && writes && (!m.Skip || p.Syncing) {
			m.Why = "this database or its journal has been changed on the host, and a database cannot be merged"
		}
	}
	if writes {
		p.databases = append(p.databases, members)
	}
	return nil
}

// isLockedOnHost reports whether a program has a lock on any of a file.
func isLockedOnHost(s *stage.Stage, path string) bool {
	f, err := s.OpenOnHost(path)
	if err != nil {
		return false
	}
	defer f.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// checkDatabases is the last look before the swaps: at journals that are not written, and for programs that have a database open.
func (p *Planner) checkDatabases() error {
	for _, members := range p.databases {
		database := members[0].Path
		if isLockedOnHost(p.Of, database) {
			return fmt.Errorf("the database %q is open in another program; close that first", p.Of.Show(database))
		}
		for _, m := range members {
			if now, err := p.Host.Observe(m.Path, m.From); err != nil {
				return err
			} else if !now.Same(m.From) {
				return &ConflictError{Conflicts: []Conflict{{Path: p.Of.Show(m.Path), Why: justChanged}}}
			}
		}
	}
	return nil
}
