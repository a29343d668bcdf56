// Package ruleset makes and applies Landlock's rules.
package ruleset

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The Landlock versions that brought what Cordon uses.
const (
	minimum = 2 // the first that lets a file move between folders
	Scopes  = 6
	Sockets = 9
)

// Sets of rights.
const (
	Read  = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	Edit  = Read | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	Use   = Edit | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	Write = Edit | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK |
		unix.LANDLOCK_ACCESS_FS_MAKE_FIFO | unix.LANDLOCK_ACCESS_FS_MAKE_SYM | unix.LANDLOCK_ACCESS_FS_REFER
	forFiles = Use&^unix.LANDLOCK_ACCESS_FS_READ_DIR | unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
)

// ABI returns the kernel's Landlock version, or zero if it has none that ordinary programs can run under.
func ABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 || abi < minimum {
		return 0
	}
	return int(abi)
}

// Handled returns every file right that a Landlock version knows.
func Handled(abi int) uint64 {
	newest := uint64(unix.LANDLOCK_ACCESS_FS_REFER)
	switch {
	case abi >= Sockets:
		newest = unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	case abi >= 5:
		newest = unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	case abi >= 3:
		newest = unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	return newest<<1 - 1
}

// New returns a rule set that denies all those rights, and has the version's scopes.
func New(abi int) (int, error) {
	attributes := unix.LandlockRulesetAttr{Handled_access_fs: Handled(abi)}
	if abi >= Scopes {
		attributes.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	set, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return -1, errno
	}
	return int(set), nil
}

// Grant adds rights to an open file, or to all below an open folder.
func Grant(set, fd int, rights uint64) error {
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= forFiles
	}
	if rights == 0 {
		return nil
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(set), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// Apply binds the calling thread, and what it starts.
func Apply(set int) error {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(set), 0, 0); errno != 0 {
		return fmt.Errorf("apply Landlock: %w", errno)
	}
	return nil
}
