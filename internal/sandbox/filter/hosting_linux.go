package filter

import (
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func forRuntime() program {
	return slices.Concat(
		// An extended attribute could give a file capabilities.
		anyOf([]uint32{unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT}, fail(unix.EOPNOTSUPP)),
		// With a cgroup namespace of its own, it could mount its cgroup and lift the limits.
		anyOf([]uint32{unix.SYS_CLONE, unix.SYS_UNSHARE}, ifBits(0, unix.CLONE_NEWCGROUP, fail(unix.EPERM))...),
		// There is room for one listener, which is init's. This answer makes gVisor do without.
		anyOf([]uint32{unix.SYS_SECCOMP}, ifBits(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, fail(unix.EINVAL))...),
	)
}

// Tracing returns a filter to load after Program, for a workload on gVisor's kernel, whose first process traces all others.
// The calls that stop for it fail in a process that has no tracer. With guardExec, execve is one, and nothing else can trace.
// With jobs, so are the calls about a terminal's foreground.
func Tracing(guardExec, jobs bool) []bpf.Instruction {
	stop, allow := bpf.RetConstant{Val: unix.SECCOMP_RET_TRACE}, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	stopIf := func(call, index uint32, values ...uint32) program {
		return anyOf([]uint32{call}, slices.Concat(program{argument(index)}, anyOf(values, stop), program{allow})...)
	}
	p := slices.Concat(
		program{bpf.LoadAbsolute{Off: callOffset, Size: 4}},
		anyOf([]uint32{unix.SYS_STATX}, ifBits(2, unix.AT_NO_AUTOMOUNT, stop)...),
		anyOf([]uint32{unix.SYS_NEWFSTATAT}, ifBits(3, unix.AT_NO_AUTOMOUNT, stop)...),
	)
	if jobs {
		p = append(p, stopIf(unix.SYS_IOCTL, 1, unix.TIOCGPGRP, unix.TIOCSPGRP)...)
	}
	if guardExec {
		p = slices.Concat(p, anyOf([]uint32{unix.SYS_EXECVE, unix.SYS_EXECVEAT}, stop), anyOf([]uint32{unix.SYS_PTRACE}, fail(unix.EPERM)))
	}
	return slices.Concat(p, stopIf(unix.SYS_PTRACE, 0, unix.PTRACE_TRACEME), program{allow})
}
