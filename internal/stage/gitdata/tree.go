package gitdata

import (
	"bytes"
	"encoding/hex"
	"errors"
	"maps"
	"strconv"
	"strings"
)

// The modes that a patch cannot carry.
const (
	ModeTree    = 0o040000 // a folder; in an index, a sparse one
	ModeGitlink = 0o160000 // a submodule's commit
)

const maxTreeDepth = 2048 // git's default core.maxTreeDepth

// A File is what a tree or an index has at a path. Its zero value is nothing.
type File struct {
	Mode uint32
	ID   string
}

// subtree returns the id of a folder, and "" for anything else.
func (f File) subtree() string {
	if f.Mode == ModeTree {
		return f.ID
	}
	return ""
}

// leaf returns nothing for a folder, and anything else as it is.
func (f File) leaf() File {
	if f.Mode == ModeTree {
		return File{}
	}
	return f
}

// CanonicalMode returns the mode that git takes a stored one for.
func CanonicalMode(mode uint32) uint32 {
	switch kind := mode & 0o170000; {
	case kind == 0o100000 && mode&0o100 != 0:
		return ModeExecutable
	case kind == 0o100000:
		return ModeFile
	case kind == ModeLink || kind == ModeTree:
		return kind
	}
	return ModeGitlink
}

type treeEntry struct {
	File
	name string
}

// parseTree returns a tree's entries in the order in which they are stored.
func (f Format) parseTree(data []byte) (entries []treeEntry, ok bool) {
	for len(data) > 0 {
		head, rest, _ := bytes.Cut(data, []byte{0})
		digits, name, _ := strings.Cut(string(head), " ")
		mode, err := strconv.ParseUint(digits, 8, 32)
		if err != nil || len(rest) < int(f) || name == "" || strings.Contains(name, "/") {
			return nil, false
		}
		entries = append(entries, treeEntry{File{CanonicalMode(uint32(mode)), hex.EncodeToString(rest[:f])}, name})
		data = rest[f:]
	}
	return entries, true
}

// tree returns a tree's entries by name. The tree "" has none.
func (s *Store) tree(id string) (map[string]File, error) {
	if id == "" {
		return map[string]File{}, nil
	}
	data, err := s.readAs("tree", id)
	if err != nil {
		return nil, err
	}
	entries, ok := s.format.parseTree(data)
	files := make(map[string]File, len(entries))
	for _, e := range entries {
		files[e.name] = e.File
	}
	if !ok || len(files) < len(entries) {
		return nil, malformed(id, "bad or duplicate tree entry")
	}
	return files, nil
}

// Files returns what a commit has at each path. The commit "" has nothing.
func (s *Store) Files(commit string) (map[string]File, error) {
	files := map[string]File{}
	err := s.diffCommits("", commit, func(path string, _, file File) { files[path] = file })
	return files, err
}

// Changed returns the paths that differ between two commits, with what each
// commit has there. The commit "" has nothing.
func (s *Store) Changed(from, to string) (map[string][2]File, error) {
	changed := map[string][2]File{}
	err := s.diffCommits(from, to, func(path string, before, after File) { changed[path] = [2]File{before, after} })
	return changed, err
}

// Introduced returns the paths in which c differs from every parent. A zero File is a deletion.
func (s *Store) Introduced(c Commit) (map[string]File, error) {
	if len(c.Parents) == 0 {
		return s.Files(c.ID)
	}
	var files map[string]File
	for i, parent := range c.Parents {
		differing := map[string]File{}
		err := s.diffCommits(parent, c.ID, func(path string, _, file File) {
			if _, before := files[path]; before || i == 0 {
				differing[path] = file
			}
		})
		if err != nil {
			return nil, err
		}
		files = differing
	}
	return files, nil
}

func (s *Store) diffCommits(from, to string, each func(path string, before, after File)) (err error) {
	var trees [2]string
	for i, commit := range []string{from, to} {
		if commit != "" && err == nil {
			trees[i], err = s.TreeOf(commit)
		}
	}
	if err != nil {
		return err
	}
	d := treeDiff{store: s, each: each}
	return d.compare(trees[0], trees[1], "")
}

// maxDiffPaths bounds a comparison: a few small trees that repeat each other can name billions of paths.
const maxDiffPaths = 1 << 22

type treeDiff struct {
	store *Store
	each  func(path string, before, after File)
	paths int
}

func (d *treeDiff) compare(from, to, prefix string) error {
	if from == to {
		return nil
	}
	before, err1 := d.store.tree(from)
	after, err2 := d.store.tree(to)
	err := errors.Join(err1, err2)
	if err != nil {
		return err
	}
	either := maps.Clone(before)
	maps.Copy(either, after)
	for name := range either {
		if before[name] != after[name] && err == nil {
			err = d.entry(prefix+name, before[name], after[name])
		}
	}
	return err
}

func (d *treeDiff) entry(path string, before, after File) error {
	d.paths++
	if d.paths > maxDiffPaths || len(path) > MaxPath {
		return ErrBudget
	}
	err := d.store.charge(int64(len(path)))
	if err != nil {
		return err
	}
	if before.leaf() != after.leaf() {
		d.each(path, before.leaf(), after.leaf())
	}
	return d.compare(before.subtree(), after.subtree(), path+"/")
}

// MaxPath bounds a path in a tree or an index.
const MaxPath = 1 << 13
