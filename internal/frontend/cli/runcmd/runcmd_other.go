//go:build !linux

package runcmd

import (
	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func SandboxCommands(a *invoke.Invocation) []*cobra.Command {
	return append(invoke.NeedLinux("diff", "verify", "receipt", "apply", "checkpoint", "checkpoints", "rewind", "sync", "sign", "allow", "exec", "discard", "gc", "doctor"), RunCommand(a))
}

func RunCommand(a *invoke.Invocation) *cobra.Command { return invoke.NeedLinux("run")[0] }

func undoRun(*invoke.Invocation, store.Run, bool) error {
	return &statedir.InputError{Msg: "taking back a run's files needs Linux"}
}

func ShowChanges(*invoke.Invocation, string) error { return nil }
