// Package filter builds the workload's seccomp program.
//
// It removes the parts of the kernel that ordinary work does not need and that
// reach past namespaces. It is a list of refusals: a call that is not listed
// is left to the namespaces, Landlock and the lack of capabilities.
package filter

import (
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// newestCall is the highest call number that this list was checked against.
// Later ones answer ENOSYS, as on an older kernel.
const newestCall = 469

// mounting are the calls that change a root, or enter another's. They need a user namespace of the workload's own.
var mounting = []uint32{
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_OPEN_TREE,
	unix.SYS_OPEN_TREE_ATTR, unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT,
	unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR, unix.SYS_SETNS,
}

// pretended are the calls with which package managers name other users. A sandbox has only one, so the kernel would refuse them.
var pretended = []uint32{
	sysChown, sysLchown, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_SETGROUPS, unix.SYS_CAPSET,
	unix.SYS_SETUID, unix.SYS_SETREUID, unix.SYS_SETRESUID, unix.SYS_SETGID, unix.SYS_SETREGID, unix.SYS_SETRESGID,
}

var refused = []struct {
	calls []uint32
	errno unix.Errno
	why   string
}{
	{[]uint32{unix.SYS_OPEN_BY_HANDLE_AT}, unix.EPERM, "opens a file without a path to it"},
	{[]uint32{unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY}, unix.ENOSYS, "the caller's keyrings belong to no namespace"},
	{[]uint32{unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER}, unix.ENOSYS, "makes calls that this filter would not see"},
	{[]uint32{unix.SYS_CLONE3}, unix.ENOSYS, "its flags cannot be read here; libraries fall back on clone"},
	{[]uint32{unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_FANOTIFY_INIT}, unix.EPERM, "frequent ways into the kernel"},
	{[]uint32{
		unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
		unix.SYS_REBOOT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_ACCT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
		unix.SYS_SYSLOG, unix.SYS_SETTIMEOFDAY, unix.SYS_CLOCK_SETTIME, unix.SYS_VHANGUP,
	}, unix.EPERM, "the state of the whole machine"},
}

const namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// Offsets in struct seccomp_data. Of an argument only the low half is read:
// the kernel ignores the high half of each one tested here.
const (
	callOffset = 0
	archOffset = 4
	argsOffset = 16
)

// A start is a call that Traps.Start is about, if one of its arguments has a value. An argument of -1 stands for any call.
type start struct {
	call     uint32
	argument int
	value    uint32
}

type program = []bpf.Instruction

// Options say how a filter differs from the strictest.
type Options struct {
	Renames bool // rename calls wait for a listener
	Explain bool // so does making a namespace, and the listener refuses it with the reason
	Nested  bool // namespaces and mounts are left to the kernel
	Runtime bool // the process is a container runtime, and user 0 of a namespace
	Pinned  bool // a process cannot change the processors that it runs on; it is told that it has
	AsRoot  bool // the calls in pretended succeed, and do nothing
}

// Program returns the filter.
func Program(o Options) []bpf.Instruction {
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	p := program{
		bpf.LoadAbsolute{Off: archOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: arch, SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS}, // another ABI numbers its calls differently
		bpf.LoadAbsolute{Off: callOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: newestCall, SkipFalse: 1}, // x32 calls too
		fail(unix.ENOSYS),
	}
	for _, row := range refused {
		p = append(p, anyOf(row.calls, fail(row.errno))...)
	}
	if o.Renames {
		p = append(p, anyOf(renames, bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF})...)
	}
	if o.Runtime {
		p = append(p, forRuntime()...)
	}
	if o.Pinned {
		p = append(p, anyOf([]uint32{unix.SYS_SCHED_SETAFFINITY}, fail(0))...)
	}
	if o.AsRoot {
		p = append(p, anyOf(pretended, fail(0))...)
	}
	if !o.Nested { // a new user namespace would give the workload capabilities again
		refusal := fail(unix.EPERM)
		if o.Explain {
			refusal = bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}
		}
		p = append(p, anyOf(mounting, fail(unix.EPERM))...)
		p = append(p, anyOf([]uint32{unix.SYS_CLONE, unix.SYS_UNSHARE}, ifBits(0, namespaceFlags, refusal)...)...)
	}
	// These two type into a terminal.
	p = append(p, anyOf([]uint32{unix.SYS_IOCTL}, slices.Concat(
		program{argument(1)}, anyOf([]uint32{unix.TIOCSTI, unix.TIOCLINUX}, fail(unix.EPERM)), program{allow})...)...)
	// Other families, vsock above all, are not bound by a network namespace.
	p = append(p, anyOf([]uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR}, slices.Concat(
		program{argument(0)},
		anyOf([]uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6}, allow),
		anyOf([]uint32{unix.AF_NETLINK}, slices.Concat(
			program{argument(2)},
			anyOf([]uint32{unix.NETLINK_ROUTE, unix.NETLINK_SOCK_DIAG}, allow),
			program{fail(unix.EPROTONOSUPPORT)})...),
		program{fail(unix.EAFNOSUPPORT)})...)...)
	return append(p, allow)
}

// Strict returns a filter to load after Program, which also refuses sockets and
// new processes. Threads and executing another program in place stay possible.
func Strict() []bpf.Instruction {
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	return slices.Concat(
		program{bpf.LoadAbsolute{Off: callOffset, Size: 4}},
		anyOf(append([]uint32{unix.SYS_SOCKET}, forks...), fail(unix.EPERM)),
		anyOf([]uint32{unix.SYS_CLONE}, argument(0), bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: unix.CLONE_THREAD, SkipTrue: 1}, fail(unix.EPERM), allow),
		program{allow},
	)
}

// anyOf runs body, which must return, if the loaded value is one of values.
func anyOf(values []uint32, body ...bpf.Instruction) program {
	var p program
	for i, value := range values {
		jump := bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipTrue: uint8(len(values) - 1 - i)}
		if i == len(values)-1 {
			jump.SkipFalse = uint8(len(body))
		}
		p = append(p, jump)
	}
	return append(p, body...)
}

func argument(index uint32) bpf.Instruction {
	return bpf.LoadAbsolute{Off: argsOffset + 8*index, Size: 4}
}

func fail(errno unix.Errno) bpf.Instruction {
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
}

// Load puts the calling thread, and what it starts, under the program. It
// returns the listener's descriptor if flags ask for one.
func Load(p []bpf.Instruction, flags uintptr) (int, error) {
	header, err := Assemble(p)
	if err != nil {
		return -1, err
	}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(header)))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// Assemble returns a program as the kernel takes it.
func Assemble(p []bpf.Instruction) (*unix.SockFprog, error) {
	raw, err := bpf.Assemble(p)
	if err != nil {
		return nil, err
	}
	code := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		code[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	return &unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}, nil
}
