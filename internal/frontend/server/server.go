// Package server is the way in for tool calls and for operators elsewhere: the
// HTTP API, and MCP over HTTP or a pair of streams.
//
// It parses, calls and prints, and decides nothing. It takes the actor from the
// token or the listener, never from the request. Its limits are those of one
// process, and do not hold off a flood of connections.
package server

import (
	"cmp"
	"context"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/frontend/e2b"
	"github.com/cordon-run/cordon/internal/frontend/peer"
	"github.com/cordon-run/cordon/internal/runs/fleet"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// Options say how requests are served. The zero value has the defaults.
type Options struct {
	Rate      int           // requests a second, for each run
	Hold      time.Duration // how long an MCP call waits for a reviewer; below zero, not at all
	Workspace string        // of the runs that operators grant
	Site      *statedir.Dir // takes reviewers' verdicts; Serve needs it
	Sandboxes *fleet.Sandboxes
	E2B       *e2b.Service
	// Peers passes on the requests for other gateways' sandboxes, and PeerListener takes theirs.
	Peers        *peer.Link
	PeerListener net.Listener
	Console      http.Handler // serves / and /console, and screens those requests itself
	Metrics      *Metrics
	Log          *slog.Logger  // is told of each request, unless nil
	Drain        time.Duration // how long /healthz fails before the listener closes
	// AnyHost is for a listener that is reached by name: one with TLS, or off loopback.
	AnyHost bool
	TLS     bool // the listener speaks it
}

// The defaults of Options.
const (
	DefaultRate = 5000
	DefaultHold = 45 * time.Second // TypeScript clients give up after 60
)

type server struct {
	Options
	gateway *toolcall.Gateway
	only    *toolcall.Session // if set, every request is this run's, and needs no token
	routes  []route
	leftOut []route // the routes of other roles, if only is set
	meter   meter
	tokens  tokens
	signIns signIns

	verifying chan struct{} // holds the one proof that is being verified
	draining  atomic.Bool

	stopping context.Context // ends waits and streams
	stop     context.CancelFunc
	parting  context.Context // ends the waits for a reviewer, no later than stopping
	part     context.CancelFunc
}

func newServer(g *toolcall.Gateway, only *toolcall.Session, o Options) *server {
	o.Rate, o.Hold = cmp.Or(o.Rate, DefaultRate), cmp.Or(o.Hold, DefaultHold)
	s := &server{Options: o, gateway: g, only: only, verifying: make(chan struct{}, 1)}
	if o.Metrics == nil && only == nil {
		s.Metrics = NewMetrics(g.Store)
	}
	s.meter.rate = o.Rate
	for _, r := range routes() {
		if only == nil || r.access == anyone || r.access.admits(store.Agent) {
			s.routes = append(s.routes, r)
		} else {
			s.leftOut = append(s.leftOut, r)
		}
	}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.parting, s.part = context.WithCancel(s.stopping)
	return s
}

// Serve answers those who have a token until ctx ends, and then lets the calls in flight finish. It closes l.
func Serve(ctx context.Context, l net.Listener, g *toolcall.Gateway, o Options) error {
	s := newServer(g, nil, o)
	g.Gates.OnResult(s.reportAction)
	return s.serve(ctx, l, maxConnections, grace)
}

// Inside gives whoever can reach l the agent's routes of one run, with no token. stop closes l.
func Inside(l net.Listener, s *toolcall.Session, sandboxes *fleet.Sandboxes) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		// The workload has ended by the time of stop, so nobody waits for an answer.
		_ = newServer(s.Gateway, s, Options{Sandboxes: sandboxes}).serve(ctx, l, maxConnectionsInside, 0)
	})
	return func() {
		cancel()
		serving.Wait()
	}
}

func (s *server) serve(ctx context.Context, l net.Listener, connections int, grace time.Duration) error {
	web := &http.Server{
		Handler: s, ReadHeaderTimeout: headersWithin, IdleTimeout: idleFor, MaxHeaderBytes: 4 * maxHeaders,
		DisableGeneralOptionsHandler: true, ErrorLog: log.New(io.Discard, "", 0),
	}
	defer web.Close()
	defer s.stop()
	ended := make(chan error, 1)
	if s.PeerListener != nil {
		defer s.Peers.Close()
		go func() { _ = web.Serve(netutil.LimitListener(s.PeerListener, connections)) }() // it ends with the other
	}
	go func() { ended <- web.Serve(netutil.LimitListener(l, connections)) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	s.draining.Store(true)
	if s.PeerListener != nil {
		s.Sandboxes.Drain()
	}
	time.Sleep(s.Drain)        // a load balancer needs time to send new requests elsewhere
	if s.PeerListener != nil { // while requests can still be passed on to where the sandboxes go
		s.Sandboxes.Close()
	}
	s.stop()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	_ = web.Shutdown(ctx) // a write that is slower goes on in the gateway, and can be fetched later
	<-ended
	return nil
}

// until returns a context that ends with ctx, with end, or after d.
func until(ctx, end context.Context, d time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithTimeout(ctx, d)
	forget := context.AfterFunc(end, cancel)
	return ctx, func() {
		forget()
		cancel()
	}
}
