package actioncmd

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/frontend/console"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// consoleOptions is what serve and console share.
type consoleOptions struct {
	console.Options
	secretFile string
}

func (c *consoleOptions) flags(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&c.PublicURL, "public-url", "", "the `URL` at which browsers reach the console, as behind a load balancer (default: localhost, or the address listened on)")
	flags.StringVar(&c.OIDC.Issuer, "oidc-issuer", "", "let reviewers sign in through the identity provider at `URL`")
	flags.StringVar(&c.OIDC.ClientID, "oidc-client-id", "", "the console's client `ID` there")
	flags.StringVar(&c.secretFile, "oidc-secret-file", "", "the `FILE` with the client's secret, if it has one")
	command.MarkFlagsRequiredTogether("oidc-issuer", "oidc-client-id")
}

// newConsole leaves its address in the store, for the links that other commands make.
func newConsole(a *invoke.Invocation, c *consoleOptions, url string) (pages *console.Console, err error) {
	c.Listen = url
	if c.secretFile != "" {
		if c.OIDC.ClientSecret, err = invoke.ReadCredential("oidc-secret-file", c.secretFile, ""); err != nil {
			return nil, err
		}
	}
	if pages, err = console.New(a.State, c.Options); err != nil {
		return nil, err
	}
	return pages, a.State.Store.Atomically(func(tx *store.Tx) error { return store.Consoles.Put(tx, store.LastConsole, pages.Origin()) })
}

// sayHowToSignIn prints no link that signs in, as others may read a server's output.
func (c *consoleOptions) sayHowToSignIn(origin string) {
	how := "to sign in,"
	if c.OIDC.Issuer != "" {
		how = "sign in there through your identity provider, or"
	}
	invoke.Say("the console is at %s/console/; %s open the link from: cordon console link (for a registered reviewer: cordon console link NAME)", origin, how)
}

func ConsoleCommand(a *invoke.Invocation) *cobra.Command {
	var at listening
	var options consoleOptions
	command := &cobra.Command{
		Use: "console", Short: "Serve the console alone, and print a link that signs you in", Args: cobra.NoArgs,
		Long: "Serve the console alone, and print a link that signs you in.\n\ncordon serve has the same console, at /console/.",
		RunE: func(*cobra.Command, []string) error { return serveConsole(a, &at, &options) },
	}
	at.flags(command, fmt.Sprint("127.0.0.1:", reach.ConsolePort))
	options.flags(command)
	command.AddCommand(linkCommand(a))
	return command
}

func serveConsole(a *invoke.Invocation, at *listening, options *consoleOptions) error {
	ctx, stop := invoke.UntilSignal()
	defer stop()
	l, url, err := at.listen()
	if err != nil {
		return err
	}
	defer l.Close()
	if _, err := a.Open(); err != nil {
		return err
	}
	release, err := a.State.Store.Peers.Occupy(l.Addr().(*net.TCPAddr).AddrPort().Port()) // so that no contract can reach it
	if err != nil {
		return err
	}
	defer release()
	defer onHangup(at.reload)()
	pages, err := newConsole(a, options, url)
	if err != nil {
		return err
	}
	invoke.Say("listening on %s", url)
	if options.PublicURL != "" { // a team's server, whose output others may read
		options.sayHowToSignIn(pages.Origin())
	} else if err := printLink(a, a.State.Operator(), "", pages.Origin(), operator.DefaultLink); err != nil {
		return err
	}
	var tidying sync.WaitGroup
	defer tidying.Wait()
	defer stop()
	tidying.Go(func() { keepTidy(a, ctx) })
	return pages.Serve(ctx, l)
}

// keepTidy does what each command does as it starts, or pages would show dead runs and ended leases as live.
func keepTidy(a *invoke.Invocation, ctx context.Context) {
	for failing := false; wait.For(ctx, 5*time.Second); {
		_, err := gate.Sweep(a.State.Store)
		if err = cmp.Or(err, operator.Tidy(a.State.Store), changes.Recover(a.State)); err != nil && !failing {
			invoke.Say("what has ended could not be cleared away: %v", err)
		}
		failing = err != nil
	}
}

func linkCommand(a *invoke.Invocation) *cobra.Command {
	var address string
	var ttl time.Duration
	command := a.AsOperator("link [NAME]", "Print a link that signs a reviewer in once; with no name, you", invoke.MayName, func(d operator.Service, args []string) (err error) {
		if address == "" {
			if address, _, err = store.Consoles.Read(d.Store, store.LastConsole); err != nil {
				return err
			} else if address == "" {
				return &statedir.InputError{Msg: "no console has been started", Hint: "start one with cordon console or cordon serve, or name it with --public-url"}
			}
		}
		origin, err := console.ParseOrigin(address)
		if err != nil {
			return err
		}
		return printLink(a, d, strings.Join(args, ""), origin, ttl)
	})
	command.Flags().StringVar(&address, "public-url", "", "the console's `URL` (default: that of the one that started last)")
	command.Flags().DurationVar(&ttl, "ttl", operator.DefaultLink, "the link lasts this long; at most 24h")
	return command
}

func printLink(a *invoke.Invocation, d operator.Service, name, origin string, ttl time.Duration) error {
	who, err := d.Account(name)
	if err != nil {
		return err
	}
	expires := time.Now().Add(ttl)
	token, err := d.Invite(who, ttl)
	if err != nil {
		return err
	} else if a.JSON {
		return invoke.PrintJSON(map[string]any{"name": who.Name, "url": console.Link(origin, token), "expires": expires.UTC()})
	}
	invoke.Say("this link signs in as %s, once, within %s:", who.Name, ttl)
	_, err = fmt.Fprintln(os.Stdout, console.Link(origin, token))
	return err
}
