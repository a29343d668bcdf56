package keeper

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Notification is struct seccomp_notif.
type Notification struct {
	ID     uint64
	PID, _ uint32
	Call   int32
	_      uint32
	_      uint64
	Args   [6]uint64
}

// ErrContinue is the answer that has the kernel carry out a call as it was made. The caller can change
// its memory and descriptors after init has read them, so confinement must never depend on what those were.
var ErrContinue = errors.New("left to the kernel")

// Listen calls take with each trapped call, until the listener fails. The Notification lasts until take returns.
func Listen(listener int, take func(*Notification)) {
	runtime.LockOSThread()
	// Keeps both sides of the exchange on one processor, from Linux 6.6.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for n := new(Notification); ; {
		*n = Notification{}
		if errno := AwaitCall(listener, n); errno == 0 {
			take(n)
		} else if errno != unix.EINTR && errno != unix.ENOENT {
			return
		}
	}
}

// Waiting reports whether a call is still unanswered, and so whether its PID is still the caller's.
func Waiting(listener int, id uint64) bool {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_ID_VALID, uintptr(unsafe.Pointer(&id)))
		if errno != unix.EINTR {
			return errno == 0
		}
	}
}

// Respond answers a call with a value, an error or ErrContinue.
func Respond(listener int, id uint64, value int, err error) {
	r := struct { // struct seccomp_notif_resp
		id    uint64
		value int64
		errno int32
		flags uint32
	}{id: id}
	switch {
	case err == nil:
		r.value = int64(value)
	case errors.Is(err, ErrContinue):
		r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	default:
		errno := unix.EIO
		errors.As(err, &errno)
		r.errno = -int32(errno)
	}
	for errno := unix.EINTR; errno == unix.EINTR; { // it also fails if the caller has gone
		_, _, errno = unix.RawSyscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&r)))
	}
}
