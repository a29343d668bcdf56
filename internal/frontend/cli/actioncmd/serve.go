package actioncmd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/contractcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/frontend/server"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/fleet"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/service"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// serving is what serve and mcp share.
type serving struct {
	choice  admission.Choice
	options server.Options
	boxes   fleet.Options
}

func (s *serving) flags(command *cobra.Command) *cobra.Command {
	contractcmd.ContractFlag(command, &s.choice)
	contractcmd.ClassFlag(command, &s.choice)
	flags := command.Flags()
	flags.StringVar(&s.choice.Digest, "contract-digest", "", "refuse a contract that does not have this `DIGEST`")
	flags.IntVar(&s.options.Rate, "rate", server.DefaultRate, "refuse more than `N` requests a second from one run")
	flags.DurationVar(&s.options.Hold, "hold", server.DefaultHold, "how long an MCP call waits for a reviewer before it answers that it is pending")
	flags.IntVar(&s.boxes.Warm, "warm", 0, "keep `N` sandboxes ready for each run that uses them")
	flags.DurationVar(&s.boxes.Idle, "idle", fleet.DefaultIdle, "end the processes of a sandbox that has had no call for this long")
	flags.IntVar(&s.boxes.Max, "max-sandboxes", fleet.DefaultMaxSandboxes, "refuse more than `N` open sandboxes")
	return command
}

// closeSandboxes must come before the service's end.
func (s *serving) closeSandboxes() {
	for _, id := range s.options.Sandboxes.Close() {
		invoke.Say("run %s has staged changes: cordon diff %[1]s, cordon apply %[1]s", id)
	}
}

func startService(a *invoke.Invocation, s *serving, granted bool) (*service.Service, error) {
	switch {
	case s.options.Rate < 1:
		return nil, &statedir.InputError{Msg: "--rate must be at least 1"}
	case s.options.Hold < 0 || s.options.Hold > time.Hour:
		return nil, &statedir.InputError{Msg: "--hold must be from 0s to 1h"}
	case s.boxes.Warm < 0 || s.boxes.Warm > fleet.MaxWarm:
		return nil, &statedir.InputError{Msg: fmt.Sprintf("--warm must be from 0 to %d", fleet.MaxWarm)}
	case s.boxes.Idle < 100*time.Millisecond || s.boxes.Max < 1:
		return nil, &statedir.InputError{Msg: "--idle must be at least 100ms, and --max-sandboxes at least 1"}
	case s.options.Hold == 0:
		s.options.Hold = -1
	}
	place, err := a.Open()
	if err != nil {
		return nil, err
	}
	s.options.Site, s.options.Workspace = a.State, place.Workspace
	return service.Start(a.State, s.choice, place, granted)
}

// onHangup calls reload at each SIGHUP, until stop returns.
func onHangup(reload func()) (stop func()) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	var reloading sync.WaitGroup
	reloading.Go(func() {
		for range hangups {
			reload()
		}
	})
	return func() {
		signal.Ignore(syscall.SIGHUP) // the run has yet to be sealed
		signal.Stop(hangups)
		close(hangups)
		reloading.Wait()
	}
}

func reloadContract(v *service.Service) {
	err := v.Reload()
	if c, _ := v.Contract(); err != nil {
		invoke.Complain(err)
		invoke.SayAt(slog.LevelError, "the contract was not reloaded, so writes are refused until one loads; for reads, %s stays in force", c.Digest())
	} else {
		invoke.Say("reloaded the contract: %s", c.Digest())
	}
}

// listening says where serve listens, and how.
type listening struct {
	address, certFile, keyFile string
	insecure                   bool
	certificate                atomic.Pointer[tls.Certificate]
}

func ServeCommand(a *invoke.Invocation) *cobra.Command {
	var s serving
	var at listening
	var pages consoleOptions
	var o operating
	var h hosting
	command := s.flags(&cobra.Command{
		Use: "serve", Short: "Serve a contract's tools over HTTP and MCP, to agents that have a grant", Args: cobra.NoArgs,
		Long: "Serve a contract's tools over HTTP and MCP, to agents that have a token from cordon grant,\nor a JWT from one of the contract's issuers.\n\nSIGHUP reloads the contract and the TLS files.",
		RunE: func(*cobra.Command, []string) error { return serve(a, &s, &at, &pages, &o, &h) },
	})
	at.flags(command, fmt.Sprint("127.0.0.1:", reach.ServePort))
	pages.flags(command)
	o.flags(command)
	h.flags(command, &s.boxes)
	return command
}

func (at *listening) flags(command *cobra.Command, address string) {
	flags := command.Flags()
	flags.StringVar(&at.address, "listen", address, "the `ADDR` to listen on; port 0 takes a free one")
	flags.StringVar(&at.certFile, "tls-cert", "", "serve HTTPS with the certificate chain in `FILE`")
	flags.StringVar(&at.keyFile, "tls-key", "", "the certificate's key `FILE`")
	flags.BoolVar(&at.insecure, "insecure-http", false, "allow plain HTTP off loopback, where tokens can be read in transit")
	command.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	command.MarkFlagsMutuallyExclusive("tls-cert", "insecure-http")
}

