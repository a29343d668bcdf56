package filter

import "golang.org/x/sys/unix"

const arch = unix.AUDIT_ARCH_X86_64

var renames = []uint32{unix.SYS_RENAME, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}

var forks = []uint32{unix.SYS_FORK, unix.SYS_VFORK}
