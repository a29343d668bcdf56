package filter

import (
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Traps says which calls, besides renames, are kept from going straight to the kernel.
type Traps struct {
	Rmdir  bool // removing a folder
	Unlink bool // removing anything else
	SetID  bool // giving a mode that has the setuid or setgid bit
	// Openat2 lets that call pass in spite of SetID. Bubblewrap cannot do without it.
	Openat2 bool
	// Start is the call with which a program's runtime begins. Unlike execve it comes only after a success, and
	// before the program has signal handlers, so that waiting for a listener cannot make it fail with EINTR.
	Start bool
}

// SetIDBits are the bits of a mode that Traps.SetID is about.
const SetIDBits = unix.S_ISUID | unix.S_ISGID

// creating are the flags with which open uses its mode.
const creating = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY

// modeCalls are the calls that can give a file those bits, but for openat2. The
// kernel itself drops them from the mode of mkdir.
var modeCalls = []struct {
	calls       []uint32
	mode, flags uint32 // which arguments those are; zero if there are no open flags
}{
	{[]uint32{sysChmod, unix.SYS_FCHMOD, sysCreat, sysMknod}, 1, 0},
	{[]uint32{unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_MKNODAT}, 2, 0},
	{[]uint32{sysOpen}, 2, 1},
	{[]uint32{unix.SYS_OPENAT}, 3, 2},
}

// Notifying extends a result of Program, so that the trapped calls wait for a listener.
func (t Traps) Notifying(p []bpf.Instruction) []bpf.Instruction {
	notify := bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}
	return extend(p, slices.Concat(t.starts(notify), t.removals(notify), t.modes(notify)))
}

// Refusing is Notifying for a host that gives no listener. Starts and removals go to the
// kernel, and the trapped modes are refused.
func (t Traps) Refusing(p []bpf.Instruction) []bpf.Instruction {
	return extend(p, t.modes(fail(unix.EPERM)))
}

// extend puts rules before the last instruction of p, which allows what is left.
func extend(p, rules program) program {
	last := len(p) - 1
	return slices.Concat(p[:last], program{bpf.LoadAbsolute{Off: callOffset, Size: 4}}, rules, p[last:])
}

func (t Traps) starts(action bpf.Instruction) (p program) {
	if !t.Start {
		return nil
	}
	for _, s := range starts {
		body := program{action}
		if s.argument >= 0 {
			body = slices.Concat(program{argument(uint32(s.argument))}, anyOf([]uint32{s.value}, action), program{bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}})
		}
		p = append(p, anyOf([]uint32{s.call}, body...)...)
	}
	return p
}

func (t Traps) removals(action bpf.Instruction) program {
	switch {
	case t.Unlink:
		return anyOf([]uint32{sysRmdir, sysUnlink, unix.SYS_UNLINKAT}, action)
	case t.Rmdir:
		return slices.Concat(anyOf([]uint32{sysRmdir}, action), anyOf([]uint32{unix.SYS_UNLINKAT}, ifBits(2, unix.AT_REMOVEDIR, action)...))
	}
	return nil
}

func (t Traps) modes(action bpf.Instruction) program {
	if !t.SetID {
		return nil
	}
	// The mode of openat2 is in memory, where a filter cannot read it. Programs fall back on openat.
	var p program
	if !t.Openat2 {
		p = anyOf([]uint32{unix.SYS_OPENAT2}, fail(unix.ENOSYS))
	}
	for _, row := range modeCalls {
		body := ifBits(row.mode, SetIDBits, action)
		if row.flags != 0 {
			body = ifBits(row.flags, creating, body...)
		}
		p = append(p, anyOf(row.calls, body...)...)
	}
	return p
}

// ifBits runs body, which must return, if an argument has any of the bits. Otherwise it allows the call.
func ifBits(index, bits uint32, body ...bpf.Instruction) program {
	test := program{argument(index), bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: bits, SkipFalse: uint8(len(body))}}
	return slices.Concat(test, body, program{bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}})
}
