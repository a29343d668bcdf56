package packages

import (
	"bytes"
	"database/sql"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	_ "modernc.org/sqlite" // pnpm's index, since version 11

	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// sharePnpm shares the files of each locked package. The store has an index from a tarball's digest to those of its files.
func sharePnpm(s *sharer, locks [][]byte) {
	locked := map[string]bool{}
	for _, lock := range locks {
		for _, integrity := range integrities(lock) {
			locked[integrity] = true
		}
	}
	s.watch(".")
	for _, store := range s.subfolders(".", "v") {
		if filepath.Base(store) != "v3" && filepath.Base(store) != "v10" {
			sharePnpmDatabase(s, store, locked)
			continue
		}
		for integrity := range locked {
			sharePnpmIndexFile(s, store, hexOf(integrity))
		}
	}
}

// integrities returns the SHA-512 digests in a text, as npm spells them.
func integrities(text []byte) (found []string) {
	const prefix, length = "sha512-", 88
	for _, rest := range bytes.Split(text, []byte(prefix))[1:] {
		if len(rest) >= length && hexOf(prefix+string(rest[:length])) != "" {
			found = append(found, prefix+string(rest[:length]))
		}
	}
	return found
}

func hexOf(integrity string) string {
	sum, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(integrity, "sha512-"))
	if err != nil || len(sum) != 64 {
		return ""
	}
	return hex.EncodeToString(sum)
}

// hexWords returns the runs of exactly this many hexadecimal digits.
func hexWords(data []byte, length int) (words []string) {
	for word := range bytes.FieldsFuncSeq(data, func(r rune) bool { return (r < '0' || r > '9') && (r < 'a' || r > 'f') }) {
		if len(word) == length {
			words = append(words, string(word))
		}
	}
	return words
}

// addPnpmFile does not note a file that is absent, as one of its two names always is.
func addPnpmFile(s *sharer, store, digest string) {
	missing := len(s.missing)
	name := store + "/files/" + digest[:2] + "/" + digest[2:]
	s.add(name)
	s.add(name + "-exec")
	s.missing = s.missing[:missing]
}

// sharePnpmIndexFile is for the stores of pnpm 10 and before, which have a file for each package.
func sharePnpmIndexFile(s *sharer, store, digest string) {
	indexes := []string{store + "/files/" + digest[:2] + "/" + digest[2:] + "-index.json"}
	if dir := store + "/index/" + digest[:2]; store == "v10" {
		s.watch(dir)
		indexes = nil
		for _, name := range s.list(dir) {
			if strings.HasPrefix(name, digest[2:64]) {
				indexes = append(indexes, dir+"/"+name)
			}
		}
	}
	for _, index := range indexes {
		for _, integrity := range integrities(s.read(index)) {
			addPnpmFile(s, store, hexOf(integrity))
		}
		s.add(index)
	}
}

// sharePnpmDatabase gives the view an index that has only the locked packages' rows.
// One that cannot be read is left out, and pnpm downloads the packages.
func sharePnpmDatabase(s *sharer, store string, locked map[string]bool) {
	name := store + "/index.db"
	s.watch(name)
	s.watch(name + "-wal")
	if !s.has(name) {
		return
	}
	from, to := filepath.Join(s.cache, name), filepath.Join(s.view, name)
	keys := slices.DeleteFunc(pnpmKeys(from), func(key string) bool {
		integrity, _, _ := strings.Cut(key, "\t")
		return !locked[integrity]
	})
	had := pnpmKeys(to)
	isNew := func(key string) bool {
		_, found := slices.BinarySearch(had, key)
		return !found
	}
	if !slices.ContainsFunc(keys, isNew) {
		return
	}
	host, err := openIndex(from)
	if err != nil {
		return
	}
	defer host.Close()
	rows := map[string][]byte{}
	for _, key := range keys {
		var data []byte
		if host.QueryRow("SELECT data FROM package_index WHERE key = ?", key).Scan(&data) != nil {
			continue
		}
		rows[key] = data
		if isNew(key) {
			for _, digest := range hexWords(data, 128) {
				addPnpmFile(s, store, digest)
			}
		}
	}
	if s.err == nil {
		s.put(to, func(temporary string) error { return writePnpmIndex(temporary, rows) })
	}
}

