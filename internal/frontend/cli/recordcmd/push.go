package recordcmd

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/proofs"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// pushing is what a push is told besides what to send.
type pushing struct {
	invoke.Remote
	disclose bool
}

func proofPushCommand(a *invoke.Invocation) *cobra.Command {
	var p pushing
	command := p.flags(a.Reporting(&cobra.Command{
		Use: "push (RUN | DIR | REPORT) --to URL", Short: "Send a proof or a conformance report to a team's server", Args: invoke.Required("to", invoke.NeedsOne("a run, a proof's folder or a report's file")),
		Long: "Send a run's proof, one that was exported here, or a report from cordon certify, to a server that has this host's key.\n\nThe token comes from --token-file, else $CORDON_UPLOAD_TOKEN.",
		RunE: func(_ *cobra.Command, args []string) error {
			if info, err := os.Stat(args[0]); err == nil && info.Mode().IsRegular() && strings.ContainsAny(args[0], `/\.`) {
				return pushReport(a, args[0], p)
			}
			done, err := push(a, args[0], p)
			if err != nil {
				return err
			} else if done.Replayed {
				return a.Report(done, "the server has that proof already, as %s", done.ID)
			}
			return a.Report(done, "the server verified the proof as that of the host %s, and keeps it as %s", done.Host, done.ID)
		},
	}))
	command.Flags().BoolVar(&p.disclose, "disclose", false, "for a run: include the private text, as proof export --disclose does")
	return command
}

// ReportPushCommand is "certify push".
func ReportPushCommand(a *invoke.Invocation) *cobra.Command {
	var p pushing
	return p.flags(a.Reporting(&cobra.Command{
		Use: "push FILE --to URL", Short: "Send a signed report to a team's server", Args: invoke.Required("to", invoke.NeedsOne("a report's file")),
		Long: "Send a signed report to a server that has the key of the host which made it.\n\nThe token comes from --token-file, else $CORDON_UPLOAD_TOKEN.",
		RunE: func(_ *cobra.Command, args []string) error { return pushReport(a, args[0], p) },
	}))
}

func pushReport(a *invoke.Invocation, file string, p pushing) error {
	to, err := p.collector()
	if err != nil {
		return err
	} else if p.disclose {
		return &statedir.InputError{Msg: "--disclose is for a run; a report is sent as it was signed"}
	}
	text, err := invoke.ReadSaved("report", file, 16<<20)
	if err != nil {
		return &statedir.InputError{Msg: strings.TrimPrefix(err.Error(), "--")}
	}
	ctx, stop := invoke.UntilSignal()
	defer stop()
	done, err := proofs.PushReport(ctx, text, to)
	if err != nil {
		return err
	} else if done.Replayed {
		return a.Report(done, "the server has that report already, as %s", done.ID)
	}
	return a.Report(done, "the server verified the report as that of the host %s, and keeps it as %s", done.Host, done.ID)
}

func (p *pushing) flags(command *cobra.Command) *cobra.Command {
	p.Flags(command, "to", "an uploader's")
	return command
}

func push(a *invoke.Invocation, what string, p pushing) (done proofs.Pushed, err error) {
	to, err := p.collector()
	if err != nil {
		return done, err
	}
	ctx, stop := invoke.UntilSignal()
	defer stop()
	if _, err := os.Stat(filepath.Join(what, "checkpoint")); err != nil && !strings.ContainsAny(what, `/\.`) {
		var r store.Run
		if r, err = a.Resolve(what, true); err != nil {
			return done, err
		}
		return proofs.PushRun(a.State, ctx, r.ID, p.disclose, to)
	} else if p.disclose {
		return done, &statedir.InputError{Msg: "--disclose is for a run; a folder is sent as it was exported"}
	}
	root, err := os.OpenRoot(what)
	if err != nil {
		return done, &statedir.InputError{Msg: "the proof: " + err.Error()}
	}
	defer root.Close()
	if _, err := a.Open(); err != nil {
		return done, err
	}
	return proofs.Push(a.State, ctx, root.FS(), to)
}

func (p pushing) collector() (c proofs.Collector, err error) {
	c.URL, c.Token, c.Client, err = p.Open("CORDON_UPLOAD_TOKEN", 10*time.Minute)
	return c, err
}
