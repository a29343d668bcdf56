package disks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

const (
	// maxPacks bounds how many packs a restore reads side by side.
	maxPacks = 8
	// clockTick is more than the step of the clock that stamps files. One that changed within it can change again unseen.
	clockTick = 20 * time.Millisecond
)

// content says where a file's bytes lie in an archive.
type content struct {
	Pack    string     `json:",omitempty"`
	Offset  int64      `json:",omitempty"`
	Extents [][2]int64 `json:",omitempty"` // the offset and length of each part of the file that is no hole
	Sum     []byte     `json:",omitempty"`
}

func (c content) length() (n int64) {
	for _, extent := range c.Extents {
		n += extent[1]
	}
	return n
}

// An index lists the folders of an archive at one checkpoint.
type index struct {
	Version int
	Folders map[string][]entry
	Packs   []Pack
}

const indexVersion = 1

// An Archive is the checkpoints of one sandbox. Each holds named folders, and stores only
// the files that changed since the one before. It is for one goroutine at a time.
type Archive struct {
	shelf
	at    Pack // of the index; the zero value before the first checkpoint
	index *index
}

// OpenArchive returns the archive of a name, at a checkpoint that Save gave or else empty. It sends nothing.
func OpenArchive(bucket *Bucket, name string, key []byte, at Pack) (*Archive, error) {
	s, err := newShelf(bucket, name, key)
	return &Archive{shelf: s, at: at}, err
}

func (a *Archive) load(ctx context.Context) error {
	if a.index != nil {
		return nil
	}
	loaded := &index{Version: indexVersion}
	if a.at.Size > 0 {
		var text bytes.Buffer
		if err := a.open(ctx, a.at).copyTo(&text, 0, a.at.Size); err != nil {
			return err
		} else if err := json.Unmarshal(text.Bytes(), loaded); err != nil {
			return fmt.Errorf("read the checkpoint: %w", err)
		} else if loaded.Version != indexVersion {
			return errors.New("the checkpoint was made by a newer version of Cordon")
		}
	}
	a.index = loaded
	return nil
}

// Restore makes dir hold one folder of the checkpoint, and nothing else. If that has no such folder, dir is left alone.
func (a *Archive) Restore(ctx context.Context, folder, dir string) (found bool, err error) {
	if err := a.load(ctx); err != nil {
		return false, err
	}
	entries, found := a.index.Folders[folder]
	if !found {
		return false, nil
	}
	packs := map[string]*packReader{}
	for _, p := range a.index.Packs {
		packs[p.Name] = a.open(ctx, p)
	}
	err = build(dir, entries, func(file *os.File, e *entry) error {
		offset := e.Offset
		for _, extent := range e.Extents {
			if err := packs[e.Pack].copyTo(io.NewOffsetWriter(file, extent[0]), offset, extent[1]); err != nil {
				return err
			}
			offset += extent[1]
		}
		return file.Truncate(e.Size)
	})
	if err != nil {
		return true, err
	}
	time.Sleep(clockTick)
	return true, inRoot(dir, func(root *fstree.Root) error { // so that the next checkpoint knows these files
		made, err := scan(root)
		for i := range min(len(made), len(entries)) {
			entries[i].Inode, entries[i].Ctime = made[i].Inode, made[i].Ctime
		}
		return err
	})
}

func inRoot(dir string, f func(*fstree.Root) error) error {
	root, err := fstree.Open(dir, fstree.Read)
	if err != nil {
		return err
	}
	defer root.Close()
	return f(root)
}

// A Saving is one checkpoint to take.
type Saving struct {
	// Folders gives each one's place by its name. Those of the last checkpoint that it lacks are kept as they were.
	Folders map[string]string
	// Freeze is set if a workload is running, and stops it until thaw. It is called only if something has changed.
	// What was read meanwhile waits in the folder Spool.
	Freeze func() (thaw func(), err error)
	Spool  string
	// Since, if set, has the files that changed after it compared by content. A write through a memory map may leave no other sign.
	Since time.Time
	// Commit makes the checkpoint the one that counts. It has all that was written before taken.
	Commit func(at Pack, taken time.Time) error
}

// Save takes a checkpoint, unless nothing has changed, and then deletes what only the one before needed.
func (a *Archive) Save(ctx context.Context, s Saving) error {
	if err := a.load(ctx); err != nil {
		return err
	} else if s.Freeze != nil && a.unchanged(s.Folders) {
		return nil
	}
	next := &index{Version: indexVersion, Folders: maps.Clone(a.index.Folders)}
	if next.Folders == nil {
		next.Folders = map[string][]entry{}
	}
	taken := time.Now()
	data, err := a.writeData(ctx, s, next)
	var text []byte
	if err == nil {
		next.Packs = usedPacks(next, append(slices.Clone(a.index.Packs), data))
		text, err = json.Marshal(next)
	}
	var at Pack
	if err == nil {
		at, err = a.write(ctx, newPackName(), bytes.NewReader(text))
	}
	if err != nil {
		a.remove(ctx, data)
		return err
	} else if err := s.Commit(at, taken); err != nil { // it may have been made all the same, so nothing is removed
		return err
	}
	for _, p := range append(a.index.Packs, a.at) {
		if !slices.Contains(next.Packs, p) {
			a.remove(ctx, p)
		}
	}
	a.at, a.index = at, next
	return nil
}

