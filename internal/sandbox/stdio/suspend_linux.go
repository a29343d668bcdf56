package stdio

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// action is the kernel's struct sigaction; the handler comes first.
type action [4]uintptr

// suspend stops this process, and with group the rest of its job, until the
// shell continues it. The kernel discards the signal if no shell could. Go keeps
// a handler once it has one, so the default action is put back by hand.
func suspend(signal syscall.Signal, group bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const byDefault, ignore = 0, 1
	var saved action
	setAction(signal, &action{ignore}, &saved)
	if group {
		_ = unix.Kill(0, signal)
	}
	setAction(signal, &action{byDefault}, nil)
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), signal)
	setAction(signal, &saved, nil)
}

func setAction(signal syscall.Signal, next, previous *action) {
	const maskSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal),
		uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(previous)), maskSize, 0, 0)
}
