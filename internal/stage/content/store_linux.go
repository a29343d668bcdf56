package content

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// MaxPacked is the size of the largest content that goes in a pack.
const MaxPacked = 1 << 20

// The folders of a store. Each of the first two has a folder of large contents in it.
const (
	syncedDir   = "synced"
	freshPrefix = "fresh-" // then the boot
	largeDir    = "large"
)

var (
	// ErrMissing means that the store has no such content.
	ErrMissing = errors.New("its content is missing from the state folder")
	// ErrDamaged means that a content is not what was stored.
	ErrDamaged = errors.New("its content is damaged in the state folder")
)

// A Store is safe for concurrent use, except for Reload, Collect and Close.
type Store struct {
	dir, fresh, synced string

	mu      sync.Mutex
	packs   map[string]*pack // by name; nil until first needed
	writing *packWriter
	damaged map[copyOf]bool // those that have failed their checksum, and are passed over
}

// A copyOf is one pack's copy of a content.
type copyOf struct {
	digest Digest
	in     *os.File
}

// Open returns the store in dir. It touches no file until it is used.
func Open(dir string) *Store {
	return &Store{dir: dir, fresh: filepath.Join(dir, freshPrefix+record.Boot()), synced: filepath.Join(dir, syncedDir)}
}

// Close drops what was added since the last Flush. The store can be used again.
func (s *Store) Close() {
	if s.writing != nil {
		_ = s.writing.abandon()
	}
	for _, p := range s.packs {
		p.file.Close()
	}
	s.packs, s.writing, s.damaged = nil, nil, nil
}

// Reload forgets the packs that another process has collected.
func (s *Store) Reload() {
	for name, p := range s.packs {
		var st unix.Stat_t
		if unix.Fstat(int(p.file.Fd()), &st) != nil || st.Nlink == 0 {
			p.file.Close()
			delete(s.packs, name)
		}
	}
}

// listPacks opens the packs that are new. Fresh ones come first, since Sync
// moves them to the other folder. A damaged pack only makes its contents missing.
func (s *Store) listPacks() {
	if s.packs == nil {
		s.packs = map[string]*pack{}
	}
	for _, dir := range []string{s.fresh, s.synced} {
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			if s.packs[e.Name()] != nil || !strings.HasSuffix(e.Name(), packSuffix) {
				continue
			}
			if p, err := openPack(filepath.Join(dir, e.Name())); err == nil {
				s.packs[e.Name()] = p
			}
		}
	}
}

// packed finds a content in the packs. The caller holds s.mu.
func (s *Store) packed(d Digest) (*os.File, span) {
	if s.packs == nil {
		s.listPacks()
	}
	for _, p := range s.packs {
		if at, ok := p.find(d); ok && !s.damaged[copyOf{d, p.file}] {
			return p.file, at
		}
	}
	if s.writing != nil {
		if at, ok := s.writing.spans[d]; ok && !s.damaged[copyOf{d, s.writing.file}] {
			return s.writing.file, at
		}
	}
	return nil, span{}
}

// locate finds a content: as a span of a pack, or else as a large file, which the caller closes.
func (s *Store) locate(d Digest) (in *os.File, at span, large *os.File, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	in, at = s.packed(d)
	if in == nil {
		large, err = s.openLarge(d)
		if !errors.Is(err, fs.ErrNotExist) {
			return nil, at, large, err
		}
		s.listPacks()
		in, at = s.packed(d)
	}
	switch {
	case in == nil:
		return nil, at, nil, ErrMissing
	case s.writing != nil && in == s.writing.file:
		return in, at, nil, s.writing.out.Flush()
	}
	return in, at, nil, nil
}

// fetch reads a packed content, into buf if that is large enough, or opens a
// large one, which the caller closes. In place of a damaged copy it takes another.
func (s *Store) fetch(d Digest, buf []byte) (data []byte, large *os.File, err error) {
	for {
		in, at, large, err := s.locate(d)
		switch {
		case errors.Is(err, ErrMissing) && s.adoptEarlier():
			continue
		case errors.Is(err, ErrMissing) && s.isDamaged(d):
			return nil, nil, ErrDamaged
		case err != nil || large != nil:
			return nil, large, err
		}
		data, err := at.read(in, buf)
		if !errors.Is(err, ErrDamaged) {
			return data, nil, err
		}
		s.mu.Lock()
		s.noteDamage(d, in)
		s.mu.Unlock()
	}
}

