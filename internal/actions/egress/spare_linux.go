package egress

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// spareFor is how long a connection that has carried nothing is relied on. Servers close those sooner than idle ones.
const spareFor = 2 * time.Second

// upstreams counts the connections that the HTTP transports have to each inspected endpoint.
type upstreams struct {
	mu   sync.Mutex
	open map[policy.Endpoint]int
}

func (u *upstreams) count(e policy.Endpoint, change int) int {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.open[e] += change
	return u.open[e]
}

// A pooled connection is closed by an HTTP transport.
type pooled struct {
	net.Conn
	close func() error
}

func (c *pooled) Close() error { return c.close() }

// probe finds out whether an inspected endpoint answers, unless a connection to it is open. It sends
// nothing, and keeps the connection for the first request that is allowed.
func (r *route) probe(ctx context.Context, permit gate.Permit) error {
	if err := permit.Check(gate.TypeConnect); err != nil {
		return err
	}
	if r.chained || r.proxy.upstreams.count(r.endpoint, 0) > 0 { // a company's proxy says why it fails, and a request can pass that on
		return nil
	}
	conn, err := r.dial(ctx)
	if err == nil {
		r.spare.Store(&conn)
		time.AfterFunc(spareFor, r.dropSpare)
	}
	return err
}

func (r *route) dropSpare() {
	if conn := r.spare.Swap(nil); conn != nil {
		_ = r.proxy.board.close(*conn)
	}
}

// dialPooled returns a connection for an HTTP transport.
func (r *route) dialPooled(ctx context.Context) (_ net.Conn, err error) {
	var conn net.Conn
	if spare := r.spare.Swap(nil); spare != nil {
		conn = *spare
	} else if conn, err = r.dial(ctx); err != nil {
		return nil, err
	}
	p := r.proxy
	p.upstreams.count(r.endpoint, 1)
	return &pooled{conn, sync.OnceValue(func() error {
		p.upstreams.count(r.endpoint, -1)
		return p.board.close(conn)
	})}, nil
}
