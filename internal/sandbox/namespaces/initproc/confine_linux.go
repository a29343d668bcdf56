package initproc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/filter"
	"github.com/cordon-run/cordon/internal/sandbox/keeper"
	"github.com/cordon-run/cordon/internal/sandbox/ruleset"
)

func (b *box) confine() error {
	b.confining = b.Confined.Begin(func() error {
		drop := b.dropRights
		if b.Setup.Hosts { // see launchMain
			drop = func() error { return unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) }
		}
		if err := errors.Join(keeper.PinProcessors(b.Setup.Processors), drop()); err != nil {
			return err
		}
		return b.loadFilter() // last, so it need not allow the calls above
	})
	return nil
}

func (b *box) awaitConfinement() error { return <-b.confining }

// From linux/securebits.h: user 0 gains nothing from executing a program.
const noRootLocked = 1<<0 | 1<<1

// dropRights leaves the calling thread with the workload's rights to files.
func (b *box) dropRights() error {
	if err := unix.Prctl(unix.PR_SET_SECUREBITS, noRootLocked, 0, 0, 0); err != nil {
		return fmt.Errorf("set the secure bits: %w", err)
	}
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > unix.CAP_SYS_ADMIN { // past this kernel's last
			break
		} else if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return fmt.Errorf("drop the capabilities: %w", err)
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("forbid new privileges: %w", err)
	}
	if b.ruleset < 0 {
		return nil
	}
	return ruleset.Apply(b.ruleset)
}

func (b *box) loadFilter() error {
	t := &b.tree
	traps := filter.Traps{Rmdir: len(t.partSets) > 0, Unlink: t.hasFileParts(), SetID: t.writesToHost() || b.Setup.AsRoot, Openat2: b.Setup.Nested, Start: b.Setup.Observe}
	o := filter.Options{Nested: b.Setup.Nested, Pinned: b.Setup.Processors > 0, AsRoot: b.Setup.AsRoot && !b.Setup.Hosts, Runtime: b.Setup.Hosts}
	overlays := len(t.uppers) > 0 || len(t.partSets) > 0
	renames := overlays || len(t.gitDirs()) > 0
	if renames || traps.SetID || traps.Start {
		fd, err := loadWithListener(traps.Notifying(filter.Program(filter.Options{Renames: renames, Explain: true, Nested: o.Nested, Pinned: o.Pinned, AsRoot: o.AsRoot, Runtime: o.Runtime})))
		if err == nil {
			b.Ready.Seccomp = true
			b.listen(fd)
			return nil
		}
		if traps.Start {
			b.Ready.Unobserved = "the host gives no seccomp listener: " + err.Error()
		}
		if len(t.partSets) > 0 || slices.ContainsFunc(t.uppers, func(u upper) bool { return u.needed }) {
			return &sandbox.Failure{Step: sandbox.StepOverlay, Text: "renaming folders needs a seccomp listener: " + err.Error()}
		}
		if overlays {
			b.Ready.NoRepair = err.Error()
		}
	}
	_, err := filter.Load(traps.Refusing(filter.Program(o)), 0)
	if err != nil && !b.Setup.Waive.Seccomp {
		return fmt.Errorf("load the seccomp filter: %w; to run without it, add seccomp under waive", err)
	}
	b.Ready.Seccomp = err == nil
	return nil
}

func loadWithListener(program []bpf.Instruction) (int, error) {
	fd, err := filter.Load(program, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errors.Is(err, unix.EINVAL) { // before Linux 5.19, a signal can interrupt a repair
		return filter.Load(program, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	}
	return fd, err
}

// becomeStrict loads the filter that forbids forking. Init cannot put it on the
// thread that forks the workload, so the child does, before any other code runs.
// Packages are initialised on a locked thread, so this one also executes.
func becomeStrict(path string, argv []string) int {
	_, err := filter.Load(filter.Strict(), 0)
	if err == nil {
		err = syscall.Exec(path, argv, os.Environ())
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", path, err)
	return 126
}
