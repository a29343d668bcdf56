package content

import (
	"os"
	"path/filepath"
	"strings"
)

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
