package initproc

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
)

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

// errContinue is the answer that has the kernel carry out a call as it was made.
// The caller can change a path after init has read it, so this answer must never
// be one that the workload's confinement depends on.
var errContinue = errors.New("left to the kernel")

// A listener answers the calls that the seccomp filter traps. It helps with one at a time, and lets programs start meanwhile.
//
// Its own threads read the caller's arguments, and mount and unmount. Files are
// read and changed only on its workers, which have the workload's rights.
type listener struct {
	*box
	fd         int
	workers    []thread
	gitDirs    []string
	explaining sync.Once

	queueing       sync.Mutex     // guards the rest
	busy, relieved bool           // a long copy is going on; there is a second thread
	queue          []notification // the first is being helped with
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
	if l.observer != nil && !l.relieved {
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
		os.Exit(l.fail("watch the workload's calls", err))
	}
	// Keeps both sides of the exchange on one processor, from Linux 6.6.
	_ = unix.IoctlSetInt(l.fd, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for needed() {
		var n notification
		err := awaitCall(l.fd, &n)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue
		} else if err != 0 {
			os.Exit(l.fail("watch the workload's calls", err))
		}
		if filter.Decode(n.call, n.args).Operation == filter.Start {
			l.observe(l.callerOf(n))
			l.respond(n.id, 0, errContinue)
		} else {
			l.help(n)
		}
	}
}

func (l *listener) callerOf(n notification) caller {
	return caller{pid: int(n.pid), id: n.id, listener: l.fd, nested: l.setup.Nested, hosted: l.setup.Hosts}
}

// help answers a call and those that arrive meanwhile, or leaves it to the thread that is doing so.
func (l *listener) help(n notification) {
	l.queueing.Lock()
	defer l.queueing.Unlock()
	l.queue = append(l.queue, n)
	if len(l.queue) > 1 {
		return
	}
	for ; len(l.queue) > 0; l.queue = l.queue[1:] {
		n := l.queue[0]
		l.queueing.Unlock()
		l.helping.Lock()
		value, err := l.answer(l.callerOf(n), filter.Decode(n.call, n.args))
		l.helping.Unlock()
		l.respond(n.id, value, err)
		l.queueing.Lock()
	}
}

// answer returns what the call is to return, or errContinue.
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

func (l *listener) respond(id uint64, value int, err error) {
	r := response{id: id}
	switch {
	case err == nil:
		r.value = int64(value)
	case errors.Is(err, errContinue):
		r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	default:
		errno := unix.EIO
		errors.As(err, &errno)
		r.errno = -int32(errno)
	}
	_, _ = ioctl(l.fd, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r)) // fails if the caller has gone
}

// asWorkload runs work with the workload's rights to files.
func (l *listener) asWorkload(work func() error) error { return l.startWorkers(1)[0].do(work) }

// startWorkers returns that many workers. Each has a umask of its own, at first zero.
func (l *listener) startWorkers(count int) []thread {
	for len(l.workers) < count {
		worker := newThread()
		err := worker.do(func() error {
			if err := unix.Unshare(unix.CLONE_FS); err != nil {
				return err
			}
			unix.Umask(0)
			return l.dropRights()
		})
		if err != nil {
			os.Exit(l.fail("act for the workload", err))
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
