//go:build !linux

package invoke

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func adviseOnSandbox(error) (hint string, code int) { return "", ExitNegative }

func NeedLinux(names ...string) (commands []*cobra.Command) {
	for _, name := range names {
		commands = append(commands, &cobra.Command{
			Use: name, Short: "Needs Linux", DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error {
				return &statedir.InputError{Msg: name + " needs Linux, and this is " + runtime.GOOS, Hint: "use Cordon in a Linux virtual machine, or in WSL 2"}
			},
		})
	}
	return commands
}
