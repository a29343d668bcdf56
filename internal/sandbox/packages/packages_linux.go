// Package packages gives a project its own part of the host's package caches.
//
// A host's cache holds other projects' private code, and the addresses and
// credentials that fetched it. So a sandbox is shown another folder, into which
// only the archives that the project's lock files name are linked. A run can
// edit a lock file, so a name is not enough: the file must give the archive's
// digest, which only someone who has had the archive knows.
package packages

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// A manager is a package manager whose cache can be shared.
type manager struct {
	name  string
	locks []string // the names of its lock files
	share func(s *sharer, lock []byte)
}

func managers() []manager {
	return []manager{
		{"go", []string{"go.sum", "go.work.sum", "go.mod", "go.work"}, shareGo},
		{"npm", []string{"package-lock.json", "npm-shrinkwrap.json"}, shareNpm},
		{"cargo", []string{"Cargo.lock"}, shareCargo},
	}
}

// A record spares the next start the work, for as long as it holds.
type record struct {
	Inputs  string   // the cache, and each lock file's identity
	Missing []string // paths in the cache whose arrival would add something
}

// Share adds to the folder view what locks name in one manager's cache on the host.
// Nothing is taken out, so it is safe while other runs use the view.
func Share(name, cache, view string, locks []Lock) error {
	all := managers()
	m := all[slices.IndexFunc(all, func(m manager) bool { return m.name == name })]
	inputs := cache
	for _, lock := range locks {
		inputs += "\n" + lock.identity
	}
	var last record
	recordFile := view + ".json"
	if data, err := os.ReadFile(recordFile); err == nil && json.Unmarshal(data, &last) == nil && last.Inputs == inputs &&
		!slices.ContainsFunc(last.Missing, func(name string) bool { return unix.Access(cache+"/"+name, unix.F_OK) == nil }) {
		return nil
	}
	if err := os.MkdirAll(view, 0o755); err != nil {
		return err
	}
	s := &sharer{cache: cache, view: view, folders: map[string]bool{".": true}, done: map[string]bool{}}
	for _, lock := range locks {
		m.share(s, lock.read())
	}
	if s.err != nil {
		return fmt.Errorf("share the %s cache: %w", name, s.err)
	}
	slices.Sort(s.missing)
	data, err := json.Marshal(record{inputs, slices.Compact(s.missing)})
	if err != nil {
		return err
	}
	return replace(recordFile, bytes.NewReader(data))
}

// A sharer puts files of a cache in a view, by their paths in both.
type sharer struct {
	cache, view string
	folders     map[string]bool // whether each is usable
	done        map[string]bool
	missing     []string
	err         error // the first failure to write
}

// has reports whether the cache has a regular file that a workload may be given.
func (s *sharer) has(name string) bool {
	return filepath.IsLocal(name) && name == filepath.Clean(name) && s.hasFolder(filepath.Dir(name)) && s.usable(name, 0, unix.S_IROTH)
}

func (s *sharer) hasFolder(name string) bool {
	ok, known := s.folders[name]
	if !known {
		ok = s.hasFolder(filepath.Dir(name)) && s.usable(name, fs.ModeDir, unix.S_IXOTH)
		s.folders[name] = ok
	}
	return ok
}

// usable holds root to what everybody may read, as it is held elsewhere in the sandbox.
func (s *sharer) usable(name string, kind, public fs.FileMode) bool {
	info, err := os.Lstat(filepath.Join(s.cache, name))
	if errors.Is(err, fs.ErrNotExist) {
		s.missing = append(s.missing, name)
	}
	return err == nil && info.Mode().Type() == kind && (os.Geteuid() != 0 || info.Mode()&public != 0)
}

// read returns a small file of the cache, or nil.
func (s *sharer) read(name string) []byte {
	if !s.has(name) {
		return nil
	}
	data, _ := os.ReadFile(filepath.Join(s.cache, name))
	return data
}

// list returns the names in a folder of the cache.
func (s *sharer) list(dir string) (names []string) {
	if s.hasFolder(dir) {
		entries, _ := os.ReadDir(filepath.Join(s.cache, dir))
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
	}
	return names
}

// walk calls visit with the path of everything below a folder of the cache.
func (s *sharer) walk(dir string, visit func(name string)) {
	for _, name := range s.list(dir) {
		visit(dir + "/" + name)
		s.walk(dir+"/"+name, visit)
	}
}

// add links a file into the view, or copies it from another file system. The view is
// only ever the lower layer of an overlay, so no write can reach the host's file.
func (s *sharer) add(name string) {
	if s.done[name] || s.err != nil || !s.has(name) {
		return
	}
	s.done[name] = true
	from, to := filepath.Join(s.cache, name), filepath.Join(s.view, name)
	if _, err := os.Lstat(to); err == nil {
		return
	}
	if s.err = os.MkdirAll(filepath.Dir(to), 0o755); s.err != nil {
		return
	}
	if err := os.Link(from, to); err == nil || errors.Is(err, fs.ErrExist) {
		return
	}
	if file, err := os.Open(from); err == nil {
		defer file.Close()
		s.err = replace(to, file)
	}
}

// addText is add for a file that can change, or may say where a package was fetched from.
func (s *sharer) addText(name string) {
	if s.done[name] || s.err != nil {
		return
	}
	s.done[name] = true
	text := string(s.read(name))
	if text == "" {
		return
	}
	if strings.Contains(text, "://") {
		text = credential.Replace(text, credential.InText(text), func(credential.Finding, string) string { return "withheld" })
	}
	to := filepath.Join(s.view, name)
	if old, _ := os.ReadFile(to); string(old) != text {
		s.err = errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), replace(to, strings.NewReader(text)))
	}
}

func replace(path string, content io.Reader) error {
	temporary := filepath.Join(filepath.Dir(path), "."+rand.Text())
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return os.Rename(temporary, path)
}
