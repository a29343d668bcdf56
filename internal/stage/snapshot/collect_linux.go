package snapshot

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// How long what only saves time is kept.
const (
	spareViews   = 4                   // beyond the first, for runs side by side
	spareViewAge = 24 * time.Hour      // of those
	unusedAge    = 14 * 24 * time.Hour // of a whole project
)

const collectedFile = "collected" // its size is the number of files that the last Collect left in the store

// InUse is what the stages of a project need.
type InUse struct {
	Stages   int
	Contents *manifest.Marks
	Objects  map[string]bool // sets of links
	Views    map[int]bool
}

// Due reports whether enough may have piled up for Collect to be worth its time.
func (p *Project) Due() bool {
	const manyPacks = 48
	var left int64
	if last, err := os.Stat(p.path(collectedFile)); err == nil {
		left = last.Size()
	}
	packs, large := p.Store.Files()
	return int64(packs+large) > left+manyPacks
}

// Collect removes what inUse does not name, and with thorough all that only saves
// time too. It does nothing while another process is adding to the project.
func (p *Project) Collect(inUse func() (InUse, error), thorough bool) error {
	alone, err := fstree.Lock(p.Dir, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, fstree.ErrLocked) || fstree.Absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer fstree.Unlock(alone)
	p.Store.Close()
	used, err := inUse()
	if err != nil {
		return err
	}
	index := p.readIndex(hostFile)
	if _, err := os.Lstat(index.workspace); err != nil {
		thorough = true
	}
	lastUse, left, err := p.collectViews(used, thorough)
	if err != nil {
		return err
	}
	if left == 0 && (thorough || time.Since(lastUse) > unusedAge) {
		if used.Stages == 0 {
			return fstree.RemoveTree(p.Dir)
		}
		index = hostIndex{}
		_, _ = os.Remove(p.path(hostFile)), os.Remove(p.path(objectsDir, latestLinks))
	}
	if manifest.Entries.Mark(p.Store, index.id, used.Contents) != nil {
		_ = os.Remove(p.path(hostFile))
	}
	if err := errors.Join(p.collectLinks(used), p.Store.Collect(used.Contents.Live)); err != nil {
		return err
	}
	packs, large := p.Store.Files()
	return os.WriteFile(p.path(collectedFile), make([]byte, packs+large), 0o600)
}

func (p *Project) collectViews(used InUse, thorough bool) (lastUse time.Time, left int, err error) {
	entries, _ := os.ReadDir(p.path(viewsDir))
	for _, e := range entries {
		n, _ := strconv.Atoi(e.Name())
		dir := p.path(viewsDir, e.Name())
		var when time.Time
		if info, err := os.Stat(filepath.Join(dir, indexFile)); err == nil {
			when = info.ModTime()
		}
		if when.After(lastUse) {
			lastUse = when
		}
		age := time.Since(when)
		wanted := !thorough && (n == 0 && age < unusedAge || n <= spareViews && age < spareViewAge)
		if wanted || used.Views[n] {
			left++
			continue
		}
		idle, lockErr := fstree.Lock(dir, unix.LOCK_EX|unix.LOCK_NB)
		if lockErr != nil {
			left++
			continue
		}
		_ = os.Remove(filepath.Join(dir, indexFile)) // first, so that half a view is never taken for a whole one
		err = errors.Join(err, fstree.RemoveTree(dir))
		fstree.Unlock(idle)
	}
	return lastUse, left, err
}

func (p *Project) collectLinks(used InUse) (err error) {
	var latest linkSet
	_ = record.Read(p.path(objectsDir, latestLinks), &latest) // without it, the next run makes a new set
	entries, _ := os.ReadDir(p.path(objectsDir))
	for _, e := range entries {
		if e.IsDir() && e.Name() != latest.Name && !used.Objects[e.Name()] {
			err = errors.Join(err, fstree.RemoveTree(p.path(objectsDir, e.Name())))
		}
	}
	return err
}
