package snapshot

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// What a project's folder has in it.
const (
	contentDir = "content"
	viewsDir   = "views"   // also locked while the workspace is read
	objectsDir = "objects" // hard links to git's objects
	turnDir    = "turn"    // locked by whoever applies
	hostFile   = "host"    // the latest snapshot, with the workspace's stamps
	searchFile = "search"  // the same for the latest Search, which stores no content
)

// A Project is all that is kept for one workspace.
type Project struct {
	Dir   string
	Host  fstree.Forest
	Store *content.Store
}

// Key names the folder of a workspace's project.
func Key(workspace string) string {
	sum := sha256.Sum256([]byte(workspace))
	return hex.EncodeToString(sum[:12])
}

// Open returns the project in dir. It touches no file until it is used.
func Open(dir string, host fstree.Forest) *Project {
	return &Project{Dir: dir, Host: host, Store: content.Open(filepath.Join(dir, contentDir))}
}

func (p *Project) path(names ...string) string {
	return filepath.Join(append([]string{p.Dir}, names...)...)
}

// lock makes a folder if it is missing, as it is at first and once the project has been collected.
func lock(dir string, how int) (*os.File, error) {
	for {
		f, err := fstree.Lock(dir, how)
		if err == nil {
			var st unix.Stat_t
			if removed := unix.Fstat(int(f.Fd()), &st) == nil && st.Nlink == 0; !removed {
				return f, nil
			}
			fstree.Unlock(f)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
}

// Hold keeps Collect away until release is called. A caller holds it from when
// it adds to the store until a record that Collect will read names what it added.
func (p *Project) Hold() (release func(), err error) {
	f, err := lock(p.Dir, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	p.Store.Reload()
	return func() { fstree.Unlock(f) }, nil
}

// TakeTurn waits until nobody else is applying to the workspace. If there is a
// wait it calls waiting first, or if that is nil, fails with fstree.ErrLocked.
func (p *Project) TakeTurn(waiting func()) (release func(), err error) {
	own, err := lock(p.path(turnDir), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, fstree.ErrLocked) && waiting != nil {
		waiting()
		own, err = lock(p.path(turnDir), unix.LOCK_EX)
	}
	if err != nil {
		return nil, err
	}
	// This one is for applies from another state folder. Not every filesystem can lock a folder.
	shared, _ := fstree.Lock(p.Host.Main, unix.LOCK_EX)
	return func() {
		fstree.Unlock(shared)
		fstree.Unlock(own)
	}, nil
}
