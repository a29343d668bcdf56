package snapshot

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// stubTime marks the empty file or folder that a part is mounted on. A workload
// cannot reach it there, so a path that has lost the mark is no longer a part.
const stubTime = 468_468_468e9

// A checkout brings a view's copy from what it has to what is wanted.
type checkout struct {
	view     *View
	live     bool // it is in use
	progress func(manifest.Progress)

	root    *fstree.Root
	next    manifest.Manifest // what is wanted, and then its stamps
	folders []*manifest.Entry // those of next that are made, or get another mode
	leaves  []*manifest.Entry // those of next that are written
	trashed int
}

func (c *checkout) run(want manifest.Manifest) (err error) {
	if c.root, err = c.view.Copy.Open(fstree.Write); err != nil {
		return err
	}
	defer c.root.Close()
	c.next = slices.Clone(want)
	if !c.live {
		c.renameBack()
		if err := c.root.ClearAttrs(""); err != nil {
			return err
		}
	}
	for _, step := range []func() error{c.clear, c.makeFolders, c.writeLeaves, c.finishFolders} {
		if err := step(); err != nil {
			return err
		}
	}
	now := Now()
	for _, e := range c.leaves {
		e.Unsure = unsure(e.Stamp, now)
	}
	c.view.Files = c.next
	return c.refreshIndexes(want)
}

// serves reports whether what the copy has at a path can stay.
func (c *checkout) serves(have, want *manifest.Entry) bool {
	switch {
	case have.Type != want.Type || have.Flags != want.Flags:
		return false
	case have.IsDir() || have.Is(manifest.Partial):
		return true
	case c.live: // a hidden file that is replaced would lose its mask
		return have.Same(want.Node) || have.Is(manifest.Unread) && !have.Touched
	}
	// One that a workload has touched may have another name, or attributes, which would then reach the next run.
	return have.Same(want.Node) && have.Mtime == want.Mtime && !have.Touched
}

// clear removes what is in the way, and lists what is to be made.
func (c *checkout) clear() error {
	removed := ""
	for have, want := range manifest.Pairs(c.view.Files, c.next) {
		if have != nil && removed != "" && fstree.Within(have.Path, removed) {
			have = nil
		}
		if have != nil && (want == nil || !c.serves(have, want)) {
			if err := c.remove(have); err != nil {
				return err
			}
			removed, have = have.Path, nil
		}
		switch {
		case want == nil:
		case have == nil && want.IsDir():
			want.Stamp = manifest.Stamp{}
			c.folders = append(c.folders, want)
		case have == nil:
			c.leaves = append(c.leaves, want)
		case have.Is(manifest.Unread) && !have.Touched:
			want.Stamp = have.Stamp
		case have.Is(manifest.Partial) || !have.IsDir():
			*want = *have
		default:
			want.Stamp, want.Unsure, want.Touched = have.Stamp, have.Unsure, have.Touched
			if have.Mode != want.Mode || have.Locked() || have.Touched && !c.live {
				c.folders = append(c.folders, want)
			}
		}
	}
	return nil
}

// remove leaves a large folder to be deleted while the run goes on.
func (c *checkout) remove(e *manifest.Entry) error {
	const many = 100
	if !c.live && e.IsDir() && len(c.view.Files.Below(e.Path)) > many {
		trash := filepath.Join(c.view.dir, trashDir)
		c.trashed++
		move := func(dir int, name string) error {
			return unix.Renameat(dir, name, unix.AT_FDCWD, fmt.Sprint(trash, "/", e.Stamp.Inode))
		}
		if os.MkdirAll(trash, 0o700) == nil && c.root.Do("move", e.Path, move) == nil {
			return nil
		}
	}
	return c.root.RemoveAll(e.Path)
}

