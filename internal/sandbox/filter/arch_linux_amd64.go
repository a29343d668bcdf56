package filter

import "golang.org/x/sys/unix"

const arch = unix.AUDIT_ARCH_X86_64

var renames = []uint32{unix.SYS_RENAME, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}

var forks = []uint32{unix.SYS_FORK, unix.SYS_VFORK}

// Every runtime sets the pointer to its thread-local storage: ARCH_SET_FS.
var starts = [...]start{{unix.SYS_ARCH_PRCTL, 0, 0x1002}}

// ForksStartToo says whether a process that was only forked may make such a call.
const ForksStartToo = false

// The calls that later architectures have only in their "at" form.
const (
	sysRename = unix.SYS_RENAME
	sysRmdir  = unix.SYS_RMDIR
	sysUnlink = unix.SYS_UNLINK
	sysChmod  = unix.SYS_CHMOD
	sysOpen   = unix.SYS_OPEN
	sysCreat  = unix.SYS_CREAT
	sysMknod  = unix.SYS_MKNOD
	sysChown  = unix.SYS_CHOWN
	sysLchown = unix.SYS_LCHOWN
)
