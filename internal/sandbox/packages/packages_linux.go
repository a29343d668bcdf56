// Package packages gives a project its own part of the host's package caches.
//
// A host's cache holds other projects' private code, and the addresses and
// credentials that fetched it. So a sandbox is shown another folder, into which
// only the archives that the project's lock files name are linked. A run can
// edit a lock file, so a name is not enough: the file must give the archive's
// digest, which only someone who has had the archive knows. Maven and
// Gradle have no such files, and there a name is all that can be asked.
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
	share func(s *sharer, locks [][]byte)
	// indexes matches the files that list the whole cache, which the tool rewrites in each run.
	indexes string
}

func managers() []manager {
	gradle := []string{"build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts", "libs.versions.toml", "gradle.lockfile", "gradle.properties"}
	return []manager{
		{"go", []string{"go.sum", "go.work.sum", "go.mod", "go.work"}, each(shareGo), ""},
		{"npm", []string{"package-lock.json", "npm-shrinkwrap.json"}, each(shareNpm), ""},
		{"cargo", []string{"Cargo.lock"}, each(shareCargo), ""},
		{"pnpm", []string{"pnpm-lock.yaml"}, sharePnpm, "v*/index.db"},
		{"pnpm-metadata", []string{"pnpm-lock.yaml"}, each(sharePnpmListings), ""},
		{"maven", []string{"pom.xml", "extensions.xml"}, shareMaven, ""},
		{"maven-wrapper", []string{"maven-wrapper.properties"}, each(shareWrapper), ""},
		{"gradle", gradle, shareGradle, "metadata-*/module-*.bin"},
		{"gradle-wrapper", []string{"gradle-wrapper.properties"}, each(shareWrapper), ""},
		{"uv", []string{"uv.lock", "requirements.txt"}, each(shareUv), ""},
		{"playwright", []string{"package.json", "pyproject.toml", "requirements.txt", "pom.xml"}, each(sharePlaywright), ""},
	}
}

func managerNamed(name string) manager {
	all := managers()
	return all[slices.IndexFunc(all, func(m manager) bool { return m.name == name })]
}

// each is for a manager whose lock files do not depend on each other.
func each(share func(*sharer, []byte)) func(*sharer, [][]byte) {
	return func(s *sharer, locks [][]byte) {
		for _, lock := range locks {
			share(s, lock)
		}
	}
}

// A record spares the next start the work, for as long as it holds.
type record struct {
	Inputs  string           // the cache, and each lock file's identity
	Missing []string         // paths in the cache whose arrival would add something
	Watched map[string]int64 // paths in the cache whose change would, with their times
}

func (r record) holds(cache, inputs string) bool {
	if r.Inputs != inputs {
		return false
	}
	for name, was := range r.Watched {
		if modified(cache+"/"+name) != was {
			return false
		}
	}
	return !slices.ContainsFunc(r.Missing, func(name string) bool { return unix.Access(cache+"/"+name, unix.F_OK) == nil })
}

// modified returns zero for a file that is not there.
func modified(path string) int64 {
	var info unix.Stat_t
	if unix.Lstat(path, &info) != nil {
		return 0
	}
	return info.Mtim.Nano()
}

// HasAny reports whether anything was shared into a view.
func HasAny(view string) bool {
	entries, _ := os.ReadDir(view)
	return len(entries) > 0
}

// DropOlderIndexes removes from the folder that has earlier runs' changes to a view each index
// of which the view has a newer one, since it would hide what the host has downloaded since.
func DropOlderIndexes(name, view, changes string) {
	pattern := managerNamed(name).indexes
	if pattern == "" {
		return
	}
	root, err := os.OpenRoot(changes)
	if err != nil {
		return
	}
	defer root.Close()
	indexes, _ := fs.Glob(os.DirFS(view), pattern)
	for _, index := range indexes {
		if info, err := root.Lstat(index); err == nil && info.ModTime().UnixNano() < modified(view+"/"+index) {
			for _, suffix := range []string{"-wal", "-shm", ""} {
				_ = root.Remove(index + suffix) // or the tool downloads what it does not find
			}
		}
	}
}

// Share adds to the folder view what locks name in one manager's cache on the host.
// Nothing is taken out, so it is safe while other runs use the view.
func Share(name, cache, view string, locks []Lock) error {
	inputs := cache
	for _, lock := range locks {
		inputs += "\n" + lock.identity
	}
	var last record
	recordFile := view + ".json"
	if data, err := os.ReadFile(recordFile); err == nil && json.Unmarshal(data, &last) == nil && last.holds(cache, inputs) {
		return nil
	}
	if err := os.MkdirAll(view, 0o755); err != nil {
		return err
	}
	s := &sharer{cache: cache, view: view, folders: map[string]bool{".": true}, done: map[string]bool{}, watched: map[string]int64{}}
	var texts [][]byte
	for _, lock := range locks {
		texts = append(texts, lock.read())
	}
	managerNamed(name).share(s, texts)
	if s.err != nil {
		return fmt.Errorf("share the %s cache: %w", name, s.err)
	}
	slices.Sort(s.missing)
	data, err := json.Marshal(record{inputs, slices.Compact(s.missing), s.watched})
	if err != nil {
		return err
	}
	return replace(recordFile, bytes.NewReader(data), 0o644)
}

