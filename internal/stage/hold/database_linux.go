package hold

import (
	"slices"

	"cmp"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// FilesOf lists a database and the journals that it may have.
func FilesOf(database string) []string {
	files := []string{database}
	for _, suffix := range snapshot.Journals {
		files = append(files, database+suffix)
	}
	return files
}

// DatabaseOf returns the database that a change is part of, or "". Exists says what else there is, on any side.
func DatabaseOf(w *stage.Changeset, c *stage.Entry, exists func(path string) bool) string {
	if c.Role != stage.RoleWork || c.Base.Type != manifest.File && c.New.Type != manifest.File {
		return ""
	}
	database, isJournal := snapshot.DatabaseOf(c.Path)
	if !isJournal {
		database = c.Path
		if !slices.ContainsFunc(FilesOf(database)[1:], exists) {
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
func holdDatabases(w *stage.Changeset) {
	for _, c := range w.Paths {
		if _, isJournal := snapshot.DatabaseOf(c.Path); !isJournal || !c.Differs() {
			continue
		}
		database := DatabaseOf(w, c, nil)
		if database == "" {
			continue
		}
		var members []*stage.Entry
		var held, secret string
		for _, path := range FilesOf(database) {
			if m := w.ByPath[path]; m != nil && m.Differs() {
				members, held, secret = append(members, m), cmp.Or(held, m.Held), cmp.Or(secret, m.Secret)
			}
		}
		if c.Ignored != "" && (bothSides{w}).Existed(database) && !IsMadeByTools(w, &stage.Entry{Path: database, New: c.New, Judgement: stage.Judgement{Ignored: c.Ignored}}) {
			held = cmp.Or(held, "it changes a database that git cannot bring back")
		}
		for _, m := range members {
			m.Held, m.Secret = cmp.Or(m.Held, held), cmp.Or(m.Secret, secret)
		}
	}
}

const sqliteMagic = "SQLite format 3\x00"
