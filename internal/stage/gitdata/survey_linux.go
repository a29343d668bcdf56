package gitdata

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Sighting is an object in which something was found.
type Sighting struct {
	Kind, ID string
	Names    []string // of what was found
	// Path and Commit say where a blob first came in. Both are empty if no commit has it.
	Path, Commit string
}

type survey struct {
	*Store
	ctx      context.Context
	find     func(open func() (io.Reader, error)) ([]string, error)
	most     int
	found    map[string]*Sighting
	revision []string // the ids of all commits
}

// Survey has find look into every object of an objects directory, loose or packed, whether or not a ref leads to it.
// It ends once most objects are found. With an error, or with that many, it has not seen them all.
func Survey(ctx context.Context, dir string, format Format, most int, find func(open func() (io.Reader, error)) ([]string, error)) ([]Sighting, error) {
	folder, done := DiskFolder(dir)
	defer done()
	v := &survey{Store: NewStore(format, math.MaxInt64, folder), ctx: ctx, find: find, most: most, found: map[string]*Sighting{}}
	defer v.Close()
	err := cmp.Or(v.loose(dir, folder), v.packed(folder))
	v.trace()
	var all []Sighting
	for _, id := range slices.Sorted(maps.Keys(v.found)) {
		all = append(all, *v.found[id])
	}
	return all, err
}

// loose goes on after an object that it cannot read, as packed does, and returns the first such error.
func (v *survey) loose(dir string, folder Folder) (first error) {
	for i := range 256 {
		prefix := fmt.Sprintf("%02x", i)
		entries, err := os.ReadDir(filepath.Join(dir, prefix))
		if !errors.Is(err, fs.ErrNotExist) {
			first = cmp.Or(first, err)
		}
		for _, entry := range entries {
			if !v.format.IsID(prefix + entry.Name()) {
				continue
			}
			file, err := folder.Open(prefix + "/" + entry.Name())
			if err == nil {
				err = v.look(prefix+entry.Name(), location{loose: file})
				file.Close()
			}
			first = cmp.Or(first, err)
		}
	}
	return first
}

func (v *survey) packed(folder Folder) (first error) {
	packs := slices.DeleteFunc(slices.Clone(folder.Packs), func(name string) bool { return !strings.HasSuffix(name, ".pack") })
	if len(packs) > len(v.packs[0]) {
		first = errors.New("a pack has no index that can be read")
	}
	for _, p := range v.packs[0] {
		count := p.fanOut[256]
		if count*p.id > p.index.Size() {
			first = cmp.Or(first, ErrCorrupt)
			continue
		}
		ids, byOffset := make([]byte, count*p.id), map[int64][]byte{}
		readAt(p.index, ids, idsAt) // what it lacks is not found below
		for id := range slices.Chunk(ids, int(p.id)) {
			if offset, ok := p.find(id); ok && v.ctx.Err() == nil {
				byOffset[offset] = id
			}
		}
		if int64(len(byOffset)) != count {
			first = cmp.Or(first, v.ctx.Err(), ErrCorrupt)
		}
		for _, offset := range slices.Sorted(maps.Keys(byOffset)) { // so that a delta's base has just been read
			first = cmp.Or(first, v.look(hex.EncodeToString(byOffset[offset]), location{pack: p, offset: offset}))
		}
	}
	return first
}

func (v *survey) look(id string, at location) error {
	if v.ctx.Err() != nil || len(v.found) >= v.most {
		return v.ctx.Err()
	}
	var kind string
	names, err := v.find(func() (io.Reader, error) {
		o, content, err := v.open(at, 0)
		kind = o.kind
		if content == nil {
			return bytes.NewReader(o.data), err
		}
		return content, err
	})
	if kind == "commit" {
		v.revision = append(v.revision, id)
	}
	if len(names) > 0 {
		v.found[id] = &Sighting{Kind: kind, ID: id, Names: names}
	}
	return objectError(id, err)
}

// trace names the oldest commit that brought in each blob that was found, as far as there is time.
func (v *survey) trace() {
	untraced := 0
	for _, s := range v.found {
		if s.Kind == "blob" {
			untraced++
		}
	}
	var commits []*commit
	for _, id := range v.revision {
		if untraced == 0 || v.ctx.Err() != nil {
			return
		} else if c, err := v.commit(id); err == nil {
			commits = append(commits, c)
		}
	}
	slices.SortFunc(commits, func(a, b *commit) int { return cmp.Or(cmp.Compare(a.date, b.date), cmp.Compare(a.ID, b.ID)) })
	for _, c := range commits {
		if untraced == 0 || v.ctx.Err() != nil {
			return
		}
		files, err := v.Introduced(c.Commit)
		if err != nil { // a parent is missing, as in a shallow clone
			files, _ = v.Files(c.ID)
		}
		for _, path := range slices.Sorted(maps.Keys(files)) {
			if s := v.found[files[path].ID]; s != nil && s.Kind == "blob" && s.Commit == "" {
				s.Path, s.Commit, untraced = path, c.ID, untraced-1
			}
		}
	}
}
