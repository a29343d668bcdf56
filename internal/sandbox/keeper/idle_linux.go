package keeper

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The runtime keeps these two for programs such as gVisor: see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// AwaitCall receives a notification, and tells Go that this will block. After an ordinary system call, the
// runtime's monitor polls for 10 ms to find that out, which costs several times what answering does.
//
//go:nosplit
//go:norace
func AwaitCall(fd int, n *Notification) syscall.Errno {
	entersyscallblock()
	_, _, errno := syscall.RawSyscall6(unix.SYS_IOCTL, uintptr(fd), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(n)), 0, 0, 0)
	exitsyscall()
	return errno
}
