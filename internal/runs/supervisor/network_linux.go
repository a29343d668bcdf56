package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/cordon-run/cordon/internal/actions/egress"
	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// networkGate is the run's gate as the proxy asks it.
type networkGate struct {
	*gate.Gate
	secrets *secret.Set
}

func (g networkGate) Do(ctx context.Context, a gate.Action) (gate.Result, error) {
	a.Describe = g.concealed(a.Describe)
	return g.Gate.Do(ctx, a)
}

// concealed keeps a held secret out of the stored review, should the workload have found one and sent it.
func (g networkGate) concealed(describe func(context.Context) (proof.Review, error)) func(context.Context) (proof.Review, error) {
	if describe == nil {
		return nil
	}
	return func(ctx context.Context) (proof.Review, error) {
		r, err := describe(ctx)
		if text := string(r.Encode()); err == nil && g.secrets.Redactor().String(text) != text {
			return r, gate.Refuse(policy.SecretInChange, "the request contains the value of a held secret", "send its placeholder")
		}
		return r, err
	}
}

func (x *Run) serveNetwork() error {
	network := new(x.Contract.Network)
	if x.Filter != nil {
		network.Filter = x.Filter
		if err := x.noteFilter(x.Filter); err != nil {
			return err
		}
	}
	x.gate.OnRefusal(tellWorkload(x.box.Network().Notices, x.row.ID, x.secrets.Conceal))
	x.proxy = egress.New(network, networkGate{x.gate, x.secrets}, x.secrets, x.authority)
	if x.Purpose == ForCommand && !x.Quiet {
		x.proxy.OnMissedPort(func(e policy.Endpoint) { // a loop may be waiting for it
			x.tellUser(fmt.Sprintf("the run cannot reach %s of this machine; to let it: cordon allow %s %[1]s", e, x.row.ID), false)
		})
	}
	if budget, counts := x.Contract.Budgets[contract.Tokens]; counts {
		x.proxy.CountTokens(budget)
	}
	x.proxy.SpoolIn(x.state.Home)
	x.proxy.Reserve(x.state.Store.Peers.Occupied)
	x.proxy.BarDatabase(reach.DatabaseRules(x.state))
	x.secrets.UseTransport(x.proxy.Logins())
	if err := x.serveSockets(); err != nil {
		return fmt.Errorf("serve the sandbox's network: %w", err)
	}
	for _, port := range network.HostPorts {
		if err := x.proxy.ServeHostPort(port, x.box.Socket); err != nil {
			return fmt.Errorf("network.host_ports: %w", err)
		}
	}
	for _, port := range network.Publish {
		if err := (publisher{x}).atStart(port); err != nil {
			return err
		}
	}
	return nil
}

// refusals leaves out those that a change to the contract would not have helped.
func (x *Run) refusals() []gate.Refused {
	return x.ConcealRefusals(slices.DeleteFunc(x.stillRefused(), func(r gate.Refused) bool {
		return r.Decision.Need != nil && r.Decision.Code == policy.NetworkDenied && x.proxy.Idle(r.Decision.Need.Endpoint)
	}))
}

// closeNetwork has each connection refused at once.
func (x *Run) closeNetwork() error {
	x.box.Network().Close()
	return nil
}

func (x *Run) serveSockets() error {
	sockets := x.box.Network()
	if sockets.Exchange != nil {
		x.proxy.ServeExchange(sockets.Exchange)
		return nil
	}
	queries, queriesErr := egress.Datagrams(sockets.DNSDatagrams)
	longQueries, err := egress.Listener(sockets.DNSStreams)
	if err = errors.Join(queriesErr, err); err != nil {
		return err
	}
	x.proxy.ServeDNS(queries, longQueries)
	if !x.report.Transparent {
		return x.serveForward()
	}
	for _, r := range sockets.Redirected {
		streams, streamsErr := egress.Listener(r.Streams)
		datagrams, err := egress.Datagrams(r.Datagrams)
		if err = errors.Join(streamsErr, err); err != nil {
			return err
		}
		if err := errors.Join(x.proxy.ServeStreams(streams, r.Tap, r.Raw), x.proxy.ServeDatagrams(datagrams, r.Raw)); err != nil {
			return err
		}
	}
	return nil
}

func (x *Run) serveForward() error {
	listener, err := egress.Listener(x.box.Network().Proxy)
	if err != nil {
		return err
	}
	x.proxy.ServeForward(listener)
	for _, name := range []string{"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"} {
		x.layout.Set(name, fmt.Sprintf("http://127.0.0.1:%d", sandbox.GatePort))
	}
	for _, name := range []string{"no_proxy", "NO_PROXY"} {
		x.layout.Set(name, "localhost,127.0.0.1,::1")
	}
	x.layout.Set("NODE_USE_ENV_PROXY", "1")
	return nil
}

// tellWorkload writes each new refusal where the workload can read it. A refused
// connection cannot carry a reason.
func tellWorkload(notices *os.File, run string, conceal func(string) string) func(gate.Refused) {
	var writing sync.Mutex
	return func(r gate.Refused) {
		if r.Count != 1 {
			return
		}
		line := fmt.Sprintf("%s: %s", r.Decision.Code, r.Decision.Reason)
		if r.Decision.Fix != "" {
			line += "; to allow it, the user can " + r.Decision.Fix
		}
		if need := r.Decision.Need; need != nil && r.Decision.Code == policy.NetworkDenied {
			line += ", or with no restart run: cordon allow " + run + " " + need.Endpoint.Spec()
		}
		writing.Lock()
		defer writing.Unlock()
		_, _ = fmt.Fprintln(notices, conceal(line))
	}
}
