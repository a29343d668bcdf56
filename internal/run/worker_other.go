//go:build !linux

package run

import (
	"context"
	"errors"

	"github.com/cordon-run/cordon/internal/sandbox/hand"
)

// A worker never exists on this system.
type worker struct{}

var errNoSandbox = errors.New("a sandbox needs Linux")

func (s *Site) startWorker(workerOrder) (*worker, error)  { return nil, errNoSandbox }
func (b *Sandbox) start(context.Context) (*worker, error) { return nil, errNoSandbox }
func (w *worker) id() string                              { return "" }
func (w *worker) alive() bool                             { return false }
func (w *worker) isCurrent() bool                         { return false }
func (w *worker) end() string                             { return "" }
func (w *worker) stop(string)                             {}
func (w *worker) execute(context.Context, hand.Call) Outcome {
	return Outcome{}.Fail(InProvisioning, errNoSandbox)
}

// Diff has nothing to show.
func (b *Sandbox) Diff() (SandboxDiff, error) { return SandboxDiff{}, nil }
