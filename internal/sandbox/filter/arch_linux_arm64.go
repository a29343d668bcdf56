package filter

import "golang.org/x/sys/unix"

const arch = unix.AUDIT_ARCH_AARCH64

var renames = []uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}

var forks []uint32 // clone is the only way

// arm64 has these calls only in their "at" form. They get numbers that Program has refused already.
const (
	sysRename = newestCall + 1000 + iota
	sysRmdir
	sysUnlink
	sysChmod
	sysOpen
	sysCreat
	sysMknod
	sysChown
	sysLchown
)

// The first is glibc's, from 2.34, and musl's. The second is how Go counts the processors.
var starts = [...]start{{unix.SYS_SET_TID_ADDRESS, -1, 0}, {unix.SYS_SCHED_GETAFFINITY, 1, 8192}}

// ForksStartToo says whether a process that was only forked may make such a call. With musl, it does.
const ForksStartToo = true
