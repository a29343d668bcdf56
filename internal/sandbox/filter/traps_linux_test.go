package filter

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestTraps(t *testing.T) {
	const allow, notify = unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_USER_NOTIF
	folders, files, modes := Traps{Rmdir: true}, Traps{Rmdir: true, Unlink: true}, Traps{SetID: true}
	for _, c := range []struct {
		traps                Traps
		call                 uint32
		args                 []uint64
		listened, unlistened uint32
	}{
		{Traps{}, unix.SYS_UNLINKAT, []uint64{0, 0, unix.AT_REMOVEDIR}, allow, allow},
		{folders, unix.SYS_UNLINKAT, []uint64{0, 0, unix.AT_REMOVEDIR}, notify, allow},
		{folders, unix.SYS_UNLINKAT, nil, allow, allow},
		{files, unix.SYS_UNLINKAT, nil, notify, allow},
		{files, unix.SYS_FCHMOD, []uint64{0, 0o4755}, allow, allow},
		{files, unix.SYS_OPENAT2, nil, allow, allow},
		{modes, unix.SYS_FCHMOD, []uint64{0, 0o1777}, allow, allow},
		{modes, unix.SYS_FCHMOD, []uint64{0, 0o4755}, notify, want(unix.EPERM)},
		{modes, unix.SYS_FCHMODAT2, []uint64{0, 0, 0o2755}, notify, want(unix.EPERM)},
		{modes, unix.SYS_OPENAT, []uint64{0, 0, unix.O_CREAT, 0o4755}, notify, want(unix.EPERM)},
		{modes, unix.SYS_OPENAT, []uint64{0, 0, unix.O_TMPFILE, 0o4755}, notify, want(unix.EPERM)},
		{modes, unix.SYS_OPENAT, []uint64{0, 0, unix.O_CREAT, 0o755}, allow, allow},
		{modes, unix.SYS_OPENAT, []uint64{0, 0, unix.O_DIRECTORY, 0o4755}, allow, allow},
		{modes, unix.SYS_OPENAT2, nil, want(unix.ENOSYS), want(unix.ENOSYS)},
		{Traps{Start: true}, starts[0].call, []uint64{uint64(starts[0].value)}, notify, allow},
		{Traps{Start: true}, unix.SYS_EXECVE, nil, allow, allow},
		{Traps{Start: true, SetID: true}, unix.SYS_FCHMOD, []uint64{0, 0o4755}, notify, want(unix.EPERM)},
		{modes, starts[0].call, []uint64{uint64(starts[0].value)}, allow, allow},
		{modes, unix.SYS_MOUNT, nil, want(unix.EPERM), want(unix.EPERM)},
	} {
		listened := verdict(t, c.traps.Notifying(Program(Options{})), arch, c.call, c.args...)
		unlistened := verdict(t, c.traps.Refusing(Program(Options{})), arch, c.call, c.args...)
		if listened != c.listened || unlistened != c.unlistened {
			t.Errorf("%+v: %#x with a listener and %#x without", c, listened, unlistened)
		}
	}
}
