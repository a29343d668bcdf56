//go:build !linux

package fleet

import (
	"context"
	"errors"
	"math"
	"net"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
)

// No sandbox ever runs on this system, or has files.
type (
	guestRun struct{ started time.Time }
	keeper   struct{}
	Stream   struct{ *guest.Stream }
)

var errNoSandbox = errors.New("a sandbox needs Linux")

type spareInit struct{}

func (*spareInit) Close() {}

func (*Sandboxes) refillInit(*guestRun) {}

func startGuest(*statedir.Dir, guestSpec) (*guestRun, error) { return nil, errNoSandbox }
func machineMemory() int64                                   { return math.MaxInt64 }
func diskSize(string) int64                                  { return 0 }
func diskUsage(string) int64                                 { return 0 }

func (w *guestRun) id() string                    { return "" }
func (w *guestRun) alive() bool                   { return false }
func (w *guestRun) isCurrent() bool               { return false }
func (w *guestRun) isBusy() bool                  { return false }
func (w *guestRun) end() string                   { return "" }
func (w *guestRun) stop(string)                   {}
func (w *guestRun) kill(string)                   {}
func (w *guestRun) usage() sandbox.Usage          { return sandbox.Usage{} }
func (w *guestRun) narrow(*contract.Filter) error { return errNoSandbox }
func (w *guestRun) otherGrants() []string         { return nil }
func (w *guestRun) executeAs(context.Context, Caller, guest.Call, bool) Outcome {
	return Outcome{}.Fail(InProvisioning, errNoSandbox)
}

func (all *Sandboxes) takeCheckpoints()           {}
func (all *Sandboxes) removeDisk(*entry)          {}
func (all *Sandboxes) removeArchive(*entry) error { return nil }

func (b *Sandbox) start(context.Context, guestOwner) (*guestRun, error) { return nil, errNoSandbox }
func (b *Sandbox) follow(Caller) error                                  { return nil }
func (b *Sandbox) rest() error                                          { return nil }
func (b *Sandbox) needsRunToSave() bool                                 { return false }
func (b *Sandbox) checkpoint(*guestRun) error                           { return errNoSandbox }
func (b *Sandbox) copyFrom(context.Context, *Sandbox) error             { return errNoSandbox }

// Diff has nothing to show.
func (b *Sandbox) Diff(context.Context, Caller) (SandboxDiff, error) { return SandboxDiff{}, nil }

// These fail.
func (b *Sandbox) ReadyToVisit(context.Context, Caller) error  { return errNoSandbox }
func (b *Sandbox) Ready(context.Context, Caller) (bool, error) { return false, errNoSandbox }
func (b *Sandbox) Open(context.Context, Caller, guest.Op) (Stream, error) {
	return Stream{}, errNoSandbox
}
func (b *Sandbox) Visit(context.Context, Caller, uint16) (net.Conn, error) { return nil, errNoSandbox }