// openIndex leaves no journal beside a database that has none.
func openIndex(path string) (*sql.DB, error) {
	options := "mode=ro&immutable=1"
	if modified(path+"-wal") != 0 {
		options = "mode=ro&_pragma=busy_timeout(1000)"
	}
	return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options}).String())
}

// pnpmKeys returns an index's keys in order, or none if it cannot be read.
func pnpmKeys(path string) (keys []string) {
	db, err := openIndex(path)
	if err != nil {
		return nil
	}
	defer db.Close()
	rows, err := db.Query("SELECT key FROM package_index ORDER BY key")
	if err != nil {
		return nil
	}
	defer rows.Close()
	for rows.Next() {
		var key string
		if rows.Scan(&key) == nil {
			keys = append(keys, key)
		}
	}
	if rows.Err() != nil {
		return nil
	}
	return keys
}

func writePnpmIndex(path string, rows map[string][]byte) error {
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path}).String())
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(1)
	_, err = db.Exec("PRAGMA journal_mode = OFF; BEGIN; CREATE TABLE package_index (key TEXT PRIMARY KEY, data BLOB NOT NULL) WITHOUT ROWID")
	for key, data := range rows {
		if err == nil {
			_, err = db.Exec("INSERT INTO package_index VALUES (?, ?)", key, data)
		}
	}
	if err == nil {
		_, err = db.Exec("COMMIT")
	}
	return errors.Join(err, db.Close())
}

// sharePnpmListings shares the registry's listing of each package whose locked digest it has.
// pnpm checks a lock file against those, even offline.
func sharePnpmListings(s *sharer, lock []byte) {
	var registries []string
	s.watch(".")
	for _, version := range append(s.subfolders(".", "v"), ".") {
		s.watch(version)
		for _, kind := range s.subfolders(version, "metadata") {
			s.watch(kind)
			registries = append(registries, s.subfolders(kind, "")...)
		}
	}
	var name string
	for line := range bytes.Lines(lock) {
		if len(line) > 3 && bytes.HasPrefix(line, []byte("  ")) && line[2] != ' ' { // a package, as NAME@VERSION:
			entry := strings.TrimLeft(string(line), " '/")
			name = entry[:strings.IndexByte(entry[min(1, len(entry)):], '@')+1]
		}
		for _, integrity := range integrities(line) {
			for _, registry := range registries {
				sharePnpmListing(s, registry+"/"+name, integrity)
			}
		}
	}
}

func sharePnpmListing(s *sharer, stem, integrity string) {
	s.watch(filepath.Dir(stem))
	missing := len(s.missing)
	for _, listing := range []string{stem + ".jsonl", stem + ".json"} {
		if text := s.read(listing); bytes.Contains(text, []byte(integrity)) && !hasLogin(text) {
			s.add(listing)
		}
	}
	s.missing = s.missing[:missing]
}

// hasLogin reports whether some address in a file has a password, or is signed by a parameter. It is for
// files that cannot be edited, as they hold offsets or lengths.
func hasLogin(data []byte) bool {
	for _, rest := range bytes.Split(data, []byte("://"))[1:] {
		if end := bytes.IndexFunc(rest, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }); end >= 0 {
			rest = rest[:end]
		}
		authority, _, _ := bytes.Cut(rest, []byte("/"))
		if bytes.ContainsAny(rest, "@?") && (len(credential.InText("https://"+string(rest))) > 0 || hasPassword(authority)) {
			return true
		}
	}
	return false
}

func hasPassword(authority []byte) bool {
	user, _, found := bytes.Cut(authority, []byte("@"))
	return found && bytes.Contains(user, []byte(":"))
}
