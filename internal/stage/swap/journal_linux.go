package swap

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

// A Phase is how far a journal has got. It is the file's suffix, so that moving on needs no disk space.
type Phase string

// The phases.
const (
	Preparing Phase = ".preparing" // the old tree stands; temporary files may exist
	Swapping  Phase = ".swapping"  // some new versions may be in place
	Committed Phase = ".committed" // the new tree stands; temporary files may exist
)

// A Step changes one path. One with a folder on both sides sets its mode, and opens it meanwhile if it is locked.
type Step struct {
	Path          string
	Before, After manifest.Node
	Had           *fstree.Attrs // Before's, which Save fills in
	Gets          *fstree.Attrs // After's; by default those of the file that it replaces, or was renamed from
	Order         int           // lower ones are swapped first
	Keep          bool          // Before is the user's work, and is copied to KeepIn
}

// A Journal is one change of a workspace. Its exported fields are stored.
type Journal struct {
	ID      string
	Stage   string // the folder whose record changes with the workspace
	Project string
	Host    fstree.Forest
	Undo    bool
	Digest  string
	KeepIn  string
	Steps   []Step   // in the order of their paths
	Locks   []string // git's lock files, which are held meanwhile
	// Displaced has more of the user's work to copy to KeepIn, which is no file of the workspace. Only Path and Before count.
	Displaced []Step
	// Left is that of the rollback's Outcome, for a process that takes over once the rollback is done.
	Left []string

	dir    string
	phase  Phase
	store  *content.Store
	root   *fstree.Root
	groups []group
	hashed map[manifest.Stamp]content.Digest
	result Outcome

	swapped map[int]bool // by group; nil in a later process, which can only look
}

// An Outcome says what settling a journal found.
type Outcome struct {
	Left []string // paths that could not be put back, since the user has changed them
	Kept []string // paths of which KeepIn has a version
}

// A group is one exchange: a path, and if a folder comes or goes there, all that is in it.
type group struct {
	steps []Step
	n     int
}

func (g group) top() *Step { return &g.steps[0] }

// StepHook lets tests stop a process between any two steps. Nothing else sets it.
var StepHook func()

func reached() {
	if StepHook != nil {
		StepHook()
	}
}

// Begin durably notes in the folder dir that a change may follow. The caller ends it with Remove.
func (j *Journal) Begin(dir string) error {
	j.ID, j.dir, j.phase = strings.ToLower(rand.Text()[:12]), dir, Preparing
	if _, err := os.Stat(dir); err != nil {
		if err := errors.Join(os.MkdirAll(dir, 0o700), hostfs.Sync(filepath.Dir(dir))); err != nil {
			return err
		}
	}
	return record.Write(j.file(Preparing), j, true)
}

// Load reads the journal at path.
func Load(path string) (*Journal, error) {
	j := &Journal{dir: filepath.Dir(path), phase: Phase(filepath.Ext(path))}
	return j, record.Read(path, j)
}

// Phase returns how far the change has got.
func (j *Journal) Phase() Phase { return j.phase }

func (j *Journal) file(p Phase) string { return filepath.Join(j.dir, j.ID+string(p)) }

func (j *Journal) mark(p Phase) error {
	if err := os.Rename(j.file(j.phase), j.file(p)); err != nil {
		return err
	}
	j.phase = p
	return hostfs.Sync(j.dir)
}

// Remove ends a journal that is settled.
func (j *Journal) Remove() error {
	_ = os.Remove(j.file(Preparing) + ".tmp")
	_ = os.Remove(j.file(Swapping) + ".tmp")
	if err := os.Remove(j.file(j.phase)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return hostfs.Sync(j.dir)
}

// open readies the journal for work on the workspace. The caller closes j.root.
func (j *Journal) open(store *content.Store) (err error) {
	j.store, j.groups, j.hashed = store, nil, map[manifest.Stamp]content.Digest{}
	for i := 0; i < len(j.Steps); {
		top, end := &j.Steps[i], i+1
		if !top.onlyMode() {
			for end < len(j.Steps) && fstree.Within(j.Steps[end].Path, top.Path) {
				end++
			}
			j.groups = append(j.groups, group{j.Steps[i:end], len(j.groups)})
		}
		i = end
	}
	j.root, err = j.Host.Open(fstree.Read)
	return err
}

func (s *Step) onlyMode() bool { return s.Before.IsDir() && s.After.IsDir() }

// The temporary names beside a group's path. The new version waits under the first, and the old one ends up there.
const (
	spare   = "new"
	between = "old"  // for the old one, where there is no exchange in one step
	partial = "back" // for a file that is being restored
)

func (j *Journal) tempName(g group, side string) string {
	return ".cordon-" + j.ID + "-" + strconv.Itoa(g.n) + "." + side
}

func (j *Journal) temp(g group, side string) string {
	return fstree.Join(fstree.Parent(g.top().Path), j.tempName(g, side))
}

// at returns where a step's path is, when the group's top is at top.
func (g group) at(top string, s *Step) string { return top + s.Path[len(g.top().Path):] }
