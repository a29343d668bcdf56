//go:build !linux

package signoffcmd

import (
	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
)

func certifyHostCommands(a *invoke.Invocation) []*cobra.Command { return invoke.NeedLinux("host") }

func (*packing) observingCommands() []*cobra.Command { return invoke.NeedLinux("probe", "drill") }
