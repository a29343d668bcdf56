package warden

import "golang.org/x/sys/unix"

// The calls that later architectures have only in a newer form.
const (
	sysOpen        = unix.SYS_OPEN
	sysCreat       = unix.SYS_CREAT
	sysMknod       = unix.SYS_MKNOD
	sysLink        = unix.SYS_LINK
	sysUnlink      = unix.SYS_UNLINK
	sysChmod       = unix.SYS_CHMOD
	sysChown       = unix.SYS_CHOWN
	sysLchown      = unix.SYS_LCHOWN
	sysUtime       = unix.SYS_UTIME
	sysUtimes      = unix.SYS_UTIMES
	sysFutimesat   = unix.SYS_FUTIMESAT
	sysInotifyInit = unix.SYS_INOTIFY_INIT
)
