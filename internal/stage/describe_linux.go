package stage

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// ErrTooLarge means that a result has more bytes than its caller would hash.
var ErrTooLarge = errors.New("the result is too large")

// Manifest lists what p would write in the workspace, or with no plan all that
// waits there. Git's own data is left out: the ids of the refs bind that.
func (s *Stage) Manifest(p *Plan, maxBytes int64) ([]proof.Entry, error) {
	wanted, err := s.wanted(p)
	if err != nil {
		return nil, err
	}
	wanted = slices.DeleteFunc(wanted, func(m *move) bool { return m.aside || m.entry.At.Tree > 0 || m.entry.isGit() || m.entry.Secret != "" })
	for _, m := range wanted {
		if maxBytes -= m.to.Size; maxBytes < 0 {
			return nil, ErrTooLarge
		}
	}
	staged, err := fstree.Open(s.stagedDir(0), fstree.Read)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	entries := make([]proof.Entry, len(wanted))
	for i, m := range wanted {
		if entries[i], err = describe(staged, m.entry.At.Rel, m.to); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func (s *Stage) wanted(p *Plan) (moves []*move, err error) {
	if p != nil {
		return s.movesOf(p)
	}
	m, err := s.captured()
	if err != nil {
		return nil, err
	}
	for _, e := range m.Entries {
		if e.pending() {
			moves = append(moves, &move{entry: e, to: e.New})
		}
	}
	return moves, nil
}

// describe gives a file's plain SHA-256, which a large one's node does not have.
func describe(r *fstree.Root, rel string, n node) (proof.Entry, error) {
	e := proof.Entry{Path: rel, Type: "deleted"}
	switch n.Type {
	case typeDir:
		e.Type, e.Mode = "dir", n.perm()
	case typeLink:
		e.Type, e.Target = "link", n.Target
	case typeFile:
		e.Type, e.Mode, e.Size, e.Digest = "file", n.perm(), n.Size, "sha256:"+n.Digest
		if n.Digest != "" && !strings.Contains(n.Digest, ":") {
			break
		}
		file, err := r.Open(rel)
		if err != nil {
			return e, err
		}
		defer file.Close()
		sum := sha256.New()
		_, err = io.Copy(sum, file)
		e.Digest = fmt.Sprintf("sha256:%x", sum.Sum(nil))
		return e, err
	case typeSpecial:
		return e, r.Fail("describe", rel, errors.New("not a file, folder or link"))
	}
	return e, nil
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
			n, err := statNode(r, rel)
			if err != nil || !n.exists() || skip(rel) {
				return err
			}
			e, err := describe(r, rel, n)
			if entries = append(entries, e); err != nil || !n.isDir() {
				return err
			}
		}
		if depth > MaxDepth+1 {
			return r.Fail("describe", rel, errTooDeep)
		}
		inside, err := names(r, rel)
		for _, name := range inside {
			if err == nil {
				err = walk(fstree.Join(rel, name), depth+1)
			}
		}
		return err
	}
	return entries, walk(rel, 0)
}
