// Package homes keeps a project's private homes, one for each reach.
//
// A home holds profiles, hooks and programs that the next run obeys, so runs
// that can reach different things never share one. Only the history of agents
// and shells, which is data, is copied between them. Workloads have written
// every home, so nothing in one is trusted to be what its name says.
package homes

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Others is the folder, in a project's, that has a folder for each reach but the default.
const Others = "reaches"

// LedgerSuffix, after a home's name, names the folder that records which settings it was given.
const LedgerSuffix = ".given"

// Files beside a home. Each counts by its modification time.
const (
	UsedFile   = "used"   // when a run last began or ended; locked while one lives
	CopiedFile = "copied" // when history was last brought in

	DatabaseFile = "copied-database" // the same for the database, which waits while a run uses it
)

// A Home is one reach's place in a project, and is open for one run.
type Home struct {
	Dir string // holds home/, and whatever else runs of this reach keep
	// Previous is set if this home is new, and names the one that was used last.
	Previous string
	// Alone is true if no other run had it open.
	Alone bool

	used *os.File
}

// Open opens the home for a key, and brings its history up to date. The empty key has the
// project's folder itself, where all runs once had theirs: the least reach can obey anything.
func Open(project, key string) (*Home, error) {
	h := &Home{Dir: project}
	if key != "" {
		h.Dir = filepath.Join(project, Others, key)
	}
	err := os.MkdirAll(h.Dir, 0o700)
	if err == nil {
		h.used, err = os.OpenFile(filepath.Join(h.Dir, UsedFile), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return nil, err
	}
	// History is not replaced under a run that is using it.
	h.Alone = flock(h.used, unix.LOCK_EX|unix.LOCK_NB) == nil
	if others := h.others(project); len(others) > 0 && h.Alone {
		err = h.catchUp(others)
	}
	if err = errors.Join(err, flock(h.used, unix.LOCK_SH)); err != nil {
		return nil, errors.Join(err, h.used.Close())
	}
	h.touch()
	return h, nil
}

// Close lets go of the home. It may be nil.
func (h *Home) Close() {
	if h != nil {
		h.touch()
		_ = h.used.Close()
	}
}

func (h *Home) touch() { _ = unix.Futimes(int(h.used.Fd()), nil) }

// others returns the folders of the project's other homes.
func (h *Home) others(project string) (dirs []string) {
	if h.Dir != project && !modified(project, "home").IsZero() {
		dirs = append(dirs, project)
	}
	entries, _ := os.ReadDir(filepath.Join(project, Others))
	for _, entry := range entries {
		if dir := filepath.Join(project, Others, entry.Name()); dir != h.Dir {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func (h *Home) catchUp(others []string) error {
	isNew := modified(h.Dir, "home").IsZero()
	since := modified(h.Dir, CopiedFile)
	began := time.Now().Add(-20 * time.Millisecond) // files are stamped by a clock that lags
	var latest time.Time
	copied, stamps := false, []string{CopiedFile, DatabaseFile}
	for _, dir := range others {
		used, busy := modified(dir, UsedFile), inUse(dir)
		if isNew && !used.Before(latest) {
			latest, h.Previous = used, filepath.Join(dir, "home")
		}
		if !busy && used.Before(since) {
			continue
		}
		if err := copyHistory(dir, h.Dir, busy); err != nil {
			return err
		}
		copied = true
		if busy {
			stamps = []string{CopiedFile}
		}
	}
	if !copied {
		return nil
	}
	var err error
	for _, name := range stamps {
		stamp := filepath.Join(h.Dir, name)
		err = errors.Join(err, os.WriteFile(stamp, nil, 0o600), os.Chtimes(stamp, began, began))
	}
	return err
}

func inUse(dir string) bool {
	used, err := os.Open(filepath.Join(dir, UsedFile))
	if err != nil {
		return false
	}
	defer used.Close()
	return flock(used, unix.LOCK_EX|unix.LOCK_NB) != nil
}

func modified(dir, name string) time.Time {
	info, err := os.Lstat(filepath.Join(dir, name))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func flock(file *os.File, how int) error {
	for {
		if err := unix.Flock(int(file.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