// noteDamage has a copy passed over from now on. The caller holds s.mu.
func (s *Store) noteDamage(d Digest, in *os.File) {
	if s.damaged == nil {
		s.damaged = map[copyOf]bool{}
	}
	s.damaged[copyOf{d, in}] = true
}

func (s *Store) isDamaged(d Digest) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for bad := range s.damaged {
		if bad.digest == d {
			return true
		}
	}
	return false
}

// hasSound reports whether a pack has an undamaged copy of a content. The caller holds s.mu.
func (s *Store) hasSound(d Digest) bool {
	buf := buffers.Get().(*[]byte)
	defer buffers.Put(buf)
	for {
		in, at := s.packed(d)
		if in == nil || s.writing != nil && in == s.writing.file {
			return in != nil
		}
		data, err := at.read(in, *buf)
		if err == nil {
			*buf = data
			return true
		}
		s.noteDamage(d, in)
	}
}

// Has reports whether the store has a content.
func (s *Store) Has(d Digest) bool {
	_, _, large, err := s.locate(d)
	if large != nil {
		large.Close()
	}
	return err == nil
}

// Put adds a content that is in memory.
func (s *Store) Put(data []byte) (Digest, error) {
	if len(data) > MaxPacked {
		return s.putLargeBytes(data)
	}
	d, sum := Digest(sha256.Sum256(data)), crc32.Checksum(data, castagnoli)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasSound(d) {
		return d, nil
	}
	if s.writing == nil {
		w, err := newPackWriter(s.fresh)
		if err != nil {
			return d, err
		}
		s.writing = w
	}
	return d, s.writing.add(d, data, sum)
}

// Flush shows other processes what was added.
func (s *Store) Flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.writing
	if w == nil {
		return nil
	}
	s.writing = nil
	name, p, err := w.finish(s.fresh, false)
	if err != nil {
		return fmt.Errorf("store the files: %w", err)
	}
	s.packs[name] = p
	return nil
}

// Sync makes durable all that any process has flushed.
func (s *Store) Sync() error {
	if err := s.Flush(); err != nil {
		return err
	}
	for _, sub := range []string{largeDir, ""} {
		if err := s.syncFolder(filepath.Join(s.fresh, sub), filepath.Join(s.synced, sub)); err != nil {
			return fmt.Errorf("sync the stored files: %w", err)
		}
	}
	return nil
}

func (s *Store) syncFolder(from, to string) error {
	const syncEach = 64 // for more, one flush of the filesystem is cheaper
	entries, _ := os.ReadDir(from)
	var names []string
	for _, e := range entries {
		if !e.IsDir() && !strings.HasSuffix(e.Name(), tempSuffix) {
			names = append(names, e.Name())
		}
	}
	if len(names) == 0 {
		return nil
	}
	if err := s.makeDurably(to); err != nil {
		return err
	}
	if len(names) > syncEach {
		if err := syncFilesystem(from); err != nil {
			return err
		}
	}
	for _, name := range names {
		var err error
		if len(names) <= syncEach {
			err = hostfs.Sync(filepath.Join(from, name))
		}
		if err == nil {
			err = os.Rename(filepath.Join(from, name), filepath.Join(to, name))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // or another process has just done it
			return err
		}
	}
	return hostfs.Sync(to)
}

// makeDurably makes a folder of the store, if it is missing, so that it outlasts a power cut.
func (s *Store) makeDurably(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	project := filepath.Dir(s.dir)
	return hostfs.Sync(s.synced, s.dir, project, filepath.Dir(project), filepath.Dir(filepath.Dir(project)))
}

func syncFilesystem(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Syncfs(int(f.Fd()))
}
