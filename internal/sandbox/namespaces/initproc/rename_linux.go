package initproc

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/keeper"
)

// A renaming is a rename call whose paths have been resolved.
type renaming struct {
	caller   caller
	from, to *entry
	flags    uint32
}

func (r renaming) exchanges() bool { return r.flags == unix.RENAME_EXCHANGE }

// moved returns the entries that the call gives another name.
func (r renaming) moved() []*entry {
	if r.exchanges() {
		return []*entry{r.from, r.to}
	}
	return []*entry{r.from}
}

// rename makes the renames work that the kernel would refuse only because of how
// the workspace is put together. Whatever it cannot make sense of is left to the kernel.
func (l *listener) rename(c caller, call filter.Call) error {
	from, fromErr := c.read(call.Path)
	to, toErr := c.read(call.NewPath)
	if fromErr != nil || toErr != nil || !slices.Contains([]uint32{0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE}, call.Flags) {
		return keeper.ErrContinue
	}
	if err := l.checkNewWorktree(c, to); err != nil {
		return err
	}
	if call.Flags != unix.RENAME_EXCHANGE && l.isPlainRename(c, from, to) {
		return keeper.ErrContinue
	}
	r := renaming{caller: c, flags: call.Flags}
	if r.from, fromErr = c.locate(from); fromErr != nil {
		return keeper.ErrContinue
	}
	defer r.from.close()
	if r.to, toErr = c.locate(to); toErr != nil {
		return keeper.ErrContinue
	}
	defer r.to.close()
	return l.route(r)
}

// isPlainRename quickly recognises the usual case: a file, and no part, that stays on its mount.
func (l *listener) isPlainRename(c caller, from, to callerPath) bool {
	t := &l.tree
	source, err := c.peek(from)
	switch {
	case err == nil && typeOf(source) == unix.S_IFDIR:
		return false
	case len(t.partSets) == 0:
		return true
	case err != nil || t.partNames[from.name()] || t.partNames[to.name()]:
		return false
	}
	fromParent, _ := from.split()
	toParent, _ := to.split()
	if fromParent == toParent {
		return true
	}
	destination, err := c.peek(toParent)
	return err == nil && destination.Mnt_id == source.Mnt_id
}

func (l *listener) route(r renaming) error {
	t := &l.tree
	if t.copyOf(r.from.mount) != t.copyOf(r.to.mount) { // EXDEV, as between any two file systems
		l.explainWorktreeMove(r)
		return keeper.ErrContinue
	}
	dissolving := t.partsMovedBy(r)
	if len(dissolving) > 0 || r.from.mount != r.to.mount || t.partAt(r.to) != nil {
		return l.renameWithParts(r, dissolving)
	}
	for _, e := range r.moved() {
		if t.needsRebuild(e) {
			_ = l.asWorkload(func() error { return rebuild(e.dir, e.name) }) // if it fails, the caller gets EXDEV
		}
	}
	return keeper.ErrContinue
}

// partsMovedBy returns the parts that must become plain files of the copy before the call can succeed.
func (t *tree) partsMovedBy(r renaming) []*part {
	if len(t.partSets) == 0 {
		return nil
	}
	var paths []string
	for _, e := range r.moved() {
		paths = append(paths, e.path())
	}
	// Copying could not make an exchange atomic, so both of its sides must come to lie in the copy.
	across := r.exchanges() && r.from.mount != r.to.mount
	return t.findParts(func(p *part) bool {
		return across && (p.mount == r.from.mount || p.mount == r.to.mount) ||
			slices.ContainsFunc(paths, func(path string) bool { return within(p.path(), path) })
	})
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

func (l *listener) renameWithParts(r renaming, dissolving []*part) error {
	t := &l.tree
	if r.from.exists() && r.from.path() == r.to.path() {
		return keeper.ErrContinue // the kernel does nothing, with the right result
	}
	if err := l.asWorkload(r.check); err != nil {
		return err
	}
	busy := func(e *entry) bool { return t.pinned[e.path()] || e.isMountPoint() && t.partAt(e) == nil }
	if busy(r.from) || busy(r.to) || slices.ContainsFunc(dissolving, func(p *part) bool { return t.isFixed(p.path()) }) {
		return unix.EBUSY
	}
	paths := []string{r.from.path(), r.to.path()}
	for _, p := range dissolving {
		if err := l.dissolve(r.caller, p); err != nil {
			return err
		}
	}
	if r.exchanges() { // by path, as the folders that the caller named may have been dissolved
		return l.asWorkload(func() error { return exchange(t.root, paths[0], paths[1]) })
	}
	if r.from.mount != r.to.mount {
		return l.moveAcross(r)
	}
	return l.replace(r.from.dir, r.from.name, r.to, r.flags)
}

// check returns the error that the kernel would if there were no parts, so that nothing is copied in vain.
func (r renaming) check() error {
	from, to := r.from, r.to
	switch {
	case !from.exists(), r.exchanges() && !to.exists():
		return unix.ENOENT
	case r.flags == unix.RENAME_NOREPLACE && to.exists():
		return unix.EEXIST
	case from.slash && !from.isDir(), to.slash && !r.moved()[len(r.moved())-1].isDir():
		return unix.ENOTDIR
	case within(to.path(), from.path()), r.exchanges() && within(from.path(), to.path()):
		return unix.EINVAL
	case within(from.path(), to.path()):
		return unix.ENOTEMPTY
	}
	if err := errors.Join(from.checkWritable(), to.checkWritable()); err != nil || r.exchanges() {
		return err
	}
	switch {
	case to.exists() && from.isDir() && !to.isDir():
		return unix.ENOTDIR
	case to.isDir() && !from.isDir():
		return unix.EISDIR
	}
	if from.isDir() && from.mount != to.mount { // its ".." changes
		if err := unix.Faccessat(from.dir, from.name, unix.W_OK, 0); err != nil {
			return err
		}
	}
	return to.checkEmpty()
}

func exchange(root int, first, second string) error {
	firstDir, err := openBeneath(root, "."+filepath.Dir(first), unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(firstDir)
	secondDir, err := openBeneath(root, "."+filepath.Dir(second), unix.O_PATH)
	if err != nil {
		return err
	}
	defer unix.Close(secondDir)
	return unix.Renameat2(firstDir, filepath.Base(first), secondDir, filepath.Base(second), unix.RENAME_EXCHANGE)
}
