package stage

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A SQLite database and its journals only make sense together: one side's
// database under the other's journal is corrupt. So they are held, chosen and
// compared as one.

// joinDatabases makes each database that the run has changed arrive whole, or conflict whole.
func (p *planner) joinDatabases() error {
	seen := map[string]bool{}
	for _, m := range p.sorted() {
		// Passing over new files spares a look at the host for each of thousands.
		if _, isJournal := snapshot.DatabaseOf(m.path); m.change == nil || m.rides || !isJournal && !m.change.base.Exists() && !m.from.Exists() {
			continue
		}
		database := p.databaseOf(m.change, func(path string) bool {
			return p.byPath[path] != nil || p.files.Find(path) != nil || p.host.exists(path)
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

func (p *planner) joinDatabase(database string) error {
	var members []*move
	edited, writes := false, false
	for _, path := range filesOf(database) {
		c, err := p.listed(path)
		if err != nil {
			return err
		}
		if p.moves[path] == nil {
			if err := p.add(c); err != nil {
				return err
			}
		}
		m := p.moves[path]
		// The last is only an index of the others, which every reader rewrites.
		matters := path != database+"-shm" && (m.from.Size > 0 || c.base.Size > 0 || path == database)
		edited = edited || matters && !m.from.Same(c.base) && !p.host.holds(path, m.from, c.base)
		writes = writes || (matters || c.differs()) && !m.from.Same(c.new)
		members = append(members, m)
	}
	for _, m := range members {
		m.to, m.merged, m.why = m.change.new, false, ""
		m.skip = !writes || m.from.Same(m.to)
		if edited && writes && (!m.skip || p.syncing) {
			m.why = "this database or its journal has been changed on the host, and a database cannot be merged"
		}
	}
	if writes {
		p.databases = append(p.databases, members)
	}
	return nil
}

// isLockedOnHost reports whether a program has a lock on any of a file.
func (s *Stage) isLockedOnHost(path string) bool {
	f, err := s.openOnHost(path)
	if err != nil {
		return false
	}
	defer f.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// checkDatabases is the last look before the swaps: at journals that are not written, and for programs that have a database open.
func (p *planner) checkDatabases() error {
	for _, members := range p.databases {
		database := members[0].path
		if p.stage.isLockedOnHost(database) {
			return fmt.Errorf("the database %q is open in another program; close that first", p.stage.show(database))
		}
		for _, m := range members {
			if now, err := p.host.observe(m.path, m.from); err != nil {
				return err
			} else if !now.Same(m.from) {
				return &ConflictError{Conflicts: []Conflict{{Path: p.stage.show(m.path), Why: justChanged}}}
			}
		}
	}
	return nil
}
