package stage

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A SQLite database and its journals only make sense together: one side's
// database under the other's journal is corrupt. So they are held, chosen and
// compared as one.

const sqliteMagic = "SQLite format 3\x00"

// filesOf lists a database and the journals that it may have.
func filesOf(database string) []string {
	files := []string{database}
	for _, suffix := range snapshot.Journals {
		files = append(files, database+suffix)
	}
	return files
}

// databaseOf returns the database that a change is part of, or "". Exists says what else there is, on any side.
func (w *work) databaseOf(c *change, exists func(path string) bool) string {
	if c.role != roleWork || c.base.Type != manifest.File && c.new.Type != manifest.File {
		return ""
	}
	database, isJournal := snapshot.DatabaseOf(c.path)
	if !isJournal {
		database = c.path
		if !slices.ContainsFunc(filesOf(database)[1:], exists) {
			return ""
		}
	}
	sides := bothSides{w}
	for _, start := range [][]byte{sides.Before(database, len(sqliteMagic)), sides.After(database, len(sqliteMagic))} {
		if string(start) == sqliteMagic || isJournal && start != nil && len(start) == 0 { // it may be wholly in its journal
			return database
		}
	}
	return ""
}

// holdDatabases holds all of a database if any of it is held or barred.
func (w *work) holdDatabases() {
	for _, c := range w.changes {
		if _, isJournal := snapshot.DatabaseOf(c.path); !isJournal || !c.differs() {
			continue
		}
		database := w.databaseOf(c, nil)
		if database == "" {
			continue
		}
		var members []*change
		var held, secret string
		for _, path := range filesOf(database) {
			if m := w.byPath[path]; m != nil && m.differs() {
				members, held, secret = append(members, m), cmp.Or(held, m.held), cmp.Or(secret, m.secret)
			}
		}
		if c.ignored != "" && (bothSides{w}).Existed(database) && !w.isMadeByTools(&change{path: database, new: c.new, judgement: judgement{ignored: c.ignored}}) {
			held = cmp.Or(held, "it changes a database that git cannot bring back")
		}
		for _, m := range members {
			m.held, m.secret = cmp.Or(m.held, held), cmp.Or(m.secret, secret)
		}
	}
}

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
