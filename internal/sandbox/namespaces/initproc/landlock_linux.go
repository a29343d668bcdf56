package initproc

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/commands"
	"github.com/cordon-run/cordon/internal/sandbox/ruleset"
)

func (b *box) landlockGuardsSockets() bool {
	return b.Ready.LandlockABI >= ruleset.Sockets && !b.Setup.Nested
}

func (b *box) buildRuleset() error {
	abi := b.Ready.LandlockABI
	switch {
	case b.Setup.Nested && b.Setup.Commands != nil:
		return errors.New("commands needs Landlock's file rules, which nested gives up; keep one of the two keys")
	case b.Setup.Nested: // a thread under file rules cannot mount, and the namespaces do what Landlock's scopes would
		return nil
	case abi == 0 && b.Setup.Commands != nil:
		return errors.New("this kernel has no Landlock, and nothing else can enforce commands")
	case abi == 0 && !b.Setup.Waive.Landlock:
		return errors.New("this kernel has no Landlock (Linux 5.19 or later, with landlock in its lsm= list); to run without it, add landlock under waive")
	case abi == 0:
		return nil
	}
	if b.Setup.Commands != nil { // finding them follows the workload's links, which must not lead into the host's root
		if err := b.closeRoot(); err != nil {
			return err
		}
	}
	set, err := ruleset.New(abi)
	if err != nil {
		return err
	}
	b.ruleset = set
	for path, rights := range b.grants() {
		if err := b.grant(path, rights&ruleset.Handled(abi)); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// grants lists what may be done where. The root holds only what may be read,
// so the rule for reading is one; what Landlock adds to it is that nothing
// outside this root can be opened, however the workload came to name it.
func (b *box) grants() map[string]uint64 {
	grants := map[string]uint64{"/": ruleset.Read, "/dev": ruleset.Use, "/proc": ruleset.Edit}
	for _, dir := range temporary {
		grants[dir] |= ruleset.Write
	}
	for _, m := range b.tree.shown {
		if m.Access != sandbox.ReadOnly {
			grants[m.Target] |= ruleset.Write
		}
		if m.Sockets && !m.Staged {
			grants[m.Target] |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
		}
	}
	if b.Setup.Commands == nil {
		grants["/"] |= unix.LANDLOCK_ACCESS_FS_EXECUTE
	}
	for _, path := range commands.Executables(b.Setup.Commands, b.Setup.Path) {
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
	return ruleset.Grant(b.ruleset, fd, rights)
}
