package swap

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/record"
)

const gitLockWait = 2 * time.Second

// A ChangedError means that a path was not as its step expected. Nothing was changed.
type ChangedError struct{ Path string }

func (e *ChangedError) Error() string { return fmt.Sprintf("%q has just been changed", e.Path) }

// Save stores what the steps replace and have not stored yet, and notes its attributes.
func (j *Journal) Save(store *content.Store) error {
	if err := j.open(store); err != nil {
		return err
	}
	defer j.root.Close()
	mounts, err := fstree.MountsBelow("/")
	if err != nil {
		return err
	}
	for i := range j.Steps {
		s := &j.Steps[i]
		if !s.Before.Exists() || s.onlyMode() {
			continue
		}
		err := j.save(s, mounts)
		if fstree.Absent(err) {
			return &ChangedError{s.Path}
		} else if err != nil {
			return err
		}
	}
	j.followRenames()
	return nil
}

// save also refuses now what could be swapped out but not deleted afterwards.
func (j *Journal) save(s *Step, mounts []string) error {
	attrs, err := j.root.Attrs(s.Path)
	s.Had = &attrs
	switch {
	case err != nil:
		return err
	case slices.Contains(mounts, j.Host.Abs(s.Path)):
		return j.root.Fail("replace", s.Path, errors.New("it is a mount point"))
	case s.Before.IsDir() && int(attrs.UID) != os.Geteuid() && !j.root.Can(s.Path, unix.W_OK|unix.X_OK):
		return j.root.Fail("remove", s.Path, unix.EACCES)
	case s.Before.Is(manifest.Unread):
		return j.store.Keep(j.root, s.Path, s.Before.Digest)
	}
	return nil
}

// Run carries out the steps, whose contents must be durable in the store. It calls
// prepare once the journal is written, and check under git's locks. The caller then calls Settle.
func (j *Journal) Run(store *content.Store, progress func(manifest.Progress), prepare, check func() error) error {
	if err := j.open(store); err != nil {
		return err
	}
	defer j.root.Close()
	for _, step := range []func() error{
		func() error { return record.Write(j.file(Preparing), j, true) }, // from here on, the next command can clean up
		prepare,
		j.unlockFolders,
		func() error { return j.build(progress) },
		j.keepOverridden,
		j.lockGit,
		check,
		j.lookAgain,
		func() error { return j.mark(Swapping) },
		j.swapAll,
		func() error { return j.mark(Committed) },
	} {
		if err := step(); err != nil {
			return err
		}
		reached()
	}
	return nil
}

// lookAgain finds most saves that were made during the build, while there is nothing to put back.
// It reads only the files whose size or time has changed. SwapAll makes the check that counts.
func (j *Journal) lookAgain() error {
	for i := range j.Steps {
		s := &j.Steps[i]
		if !s.Before.Readable() {
			continue
		}
		found, err := manifest.Stat(j.root, s.Path)
		same := err == nil && found.Size == s.Before.Size && found.Mtime == s.Before.Mtime
		if err == nil && !same {
			same, err = j.is(s.Path, s, before)
		}
		if err != nil || !same {
			return cmp.Or(err, error(&ChangedError{s.Path}))
		}
	}
	return nil
}

// unlockFolders also proves, before anything is swapped, that their modes can be set.
func (j *Journal) unlockFolders() error {
	for i := range j.Steps {
		if s := &j.Steps[i]; s.onlyMode() {
			if err := j.chmodFolder(s.Path, s.Before.Mode|0o700); err != nil {
				return err
			}
			reached()
		}
	}
	return nil
}

// chmodFolder leaves the setgid bit, which comes from the folder above as it would natively.
func (j *Journal) chmodFolder(path string, mode uint32) error {
	st, err := j.root.Lstat(path)
	if err != nil {
		return err
	}
	return j.root.Chmod(path, st.Mode&unix.S_ISGID|mode)
}

// lockGit takes git's own locks. Each is a link that names this journal, so that recovery can tell it from git's.
func (j *Journal) lockGit() error {
	deadline := time.Now().Add(gitLockWait)
	for _, lock := range j.Locks {
		err := j.root.Symlink(j.lockTarget(), lock)
		for errors.Is(err, unix.EEXIST) && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
			err = j.root.Symlink(j.lockTarget(), lock)
		}
		switch {
		case errors.Is(err, unix.EEXIST):
			return fmt.Errorf("git is at work, or has left its lock behind: try again, or if no git is running, remove %s", j.Host.Abs(lock))
		case fstree.Absent(err) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENAMETOOLONG): // no such link can exist here
		case err != nil:
			return err
		}
		reached()
	}
	return nil
}

func (j *Journal) lockTarget() string { return ".cordon-" + j.ID + ".lock" }

func (j *Journal) inOrder() []group {
	return slices.SortedStableFunc(slices.Values(j.groups), func(a, b group) int { return cmp.Compare(a.top().Order, b.top().Order) })
}

func (j *Journal) swapAll() error {
	j.swapped = map[int]bool{}
	for _, g := range j.inOrder() {
		top := g.top()
		err := j.exchange(g, top.Before.Exists(), top.After.Exists())
		if fstree.Absent(err) || errors.Is(err, fs.ErrExist) {
			return &ChangedError{top.Path}
		} else if err != nil {
			return err
		}
		j.swapped[g.n] = true
		reached()
		if !top.Before.Exists() {
			continue
		}
		if path, err := j.differs(g, j.temp(g, spare), before); path != "" || err != nil {
			return cmp.Or(err, error(&ChangedError{path}))
		}
	}
	return j.syncFolders()
}

// exchange swaps what is at a group's path with what is under its spare name. Each may be nothing.
func (j *Journal) exchange(g group, atPath, atSpare bool) error {
	path := g.top().Path
	_, name := fstree.Split(path)
	switch {
	case !atSpare:
		return j.root.Rename(path, j.tempName(g, spare), false)
	case !atPath:
		return j.root.Rename(j.temp(g, spare), name, false)
	}
	if err := j.root.Exchange(path, j.tempName(g, spare)); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	if err := j.root.Rename(path, j.tempName(g, between), false); err != nil {
		return err
	}
	if err := j.root.Rename(j.temp(g, spare), name, false); err != nil {
		return err
	}
	return j.root.Rename(j.temp(g, between), j.tempName(g, spare), false)
}

// syncFolders makes the renames and modes durable. Contents were synced when built.
func (j *Journal) syncFolders() error {
	var dirs []string
	for _, g := range j.groups {
		dirs = append(dirs, fstree.Parent(g.top().Path))
	}
	for i := range j.Steps {
		if j.Steps[i].onlyMode() {
			dirs = append(dirs, j.Steps[i].Path)
		}
	}
	slices.SortFunc(dirs, fstree.Compare)
	return j.root.Sync(slices.Compact(dirs))
}
