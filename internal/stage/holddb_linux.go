package stage

import (
	"slices"

	"cmp"

	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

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

const sqliteMagic = "SQLite format 3\x00"
