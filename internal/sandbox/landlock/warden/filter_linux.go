package warden

import (
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/members"
)

type program = []bpf.Instruction

var (
	attributeCalls = []uint32{
		sysChmod, unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, sysChown, sysLchown, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT,
		sysUtime, sysUtimes, sysFutimesat, unix.SYS_UTIMENSAT,
		unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR,
		unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR,
	}
	watchCalls  = []uint32{sysInotifyInit, unix.SYS_INOTIFY_INIT1, unix.SYS_INOTIFY_ADD_WATCH}
	signalCalls = []uint32{
		unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO,
		unix.SYS_PIDFD_OPEN, unix.SYS_PIDFD_SEND_SIGNAL, unix.SYS_SETSID, unix.SYS_SETPGID,
	}
	// These name a process in their first argument, and the next ones in their second. Zero is the caller.
	schedulingCalls = []uint32{
		unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR, unix.SYS_SCHED_GETAFFINITY,
		unix.SYS_SCHED_GETSCHEDULER, unix.SYS_SCHED_GETPARAM, unix.SYS_SCHED_GETATTR, unix.SYS_SCHED_RR_GET_INTERVAL,
	}
	priorityCalls = []uint32{unix.SYS_SETPRIORITY, unix.SYS_GETPRIORITY, unix.SYS_IOPRIO_SET, unix.SYS_IOPRIO_GET}
	socketCalls   = []uint32{unix.SYS_SOCKET, unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_CONNECT, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME}
	// absentCalls reach what all of a user's processes share, or are newer forms of trapped calls, on which programs fall back.
	absentCalls = []uint32{
		unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
		unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK,
		unix.SYS_OPENAT2, unix.SYS_SETXATTRAT, unix.SYS_GETXATTRAT, unix.SYS_LISTXATTRAT, unix.SYS_REMOVEXATTRAT,
		sysFileGetattr, sysFileSetattr, unix.SYS_STATMOUNT, unix.SYS_LISTMOUNT,
	}
)

const sysFileGetattr, sysFileSetattr = 468, 469

// A datagram socket gets a descriptor in this range, so that the filter can trap its sends and receives and no others.
const firstDatagramFD, lastDatagramFD = 768, 1023

var (
	allow  = program{bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}}
	notify = program{bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}}
)

func fail(errno unix.Errno) program {
	return program{bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}}
}

// on runs a body, which must return, for some calls.
func on(calls []uint32, body ...program) program {
	return filter.AnyOf(calls, slices.Concat(body...)...)
}

func of(values ...uint32) []uint32 { return values }

// is runs a body, which must return, if an argument has one of the values.
func is(argument uint32, values []uint32, body ...program) program {
	return slices.Concat(program{filter.Argument(argument)}, on(values, body...))
}

// masked is like is, for some bits of the argument.
func masked(argument, mask uint32, values []uint32, body ...program) program {
	return slices.Concat(program{filter.Argument(argument), bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: mask}}, on(values, body...))
}

// has is like is, for an argument with any of the bits.
func has(argument, bits uint32, body ...program) program {
	then := slices.Concat(body...)
	return slices.Concat(program{filter.Argument(argument), bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: bits, SkipFalse: uint8(len(then))}}, then)
}

// isNull is like is, for a pointer.
func isNull(argument uint32, body program) program {
	high := slices.Concat(program{filter.ArgumentHigh(argument)}, on(of(0), body))
	return is(argument, of(0), high)
}

const atCWD = 1<<32 + unix.AT_FDCWD

// rules returns the filter for all that Landlock does not judge. It is loaded after filter.Program.
func (w *warden) rules() program {
	return slices.Concat(program{filter.Number()}, w.fileRules(), w.processRules(), socketRules(), deviceRules(), on(absentCalls, fail(unix.ENOSYS)), allow)
}

func (w *warden) fileRules() program {
	noSetID := func(mode uint32) program {
		if !w.writesToHost() {
			return nil
		}
		return has(mode, filter.SetIDBits, fail(unix.EPERM))
	}
	// With an access mode of 3, a file is opened for ioctl alone, and Landlock is not asked.
	opening := func(flags uint32) program {
		const creating = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
		return slices.Concat(masked(flags, unix.O_ACCMODE, of(3), fail(unix.EACCES)), has(flags, creating, noSetID(flags+1)), has(flags, unix.O_DIRECTORY|unix.O_PATH, allow))
	}
	return slices.Concat(
		on(of(unix.SYS_OPENAT), opening(2), is(0, of(atCWD), notify), allow),
		on(of(sysOpen), opening(1), notify),
		on(of(sysCreat, sysMknod), noSetID(1), allow),
		on(of(unix.SYS_MKNODAT), noSetID(2), allow),
		on(of(sysLink, sysUnlink), notify),
		on(of(unix.SYS_LINKAT, unix.SYS_UNLINKAT), is(0, of(atCWD), notify), allow),
		on(attributeCalls, notify),
		on(watchCalls, notify),
	)
}

