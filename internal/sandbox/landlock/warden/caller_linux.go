package warden

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/keeper"
)

// A caller is a thread of the workload that waits in a trapped call.
type caller struct {
	*keeper.Notification
	listener int
}

func (c caller) thread() int             { return int(c.PID) }
func (c caller) int(argument int) int    { return int(int32(c.Args[argument])) }
func (c caller) proc(name string) string { return "/proc/" + strconv.Itoa(c.thread()) + "/" + name }
func (c caller) fd(number int) string    { return c.proc("fd/" + strconv.Itoa(number)) }
func (c caller) waiting() bool           { return keeper.Waiting(c.listener, c.ID) }

// isIn reports whether the caller is a thread of a process.
func (c caller) isIn(pid int) bool { return pid > 0 && unix.Tgkill(pid, c.thread(), 0) == nil }

func (c caller) process() int {
	if c.isIn(c.thread()) {
		return c.thread()
	}
	return int(field(c.proc("status"), "Tgid", 10))
}

// field reads a number from a file of /proc that has lines of names and values. It gives -1 if there is none.
func field(path, name string, base int) int64 {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), "\n"+name+":\t")
	digits, _, _ := strings.Cut(rest, "\n")
	n, err := strconv.ParseUint(digits, base, 64)
	if err != nil {
		return -1
	}
	return int64(n)
}

func (c caller) respond(value int, err error) {
	if !errors.Is(err, errAnswered) {
		keeper.Respond(c.listener, c.ID, value, err)
	}
}

// interrupted reports whether the call should end: its caller has gone, or has a signal to handle, which the kernel holds back.
func (c caller) interrupted() bool {
	status := c.proc("status")
	return (field(status, "SigPnd", 16)|field(status, "ShdPnd", 16))&^field(status, "SigBlk", 16) != 0 || !c.waiting()
}

func (c caller) readInto(buffer []byte, address uint64) error {
	if len(buffer) == 0 {
		return nil
	}
	local := unix.Iovec{Base: &buffer[0]}
	local.SetLen(len(buffer))
	n, err := unix.ProcessVMReadv(c.thread(), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0)
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
		return c.readThroughProc(buffer, address)
	} else if err == nil && n < len(buffer) {
		return unix.EFAULT
	}
	return err
}

// readThroughProc is the slower way, for containers whose seccomp profile refuses process_vm_readv, as containerd 1.6's does.
// The kernel asks the same permission for both.
func (c caller) readThroughProc(buffer []byte, address uint64) error {
	memory, err := unix.Open(c.proc("mem"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return unix.EPERM
	}
	defer unix.Close(memory)
	if n, _ := unix.Pread(memory, buffer, int64(address)); n != len(buffer) {
		return unix.EFAULT
	}
	return nil
}

// read copies from the caller's memory, and makes sure that it was the caller's.
func (c caller) read(address uint64, size int) ([]byte, error) {
	buffer := make([]byte, size)
	if err := c.readInto(buffer, address); err != nil {
		return nil, err
	} else if !c.waiting() {
		return nil, unix.ESRCH
	}
	return buffer, nil
}

// text copies a string. It reads in steps, as one may end on the last mapped page.
func (c caller) text(address uint64) (string, error) {
	const step = 256 // divides every page size
	var buffer [step]byte
	text := ""
	for len(text) < unix.PathMax {
		part := buffer[:step-address%step]
		if err := c.readInto(part, address); err != nil {
			return "", err
		}
		piece, _, ended := bytes.Cut(part, []byte{0})
		text += string(piece)
		if ended {
			return text, nil
		}
		address += uint64(len(part))
	}
	return "", unix.ENAMETOOLONG
}

// A piece is data for one place in the caller's memory.
type piece struct {
	address uint64
	data    []byte
}

// write goes through a descriptor, which cannot come to name another process as a number can.
func (c caller) write(pieces ...piece) error {
	memory, err := unix.Open(c.proc("mem"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	if !c.waiting() {
		return unix.ESRCH
	}
	for _, p := range pieces {
		if n, _ := unix.Pwrite(memory, p.data, int64(p.address)); len(p.data) > 0 && n != len(p.data) {
			return unix.EFAULT
		}
	}
	return nil
}

// give puts a copy of fd among the caller's descriptors, at a number unless that is negative, and returns its number there.
func (c caller) give(fd, flags, number int) (int, error) {
	request := struct { // struct seccomp_notif_addfd
		id                                  uint64
		flags, source, wanted, flagsOfNewFD uint32
	}{id: c.ID, source: uint32(fd), flagsOfNewFD: uint32(flags & unix.O_CLOEXEC)}
	if number >= 0 {
		request.flags, request.wanted = unix.SECCOMP_ADDFD_FLAG_SETFD, uint32(number)
	}
	for {
		given, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(c.listener), unix.SECCOMP_IOCTL_NOTIF_ADDFD, uintptr(unsafe.Pointer(&request)))
		if errno == 0 {
			return int(given), nil
		} else if errno != unix.EINTR {
			return -1, errno
		}
	}
}

// handOver gives the caller a descriptor that has just been opened, unless err says that it was not.
func (c caller) handOver(fd int, err error, flags int) (int, error) {
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return c.give(fd, flags, -1)
}

// ownDescriptor splits a path that leads through one of the caller's descriptors.
func ownDescriptor(path string) (number int, rest string, ok bool) {
	for i, name := range []string{"/dev/stdin", "/dev/stdout", "/dev/stderr"} {
		if path == name {
			return i, "", true
		}
	}
	for _, own := range []string{"/proc/self/fd/", "/proc/thread-self/fd/", "/dev/fd/"} {
		after, ok := strings.CutPrefix(path, own)
		digits, rest, _ := strings.Cut(after, "/")
		if number, err := strconv.Atoi(digits); ok && err == nil && number >= 0 {
			return number, strings.TrimLeft(rest, "/"), true
		}
	}
	return 0, "", false
}

// find returns an O_PATH descriptor for what a path names to the caller. An empty path names dir.
// Past its start it follows none of /proc's links to open files, which would be the warden's own.
func (c caller) find(dir int, path string, flags uint64) (int, error) {
	start := c.fd(dir)
	if number, rest, ok := ownDescriptor(path); ok {
		start, path = c.fd(number), rest
	} else if strings.HasPrefix(path, "/") {
		start = "/"
	} else if dir == unix.AT_FDCWD {
		start = c.proc("cwd")
	}
	fd, err := unix.Open(start, unix.O_PATH|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.ENOENT):
		return -1, unix.EBADF
	case err != nil:
		return -1, err
	case !c.waiting():
		closeAll(fd)
		return -1, unix.ESRCH
	case path == "":
		return fd, nil
	}
	defer unix.Close(fd)
	return unix.Openat2(fd, path, &unix.OpenHow{Flags: flags | unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
}

// fdPath names one of the warden's descriptors, for a call that takes only a path.
func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func realPath(fd int) string {
	path, _ := os.Readlink(fdPath(fd))
	return path
}

// An identity tells one file from all others.
type identity struct{ device, inode uint64 }

func identify(fd int) (id identity, kind uint32) {
	var info unix.Stat_t
	_ = unix.Fstat(fd, &info)
	return identity{info.Dev, info.Ino}, info.Mode & unix.S_IFMT
}
