package format1

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// How far a journal has got is its file's suffix.
const (
	preparing = ".preparing" // the old tree stands; temporary files may exist
	swapping  = ".swapping"  // some new versions are in place
	committed = ".committed" // the new tree stands; temporary files may exist
)

// A Journal is an apply or an undo that has not been tidied away.
type Journal struct {
	ID       string
	StageDir string
	Hosts    []string // by tree
	Undo     bool
	Digest   string
	Start    int64
	Swaps    []Swap
	Modes    []ModeChange // outer folders first

	dir, phase string
}

// A Swap replaces one path of the host. The new version waits beside it under a "new" name
// and the old one leaves under an "old" name, so which of those exist tells how far it got.
type Swap struct {
	At       Place
	N        int
	Old, New manifest.Type
	Lock     bool // git's lock is taken for it
	Object   bool // it adds an object to git
}

// A ModeChange is for a folder whose mode changes, or that is opened for the while.
type ModeChange struct {
	At            Place
	Before, After uint32
}

// LoadJournal reads the journal at path.
func LoadJournal(path string) (*Journal, error) {
	j := &Journal{dir: filepath.Dir(path), phase: filepath.Ext(path)}
	if err := record.ReadFormat(path, format, j); err != nil {
		return nil, err
	}
	if len(j.Hosts) == 0 {
		return nil, record.ErrDamaged
	}
	return j, nil
}

// Committed reports whether all the new versions were put in place.
func (j *Journal) Committed() bool { return j.phase == committed }

// Remove ends a journal that is settled.
func (j *Journal) Remove() error {
	return errors.Join(os.Remove(j.file()), hostfs.Sync(j.dir))
}

func (j *Journal) file() string         { return filepath.Join(j.dir, j.ID+j.phase) }
func (j *Journal) saved() string        { return filepath.Join(j.StageDir, savedDir, j.ID) }
func (j *Journal) nextManifest() string { return filepath.Join(j.StageDir, manifestFile+"."+j.ID) }

func (j *Journal) tempName(sw Swap, side string) string {
	return ".cordon-" + j.ID + "-" + strconv.Itoa(sw.N) + "." + side
}

func (j *Journal) temp(sw Swap, side string) string {
	return sw.At.parent().Join(j.tempName(sw, side)).Rel
}

// Unsettled reports whether a journal in the folder journals has yet to bring the stage and the
// workspace into agreement. One that only waits for its outcome to be put on record does not count.
func (s *Stage) Unsettled(journals string) bool {
	entries, _ := os.ReadDir(journals)
	for _, e := range entries {
		path := filepath.Join(journals, e.Name())
		if phase := filepath.Ext(path); phase != preparing && phase != swapping && phase != committed {
			continue
		}
		j, err := LoadJournal(path)
		if err != nil || filepath.Base(j.StageDir) != filepath.Base(s.dir) {
			continue
		}
		hasTemp := func(sw Swap) bool {
			host := j.Hosts[sw.At.Tree]
			return exists(filepath.Join(host, j.temp(sw, "new"))) || exists(filepath.Join(host, j.temp(sw, "old")))
		}
		if j.phase == swapping || exists(j.nextManifest()) || slices.ContainsFunc(j.Swaps, hasTemp) {
			return true
		}
	}
	return false
}
