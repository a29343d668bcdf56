package filter

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// verdict runs the program on one call. The kernel loads words in the
// machine's order and the VM in the network's, so each word is turned round.
func verdict(t *testing.T, p program, architecture, call uint32, args ...uint64) uint32 {
	t.Helper()
	vm, err := bpf.NewVM(p)
	if err != nil {
		t.Fatal(err)
	}
	data := make([]byte, 64)
	binary.BigEndian.PutUint32(data[callOffset:], call)
	binary.BigEndian.PutUint32(data[archOffset:], architecture)
	for i, arg := range args {
		binary.BigEndian.PutUint32(data[argsOffset+8*i:], uint32(arg))
		binary.BigEndian.PutUint32(data[argsOffset+8*i+4:], uint32(arg>>32))
	}
	result, err := vm.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(result)
}

func want(errno unix.Errno) uint32 {
	if errno == 0 {
		return unix.SECCOMP_RET_ALLOW
	}
	return unix.SECCOMP_RET_ERRNO | uint32(errno)
}

func TestEveryCallNumber(t *testing.T) {
	for _, notify := range []bool{false, true} {
		special := map[uint32]uint32{unix.SYS_SOCKET: want(unix.EAFNOSUPPORT), unix.SYS_SOCKETPAIR: want(unix.EAFNOSUPPORT)}
		for _, row := range refused {
			for _, call := range row.calls {
				special[call] = want(row.errno)
			}
		}
		for _, call := range mounting {
			special[call] = want(unix.EPERM)
		}
		for _, call := range renames {
			if notify {
				special[call] = unix.SECCOMP_RET_USER_NOTIF
			}
		}
		for call := range uint32(newestCall + 1) {
			expected, ok := special[call]
			if !ok {
				expected = want(0)
			}
			if got := verdict(t, Program(Options{Renames: notify}), arch, call); got != expected {
				t.Errorf("call %d, notify %v: %#x, want %#x", call, notify, got, expected)
			}
		}
	}
}

func TestArguments(t *testing.T) {
	const x32 = 1 << 30
	for _, c := range []struct {
		call  uint32
		args  []uint64
		errno unix.Errno
	}{
		{newestCall + 1, nil, unix.ENOSYS},
		{x32 | unix.SYS_GETPID, nil, unix.ENOSYS},
		{unix.SYS_CLONE, []uint64{unix.CLONE_VM | unix.CLONE_THREAD}, 0},
		{unix.SYS_CLONE, []uint64{unix.CLONE_VM | unix.CLONE_NEWUSER}, unix.EPERM},
		{unix.SYS_UNSHARE, []uint64{unix.CLONE_NEWNS}, unix.EPERM},
		{unix.SYS_IOCTL, []uint64{0, unix.TIOCGWINSZ}, 0},
		{unix.SYS_IOCTL, []uint64{0, 1<<32 | unix.TIOCSTI}, unix.EPERM},
		{unix.SYS_SOCKET, []uint64{unix.AF_INET6}, 0},
		{unix.SYS_SOCKET, []uint64{unix.AF_VSOCK}, unix.EAFNOSUPPORT},
		{unix.SYS_SOCKET, []uint64{unix.AF_NETLINK, 0, unix.NETLINK_ROUTE}, 0},
		{unix.SYS_SOCKET, []uint64{unix.AF_NETLINK, 0, unix.NETLINK_NETFILTER}, unix.EPROTONOSUPPORT},
	} {
		if got := verdict(t, Program(Options{Renames: true}), arch, c.call, c.args...); got != want(c.errno) {
			t.Errorf("call %d%#x: %#x, want %#x", c.call, c.args, got, want(c.errno))
		}
	}
	if got := verdict(t, Program(Options{}), unix.AUDIT_ARCH_I386, unix.SYS_GETPID); got != unix.SECCOMP_RET_KILL_PROCESS {
		t.Errorf("another architecture: %#x", got)
	}
}

func TestNestingAllowsOnlyNamespacesAndMounts(t *testing.T) {
	nested := Program(Options{Nested: true})
	for call := range uint32(newestCall + 1) {
		expected := verdict(t, Program(Options{}), arch, call)
		if slices.Contains(mounting, call) {
			expected = want(0)
		}
		if got := verdict(t, nested, arch, call); got != expected {
			t.Errorf("call %d: %#x, want %#x", call, got, expected)
		}
	}
	if got := verdict(t, nested, arch, unix.SYS_UNSHARE, unix.CLONE_NEWUSER); got != want(0) {
		t.Errorf("a new user namespace: %#x", got)
	}
}
