package initproc

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/keeper"
)

// A listener answers the calls that the seccomp filter traps. It helps with one at a time, and lets programs start meanwhile.
//
// Its own threads read the caller's arguments, and mount and unmount. Files are
// read and changed only on its workers, which have the workload's rights.
type listener struct {
	*box
	fd         int
	workers    []keeper.Thread
	gitDirs    []string
	explaining sync.Once

	queueing       sync.Mutex            // guards the rest
	busy, relieved bool                  // a long copy is going on; there is a second thread
	queue          []keeper.Notification // the first is being helped with
}

// listen serves the filter's descriptor for as long as init lives.
func (b *box) listen(fd int) {
	l := &listener{box: b, fd: fd, gitDirs: b.tree.gitDirs()}
	go l.receive(func() bool { return true })
}

// relieve has a second thread receive calls until the result is called, so that no program waits
// for a long copy before it can start. Two at all times would both be woken for each call.
func (l *listener) relieve() (done func()) {
	l.queueing.Lock()
	defer l.queueing.Unlock()
	l.busy = true
	if l.Setup.Observe && !l.relieved {
		l.relieved = true
		go l.receive(func() bool {
			l.queueing.Lock()
			defer l.queueing.Unlock()
			l.relieved = l.busy
			return l.relieved
		})
	}
	return func() {
		l.queueing.Lock()
		defer l.queueing.Unlock()
		l.busy = false
	}
}

func (l *listener) receive(needed func() bool) {
	runtime.LockOSThread() // never unlocked: the thread loses capabilities
	// Without the others, a path leads this thread no further than it leads the workload.
	const kept = 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_SYS_ADMIN
	capabilities := [2]unix.CapUserData{{Effective: kept, Permitted: kept}}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		os.Exit(l.Fail("watch the workload's calls", err))
	}
	// Keeps both sides of the exchange on one processor, from Linux 6.6.
	_ = unix.IoctlSetInt(l.fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for needed() {
		var n keeper.Notification
		err := keeper.AwaitCall(l.fd, &n)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue
		} else if err != 0 {
			os.Exit(l.Fail("watch the workload's calls", err))
		}
		if filter.Decode(n.Call, n.Args).Operation == filter.Start {
			l.Observe(int(n.PID))
			keeper.Respond(l.fd, n.ID, 0, keeper.ErrContinue)
		} else {
			l.help(n)
		}
	}
}

func (l *listener) callerOf(n keeper.Notification) caller {
	return caller{pid: int(n.PID), id: n.ID, listener: l.fd, nested: l.Setup.Nested, hosted: l.Setup.Hosts}
}

// help answers a call and those that arrive meanwhile, or leaves it to the thread that is doing so.
func (l *listener) help(n keeper.Notification) {
	l.queueing.Lock()
	defer l.queueing.Unlock()
	l.queue = append(l.queue, n)
	if len(l.queue) > 1 {
		return
	}
	for ; len(l.queue) > 0; l.queue = l.queue[1:] {
		n := l.queue[0]
		l.queueing.Unlock()
		l.Helping.Lock()
		value, err := l.answer(l.callerOf(n), filter.Decode(n.Call, n.Args))
		l.Helping.Unlock()
		keeper.Respond(l.fd, n.ID, value, err)
		l.queueing.Lock()
	}
}

// answer returns what the call is to return, or keeper.ErrContinue.
func (l *listener) answer(c caller, call filter.Call) (int, error) {
	switch call.Operation {
	case filter.Rename:
		return 0, l.rename(c, call)
	case filter.Remove:
		return 0, l.remove(c, call)
	case filter.Chmod, filter.Fchmod:
		return 0, l.chmod(c, call)
	case filter.Mknod:
		return 0, l.mknod(c, call)
	case filter.Unshare:
		l.explaining.Do(func() {
			l.tell(c, "cordon: refused a new namespace; to let the run make sandboxes and containers of its own, set nested: true in the contract\n")
		})
		return 0, unix.EPERM
	case filter.Open:
		return l.create(c, call)
	}
	return 0, unix.ENOSYS
}

// asWorkload runs work with the workload's rights to files.
func (l *listener) asWorkload(work func() error) error { return l.startWorkers(1)[0].Do(work) }

// startWorkers returns that many workers. Each has a umask of its own, at first zero.
func (l *listener) startWorkers(count int) []keeper.Thread {
	for len(l.workers) < count {
		worker := keeper.NewThread()
		err := worker.Do(func() error {
			if err := unix.Unshare(unix.CLONE_FS); err != nil {
				return err
			}
			unix.Umask(0)
			return l.dropRights()
		})
		if err != nil {
			os.Exit(l.Fail("act for the workload", err))
		}
		l.workers = append(l.workers, worker)
	}
	return l.workers[:count]
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}
