package inner

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// The guest traces every process where something needs that, and can then record the commands too.
//
// gVisor has no Landlock, so tracing keeps Terms.Commands. The filter stops each execve
// for the guest, and refuses that call to a process that has got away from it.
//
// Older releases refuse AT_NO_AUTOMOUNT, without which ls and stat do not work. The guest takes that flag out.
// Nor do they have /dev/tty, or know the terminal that its stand-in opens for the same one. The guest
// has the calls of job control go to the descriptor that they do know.

func refusesNoAutomount() bool {
	return errors.Is(unix.Statx(unix.AT_FDCWD, "/", unix.AT_NO_AUTOMOUNT, 0, new(unix.Statx_t)), unix.EINVAL)
}

// trace takes hold of a child that waits on link, and serves it until it has executed or failed.
func (g *guest) trace(pid, link int) error {
	options := uintptr(unix.PTRACE_O_TRACESECCOMP | unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACECLONE)
	if g.terms.Commands != nil {
		options |= unix.PTRACE_O_EXITKILL
	}
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(pid), 0, options, 0, 0); errno != 0 {
		return errno
	}
	_, _ = unix.Write(link, []byte{0}) // if it has failed already, it says why
	for ready := 0; ready <= 0; {
		g.reap()
		ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(link), Events: unix.POLLIN}}, 1)
	}
	return nil
}

// resume answers a stop of a traced thread. It reports whether job control has stopped it, which then holds.
func (g *guest) resume(tid int, status unix.WaitStatus) (stopped bool) {
	switch signal := status.StopSignal(); int(status >> 16) {
	case 0:
		_ = unix.PtraceCont(tid, int(signal))
		return false
	case unix.PTRACE_EVENT_STOP:
		if signal != unix.SIGTRAP {
			_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_LISTEN, uintptr(tid), 0, 0, 0, 0)
			return true
		}
		_ = unix.PtraceCont(tid, 0)
		return false
	case unix.PTRACE_EVENT_SECCOMP:
		if g.mend(tid) {
			_ = unix.PtraceDetach(tid)
			return false
		}
	case unix.PTRACE_EVENT_EXEC: // this is the guard: it judges what was loaded, before its first instruction
		if g.terms.Commands != nil && !g.allows(programOf(tid)) {
			_ = unix.Kill(tid, unix.SIGKILL)
			return false
		}
		g.record(tid)
	}
	// gVisor overlooks a signal that comes during these stops, until the thread is next interrupted.
	_ = unix.PtraceInterrupt(tid)
	_ = unix.PtraceCont(tid, 0)
	return false
}

func programOf(pid int) string {
	path, _ := os.Readlink(procPath(pid, "exe"))
	return path
}

func (g *guest) allows(path string) bool {
	return slices.ContainsFunc(g.allowed, func(entry string) bool {
		return path == entry || strings.HasPrefix(path, strings.TrimSuffix(entry, "/")+"/")
	})
}

// mend sees to a call that the filter has stopped. It reports whether the thread asks for a tracer of its own, as under a debugger.
func (g *guest) mend(tid int) (leaves bool) {
	var registers unix.PtraceRegs
	if unix.PtraceGetRegs(tid, &registers) != nil {
		return false
	}
	// This has an execve fail as under Landlock. Another thread can change the path afterwards, and gains only its death.
	refuseUnlisted := func(dir int32, address uint64) {
		if program, err := resolve(tid, dir, address); err == nil && !g.allows(program) {
			skip(&registers, unix.EACCES)
		}
	}
	switch call, args := arguments(&registers); call {
	case unix.SYS_STATX:
		*args[2] &^= unix.AT_NO_AUTOMOUNT
	case unix.SYS_NEWFSTATAT:
		*args[3] &^= unix.AT_NO_AUTOMOUNT
	case unix.SYS_IOCTL:
		named, errNamed := os.Stat(procPath(tid, "fd/"+strconv.Itoa(int(int32(*args[0])))))
		known, errKnown := os.Stat(procPath(tid, "fd/"+strconv.Itoa(terminalFD)))
		if errNamed == nil && errKnown == nil && os.SameFile(named, known) {
			*args[0] = terminalFD
		}
	case unix.SYS_EXECVE:
		refuseUnlisted(unix.AT_FDCWD, *args[0])
	case unix.SYS_EXECVEAT:
		refuseUnlisted(int32(*args[0]), *args[1])
	case unix.SYS_PTRACE:
		return g.terms.Commands == nil
	}
	_ = unix.PtraceSetRegs(tid, &registers)
	return false
}

// record reports the program that a process has just loaded. It waits if the pipe is full, so that nothing is missed.
func (g *guest) record(pid int) {
	if g.executions == nil {
		return
	}
	session, _ := unix.Getsid(pid)
	e := sandbox.Execution{Time: time.Now()}
	for _, p := range g.processes {
		e.Further = e.Further || p.id != 0 && p.session() == session
	}
	e.Dir, _ = os.Readlink(procPath(pid, "cwd"))
	if line, _ := os.ReadFile(procPath(pid, "cmdline")); len(line) > 0 {
		e.Argv, e.Cut = wire.SplitArguments(string(line))
		_, _ = g.executions.Write(wire.AppendExecution(nil, e))
	}
}

// resolve returns the real path of the file that a thread has named.
func resolve(tid int, dir int32, address uint64) (string, error) {
	var text []byte
	for word := make([]byte, 8); bytes.IndexByte(text, 0) < 0; text = append(text, word...) {
		if _, err := unix.PtracePeekData(tid, uintptr(address)+uintptr(len(text)), word); len(text) > unix.PathMax || err != nil {
			return "", errors.Join(err, unix.EFAULT)
		}
	}
	path := unix.ByteSliceToString(text)
	switch {
	case strings.HasPrefix(path, "/proc/self/"):
		path = procPath(tid, path[len("/proc/self/"):])
	case strings.HasPrefix(path, "/dev/fd/"):
		path = procPath(tid, path[len("/dev/"):])
	case strings.HasPrefix(path, "/"):
	case dir == unix.AT_FDCWD:
		path = procPath(tid, "cwd/"+path)
	default:
		path = strings.TrimSuffix(procPath(tid, "fd/"+strconv.Itoa(int(dir))+"/"+path), "/")
	}
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	return os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
}