// makeFolders leaves each open to its owner, so that several goroutines can write in it.
func (c *checkout) makeFolders() error {
	for _, e := range c.folders {
		var err error
		switch {
		case e.Path == fstree.Graft:
		case e.Stamp == manifest.Stamp{}:
			err = c.root.Mkdir(e.Path)
		case c.live:
			err = c.root.Chmod(e.Path, 0o700)
		default:
			err = errors.Join(c.root.Chmod(e.Path, 0o700), c.root.ClearAttrs(e.Path))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *checkout) finishFolders() error {
	for _, e := range slices.Backward(c.folders) {
		if err := c.root.Chmod(e.Path, e.Mode); err != nil {
			return err
		}
		if e.Is(manifest.Partial) {
			if err := c.root.SetMtime(e.Path, stubTime); err != nil {
				return err
			}
			continue
		}
		st, err := c.root.Lstat(e.Path)
		if err != nil {
			return err
		}
		e.Stamp, e.Touched = manifest.StampOf(&st), false
	}
	now := Now()
	for _, e := range c.folders {
		e.Unsure = unsure(e.Stamp, now)
	}
	return nil
}

func (c *checkout) writeLeaves() error {
	const batch = 64
	meter := manifest.NewMeter(c.progress, "copying the workspace", len(c.leaves))
	defer meter.End()
	var taken atomic.Int64
	work := func(root *fstree.Root) error {
		for {
			from := int(taken.Add(batch)) - batch
			if from >= len(c.leaves) {
				return nil
			}
			for _, e := range c.leaves[from:min(from+batch, len(c.leaves))] {
				if err := c.writeLeaf(root, e); err != nil {
					return err
				}
				meter.Count(e.Size)
			}
		}
	}
	errs := make([]error, max(1, min(runtime.GOMAXPROCS(0), 8, len(c.leaves)/batch)))
	var others sync.WaitGroup
	for i := 1; i < len(errs); i++ {
		if root := c.root.Fork(""); root != nil {
			others.Go(func() {
				defer root.Close()
				errs[i] = work(root)
			})
		}
	}
	errs[0] = work(c.root)
	others.Wait()
	return errors.Join(errs...)
}

func (c *checkout) writeLeaf(root *fstree.Root, e *manifest.Entry) (err error) {
	n := e.Node
	switch {
	case n.Is(manifest.Partial):
		err = standIn(root, e.Path, manifest.Node{Mode: n.Mode, Mtime: stubTime})
	case n.Is(manifest.Unread):
		if c.live { // no mask will cover it, and its zeros are not to be taken for its content
			n.Mode &= 0o111
		}
		err = standIn(root, e.Path, n)
	default:
		if c.live && strings.Contains("/"+e.Path, "/.git/") { // git goes by the time of its index and refs
			n.Mtime = 0
		}
		err = manifest.Create(root, e.Path, n, c.view.project.Store, false)
	}
	if err != nil {
		return err
	}
	st, err := root.Lstat(e.Path)
	e.Stamp, e.Touched, e.Group = manifest.StampOf(&st), false, 0
	if c.live && n.Readable() {
		e.Mtime = e.Stamp.Mtime
	}
	return err
}

// standIn makes an empty file with the size and time of one that was not read, so that git sees no change.
func standIn(root *fstree.Root, path string, n manifest.Node) error {
	f, err := root.Create(path)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Truncate(n.Size), unix.Fchmod(int(f.Fd()), n.Mode), f.Close()); err != nil {
		return err
	}
	return root.SetMtime(path, n.Mtime)
}

// renameBack finds the large folders that the copy has under another name than
// is wanted, and renames them. Whatever it misses is written afresh.
func (c *checkout) renameBack() {
	const many = 100
	var extra, lacking []string
	skip := "\x00"
	for have, want := range manifest.Pairs(c.view.Files, c.next) {
		switch {
		case want == nil && have.IsDir() && !fstree.Within(have.Path, skip):
			extra, skip = append(extra, have.Path), have.Path
		case have == nil && want.IsDir() && !fstree.Within(want.Path, skip):
			lacking, skip = append(lacking, want.Path), want.Path
		}
	}
	if len(extra) == 0 {
		return
	}
	wanted := map[[sha256.Size]byte]string{}
	for _, dir := range lacking {
		if below := c.next.Below(dir); len(below) > many {
			wanted[shape(dir, below)] = dir
		}
	}
	for _, from := range extra {
		below := c.view.Files.Below(from)
		if len(below) <= many || len(wanted) == 0 {
			continue
		}
		to, found := wanted[shape(from, below)]
		if !found || c.root.Move(from, to) != nil {
			continue
		}
		c.view.Files.Move(from, to)
		c.root.Leave()
	}
}

// shape is equal for two folders that have the same names in them.
func shape(dir string, below manifest.Manifest) [sha256.Size]byte {
	var names []byte
	for i := range below {
		names = append(append(names, below[i].Path[len(dir):]...), 0)
	}
	return sha256.Sum256(names)
}
