package inner

import "golang.org/x/sys/unix"

func arguments(r *unix.PtraceRegs) (call uint64, args [4]*uint64) {
	return r.Regs[8], [4]*uint64{&r.Regs[0], &r.Regs[1], &r.Regs[2], &r.Regs[3]}
}

// skip has a system call fail without being made.
func skip(r *unix.PtraceRegs, errno unix.Errno) { r.Regs[8], r.Regs[0] = ^uint64(0), -uint64(errno) }
