//go:build !linux

package fleet

import (
	"context"
	"errors"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
)

// A guestRun never exists on this system.
type guestRun struct{}

var errNoSandbox = errors.New("a sandbox needs Linux")

func startGuest(*statedir.Dir, guestSpec) (*guestRun, error) { return nil, errNoSandbox }
func (b *Sandbox) start(context.Context) (*guestRun, error)  { return nil, errNoSandbox }
func (w *guestRun) id() string                               { return "" }
func (w *guestRun) alive() bool                              { return false }
func (w *guestRun) isCurrent() bool                          { return false }
func (w *guestRun) end() string                              { return "" }
func (w *guestRun) stop(string)                              {}
func (w *guestRun) executeAs(context.Context, gate.Principal, guest.Call, bool) Outcome {
	return Outcome{}.Fail(InProvisioning, errNoSandbox)
}

// Diff has nothing to show.
func (b *Sandbox) Diff() (SandboxDiff, error) { return SandboxDiff{}, nil }
