package recordcmd

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/base/version"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
)

func VersionCommand(a *invoke.Invocation) *cobra.Command {
	return a.Command("version", "Print this program's version", cobra.NoArgs, func([]string) error {
		built, platform := version.Name(), runtime.GOOS+"/"+runtime.GOARCH
		if a.JSON {
			return invoke.PrintJSON(map[string]string{"version": built, "go": runtime.Version(), "platform": platform})
		}
		_, err := fmt.Printf("cordon %s, built with %s for %s\n", built, runtime.Version(), platform)
		return err
	})
}