func (w *warden) processRules() program {
	const ioprioProcess = 1
	return slices.Concat(
		// Init's own confined thread sends this for Go's runtime, at times when no other could answer.
		on(of(unix.SYS_TGKILL), is(0, of(uint32(w.members.Init)), is(2, of(uint32(unix.SIGURG)), allow)), notify),
		on(signalCalls, notify),
		on(schedulingCalls, is(0, of(0), allow), notify),
		on(priorityCalls[:2], is(0, of(unix.PRIO_PROCESS), is(1, of(0), allow), notify), fail(unix.EPERM)),
		on(priorityCalls[2:], is(0, of(ioprioProcess), is(1, of(0), allow), notify), fail(unix.EPERM)),
		on(of(unix.SYS_SETRLIMIT), is(0, of(members.Resource), fail(unix.EPERM)), allow),
		on(of(unix.SYS_PRLIMIT64), is(1, of(members.Resource), isNull(2, notify), fail(unix.EPERM)), is(0, of(0), allow), notify),
		// Init could not read the arguments of a process that is not dumpable.
		on(of(unix.SYS_PRCTL), is(0, of(unix.PR_SET_DUMPABLE), fail(0)), allow),
		on(of(unix.SYS_FCNTL),
			is(1, of(unix.F_SETOWN), notify),
			is(1, of(unix.F_SETOWN_EX, unix.F_SET_RW_HINT), fail(unix.EPERM)),
			// A terminal makes its foreground group the owner, and that can be init's. It ignores SIGIO and the real-time signals.
			is(1, of(unix.F_SETSIG), is(2, of(0, uint32(unix.SIGIO)), allow), is(2, of(32, 33, 34), fail(unix.EPERM)), has(2, 32, allow), fail(unix.EPERM)),
			allow),
	)
}

// socketRules leave the workload only sockets that cannot choose where they send: streams that init has connected, and pairs.
func socketRules() program {
	const kind = 0xf
	steering := of(unix.SO_BINDTODEVICE, unix.SO_BINDTOIFINDEX, unix.SO_ATTACH_REUSEPORT_CBPF, unix.SO_ATTACH_REUSEPORT_EBPF, unix.SO_DETACH_REUSEPORT_BPF)
	ofDatagrams := slices.Concat(masked(0, ^uint32(lastDatagramFD-firstDatagramFD), of(firstDatagramFD), notify), allow)
	noFastOpen := func(flags uint32) program { return has(flags, unix.MSG_FASTOPEN, fail(unix.EOPNOTSUPP)) }
	return slices.Concat(
		on(socketCalls, notify),
		on(of(unix.SYS_SOCKETPAIR), is(0, of(unix.AF_UNIX), masked(1, kind, of(unix.SOCK_STREAM, unix.SOCK_SEQPACKET), allow), notify), fail(unix.EOPNOTSUPP)),
		on(of(unix.SYS_SENDTO), noFastOpen(3), isNull(4, allow), ofDatagrams),
		on(of(unix.SYS_SENDMSG), noFastOpen(2), ofDatagrams),
		on(of(unix.SYS_SENDMMSG), noFastOpen(3), ofDatagrams),
		on(of(unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG), ofDatagrams),
		on(of(unix.SYS_GETSOCKOPT), is(1, of(unix.SOL_SOCKET), is(2, of(unix.SO_ERROR), notify)), allow),
		on(of(unix.SYS_SETSOCKOPT),
			is(1, of(unix.SOL_IP, unix.SOL_IPV6), fail(0)), // routes, interfaces and groups are the host's
			is(1, of(unix.SOL_SOCKET), is(2, of(unix.SO_REUSEPORT), notify), is(2, steering, fail(unix.EPERM)), allow),
			is(1, of(unix.SOL_TCP), is(2, of(unix.TCP_FASTOPEN_CONNECT, unix.TCP_ULP), fail(unix.ENOPROTOOPT)), allow),
			allow),
	)
}

// deviceRules is a list of what is allowed, since each file system adds requests by which an owner changes a file that is open only for reading.
func deviceRules() program {
	const terminal, pidfd, getsAttributes, mapsExtents, blockSize = 'T' << 8, 0xff << 8, 0x801c581f, 0xc020660b, 2
	return on(of(unix.SYS_IOCTL),
		// After this refusal, programs open a terminal by its name.
		is(1, of(unix.TIOCGPTPEER, unix.TIOCCONS, unix.TIOCSETD), fail(unix.EPERM)),
		masked(1, 0xff00, of(terminal, pidfd), allow),
		is(1, of(unix.FS_IOC_GETFLAGS, getsAttributes, mapsExtents, blockSize, unix.FICLONE, unix.FICLONERANGE, unix.SIOCATMARK, unix.RNDGETENTCNT), allow),
		fail(unix.ENOTTY))
}
