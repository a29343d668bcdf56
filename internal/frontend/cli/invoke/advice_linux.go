package invoke

import (
	"errors"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/stage"
)

func adviseOnSandbox(err error) (hint string, code int) {
	var (
		host    *sandbox.HostError
		path    *layout.Error
		failure *sandbox.Failure
	)
	switch {
	case errors.As(err, &host):
		return host.Fix, ExitNegative
	case errors.As(err, &path):
		return path.Hint, exitUsage
	case errors.As(err, &failure):
		return "see what this host can enforce with: cordon doctor", ExitNegative
	case errors.Is(err, stage.ErrNoMatch):
		return "list the changes with: cordon show RUN", exitUsage
	}
	return "", ExitNegative
}
