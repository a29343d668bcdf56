package namespaces

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/spawn"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// Root without capabilities still owns root's files. So a workload that root
// starts is another user on the host, and is shown root's own folders, and
// only those, through mounts that shift their owner.

// checkIdentity refuses to leave the workload as the host's root.
func (s *instance) checkIdentity() error {
	if os.Geteuid() != 0 || s.hostID != 0 {
		return nil
	}
	if outer, _ := spawn.OuterID("uid_map", 0); outer == 0 {
		return errors.New("this user namespace maps root alone, so the command could read root's files; run Cordon as an ordinary user")
	}
	return nil
}

// CanOverlay reports why the caller's files at path cannot be shown to the
// workload as its own. That is possible unless root is the caller and the file
// system has no idmapped mounts.
func (s *instance) CanOverlay(path string) error {
	<-s.spawned
	if s.err != nil || s.hostID == 0 {
		return nil //nolint:nilerr // Build reports a failed start
	}
	fd, err := s.shifted(path)
	if err == nil {
		_ = unix.Close(fd)
	}
	return err
}

func (s *instance) shifted(path string) (int, error) {
	namespace, err := unix.Open(fmt.Sprintf("/proc/%d/ns/user", s.pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(namespace)
	tree, err := wire.CloneTree(path)
	if err != nil {
		return -1, err
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{
		Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace), Propagation: unix.MS_PRIVATE,
	}); err != nil {
		_ = unix.Close(tree)
		return -1, fmt.Errorf("its file system gives root no idmapped mount (%w)", err)
	}
	return tree, nil
}

// shift opens the caller's own folders for a workload that is another user.
func (s *instance) shift(setup *wire.Setup) (fds []int, err error) {
	mounts := slices.Clone(setup.Root.Mounts)
	setup.Root.Mounts, setup.Passed = mounts, make([]bool, len(mounts))
	for i, m := range mounts {
		var opened []int
		if m.Owned {
			opened, err = s.shiftMount(m)
		}
		switch {
		case !m.Owned:
		case err == nil:
			setup.Passed[i], fds = true, append(fds, opened...)
		case len(m.Parts) > 0: // never given away: Source may hold hard links to the user's files
			err = &sandbox.Failure{Step: sandbox.StepOverlay, Text: err.Error()}
		case m.Ours:
			err = s.giveAway(m.Source)
		case m.Optional || m.Access == sandbox.ReadOnly: // what everybody may read is still there
			mounts[i].Access, err = sandbox.ReadOnly, nil
		}
		if err != nil {
			wire.CloseAll(fds)
			return nil, fmt.Errorf("show %s: %w; run Cordon as an ordinary user", m.Target, err)
		}
	}
	return fds, nil
}

func (s *instance) shiftMount(m sandbox.Mount) ([]int, error) {
	tree, err := s.shifted(m.Source)
	if err != nil || m.Access != sandbox.Layered {
		return []int{tree}, err
	}
	layer, err := s.shifted(m.Layer)
	if err != nil {
		_ = unix.Close(tree)
	}
	return []int{tree, layer}, err
}

// giveAway makes the workload the real owner of one of Cordon's folders.
func (s *instance) giveAway(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var walk func(name string) error
	walk = func(name string) error {
		if err := root.Lchown(name, s.hostID, s.hostID); err != nil {
			return err
		}
		if info, err := root.Lstat(name); err != nil || !info.IsDir() {
			return err
		}
		listing, err := root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		names, err := listing.Readdirnames(-1)
		_ = listing.Close()
		for _, child := range names {
			if err := walk(name + "/" + child); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return err
	}
	return walk(".")
}