func (a *Archive) unchanged(folders map[string]string) bool {
	for name, dir := range folders {
		var now []entry
		err := inRoot(dir, func(root *fstree.Root) (err error) {
			now, err = scan(root)
			return err
		})
		if err != nil || !slices.EqualFunc(now, a.index.Folders[name], func(a, b entry) bool { return a.same(&b) }) {
			return false
		}
	}
	return true
}

// writeData lists the folders in next, and stores the content that no pack has yet.
func (a *Archive) writeData(ctx context.Context, s Saving, next *index) (Pack, error) {
	c := collector{earlier: a.index, worthKeeping: a.index.worthKeeping(), pack: newPackName(), since: s.Since}
	collect := func(to io.Writer) (err error) {
		c.to = to
		for _, name := range slices.Sorted(maps.Keys(s.Folders)) {
			if next.Folders[name], err = c.folder(name, s.Folders[name]); err != nil {
				return err
			}
		}
		return nil
	}
	if s.Freeze == nil {
		from, to := io.Pipe()
		collected := make(chan error, 1)
		go func() { collected <- to.CloseWithError(collect(to)) }()
		data, err := a.write(ctx, c.pack, from)
		return data, cmp.Or(err, from.Close(), <-collected)
	}
	spool, err := os.CreateTemp(s.Spool, ".spool-")
	if err != nil {
		return Pack{}, err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return Pack{}, err
	}
	thaw, err := s.Freeze()
	if err != nil {
		return Pack{}, err
	}
	err = collect(spool)
	thaw()
	if err != nil {
		return Pack{}, err
	}
	return a.write(ctx, c.pack, io.NewSectionReader(spool, 0, c.offset))
}

func (x *index) liveBytes() map[string]int64 {
	live := map[string]int64{}
	for _, entries := range x.Folders {
		for _, e := range entries {
			live[e.Pack] += e.length()
		}
	}
	return live
}

// worthKeeping names the largest packs of which at least half is in use. The files of the others are stored again.
func (x *index) worthKeeping() map[string]bool {
	live, keep := x.liveBytes(), map[string]bool{"": true} // a file of holes has no pack
	for _, p := range slices.SortedFunc(slices.Values(x.Packs), func(a, b Pack) int { return cmp.Compare(b.Size, a.Size) }) {
		if 2*live[p.Name] >= p.Size && len(keep) < maxPacks {
			keep[p.Name] = true
		}
	}
	return keep
}

func usedPacks(x *index, all []Pack) []Pack {
	live := x.liveBytes()
	return slices.DeleteFunc(all, func(p Pack) bool { return live[p.Name] == 0 })
}

// A collector writes the content of changed files as one pack.
type collector struct {
	earlier      *index
	worthKeeping map[string]bool
	since        time.Time

	pack   string
	to     io.Writer
	offset int64
}

func (c *collector) folder(name, dir string) (entries []entry, err error) {
	earlier := map[string]*entry{}
	for i, e := range c.earlier.Folders[name] {
		earlier[string(e.Path)] = &c.earlier.Folders[name][i]
	}
	err = inRoot(dir, func(root *fstree.Root) (err error) {
		settled := time.Now().Add(-clockTick).UnixNano()
		entries, err = scan(root)
		for i := 0; i < len(entries) && err == nil; i++ {
			e := &entries[i]
			if e.hasContent() {
				err = c.file(root, e, earlier[string(e.Path)])
			}
			if e.Ctime > settled {
				e.Ctime = 0
			}
		}
		return err
	})
	return entries, err
}

func (c *collector) file(root *fstree.Root, e, earlier *entry) (err error) {
	keep := earlier != nil && e.same(earlier) && c.worthKeeping[earlier.Pack]
	if keep && !c.since.IsZero() && e.Ctime >= c.since.Add(-clockTick).UnixNano() {
		now, err := readContent(root, e, io.Discard)
		keep = err == nil && bytes.Equal(now.Sum, earlier.Sum) && slices.Equal(now.Extents, earlier.Extents)
	}
	if keep {
		e.content = earlier.content
		return nil
	}
	e.content, err = readContent(root, e, c.to)
	if e.length() > 0 {
		e.Pack, e.Offset, c.offset = c.pack, c.offset, c.offset+e.length()
	}
	return err
}

func readContent(root *fstree.Root, e *entry, to io.Writer) (content, error) {
	sum := sha256.New()
	extents, err := readData(root, e, io.MultiWriter(to, sum))
	return content{Extents: extents, Sum: sum.Sum(nil)[:16]}, err
}
