package warden

import (
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/keeper"
	"github.com/cordon-run/cordon/internal/sandbox/ruleset"
)

// onMember leaves a call about a thread to the kernel, if that thread is the workload's. Its number is in a
// register. The kernel has no such call that takes a pidfd, so the warden could name it no more surely.
func (w *warden) onMember(id int) error {
	if id == 0 || w.members.Has(id) {
		return keeper.ErrContinue
	}
	return unix.ESRCH
}

// setOwner lets a process have SIGIO sent only to itself or its own group.
func (w *warden) setOwner(c caller) error {
	owner := c.int(2)
	if group, err := unix.Getpgid(c.thread()); owner == 0 || c.isIn(owner) || err == nil && owner == -group {
		return keeper.ErrContinue
	}
	return unix.EPERM
}

func processOf(thread int) int {
	return int(field("/proc/"+strconv.Itoa(thread)+"/status", "Tgid", 10))
}

func (w *warden) signal(c caller) (int, error) {
	target := c.int(0)
	switch c.Call {
	case unix.SYS_SETSID, unix.SYS_SETPGID:
		if w.ending.Load() || c.Call == unix.SYS_SETPGID && c.int(1) == w.members.Init {
			return 0, unix.EPERM
		}
		return 0, keeper.ErrContinue
	case unix.SYS_PIDFD_OPEN:
		fd, err := w.members.Open(target, c.int(1))
		return c.handOver(fd, err, unix.O_CLOEXEC)
	case unix.SYS_PIDFD_SEND_SIGNAL: // a folder of /proc would do as a pidfd, and the workload can open those
		if c.Args[3] != 0 {
			return 0, unix.EINVAL
		}
		return 0, w.send(c, int(field(c.proc("fdinfo/"+strconv.Itoa(target)), "Pid", 10)), c.Args[2])
	case unix.SYS_KILL:
		if target <= 0 {
			return 0, w.sendToMany(c, target)
		} else if target == w.members.Init && c.int(1) == 0 { // the main process asks whether its parent lives
			return 0, nil
		}
	}
	switch {
	case c.isIn(target): // which lives for as long as the caller does
		return 0, keeper.ErrContinue
	case !w.members.Has(target):
		return 0, unix.ESRCH
	case w.abi >= ruleset.Scopes, c.Call == unix.SYS_TGKILL, c.Call == unix.SYS_RT_TGSIGQUEUEINFO: // those two name both thread and process
		return 0, keeper.ErrContinue
	case c.Call == unix.SYS_TKILL && target == c.thread():
		return 0, keeper.ErrContinue
	case c.Call == unix.SYS_TKILL:
		return 0, w.sendToThread(target, unix.Signal(c.int(1)))
	case c.Call == unix.SYS_RT_SIGQUEUEINFO:
		return 0, w.send(c, processOf(target), c.Args[2])
	}
	return 0, w.send(c, processOf(target), 0)
}

func (w *warden) sendToThread(thread int, signal unix.Signal) error {
	pid := processOf(thread)
	if !w.members.Has(pid) {
		return unix.ESRCH
	}
	return unix.Tgkill(pid, thread, signal)
}

// send sends the signal in the call's second argument, with the siginfo at an address unless that is zero.
func (w *warden) send(c caller, pid int, address uint64) error {
	var info *unix.Siginfo
	if pid <= 0 {
		return unix.ESRCH
	} else if address != 0 {
		info = new(unix.Siginfo)
		if err := c.readInto(unsafe.Slice((*byte)(unsafe.Pointer(info)), unsafe.Sizeof(*info)), address); err != nil {
			return err
		}
	}
	return w.members.Signal(pid, unix.Signal(c.int(1)), info)
}

// sendToMany answers kill for a group, or for all.
func (w *warden) sendToMany(c caller, target int) error {
	if w.abi >= ruleset.Scopes {
		return keeper.ErrContinue
	}
	own, err := unix.Getpgid(c.thread())
	if err != nil {
		return err
	} else if target == 0 || target == -own && own > 1 { // the caller keeps its group's number from being reused
		return unix.Kill(-own, unix.Signal(c.int(1)))
	}
	err = unix.ESRCH
	for _, pid := range w.members.List() {
		group, _ := unix.Getpgid(pid)
		switch {
		case target == -1 && !c.isIn(pid) && w.send(c, pid, 0) == nil:
			err = nil
		case target < -1 && group == -target && group != w.members.Init && w.members.Has(pid): // no fork escapes a signal to a group
			return unix.Kill(target, unix.Signal(c.int(1)))
		}
	}
	return err
}
