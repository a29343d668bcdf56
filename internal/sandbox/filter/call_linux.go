package filter

import (
	"slices"

	"golang.org/x/sys/unix"
)

// An Operation is what a family of calls does.
type Operation uint8

// The operations that a listener can be told of.
const (
	Unknown Operation = iota
	Rename
	Remove
	Chmod
	Fchmod // has a descriptor in Path.Dir, and no path
	Open
	Mknod
	Unshare // making a namespace
	Start   // a program has begun; see Traps.Start
)

// A PathArgument is a path as another process passed it to the kernel.
type PathArgument struct {
	Dir     int32
	Address uint64
}

// A Call is a trapped call, in the terms of the newest call of its family.
type Call struct {
	Operation     Operation
	Path, NewPath PathArgument
	Flags, Mode   uint32
}

// Decode names the arguments of a trapped call.
func Decode(number int32, args [6]uint64) Call {
	plain := func(i int) PathArgument { return PathArgument{unix.AT_FDCWD, args[i]} }
	at := func(i int) PathArgument { return PathArgument{int32(args[i]), args[i+1]} }
	word := func(i int) uint32 { return uint32(args[i]) }
	switch number {
	case sysRename:
		return Call{Operation: Rename, Path: plain(0), NewPath: plain(1)}
	case unix.SYS_RENAMEAT:
		return Call{Operation: Rename, Path: at(0), NewPath: at(2)}
	case unix.SYS_RENAMEAT2:
		return Call{Operation: Rename, Path: at(0), NewPath: at(2), Flags: word(4)}
	case unix.SYS_CLONE, unix.SYS_UNSHARE:
		return Call{Operation: Unshare}
	case sysRmdir:
		return Call{Operation: Remove, Path: plain(0), Flags: unix.AT_REMOVEDIR}
	case sysUnlink:
		return Call{Operation: Remove, Path: plain(0)}
	case unix.SYS_UNLINKAT:
		return Call{Operation: Remove, Path: at(0), Flags: word(2)}
	case sysChmod:
		return Call{Operation: Chmod, Path: plain(0), Mode: word(1)}
	case unix.SYS_FCHMOD:
		return Call{Operation: Fchmod, Path: PathArgument{Dir: int32(args[0])}, Mode: word(1)}
	case unix.SYS_FCHMODAT:
		return Call{Operation: Chmod, Path: at(0), Mode: word(2)}
	case unix.SYS_FCHMODAT2:
		return Call{Operation: Chmod, Path: at(0), Mode: word(2), Flags: word(3)}
	case sysCreat:
		return Call{Operation: Open, Path: plain(0), Flags: unix.O_CREAT | unix.O_WRONLY | unix.O_TRUNC, Mode: word(1)}
	case sysOpen:
		return Call{Operation: Open, Path: plain(0), Flags: word(1), Mode: word(2)}
	case unix.SYS_OPENAT:
		return Call{Operation: Open, Path: at(0), Flags: word(2), Mode: word(3)}
	case sysMknod:
		return Call{Operation: Mknod, Path: plain(0), Mode: word(1)}
	case unix.SYS_MKNODAT:
		return Call{Operation: Mknod, Path: at(0), Mode: word(2)}
	}
	if slices.ContainsFunc(starts[:], func(s start) bool { return s.call == uint32(number) }) {
		return Call{Operation: Start}
	}
	return Call{}
}
