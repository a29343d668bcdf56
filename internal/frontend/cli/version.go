package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/base/version"
)

func (a *app) versionCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "version", Short: "Print this program's version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			built, platform := version.Name(), runtime.GOOS+"/"+runtime.GOARCH
			if a.json {
				return printJSON(map[string]string{"version": built, "go": runtime.Version(), "platform": platform})
			}
			_, err := fmt.Printf("cordon %s, built with %s for %s\n", built, runtime.Version(), platform)
			return err
		},
	})
}

// Commands returns the tree of commands, for what describes it.
func Commands() *cobra.Command { return new(app).root() }
