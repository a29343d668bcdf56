package cli

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/base/tracing"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
)

// trace exports the spans of a command that serves an agent, until end is given its exit status.
// Settings that cannot be used stop nothing, as they may be meant for other programs.
func trace(root *cobra.Command, args []string) (end func(status int)) {
	command, _, _ := root.Find(args)
	if command == nil || command.Parent() != root || command.Name() != "run" && command.Name() != "mcp" && command.Name() != "serve" {
		return func(int) {}
	}
	stop, err := tracing.Export(func(text string) { invoke.SayAt(slog.LevelWarn, "%s", text) })
	if err != nil {
		invoke.SayAt(slog.LevelWarn, "no traces are sent: %v", err)
	}
	var span *tracing.Span
	if command.Name() != "serve" {
		span = tracing.StartCommand(os.Getenv("TRACEPARENT"))
	}
	return func(status int) {
		span.SetNumber("process.exit.code", status)
		span.End("cordon "+command.Name(), status != 0)
		stop()
	}
}
