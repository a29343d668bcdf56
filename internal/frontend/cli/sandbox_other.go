//go:build !linux

package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func (a *app) sandboxCommands() []*cobra.Command {
	return append(needLinux("diff", "verify", "receipt", "apply", "checkpoint", "checkpoints", "rewind", "sync", "allow", "discard", "gc", "doctor"), a.runCommand())
}

func (a *app) runCommand() *cobra.Command { return needLinux("run")[0] }

func (a *app) certifyHostCommands() []*cobra.Command { return needLinux("host") }

func (*packing) observingCommands() []*cobra.Command { return needLinux("probe", "drill") }

func needLinux(names ...string) (commands []*cobra.Command) {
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

func (a *app) undoRun(store.Run, bool) error {
	return &statedir.InputError{Msg: "taking back a run's files needs Linux"}
}

func adviseOnSandbox(error) (hint string, code int) { return "", exitNegative }
