package actioncmd

import (
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/frontend/monitor"
	"github.com/cordon-run/cordon/internal/store"
)

// MonitorCommand opens no store, so it can run as another user or on another machine.
func MonitorCommand() *cobra.Command {
	var gateway invoke.Remote
	m := monitor.Monitor{Tell: func(text string) { invoke.Say("%s", text) }}
	command := &cobra.Command{
		Use: "monitor RULES --url URL", Short: "Watch a gateway's events, and pause or revoke by rules", Args: invoke.Required("url", invoke.NeedsOne("a rules file")),
		Long: "Watch the events of a cordon serve, and pause or revoke whoever goes over a rule's count.\n\nThe token comes from --token-file, else $CORDON_MONITOR_TOKEN.",
		RunE: func(_ *cobra.Command, args []string) (err error) {
			if m.Rules, err = monitor.LoadRules(args[0]); err != nil {
				return err
			}
			if m.Gateway.URL, m.Gateway.Token, m.Gateway.Client, err = gateway.Open("CORDON_MONITOR_TOKEN", 5*time.Minute); err != nil {
				return err
			}
			if m.StateFile == "" {
				if m.StateFile, err = monitorStateFile(m.Gateway.URL.String(), args[0]); err != nil {
					return err
				}
			}
			ctx, stop := invoke.UntilSignal()
			defer stop()
			return m.Run(ctx)
		},
	}
	gateway.Flags(command, "url", "a monitor's")
	command.Flags().StringVar(&m.StateFile, "state", "", "keep the counts and the place in the events in `FILE` (default: in the state folder)")
	return command
}

// monitorStateFile lies in the state folder, which no sandbox can reach. Each gateway and rules file has its own.
func monitorStateFile(url, rules string) (string, error) {
	home, err := store.Home()
	if err != nil {
		return "", err
	}
	if rules, err = filepath.Abs(rules); err != nil {
		return "", err
	}
	dir, name := filepath.Join(home, "monitors"), proof.Digest([]byte(url + "\n" + rules))[len(proof.DigestPrefix):][:16]
	return filepath.Join(dir, name+".json"), os.MkdirAll(dir, 0o700)
}
