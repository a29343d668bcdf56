//go:build !linux

package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/run"
)

func (a *app) sandboxCommands() (commands []*cobra.Command) {
	for _, name := range []string{"run", "show", "diff", "verify", "receipt", "apply", "undo", "discard", "gc", "doctor"} {
		commands = append(commands, &cobra.Command{
			Use: name, Short: "Needs Linux", DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error {
				return &run.InputError{Msg: name + " needs Linux, and this is " + runtime.GOOS, Hint: "use Cordon in a Linux virtual machine, or in WSL 2"}
			},
		})
	}
	return commands
}

func adviseOnSandbox(error) (hint string, code int) { return "", exitNegative }
