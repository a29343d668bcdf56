// Package hosting is init's part in a sandbox whose main process is a container runtime with a
// kernel of its own. The runtime gets a copy of the root to serve, and a folder that is not in that copy.
package hosting

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// The places that a runtime is given. Of these its workload sees only GuestSocket.
const (
	Dir           = "/.cordon/runtime" // writable, and the runtime's bundle
	Root          = Dir + "/root"
	ConsoleSocket = Dir + "/console"
	GuestSocket   = "/.cordon/control"
)

// Prepare adds to the root, which must still be writable. It returns the pipe on which init speaks to the guest.
func Prepare(handOut func(wire.Role, int)) (*os.File, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	handOut(wire.Messages, ends[0])
	return os.NewFile(uintptr(ends[1]), "messages"), errors.Join(unix.Mkdir(Dir, 0o700), listen(GuestSocket, wire.GuestListener, handOut))
}

// Finish copies the finished root. If it has LateCovers, one that is laid in a mount later shows in the copy too.
func Finish(shown []sandbox.Mount, lateCovers bool, handOut func(wire.Role, int)) error {
	for _, m := range shown {
		if !lateCovers || m.Target == "/" { // an image has no covers
			continue
		}
		err := unix.Mount("", m.Target, "", unix.MS_SHARED|unix.MS_REC, "")
		if err != nil && !errors.Is(err, unix.ENOENT) { // that is behind a mask
			return fmt.Errorf("share %s: %w", m.Target, err)
		}
	}
	root, err := wire.CloneTree("/")
	if err != nil {
		return err
	}
	handOut(wire.RuntimeRoot, root)
	if err := errors.Join(
		// A runtime remounts the top without these, which would be locked. No new privileges, and a user namespace, do their work.
		unix.MountSetattr(root, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}),
		unix.MountSetattr(unix.AT_FDCWD, "/proc", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}), // for uid_map, in a strict sandbox
		unix.Mount("tmpfs", Dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700,size=16m"),
		unix.Mkdir(Root, 0o755),
		unix.MoveMount(root, "", unix.AT_FDCWD, Root, unix.MOVE_MOUNT_F_EMPTY_PATH),
	); err != nil {
		return err
	}
	// The runtime's kernel has its own of these, and must not be served the host's.
	for _, dir := range []string{"/proc", "/sys", "/dev/pts"} {
		if err := unix.Unmount(Root+dir, unix.MNT_DETACH); err != nil && !errors.Is(err, unix.EINVAL) { // nothing was mounted
			return fmt.Errorf("leave out %s: %w", dir, err)
		}
	}
	config, err := unix.Open(Dir+"/config.json", unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	handOut(wire.RuntimeConfig, config)
	return listen(ConsoleSocket, wire.ConsoleListener, handOut)
}

func listen(path string, role wire.Role, handOut func(wire.Role, int)) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	handOut(role, fd)
	return errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: path}), unix.Chmod(path, 0o600), unix.Listen(fd, 4))
}

// Enter has start make the runtime user 0 of namespaces of its own. There it can mount, but the kernel
// locks the mounts that it inherits, and it has no capability over init or the network.
func Enter(sys *syscall.SysProcAttr, uid, gid int, start func() error) error {
	sys.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS
	sys.UidMappings = []syscall.SysProcIDMap{{HostID: uid, Size: 1}}
	sys.GidMappings = []syscall.SysProcIDMap{{HostID: gid, Size: 1}}
	// Otherwise the child's uid_map would belong to root. No other process exists yet.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0); err != nil {
		return err
	}
	return errors.Join(start(), unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// Translate opens, below init's root, the folder that a process of the runtime has as dir in its
// copy of the mounts. processRoot is that process's root in /proc. It closes dir.
func Translate(dir int, processRoot string) (int, error) {
	defer unix.Close(dir)
	path, errPath := os.Readlink(fmt.Sprint("/proc/self/fd/", dir))
	root, errRoot := os.Readlink(processRoot)
	if err := errors.Join(errPath, errRoot); err != nil {
		return -1, err
	} else if len(path) <= len(root) || path[:len(root)+1] != root+"/" {
		return -1, unix.EXDEV
	}
	return unix.Openat2(unix.AT_FDCWD, path[len(root):], &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}
