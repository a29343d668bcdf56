package proofdir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// expected is what a tree should hold.
type expected struct {
	entries map[string]proof.Entry
	name    string // what it is, in words
	whole   bool   // a product, beside which nothing may lie
}

// expectation is what stands promoted or, if the reader asks for that, what the run produced.
func (r *reading) expectation() (want expected, err error) {
	var digests []string
	for _, p := range r.Promotions {
		if p.Outcome != outcomeApplied || p.Undone {
			continue
		}
		want.whole = p.Destination != ""
		if want.whole {
			digests = nil
		}
		digests, want.name = append(digests, p.Result), "what was promoted"
	}
	switch {
	case r.Produced && r.Result == nil:
		return want, broken("result", "the run has none to compare with")
	case r.Produced:
		digests, want.name, want.whole = []string{r.Result.Manifest}, "what the run produced, whether or not that was accepted", false
	case len(digests) == 0:
		return want, broken("promotion", "nothing stands promoted; --produced compares with what the run produced")
	}
	want.entries = map[string]proof.Entry{}
	for _, digest := range digests {
		entries, err := r.manifest("result", digest)
		if err != nil {
			return want, err
		}
		for _, e := range entries {
			want.entries[e.Path] = e
		}
	}
	if len(want.entries) == 0 {
		return want, broken("result", "there are no files to compare in %s", want.name)
	}
	return want, nil
}

// content compares the reader's own tree and file with the proof.
func (r *reading) content() error {
	if r.Tree == nil && r.File == nil {
		return nil
	}
	want, err := r.expectation()
	if err != nil {
		return err
	}
	paths := slices.Sorted(maps.Keys(want.entries))
	if r.File != nil {
		digest, sparse, err := proof.DigestBothWays(r.File)
		if err != nil {
			return broken("file", "%v", err)
		}
		at := slices.IndexFunc(paths, func(p string) bool { return want.entries[p].HasContent(digest, sparse) })
		if at < 0 {
			return broken("file", "its digest, %s, is that of no file in %s", digest, want.name)
		}
		r.claim("The given file has the bytes of %q in %s.", paths[at], want.name)
	}
	if r.Tree == nil {
		return nil
	}
	for _, p := range paths {
		if err := compareEntry(r.Tree, want.entries[p]); err != nil {
			return broken("tree", "%.200q: %v", p, err)
		}
	}
	if !want.whole {
		r.disclaim("Anything about the given tree's other paths.")
	} else if err := refuseOthers(r.Tree, ".", want.entries); err != nil {
		return broken("tree", "%v", err)
	}
	r.claim("The given tree has the %s of %s.", plural(len(paths), "path"), want.name)
	return nil
}

func digestStream(from io.Reader) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, from)
	return proof.HashDigest(sum), err
}

// lstat follows no link on the way: a path behind one does not exist.
func lstat(tree *os.Root, name string) (fs.FileInfo, error) {
	if dir := path.Dir(name); dir != "." {
		if info, err := lstat(tree, dir); err != nil {
			return nil, err
		} else if !info.IsDir() {
			return nil, fs.ErrNotExist
		}
	}
	return tree.Lstat(name)
}

func compareEntry(tree *os.Root, e proof.Entry) error {
	info, err := lstat(tree, e.Path)
	switch absent := errors.Is(err, fs.ErrNotExist); {
	case absent && e.Type == proof.TypeDeleted:
		return nil
	case absent:
		return errors.New("it is missing")
	case err != nil:
		return err
	case e.Type == proof.TypeDeleted:
		return errors.New("the run deleted it, but it is there")
	case e.Type == proof.TypeDir && info.IsDir():
		return nil
	case e.Type == proof.TypeLink && info.Mode()&fs.ModeSymlink != 0:
		if target, err := tree.Readlink(e.Path); err != nil || target != e.Target {
			return errors.Join(errors.New("the link points elsewhere"), err)
		}
		return nil
	case e.Type != proof.TypeFile || !info.Mode().IsRegular():
		return fmt.Errorf("it is not a %s", e.Type)
	case runtime.GOOS != "windows" && uint32(info.Mode())&0o100 != e.Mode&0o100:
		return errors.New("its executable bit differs")
	}
	file, err := tree.Open(e.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	if digest, sparse, err := proof.DigestBothWays(file); err != nil || !e.HasContent(digest, sparse) {
		return errors.Join(errors.New("its content differs"), err)
	}
	return nil
}

// refuseOthers walks by hand, as io/fs takes no name that is not UTF-8.
func refuseOthers(tree *os.Root, dir string, entries map[string]proof.Entry) error {
	folder, err := tree.Open(dir)
	if err != nil {
		return err
	}
	names, err := folder.Readdirnames(0)
	if err = errors.Join(err, folder.Close()); err != nil {
		return err
	}
	for _, name := range names {
		e, ok := entries[path.Join(dir, name)]
		if !ok {
			return fmt.Errorf("%.200q is not part of the product", path.Join(dir, name))
		}
		if e.Type == proof.TypeDir {
			if err := refuseOthers(tree, e.Path, entries); err != nil {
				return err
			}
		}
	}
	return nil
}