func (at *listening) loadCertificate() error {
	certificate, err := tls.LoadX509KeyPair(at.certFile, at.keyFile)
	if err != nil {
		return &statedir.InputError{Msg: "the TLS files cannot be used: " + err.Error()}
	}
	at.certificate.Store(&certificate)
	return nil
}

func (at *listening) reload() {
	if at.certFile == "" {
		return
	} else if err := at.loadCertificate(); err != nil {
		invoke.Say("%v; the earlier certificate stays in use", err)
	} else {
		invoke.Say("reloaded the certificate")
	}
}

func (at *listening) listen() (l net.Listener, url string, err error) {
	address, err := net.ResolveTCPAddr("tcp", at.address)
	if err != nil {
		return nil, "", &statedir.InputError{Msg: "--listen: " + err.Error(), Hint: "give HOST:PORT, such as 127.0.0.1:7468"}
	} else if at.certFile != "" {
		err = at.loadCertificate()
	} else if !address.IP.IsLoopback() && !at.insecure {
		err = &statedir.InputError{Msg: at.address + " is not loopback, so tokens would cross a network in the clear", Hint: "give --tls-cert and --tls-key, or accept that with --insecure-http"}
	}
	if err == nil {
		l, err = net.ListenTCP("tcp", address)
	}
	if err != nil {
		return nil, "", err
	} else if at.certFile == "" {
		return l, "http://" + l.Addr().String(), nil
	}
	current := func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return at.certificate.Load(), nil }
	return tls.NewListener(l, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: current}), "https://" + l.Addr().String(), nil
}

func serve(a *invoke.Invocation, s *serving, at *listening, pages *consoleOptions, o *operating, h *hosting) error {
	signed, err := o.prepare(&s.options)
	if err != nil {
		return err
	}
	chat, err := o.slack()
	if err != nil {
		return err
	}
	ctx, stop := invoke.UntilSignal()
	defer stop()
	l, url, err := at.listen()
	if err != nil {
		return err
	}
	defer l.Close()
	v, err := startService(a, s, true)
	if err != nil {
		return err
	}
	defer v.Close()
	v.WatchUnknowns()
	if err := v.Guard(l.Addr()); err != nil {
		return err
	} else if err := h.start(ctx, v, s, l.Addr()); err != nil {
		return err
	}
	defer s.closeSandboxes()
	defer onHangup(func() {
		at.reload()
		reloadContract(v)
	})()
	console, err := newConsole(a, pages, url)
	if err != nil {
		return err
	}
	s.options.Console, s.options.AnyHost = console, at.certFile != "" || at.insecure
	s.options.TLS = at.certFile != ""
	s.options.Metrics = server.NewMetrics(a.State.Store)
	for _, hook := range []*notify.Webhook{signed, chat} {
		if hook == nil {
			continue
		}
		hook.Tried, hook.Console = s.options.Metrics.Webhook, console.Origin()+"/console"
		stop, err := notify.Announce(a.State, *hook)
		if err != nil {
			return err
		}
		defer stop()
	}
	if o.retain > 0 {
		defer a.State.Retain(time.Duration(o.retain))()
	}
	invoke.Say("listening on %s", url)
	pages.sayHowToSignIn(console.Origin())
	tellManager(ctx)
	return server.Serve(ctx, l, v.Gateway, s.options)
}

func MCPCommand(a *invoke.Invocation) *cobra.Command {
	var s serving
	var actor proof.Actor
	var attrs []string
	command := s.flags(&cobra.Command{
		Use: "mcp", Short: "Serve a contract's tools as MCP on standard input and output, as one run", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) (err error) {
			if actor.Attrs, err = invoke.ActorAttrs(attrs); err != nil {
				return err
			}
			return serveStdio(a, &s, actor)
		},
	})
	flags := command.Flags()
	flags.StringVar(&actor.Name, "actor", "", "the `NAME` for which the agent acts (default: the local user)")
	flags.StringVar(&actor.Tenant, "tenant", "", "the tenant's `NAME`")
	flags.StringArrayVar(&attrs, "attr", nil, "an attribute of the actor, as `KEY=VALUE`")
	return command
}

func serveStdio(a *invoke.Invocation, s *serving, actor proof.Actor) error {
	ctx, stop := invoke.UntilSignal()
	defer stop()
	v, err := startService(a, s, false)
	if err != nil {
		return err
	}
	defer v.Close()
	v.WatchUnknowns()
	defer onHangup(func() { reloadContract(v) })()
	session, revoked, err := v.OpenRun(actor)
	if err != nil {
		return err
	}
	s.options.Sandboxes = fleet.ForService(v, s.boxes)
	defer s.closeSandboxes()
	s.options.Sandboxes.Prewarm(session)
	ctx, end := context.WithCancel(ctx)
	defer end()
	go func() {
		select {
		case <-revoked:
			end()
		case <-ctx.Done():
		}
	}()
	invoke.Say("serving MCP as run %s", session.Run)
	err = server.Stdio(ctx, os.Stdin, os.Stdout, session, s.options)
	select {
	case <-revoked:
		return errors.Join(err, &statedir.StateError{Msg: "run " + session.Run + " was revoked"})
	default:
		return err
	}
}
