//go:build !linux

package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/run"
)

func (a *app) certifyHostCommands() []*cobra.Command {
	return []*cobra.Command{{Use: "host", Short: "Needs Linux", DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
		return &run.InputError{Msg: "certify host needs Linux, and this is " + runtime.GOOS}
	}}}
}
