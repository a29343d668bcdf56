package initproc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// The root is put together on a tmpfs that covers /dev, the one folder that
// every host has and that init no longer needs by then.
const (
	scratch = "/dev"
	newRoot = scratch + "/root"
	empty   = scratch + "/empty"
	oldRoot = "/.cordon/old"
)

var devices = []string{"null", "zero", "full", "random", "urandom", "tty"}

var deviceLinks = []sandbox.Link{
	{Path: "/dev/fd", Target: "/proc/self/fd"},
	{Path: "/dev/stdin", Target: "/proc/self/fd/0"},
	{Path: "/dev/stdout", Target: "/proc/self/fd/1"},
	{Path: "/dev/stderr", Target: "/proc/self/fd/2"},
	{Path: "/dev/ptmx", Target: "pts/ptmx"},
}

// temporary folders start empty, live in memory and end with the run.
var temporary = []string{"/tmp", "/var/tmp", "/dev/shm"}

// A tree is the root while it is being built.
type tree struct {
	root    int
	sources []source
	devices []int
	serial  int
	private map[uint64]bool // mounts in which an obstacle may be removed
	pinned  map[string]bool
	uppers  []upper
	shown   []sandbox.Mount // what was mounted
	image   *sandbox.Mount  // its top layer, or nil
	imageID uint64          // the id of its mount

	writable  map[string]uint64 // the ids of the Writable mounts, by target
	store     int               // the folder that keeps the layers of partSets, once there is one
	partSets  []*partSet
	partNames map[string]bool // the last element of each part's path
}

// scratchPath names something new in the scratch space.
func (t *tree) scratchPath() string {
	t.serial++
	return scratch + "/" + strconv.Itoa(t.serial)
}

func (b *box) buildRoot() error {
	defer unix.Umask(unix.Umask(0))
	t := &b.tree
	if err := b.openScratch(); err != nil {
		return err
	}
	if err := t.mountImage(); err != nil {
		return fmt.Errorf("show the image: %w", err)
	}
	if err := t.mountKernel(); err != nil {
		return err
	}
	for _, s := range t.sources {
		if err := b.mount(s); err != nil {
			return fmt.Errorf("show %s: %w", s.Target, err)
		}
	}
	for _, link := range append(b.Setup.Root.Links, deviceLinks...) {
		if err := t.link(link); err != nil {
			return fmt.Errorf("link %s: %w", link.Path, err)
		}
	}
	for _, file := range b.Setup.Root.Files {
		if err := t.replace(file); err != nil {
			return fmt.Errorf("replace %s: %w", file.Path, err)
		}
	}
	if b.Setup.Root.LateCovers && len(t.partSets) == 0 {
		if err := t.openStore(); err != nil {
			return fmt.Errorf("make room for covers: %w", err)
		}
	}
	return b.enterRoot()
}

func (b *box) openScratch() error {
	options := "mode=0755"
	if b.Setup.TempSize > 0 {
		options += ",size=" + strconv.FormatInt(b.Setup.TempSize, 10)
	}
	if err := unix.Mount("tmpfs", scratch, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	for _, dir := range []string{empty, newRoot + oldRoot, newRoot + "/proc", newRoot + "/sys", newRoot + "/dev/pts"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	notices, err := unix.Open(newRoot+sandbox.NoticesPath, unix.O_CREAT|unix.O_WRONLY|unix.O_APPEND|unix.O_CLOEXEC, 0o444)
	if err != nil {
		return err
	}
	b.HandOut(wire.Notices, notices)
	if err := unix.Mount(newRoot, newRoot, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	b.tree.private, b.tree.pinned = map[uint64]bool{}, map[string]bool{}
	b.tree.writable, b.tree.partNames = map[string]uint64{}, map[string]bool{}
	b.tree.root, err = unix.Open(newRoot, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return err
}

// mountKernel mounts what comes from the kernel and not from the host's disks.
func (t *tree) mountKernel() error {
	const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Mount("proc", newRoot+"/proc", "proc", inert, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	// This network's own setting: a server may take port 80, as root's would outside.
	_ = os.WriteFile(newRoot+"/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	// Runtimes size themselves from /sys, and manage without where the host forbids it.
	_ = unix.Mount("sysfs", newRoot+"/sys", "sysfs", inert|unix.MS_RDONLY, "")
	if err := unix.Mount("devpts", newRoot+"/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620"); err != nil {
		return fmt.Errorf("mount /dev/pts: %w", err)
	}
	for i, name := range devices {
		if err := t.attach(t.devices[i], "/dev/"+name); err != nil {
			return fmt.Errorf("show /dev/%s: %w", name, err)
		}
	}
	wire.CloseAll(t.devices)
	for _, target := range temporary {
		dir := t.scratchPath()
		if err := unix.Mkdir(dir, 0o1777); err != nil {
			return err
		}
		if err := t.bind(dir, target, 0); err != nil {
			return fmt.Errorf("make %s: %w", target, err)
		}
	}
	return nil
}

// link makes a symbolic link, unless a mount already shows something there.
func (t *tree) link(link sandbox.Link) error {
	dir, err := t.mountPoint(filepath.Dir(link.Path), true)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	name := filepath.Base(link.Path)
	if t.isPrivate(dir) { // an earlier run's link may be out of date
		_ = unix.Unlinkat(dir, name, 0)
	}
	if err := unix.Symlinkat(link.Target, dir, name); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

// replace covers a file, or a link to one.
func (t *tree) replace(file sandbox.File) error {
	if file.InImage {
		if written, err := t.writeInImage(file); written || err != nil {
			return err
		}
	}
	path, mode, attributes := t.scratchPath(), os.FileMode(0o644), uint64(unix.MOUNT_ATTR_RDONLY)
	if file.Writable {
		mode, attributes = 0o600, 0
	}
	if file.Executable {
		mode |= 0o100
	}
	if file.Create {
		return errors.Join(os.WriteFile(path, file.Data, mode), t.bind(path, file.Path, attributes))
	}
	target, err := unix.Openat2(t.root, file.Path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT,
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(target)
	if err := os.WriteFile(path, file.Data, mode); err != nil {
		return err
	}
	return cover(path, target)
}

// enterRoot changes to the new root. The host's stays below it, for the masks, until closeRoot.
func (b *box) enterRoot() error {
	if err := unix.PivotRoot(newRoot, newRoot+oldRoot); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	if err := unix.Chdir("/"); err != nil {
		return err
	}
	for _, m := range b.Setup.Root.Masks { // here, so that links lead where they will for the workload
		if err := b.tree.mask(m); err != nil {
			return fmt.Errorf("hide %s: %w", m.Glob, err)
		}
	}
	for role, path := range map[wire.Role]string{wire.Proc: "/proc", wire.Temp: "/dev/shm", wire.Mounts: "/proc/self/ns/mnt"} {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		b.HandOut(role, fd)
	}
	return nil
}

// closeRoot drops the host's root. It spends most of its time waiting for the kernel.
func (b *box) closeRoot() error {
	if b.rootClosed {
		return nil
	}
	b.rootClosed = true
	if err := unix.Unmount(oldRoot, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("drop the host's root: %w", err)
	}
	if err := unix.Rmdir(oldRoot); err != nil {
		return err
	}
	var depth uint
	if b.Setup.Strict {
		depth = unix.AT_RECURSIVE
	}
	for _, dir := range b.tree.fixedMounts() {
		if err := unix.MountSetattr(unix.AT_FDCWD, dir, depth, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return fmt.Errorf("make the root read-only: %w", err)
		}
	}
	return nil
}
