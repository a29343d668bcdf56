package initproc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A source is a mount whose host side has been opened.
type source struct {
	sandbox.Mount
	tree, layer int
}

func (b *box) openSources() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("take over the mounts: %w", err)
	}
	t := &b.tree
	for _, name := range devices {
		fd, err := wire.CloneTree("/dev/" + name)
		if err != nil {
			return fmt.Errorf("/dev/%s: %w", name, err)
		}
		t.devices = append(t.devices, fd)
	}
	for i, m := range b.Setup.Root.Mounts {
		s, err := b.openSource(m, b.Setup.Shifted && b.Setup.Passed[i])
		switch {
		case err == nil:
			t.sources = append(t.sources, s)
		case m.Optional:
			b.Ready.Skipped = append(b.Ready.Skipped, m.Target+": "+err.Error())
		default:
			return fmt.Errorf("%s: %w", m.Source, err)
		}
	}
	// A folder sorts before everything in it.
	slices.SortStableFunc(t.sources, func(x, y source) int { return strings.Compare(x.Target, y.Target) })
	return nil
}

func (b *box) openSource(m sandbox.Mount, passed bool) (s source, err error) {
	open := wire.CloneTree
	if passed {
		open = func(string) (int, error) { return b.take(), nil }
	}
	s = source{Mount: m, layer: -1}
	if s.tree, err = open(m.Source); err == nil && m.Access == sandbox.Layered {
		s.layer, err = open(m.Layer)
	}
	return s, err
}

func (b *box) mount(s source) (err error) {
	defer wire.CloseAll([]int{s.tree, s.layer})
	switch {
	case s.Access == sandbox.Writable:
		err = b.tree.mountWritable(s)
	case s.Access == sandbox.Layered && len(s.Parts) > 0:
		err = b.mountParts(s)
	case s.Access == sandbox.Layered:
		err = b.tree.mountLayered(s)
	case len(s.Omit) > 0:
		err = b.mountOmitting(s)
	default:
		err = b.mountReadOnly(s)
	}
	if err == nil {
		b.tree.shown = append(b.tree.shown, s.Mount)
	} else if s.Optional {
		b.Ready.Skipped = append(b.Ready.Skipped, s.Target+": "+err.Error())
		return nil
	}
	return err
}

func (t *tree) mountWritable(s source) error {
	if err := restrict(s.tree, 0); err != nil {
		return err
	}
	id, err := mountID(s.tree)
	if err != nil {
		return err
	}
	t.writable[s.Target], t.private[id] = id, s.Private
	return t.attach(s.tree, s.Target)
}

func (t *tree) mountLayered(s source) error {
	lower, err := t.park(s.tree)
	if err != nil {
		return err
	}
	layer, err := t.park(s.layer)
	if err != nil {
		return err
	}
	// Without volatile, unmounting would sync the whole file system.
	merged, err := t.overlay(fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%s/work,userxattr,volatile", lower, layer, layer))
	if err != nil {
		return &sandbox.Failure{Step: sandbox.StepOverlay, Text: err.Error()}
	}
	if err := t.bind(merged, s.Target, 0); err != nil {
		return err
	}
	fd, err := unix.Open(layer+"/upper", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	u := upper{target: s.Target, dir: fd, needed: !s.Optional}
	if err == nil && u.needed {
		u.merged, err = unix.Open(merged, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	t.uppers = append(t.uppers, u)
	return err
}

// mountReadOnly shows a folder so that its sockets are out of reach. A
// read-only mount does not see to that; an overlay does, and so does Landlock
// from version 9.
func (b *box) mountReadOnly(s source) error {
	t, guarded := &b.tree, b.landlockGuardsSockets()
	if err := restrict(s.tree, unix.MOUNT_ATTR_RDONLY); err != nil {
		return err
	}
	if !isDir(s.tree) || s.Sockets || guarded && !s.Seal {
		return t.attach(s.tree, s.Target)
	}
	parked, err := t.park(s.tree)
	if err != nil {
		return err
	}
	if err = t.seal(parked, s.Target); err == nil {
		return nil
	}
	if !guarded {
		if !b.Setup.Waive.UnixSockets {
			return fmt.Errorf("its sockets cannot be cut off (%w); to run with them in reach, add unix-sockets under waive", err)
		}
		b.Ready.SocketGuard = ""
	}
	return t.bind(parked, s.Target, unix.MOUNT_ATTR_RDONLY)
}

// seal shows dir at target through a read-only overlay. The kernel refuses
// that for a folder with a mount inside, which is therefore shown entry by entry.
func (t *tree) seal(dir, target string) error {
	link := t.scratchPath() // spares escaping dir in the options
	if err := unix.Symlink(dir, link); err != nil {
		return err
	}
	merged, err := t.overlay("userxattr,lowerdir=" + link + ":" + empty) // read-only for want of an upper layer; Linux 6.1 refuses the option ro
	if err == nil {
		return t.bind(merged, target, unix.MOUNT_ATTR_RDONLY)
	}
	if !errors.Is(err, unix.EINVAL) || !wire.HasMountInside(dir) {
		return err
	}
	return t.sealEntries(dir, target)
}

func (t *tree) sealEntries(dir, target string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	frame := t.scratchPath()
	if err := unix.Mkdir(frame, 0o755); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := outline(dir+"/"+entry.Name(), frame+"/"+entry.Name()); err != nil {
			return err
		}
	}
	if err := t.bind(frame, target, unix.MOUNT_ATTR_RDONLY); err != nil {
		return err
	}
	for _, entry := range entries {
		from, to := dir+"/"+entry.Name(), target+"/"+entry.Name()
		switch info, statErr := os.Lstat(from); {
		case statErr != nil:
			return statErr
		case info.IsDir() && unix.Access(from, unix.X_OK) == nil:
			err = t.seal(from, to)
		case info.Mode().IsRegular():
			err = t.bind(from, to, unix.MOUNT_ATTR_RDONLY)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// outline makes at to a link like from, or an empty mount point for it.
func outline(from, to string) error {
	info, err := os.Lstat(from)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return unix.Mkdir(to, 0)
	case info.Mode().IsRegular():
		return unix.Mknod(to, unix.S_IFREG, 0)
	case info.Mode()&os.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return unix.Symlink(target, to)
	}
	return nil
}

// overlay mounts an overlay in the scratch space.
func (t *tree) overlay(options string) (string, error) {
	dir := t.scratchPath()
	if err := unix.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	if err := unix.Mount("overlay", dir, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return "", fmt.Errorf("mount an overlay: %w", err)
	}
	return dir, nil
}

// park gives a detached folder a path, which an overlay's options need.
func (t *tree) park(mount int) (string, error) {
	dir := t.scratchPath()
	if err := unix.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	return dir, unix.MoveMount(mount, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func (t *tree) bind(path, target string, attributes uint64) error {
	mount, err := wire.CloneTree(path)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	if err := restrict(mount, attributes); err != nil {
		return err
	}
	return t.attach(mount, target)
}

func (t *tree) attach(mount int, target string) error {
	point, err := t.mountPoint(target, isDir(mount))
	if err != nil {
		return err
	}
	defer unix.Close(point)
	return move(mount, point)
}

// cover shows path, read-only, in place of target.
func cover(path string, target int) error {
	mount, err := wire.CloneTree(path)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	if err := restrict(mount, unix.MOUNT_ATTR_RDONLY); err != nil {
		return err
	}
	return move(mount, target)
}

func move(mount, target int) error {
	return unix.MoveMount(mount, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

func restrict(mount int, attributes uint64) error {
	return unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{
		Attr_set: attributes | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE,
	})
}
