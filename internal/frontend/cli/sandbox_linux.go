package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
	"github.com/cordon-run/cordon/internal/stage"
)

func (a *app) sandboxCommands() []*cobra.Command {
	return []*cobra.Command{
		a.runCommand(), a.diffCommand(), a.verifyCommand(), a.receiptCommand(), a.applyCommand(),
		a.checkpointCommand(), a.checkpointsCommand(), a.rewindCommand(),
		a.syncCommand(), a.allowCommand(), a.discardCommand(), a.gcCommand(), a.doctorCommand(),
	}
}

func adviseOnSandbox(err error) (hint string, code int) {
	var (
		host    *sandbox.HostError
		path    *layout.Error
		failure *wire.Failure
	)
	switch {
	case errors.As(err, &host):
		return host.Fix, exitNegative
	case errors.As(err, &path):
		return path.Hint, exitUsage
	case errors.As(err, &failure):
		return "see what this host can enforce with: cordon doctor", exitNegative
	case errors.Is(err, stage.ErrNoMatch):
		return "list the changes with: cordon show RUN", exitUsage
	}
	return "", exitNegative
}
