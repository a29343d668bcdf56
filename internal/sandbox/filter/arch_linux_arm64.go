package filter

import "golang.org/x/sys/unix"

const arch = unix.AUDIT_ARCH_AARCH64

var renames = []uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}

var forks []uint32 // clone is the only way