// A sharer puts files of a cache in a view, by their paths in both.
type sharer struct {
	cache, view string
	folders     map[string]bool // whether each is usable
	done        map[string]bool
	missing     []string
	watched     map[string]int64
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

// watch has the next start look again if a file or folder of the cache has changed.
func (s *sharer) watch(name string) {
	if _, known := s.watched[name]; !known && filepath.IsLocal(name) {
		s.watched[name] = modified(filepath.Join(s.cache, name))
	}
}

// folder returns the entries of a folder of the cache.
func (s *sharer) folder(dir string) []fs.DirEntry {
	if !filepath.IsLocal(dir) || dir != filepath.Clean(dir) || !s.hasFolder(dir) {
		return nil
	}
	entries, _ := os.ReadDir(filepath.Join(s.cache, dir))
	return entries
}

// subfolders returns the paths of the folders in a folder of the cache whose names start with prefix.
func (s *sharer) subfolders(dir, prefix string) (paths []string) {
	for _, entry := range s.folder(dir) {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// addTree adds all below a folder, apart from the folders with these names. It keeps the links that stay in the cache.
func (s *sharer) addTree(dir string, without ...string) {
	if s.done[dir] {
		return
	}
	s.done[dir] = true
	for _, entry := range s.folder(dir) {
		switch name := dir + "/" + entry.Name(); {
		case entry.Type() == fs.ModeSymlink:
			s.addLink(name)
		case !entry.IsDir():
			s.add(name)
		case !slices.Contains(without, entry.Name()):
			s.addTree(name, without...)
		}
	}
}

// addLink copies a link, and returns where in the cache it leads, or "".
func (s *sharer) addLink(name string) string {
	from, to := filepath.Join(s.cache, name), filepath.Join(s.view, name)
	real, err := filepath.EvalSymlinks(from)
	target, inside := strings.CutPrefix(real, s.cache+"/")
	if err != nil || !inside || s.err != nil {
		return ""
	}
	relative, _ := filepath.Rel(filepath.Dir(from), real)
	if old, _ := os.Readlink(to); old != relative {
		s.put(to, func(temporary string) error { return os.Symlink(relative, temporary) })
	}
	return target
}

// put makes an entry of the view under another name, and gives it its own in one step.
func (s *sharer) put(to string, create func(temporary string) error) {
	temporary := filepath.Join(filepath.Dir(to), "."+rand.Text())
	if s.err = os.MkdirAll(filepath.Dir(to), 0o755); s.err != nil {
		return
	}
	if s.err = create(temporary); s.err == nil {
		s.err = os.Rename(temporary, to)
	}
	_ = os.Remove(temporary) // it stays after a failure, and if another start has just linked the same file
}

// add links a file into the view, or copies it from another file system. The view is
// only ever the lower layer of an overlay, so no write can reach the host's file.
func (s *sharer) add(name string) { s.bring(name, true) }

// addCopy is add for a file that its tool changes in place.
func (s *sharer) addCopy(name string) { s.bring(name, false) }

func (s *sharer) bring(name string, link bool) {
	if s.done[name] || s.err != nil || !s.has(name) {
		return
	}
	s.done[name] = true
	from, to := filepath.Join(s.cache, name), filepath.Join(s.view, name)
	var shared unix.Stat_t
	isNew := unix.Lstat(to, &shared) != nil
	if !isNew && shared.Mtim.Nano() >= modified(from) {
		return
	}
	if isNew && link && os.Link(from, to) == nil { // the usual case, in one call
		return
	}
	file, err := os.Open(from)
	if err != nil {
		return
	}
	defer file.Close()
	s.put(to, func(temporary string) error {
		if link && os.Link(from, temporary) == nil {
			return nil
		}
		info, err := file.Stat()
		if err != nil {
			return err
		}
		return replace(temporary, file, 0o644|info.Mode()&0o111)
	})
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
	withhold := func(credential.Finding, string) string { return "withheld" }
	if strings.HasSuffix(name, ".xml") {
		text = credential.Replace(text, credential.InFile(name, []byte(text)), withhold)
	} else if strings.Contains(text, "://") {
		text = credential.Replace(text, credential.InText(text), withhold)
	}
	to := filepath.Join(s.view, name)
	if old, _ := os.ReadFile(to); string(old) != text {
		s.err = errors.Join(os.MkdirAll(filepath.Dir(to), 0o755), replace(to, strings.NewReader(text), 0o644))
	}
}

func replace(path string, content io.Reader, mode fs.FileMode) error {
	temporary := filepath.Join(filepath.Dir(path), "."+rand.Text())
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return os.Rename(temporary, path)
}
