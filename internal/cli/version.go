package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in a packaged binary.
var version string

func (a *app) versionCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "version", Short: "Print this program's version", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			built, platform := "(devel)", runtime.GOOS+"/"+runtime.GOARCH
			if info, ok := debug.ReadBuildInfo(); ok {
				built = cmp.Or(info.Main.Version, built)
			}
			if built = cmp.Or(version, built); a.json {
				return printJSON(map[string]string{"version": built, "go": runtime.Version(), "platform": platform})
			}
			_, err := fmt.Printf("cordon %s, built with %s for %s\n", built, runtime.Version(), platform)
			return err
		},
	})
}

// Commands returns the tree of commands, for what describes it.
func Commands() *cobra.Command { return new(app).root() }
