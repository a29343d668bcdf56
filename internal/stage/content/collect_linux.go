package content

import (
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// Files returns how many packs the store has, and how many large contents.
func (s *Store) Files() (packs, large int) {
	for _, dir := range []string{s.fresh, s.synced} {
		entries, _ := os.ReadDir(dir)
		more, _ := os.ReadDir(filepath.Join(dir, largeDir))
		packs, large = packs+len(entries), large+len(more)
	}
	return packs, large
}

// Collect removes every content but the live ones, and joins small packs.
func (s *Store) Collect(live map[Digest]bool) error {
	if err := s.Sync(); err != nil {
		return err
	}
	entries, _ := os.ReadDir(s.dir)
	for _, e := range entries { // all that is left of these is from killed processes and earlier boots
		if strings.HasPrefix(e.Name(), freshPrefix) {
			if err := fstree.RemoveTree(filepath.Join(s.dir, e.Name())); err != nil {
				return err
			}
		}
	}
	return errors.Join(s.collectLarge(live), s.collectPacks(live))
}

func (s *Store) collectLarge(live map[Digest]bool) (err error) {
	dir := filepath.Join(s.synced, largeDir)
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		raw, _ := hex.DecodeString(e.Name())
		if len(raw) != len(Digest{}) || !live[Digest(raw)] {
			err = errors.Join(err, os.Remove(filepath.Join(dir, e.Name())))
		}
	}
	return err
}

// worthKeeping reports whether a pack is large, and three quarters of it live.
func (p *pack) worthKeeping(live map[Digest]bool) bool {
	const large = 8 << 20
	var used, all int64
	for i := range p.count() {
		d, at := p.row(i)
		all += int64(at.size)
		if live[d] {
			used += int64(at.size)
		}
	}
	return used >= large && used*4 >= all*3
}

func (s *Store) collectPacks(live map[Digest]bool) error {
	s.Close()
	defer s.Close()
	s.listPacks()
	old := map[string]*pack{}
	for name, p := range s.packs {
		if !p.worthKeeping(live) {
			old[name] = p
			delete(s.packs, name)
			defer p.file.Close()
		}
	}
	for _, p := range old {
		if err := s.rescue(p, live); err != nil {
			return err
		}
	}
	if w := s.writing; w != nil {
		s.writing = nil
		name, p, err := w.finish(s.synced, true)
		if err != nil {
			return err
		}
		s.packs[name] = p
		if err := hostfs.Sync(s.synced); err != nil {
			return err
		}
	}
	var err error
	for name := range old {
		err = errors.Join(err, os.Remove(filepath.Join(s.synced, name)))
	}
	return err
}

// rescue adds the live contents of a pack that is to go.
func (s *Store) rescue(p *pack, live map[Digest]bool) (err error) {
	var data []byte
	for i := range p.count() {
		d, at := p.row(i)
		if !live[d] {
			continue
		}
		data, err = at.read(p.file, data)
		if errors.Is(err, ErrDamaged) { // it is lost already, and must not keep all else from being collected
			continue
		} else if err != nil {
			return err
		}
		if _, err := s.Put(data); err != nil {
			return err
		}
	}
	return nil
}

// adoptEarlier takes over what earlier boots left unsynced, as far as it proves
// to have reached the disk. It reports whether there was anything.
func (s *Store) adoptEarlier() (adopted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	folders, _ := os.ReadDir(s.dir)
	for _, folder := range folders {
		dir := filepath.Join(s.dir, folder.Name())
		if !strings.HasPrefix(folder.Name(), freshPrefix) || dir == s.fresh {
			continue
		}
		// The large contents first, since the lists that name them are in the packs.
		large := adopt(filepath.Join(dir, largeDir), filepath.Join(s.fresh, largeDir), matchesItsName)
		// A pack needs no check here, as its rows and each content are checked whenever they are read.
		packs := adopt(dir, s.fresh, func(path string) bool { return strings.HasSuffix(path, packSuffix) })
		adopted = adopted || large || packs
	}
	return adopted
}

// adopt moves the sound files of one folder to another, and removes the rest so that they are checked only once.
func adopt(from, to string, sound func(path string) bool) (moved bool) {
	entries, _ := os.ReadDir(from)
	for _, e := range entries {
		path := filepath.Join(from, e.Name())
		switch {
		case e.IsDir():
		case !sound(path):
			_ = os.Remove(path)
		case os.MkdirAll(to, 0o700) == nil && os.Rename(path, filepath.Join(to, e.Name())) == nil:
			moved = true
		}
	}
	return moved
}

func matchesItsName(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	d, err := digestOf(f)
	return err == nil && d.String() == filepath.Base(path)
}
