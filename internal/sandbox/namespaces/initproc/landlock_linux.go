package initproc

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/commands"
)

// The Landlock versions that brought what Cordon uses.
const (
	landlockMinimum = 2 // the first that lets a file move between folders
	landlockScopes  = 6
	landlockSockets = 9
)

const (
	mayRead  = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	mayEdit  = mayRead | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	mayUse   = mayEdit | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	mayWrite = mayEdit | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK |
		unix.LANDLOCK_ACCESS_FS_MAKE_FIFO | unix.LANDLOCK_ACCESS_FS_MAKE_SYM | unix.LANDLOCK_ACCESS_FS_REFER
	forFiles = mayUse&^unix.LANDLOCK_ACCESS_FS_READ_DIR | unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
)

// landlockABI returns the kernel's Landlock version, or zero if it has none
// that ordinary programs can run under.
func landlockABI() int {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 || abi < landlockMinimum {
		return 0
	}
	return int(abi)
}

// handledRights returns every file right that a Landlock version knows.
func handledRights(abi int) uint64 {
	newest := uint64(unix.LANDLOCK_ACCESS_FS_REFER)
	switch {
	case abi >= landlockSockets:
		newest = unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	case abi >= 5:
		newest = unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	case abi >= 3:
		newest = unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	return newest<<1 - 1
}

func (b *box) landlockGuardsSockets() bool {
	return b.ready.LandlockABI >= landlockSockets && !b.setup.Nested
}

func (b *box) buildRuleset() error {
	abi := b.ready.LandlockABI
	switch {
	case b.setup.Nested && b.setup.Commands != nil:
		return errors.New("commands needs Landlock's file rules, which nested gives up; keep one of the two keys")
	case b.setup.Nested: // a thread under file rules cannot mount, and the namespaces do what Landlock's scopes would
		return nil
	case abi == 0 && b.setup.Commands != nil:
		return errors.New("this kernel has no Landlock, and nothing else can enforce commands")
	case abi == 0 && !b.setup.Waive.Landlock:
		return errors.New("this kernel has no Landlock (Linux 5.19 or later, with landlock in its lsm= list); to run without it, add landlock under waive")
	case abi == 0:
		return nil
	}
	if b.setup.Commands != nil { // finding them follows the workload's links, which must not lead into the host's root
		if err := b.closeRoot(); err != nil {
			return err
		}
	}
	attributes := unix.LandlockRulesetAttr{Handled_access_fs: handledRights(abi)}
	if abi >= landlockScopes {
		attributes.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return errno
	}
	b.ruleset = int(ruleset)
	for path, rights := range b.grants() {
		if err := b.grant(path, rights&attributes.Handled_access_fs); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// grants lists what may be done where. The root holds only what may be read,
// so the rule for reading is one; what Landlock adds to it is that nothing
// outside this root can be opened, however the workload came to name it.
func (b *box) grants() map[string]uint64 {
	grants := map[string]uint64{"/": mayRead, "/dev": mayUse, "/proc": mayEdit}
	for _, dir := range temporary {
		grants[dir] |= mayWrite
	}
	for _, m := range b.tree.shown {
		if m.Access != sandbox.ReadOnly {
			grants[m.Target] |= mayWrite
		}
		if m.Sockets && !m.Staged {
			grants[m.Target] |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
		}
	}
	if b.setup.Commands == nil {
		grants["/"] |= unix.LANDLOCK_ACCESS_FS_EXECUTE
	}
	for _, path := range commands.Executables(b.setup.Commands, b.setup.Path) {
		grants[path] |= unix.LANDLOCK_ACCESS_FS_EXECUTE
	}
	return grants
}

func (b *box) grant(path string, rights uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) { // hidden, so there is nothing to grant
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	if !isDir(fd) {
		rights &= forFiles
	}
	if rights == 0 {
		return nil
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(b.ruleset), unix.LANDLOCK_RULE_PATH_BENEATH,
		uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
