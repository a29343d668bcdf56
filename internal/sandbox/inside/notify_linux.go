package inside

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
)

// An upper is the writable layer of an overlay.
type upper struct {
	target string
	dir    int
	merged int  // the overlay's root
	needed bool // it holds the user's work, not a cache
}

// notification is struct seccomp_notif.
type notification struct {
	id         uint64
	pid, flags uint32
	call       int32
	arch       uint32
	address    uint64
	args       [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// repairRenames sees each rename before the kernel does. A rootless overlay
// refuses to move a folder that came from the host, so such a folder is first
// rebuilt in the upper layer. The call then goes on unchanged: this decides
// nothing, and the rebuilding has only the workload's rights.
func (b *box) repairRenames(listener int) {
	// Keeps both sides of the exchange on one processor, from Linux 6.6.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	var worker thread
	for {
		var n notification
		if err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)); errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			os.Exit(b.fail("watch renames", err))
		}
		for _, argument := range filter.RenameSource(n.call, n.args) {
			path, ok := b.hostFolder(int(n.pid), argument)
			if !ok {
				continue
			}
			if worker == nil {
				worker = newThread()
				if err := worker.do(b.dropRights); err != nil {
					os.Exit(b.fail("repair a rename", err))
				}
			}
			_ = worker.do(func() error { return rebuild(path) }) // if it fails, the caller gets EXDEV
		}
		_ = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}))
	}
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}

// hostFolder returns the full path of a process's argument, if it names a
// folder that an overlay will not move.
func (b *box) hostFolder(pid int, argument filter.PathArgument) (string, bool) {
	path := strings.TrimRight(readString(pid, argument.Address), "/")
	switch {
	case path == "" || filepath.Base(path) == "." || filepath.Base(path) == "..":
		return "", false
	case strings.HasPrefix(path, "/proc/self/"):
		path = fmt.Sprintf("/proc/%d/%s", pid, strings.TrimPrefix(path, "/proc/self/"))
	case filepath.IsAbs(path):
	case argument.Dir == unix.AT_FDCWD:
		path = fmt.Sprintf("/proc/%d/cwd/%s", pid, path)
	default:
		path = fmt.Sprintf("/proc/%d/fd/%d/%s", pid, argument.Dir, path)
	}
	fd, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false
	}
	defer unix.Close(fd)
	if path, err = os.Readlink(fmt.Sprintf("/proc/self/fd/%d", fd)); err != nil {
		return "", false
	}
	for i := len(b.tree.uppers) - 1; i >= 0; i-- { // the innermost first
		if rest, ok := strings.CutPrefix(path, b.tree.uppers[i].target+"/"); ok {
			return path, b.tree.uppers[i].cameFromHost(rest)
		}
	}
	return "", false
}

// cameFromHost reports whether a folder is missing from the layer, or is there
// only as the copy of one below.
func (u upper) cameFromHost(path string) bool {
	fd, err := unix.Openat2(u.dir, path, &unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	_, err = unix.Fgetxattr(fd, "user.overlay.origin", nil)
	return err == nil
}

func readString(pid int, address uint64) string {
	buffer := make([]byte, unix.PathMax)
	local := unix.Iovec{Base: &buffer[0]}
	local.SetLen(len(buffer))
	// In two parts, because the string may end on the last mapped page.
	first := min(len(buffer), os.Getpagesize()-int(address%uint64(os.Getpagesize())))
	n, err := unix.ProcessVMReadv(pid, []unix.Iovec{local}, []unix.RemoteIovec{
		{Base: uintptr(address), Len: first}, {Base: uintptr(address) + uintptr(first), Len: len(buffer) - first},
	}, 0)
	if err != nil {
		return ""
	}
	text, _, _ := bytes.Cut(buffer[:n], []byte{0})
	return string(text)
}
