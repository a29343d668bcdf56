//go:build !linux

package signoffcmd

import (
	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func certifyAdapterCommand(a *invoke.Invocation) *cobra.Command {
	refuse := func(*cobra.Command, []string) error {
		return &statedir.InputError{Msg: "certify adapter needs Linux, to confine the adapter"}
	}
	return &cobra.Command{Use: "adapter", Short: "Needs Linux", DisableFlagParsing: true, RunE: refuse}
}
