package recordcmd

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/proofs"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// pushing is what "proof push" is told about the server.
type pushing struct {
	to, tokenFile, caFile string
	insecure, disclose    bool
}

func proofPushCommand(a *invoke.Invocation) *cobra.Command {
	var p pushing
	command := a.Reporting(&cobra.Command{
		Use: "push (RUN | DIR) --to URL", Short: "Send a proof to a team's server", Args: invoke.Required("to", invoke.NeedsOne("a run, or a proof's folder")),
		Long: "Send a run's proof, or one that was exported here, to a server that has this host's key.\n\nThe token comes from --token-file, else $CORDON_UPLOAD_TOKEN.",
		RunE: func(_ *cobra.Command, args []string) error {
			done, err := push(a, args[0], p)
			if err != nil {
				return err
			} else if done.Replayed {
				return a.Report(done, "the server has that proof already, as %s", done.ID)
			}
			return a.Report(done, "the server verified the proof as that of the host %s, and keeps it as %s", done.Host, done.ID)
		},
	})
	flags := command.Flags()
	flags.StringVar(&p.to, "to", "", "the `URL` of a cordon serve")
	flags.StringVar(&p.tokenFile, "token-file", "", "the `FILE` with an uploader's token")
	flags.StringVar(&p.caFile, "ca-file", "", "trust the certificates in `FILE`, in place of the system's")
	flags.BoolVar(&p.insecure, "insecure-http", false, "allow plain HTTP off loopback, where the token can be read in transit")
	flags.BoolVar(&p.disclose, "disclose", false, "for a run: include the private text, as proof export --disclose does")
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
	if c.URL, err = notify.ParseOutbound(p.to, p.insecure); err != nil {
		return c, &statedir.InputError{Msg: "--to: " + err.Error()}
	} else if c.Token, err = invoke.ReadCredential("token-file", p.tokenFile, "CORDON_UPLOAD_TOKEN"); err != nil {
		return c, err
	}
	var roots *x509.CertPool
	if p.caFile != "" {
		text, err := invoke.ReadSaved("ca-file", p.caFile, 4<<20)
		roots = x509.NewCertPool()
		if err != nil {
			return c, err
		} else if !roots.AppendCertsFromPEM(text) {
			return c, &statedir.InputError{Msg: "--ca-file " + p.caFile + " holds no PEM certificate"}
		}
	}
	c.Client = notify.OutboundClient(roots, 10*time.Minute)
	return c, nil
}
