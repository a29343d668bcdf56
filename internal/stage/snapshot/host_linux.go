package snapshot

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/ignore"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// What becomes a part, and is not copied.
const (
	maxCopiedEntries = 500      // in an ignored folder
	maxCopiedBytes   = 16 << 20 // in an ignored folder
	maxCopiedFile    = 64 << 20 // of an untracked file
	maxParts         = 200      // each is a mount; further ones are copied
)

// alwaysCopied are the folders of a git directory that hold its state.
var alwaysCopied = []string{"refs", "logs", "reftable", "modules", "worktrees", "hooks", "info", "rebase-merge", "rebase-apply", "sequencer"}

// hostReader reads the user's workspace.
type hostReader struct {
	Options
	credentials *credentialReader
	store       *content.Store // nil: keep no content
	moved       func(*manifest.Entry) *manifest.Entry
	meter       *manifest.Meter
	parts       atomic.Int32
}

type hostFolder struct {
	rules  *ignore.Folder // nil in a git directory
	gitDir bool           // it is one
}

// LooksLikeGitDir reports whether git would take a folder with these names in it for its own.
func LooksLikeGitDir(has func(name string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

func (h *hostReader) enter(outer hostFolder, dir *manifest.Entry, names []string) hostFolder {
	return outer.enter(dir.Path, func(name string) bool {
		_, found := slices.BinarySearch(names, name)
		return found
	})
}

func (in hostFolder) enter(dir string, has func(name string) bool) hostFolder {
	inner := hostFolder{gitDir: LooksLikeGitDir(has)}
	switch {
	case inner.gitDir || in.rules == nil:
	case dir == "":
		inner.rules = in.rules
	default:
		inner.rules = in.rules.Enter(dir, has)
	}
	return inner
}

func (h *hostReader) visit(root *fstree.Root, in hostFolder, e, previous *manifest.Entry, _ *unix.Stat_t) (bool, error) {
	e.Group = 0
	_, name := fstree.Split(e.Path)
	inGit := in.rules == nil
	if e.Type == manifest.Special || inGit && (strings.HasSuffix(name, ".lock") || strings.HasPrefix(name, "tmp_")) && e.IsLeaf() {
		return false, nil
	}
	if h.isPart(root, in, e, previous) {
		e.Flags |= manifest.Partial
		if e.Type == manifest.File {
			e.Identify()
		}
		e.Stamp, e.Unsure = manifest.Stamp{}, false
		return true, nil
	}
	if e.Type != manifest.File {
		return true, nil
	}
	if h.Hidden != nil && h.Hidden(e.Path) {
		e.Identify()
		return true, nil
	}
	if !unchanged(e, previous) || !previous.Readable() {
		previous = h.moved(e)
	}
	if previous != nil && h.credentials.stillHolds(in, e, previous) {
		e.Node = previous.Node
		return true, nil
	}
	h.meter.Count(e.Size)
	return true, h.read(root, in, e)
}

// read stores the very bytes that were searched, so no credential can slip in between, and none reaches the store.
func (h *hostReader) read(root *fstree.Root, in hostFolder, e *manifest.Entry) (err error) {
	var shown []byte
	if h.credentials.searches(in, e) {
		if shown, err = h.credentials.conceal(root, in, e); err != nil {
			return err
		} else if shown == nil {
			e.Identify()
			return nil
		}
	}
	switch {
	case h.store == nil:
	case shown == nil:
		return e.Read(root, h.store)
	default:
		e.Size = int64(len(shown))
		e.Digest, err = h.store.Put(shown)
	}
	e.Flags &^= manifest.Unread
	return err
}

func (h *hostReader) isPart(root *fstree.Root, in hostFolder, e, previous *manifest.Entry) bool {
	_, name := fstree.Split(e.Path)
	switch {
	case h.Parts != nil:
		return e.Type != manifest.Link && slices.Contains(h.Parts, e.Path)
	case h.Copy || e.Type == manifest.Link:
		return false
	case e.Type == manifest.File:
		return e.Size > maxCopiedFile && in.rules != nil && !in.rules.Tracks(e.Path) && h.parts.Add(1) <= maxParts
	case in.gitDir:
		if slices.Contains(alwaysCopied, name) {
			return false
		}
	case in.rules == nil || name == ".git" || e.Path == fstree.Graft || !in.rules.Ignores(e.Path, true):
		return false
	}
	large := previous != nil && previous.Is(manifest.Partial) || isLarge(root, e.Path)
	return large && (in.gitDir || !in.rules.Tracks(e.Path) && !h.credentials.hasCredentials(root, e.Path)) && h.parts.Add(1) <= maxParts
}

// isLarge reads no more of a folder than would be copied.
func isLarge(root *fstree.Root, dir string) bool {
	var count int
	var size int64
	for queue := []string{dir}; len(queue) > 0; queue = queue[1:] {
		entries, more, _ := root.ListSome(queue[0], maxCopiedEntries-count)
		count += len(entries)
		if more {
			return true
		}
		for _, e := range entries {
			path := fstree.Join(queue[0], e.Name)
			if e.Dir {
				queue = append(queue, path)
			} else if st, err := root.Lstat(path); err == nil {
				size += st.Size
			}
			if size > maxCopiedBytes {
				return true
			}
		}
	}
	return false
}

// hostRules reads git's ignore rules from the workspace as it is now.
func hostRules(host fstree.Forest) *ignore.Source {
	return &ignore.Source{
		Forest: host,
		ReadFile: func(path string) ([]byte, error) {
			root, err := host.Open(0)
			if err != nil {
				return nil, err
			}
			defer root.Close()
			return ReadRegular(root, path, gitstate.MaxIndexSize)
		},
		IsDir: func(path string) bool {
			var st unix.Stat_t
			return unix.Lstat(host.Abs(path), &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR
		},
	}
}

// ReadRegular is ReadFile, and fails with fs.ErrNotExist for anything but a regular file.
func ReadRegular(root *fstree.Root, path string, limit int64) ([]byte, error) {
	data, err := root.ReadFile(path, limit)
	if fstree.Absent(err) || errors.Is(err, fstree.ErrNotRegular) {
		return nil, fs.ErrNotExist
	}
	return data, err
}
