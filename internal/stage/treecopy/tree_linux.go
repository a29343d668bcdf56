package treecopy

import (
	"fmt"
	"os"

	"crypto/sha256"
	"io"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// Entry gives a file the digest that a proof has, which only a small one's node does.
func Entry(path string, n manifest.Node, open func() (*os.File, error)) (proof.Entry, error) {
	e := proof.Entry{Path: path, Type: proof.TypeDeleted}
	switch n.Type {
	case manifest.Dir:
		e.Type, e.Mode = proof.TypeDir, n.Mode
	case manifest.Link:
		e.Type, e.Target = proof.TypeLink, n.Target
	case manifest.Special:
		return e, fmt.Errorf("describe %q: not a file, folder or link", path)
	case manifest.File:
		e.Type, e.Mode, e.Size, e.Digest = proof.TypeFile, n.Mode, n.Size, "sha256:"+n.Digest.String()
		if n.Readable() && n.Size <= fstree.PlainLimit {
			break
		}
		file, err := open()
		if err != nil {
			return e, err
		}
		defer file.Close()
		e.Digest, e.Sparse, err = digestFile(file, n.Size)
		return e, err
	}
	return e, nil
}

// digestFile passes over the zeros of a large file that is mostly zeros, or an empty terabyte would take an hour.
func digestFile(file *os.File, size int64) (digest string, sparse bool, err error) {
	data := size
	if size > fstree.PlainLimit {
		data = 0
		if err := fstree.EachDataBlock(file, size, func(_ int64, block []byte) { data += int64(len(block)) }); err != nil {
			return "", false, err
		}
	}
	if data < size/2 {
		sum := proof.NewSparseSum()
		err := fstree.EachDataBlock(file, size, sum.Add)
		return sum.Digest(size), true, err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, io.NewSectionReader(file, 0, size))
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), false, err
}

// Describe lists rel and all below it in the folder dir, apart from what skip
// names. An empty rel is everything in dir.
func Describe(dir, rel string, skip func(rel string) bool) (entries []proof.Entry, err error) {
	r, err := fstree.Open(dir, fstree.Read)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	var walk func(rel string, depth int) error
	walk = func(rel string, depth int) error {
		if rel != "" {
			found, err := manifest.Stat(r, rel)
			if err != nil || !found.Exists() || skip(rel) {
				return err
			}
			e, err := Entry(rel, found.Node, func() (*os.File, error) { return r.Open(rel) })
			entries = append(entries, e)
			if err != nil || !found.IsDir() {
				return err
			}
		}
		if depth > manifest.MaxDepth+1 {
			return r.Fail("describe", rel, errTooDeep)
		}
		names, err := r.Names(rel)
		for _, name := range names {
			if err == nil {
				err = walk(fstree.Join(rel, name), depth+1)
			}
		}
		return err
	}
	err = walk(rel, 0)
	return entries, err
}
