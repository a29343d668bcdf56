package runcmd

import (
	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
)

func SandboxCommands(a *invoke.Invocation) []*cobra.Command {
	return []*cobra.Command{
		RunCommand(a), diffCommand(a), verifyCommand(a), receiptCommand(a), applyCommand(a),
		checkpointCommand(a), checkpointsCommand(a), rewindCommand(a),
		syncCommand(a), allowCommand(a), discardCommand(a), gcCommand(a), doctorCommand(a),
	}
}
