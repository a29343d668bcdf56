package filter

import (
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Load puts the calling thread, and what it starts, under the program. It
// returns the listener's descriptor if flags ask for one.
func Load(p []bpf.Instruction, flags uintptr) (int, error) {
	raw, err := bpf.Assemble(p)
	if err != nil {
		return -1, err
	}
	code := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		code[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	header := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&header)))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}

// RenameSource gives the folder descriptor and the address of the path that a
// rename call moves, and the same for the path it exchanges that with, if any.
func RenameSource(call int32, args [6]uint64) []PathArgument {
	if call != unix.SYS_RENAMEAT && call != unix.SYS_RENAMEAT2 {
		return []PathArgument{{unix.AT_FDCWD, args[0]}}
	}
	paths := []PathArgument{{int32(args[0]), args[1]}}
	if call == unix.SYS_RENAMEAT2 && args[4]&unix.RENAME_EXCHANGE != 0 {
		paths = append(paths, PathArgument{int32(args[2]), args[3]})
	}
	return paths
}

// A PathArgument is a path as another process passed it to the kernel.
type PathArgument struct {
	Dir     int32
	Address uint64
}
