package actioncmd

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
)

func leaseFlag(command *cobra.Command, ttl *time.Duration) *cobra.Command {
	command.Flags().DurationVar(ttl, "ttl", operator.DefaultLease, "the lease ends this long from now; at most 24h")
	return command
}
