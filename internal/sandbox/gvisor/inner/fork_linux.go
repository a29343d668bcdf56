package inner

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A child is the system calls that a new process makes before it executes. syscall.ForkExec will not
// do: the filter forbids user namespaces, so it must be loaded after the child has made its own.
type child struct {
	calls []call
	kept  []any // what the calls point to
	pid   *int32
}

type call struct {
	step   string // empty if it may fail
	number uintptr
	args   [4]uintptr
}

func (c *child) add(step string, number uintptr, args ...uintptr) {
	next := call{step: step, number: number}
	copy(next.args[:], args)
	c.calls = append(c.calls, next)
}

// keep returns the address of a value, which is thereby on the heap and stays there.
func keep[T any](c *child, value *T) uintptr {
	c.kept = append(c.kept, value)
	return uintptr(unsafe.Pointer(value))
}

func (c *child) text(s string) uintptr { return keep(c, &append([]byte(s), 0)[0]) }

// ownPID returns where the child will have put its number.
func (c *child) ownPID() uintptr {
	c.pid = new(int32)
	return keep(c, c.pid)
}

func (c *child) limit(step string, resource uintptr, to uint64) {
	var now unix.Rlimit
	_ = unix.Getrlimit(int(resource), &now)
	c.add(step, unix.SYS_PRLIMIT64, 0, resource, keep(c, &unix.Rlimit{Cur: min(now.Cur, to), Max: min(now.Max, to)}))
}

func (c *child) filter(program []bpf.Instruction) error {
	header, err := filter.Assemble(program)
	c.add("load the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, keep(c, header))
	return err
}

// A report is what a child writes if one of its calls fails.
type report struct{ call, errno uintptr }

// spawn returns once the child has executed a program, or has failed.
func (g *guest) spawn(p *process, c child, path string, argv, env []string) error {
	arguments, errArguments := syscall.SlicePtrFromStrings(argv)
	variables, errVariables := syscall.SlicePtrFromStrings(env)
	if err := errors.Join(errArguments, errVariables); err != nil {
		return execFailure(err)
	}
	link, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(link[0])
	c.calls = slices.Clone(c.calls)
	if g.traces {
		c.add("wait for the tracer", unix.SYS_READ, uintptr(link[1]), keep(&c, new(byte)), 1)
	}
	c.add(wire.StepExec, unix.SYS_EXECVE, c.text(path), keep(&c, &arguments[0]), keep(&c, &variables[0]))
	var failed report
	pid, errno := fork(c.calls, c.pid, uintptr(link[1]), &failed)
	runtime.KeepAlive(c.kept)
	_ = unix.Close(link[1])
	if errno != 0 {
		return execFailure(errno)
	}
	p.pid, p.ended = int(pid), nil
	if g.traces {
		if err := g.trace(p.pid, link[0]); err != nil {
			_ = unix.Kill(p.pid, unix.SIGKILL)
			return fmt.Errorf("trace it: %w", err)
		}
	}
	n, err := 0, error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(link[0], unsafe.Slice((*byte)(unsafe.Pointer(&failed)), unsafe.Sizeof(failed)))
	}
	if n <= 0 {
		return nil
	} else if step := c.calls[failed.call].step; step != wire.StepExec {
		return fmt.Errorf("%s: %w", step, syscall.Errno(failed.errno))
	}
	return execFailure(syscall.Errno(failed.errno))
}

// The runtime keeps these three for programs such as gVisor: see go.dev/issue/67401.

//go:linkname beforeFork syscall.runtime_BeforeFork
func beforeFork()

//go:linkname afterFork syscall.runtime_AfterFork
func afterFork()

//go:linkname afterForkInChild syscall.runtime_AfterForkInChild
func afterForkInChild()

// fork makes a child that makes the calls, with signals blocked until the last. The child has
// one thread and no runtime, so it must not allocate, grow its stack or write a pointer.
//
//go:norace
//go:noinline
func fork(calls []call, own *int32, link uintptr, failed *report) (uintptr, syscall.Errno) {
	beforeFork()
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
	if pid != 0 || errno != 0 {
		afterFork()
		return pid, errno
	}
	if own != nil {
		pid, _, _ = syscall.RawSyscall6(unix.SYS_GETPID, 0, 0, 0, 0, 0, 0)
		*own = int32(pid)
	}
	for i := range calls {
		c := &calls[i]
		if i == len(calls)-1 {
			afterForkInChild()
		}
		_, _, errno = syscall.RawSyscall6(c.number, c.args[0], c.args[1], c.args[2], c.args[3], 0, 0)
		if errno != 0 && c.step != "" {
			failed.call, failed.errno = uintptr(i), uintptr(errno)
			break
		}
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, link, uintptr(unsafe.Pointer(failed)), unsafe.Sizeof(*failed), 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 126, 0, 0, 0, 0, 0)
	}
}
