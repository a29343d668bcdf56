package inner

import "golang.org/x/sys/unix"

func arguments(r *unix.PtraceRegs) (call uint64, args [4]*uint64) {
	return r.Orig_rax, [4]*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10}
}

// skip has a system call fail without being made.
func skip(r *unix.PtraceRegs, errno unix.Errno) { r.Orig_rax, r.Rax = ^uint64(0), -uint64(errno) }
