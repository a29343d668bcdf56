// Package egress relays a workload's connections to the hosts its contract lists.
//
// It assumes that the sandbox has no other way out. A name is resolved once,
// here and never inside, and the address that was judged is the one dialled. An
// allowed host receives whatever the workload sends it, workspace files included.
package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// A Gate decides and records for the proxy. Its methods are those of gate.Gate.
type Gate interface {
	Do(context.Context, gate.Action) (gate.Result, error)
	Reject(ctx context.Context, actionType string, a gate.Action, why policy.Decision)
	NoteLookup(name string)
}

// Secrets are the credentials that the proxy attaches in place of their placeholders.
type Secrets interface {
	Bound(policy.Endpoint) bool
	Unbound(policy.Endpoint) *redact.Redactor
	Judge(e policy.Endpoint, header http.Header, rawQuery string, tls, loopback bool) policy.Decision
	Attach(ctx context.Context, e policy.Endpoint, header http.Header, rawQuery string) (query string, names []string, r *redact.Redactor, err error)
	Rejected(names []string)
	Conceal(text string) string
	ProxyAuthorization(context.Context) (string, error)
}

// A Proxy serves the sockets of one sandbox.
type Proxy struct {
	network    atomic.Pointer[contract.Network] // only ever widens
	gate       Gate
	secrets    Secrets
	authority  *Authority // nil if nothing is inspected
	inspector  func() *inspector
	roots      func() *x509.CertPool
	names      names
	unresolved sync.Map // the names that only the company's proxy resolves, each with the time at which that was found
	questions  questions
	handshakes handshakes
	exchange   sandbox.Exchange // nil for a sandbox that has a network of its own
	tries      tries
	upstreams  upstreams
	spooler    spooler
	board      switchboard
	reserved   func(port uint16) bool
	tokens     *contract.Budget // nil if they are not counted
	database   []contract.Rule
	resolve    func(ctx context.Context, name string) ([]netip.Addr, error)

	draining, ended context.Context // the workload is gone; the grace is over too
	drain, end      context.CancelFunc
	work            sync.WaitGroup
	open            atomic.Int32
}

// New returns a proxy that serves nothing yet.
func New(network *contract.Network, g Gate, secrets Secrets, authority *Authority) *Proxy {
	p := &Proxy{gate: g, secrets: secrets, authority: authority, resolve: resolveOnHost}
	p.inspector, p.roots = sync.OnceValue(p.newInspector), sync.OnceValue(p.loadRoots)
	p.draining, p.drain = context.WithCancel(context.Background())
	p.ended, p.end = context.WithCancel(context.Background())
	p.network.Store(network)
	p.questions.about = map[policy.Endpoint]*question{}
	p.handshakes.held, p.handshakes.knocks, p.handshakes.single = map[netip.AddrPort]bool{}, map[flow]*knock{}, map[side][]*call{}
	p.tries.open, p.upstreams.open = map[uint16]bool{}, map[policy.Endpoint]int{}
	p.spooler.each, p.spooler.all = maxSpool, maxSpools
	p.board.conns = map[net.Conn]struct{}{}
	p.board.era, p.board.cut = context.WithCancel(p.ended)
	return p
}

// Reserve has the proxy refuse the ports of this host for which f is true. Call it before serving.
func (p *Proxy) Reserve(f func(port uint16) bool) { p.reserved = f }

// grace is how long what a workload sent before it ended may take to leave.
const grace = 2 * time.Second

// Close records the attempts that still wait in the kernel, delivers what was
// already sent, and closes every connection. The workload must have ended.
func (p *Proxy) Close() {
	p.drain()
	timer := time.AfterFunc(grace, p.end)
	p.work.Wait()
	timer.Stop()
	p.end()
}

// serve handles each connection that a listener gets, and closes both.
func (p *Proxy) serve(listener *net.TCPListener, handle func(*net.TCPConn)) {
	start := func(conn *net.TCPConn) {
		p.open.Add(1)
		p.work.Go(func() {
			defer p.open.Add(-1)
			defer p.closeAtEnd(conn)()
			handle(conn)
		})
	}
	context.AfterFunc(p.draining, func() { _ = listener.SetDeadline(time.Now()) })
	p.work.Go(func() {
		defer listener.Close()
		for p.draining.Err() == nil {
			if conn, err := listener.AcceptTCP(); err == nil {
				start(conn)
			} else if errors.Is(err, net.ErrClosed) {
				return
			} else {
				p.breathe() // no descriptors, or an aborted connection: both pass
			}
		}
		for conn := acceptWaiting(listener); conn != nil; conn = acceptWaiting(listener) {
			start(conn)
		}
	})
}

func (p *Proxy) breathe() {
	select {
	case <-p.draining.Done():
	case <-time.After(10 * time.Millisecond):
	}
}

// closeAtEnd closes c when the returned function is called. If the proxy ends
// first it resets c, so that the peer does not take a cut stream for a whole one.
func (p *Proxy) closeAtEnd(c duplex) func() {
	_ = p.board.add(p.ended, c)
	stop := context.AfterFunc(p.ended, func() { reset(c) })
	return func() {
		stop()
		_ = p.board.close(c)
	}
}

// A duplex is a connection whose two directions end separately.
type duplex interface {
	net.Conn
	CloseWrite() error
}

// reset closes a connection so that its other end sees an error, not an ending.
func reset(c net.Conn) { _ = discardOnClose(c).Close() }

// discardOnClose returns the socket below c.
func discardOnClose(c net.Conn) net.Conn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	if tcp, ok := c.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	return c
}

// connection returns what the gate needs to know of a new connection to e.
func (p *Proxy) connection(e policy.Endpoint) gate.Connect {
	return gate.Connect{Network: p.network.Load(), Endpoint: e, Open: int(p.open.Load())}
}

// attempt takes an action of the workload through the gate.
func (p *Proxy) attempt(ctx context.Context, a gate.Action) (policy.Decision, error) {
	a.By = gate.Agent()
	result, err := p.gate.Do(ctx, a)
	return result.Decision, err
}

// A switchboard knows every open connection of a sandbox, on both sides of the proxy.
type switchboard struct {
	mu    sync.Mutex
	conns map[net.Conn]struct{}
	era   context.Context // ends at the next Sever, or with the proxy
	cut   context.CancelFunc
}

var errSevered = errors.New("the run's connections were cut")

func (b *switchboard) now() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.era
}

// add resets c instead, if the era in which it was allowed is over.
func (b *switchboard) add(era context.Context, c net.Conn) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if era.Err() != nil {
		reset(c)
		return errSevered
	}
	b.conns[c] = struct{}{}
	return nil
}

func (b *switchboard) close(c net.Conn) error {
	err := c.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.conns, c)
	return err
}

// Sever resets every open connection, flow and request, and returns when no
// further byte of them will leave. New ones still come to the gate.
func (p *Proxy) Sever() {
	b := &p.board
	b.mu.Lock()
	defer b.mu.Unlock()
	for c := range b.conns { // first, because one end's reset has the other closed, which would deliver what it holds
		discardOnClose(c)
	}
	b.cut()
	for c := range b.conns {
		reset(c)
	}
	clear(b.conns)
	b.era, b.cut = context.WithCancel(p.ended)
}
