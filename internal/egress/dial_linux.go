package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/policy"
)

const (
	dialTimeout = 30 * time.Second
	dialStagger = 250 * time.Millisecond // before the next address is tried too
)

// A route is the way to one endpoint: first the addresses that it has, then
// those that may be dialled.
type route struct {
	proxy      *Proxy
	endpoint   policy.Endpoint
	detail     map[string]any
	addresses  []netip.Addr
	interfaces []netip.Addr
}

func (p *Proxy) route(e policy.Endpoint) *route {
	return &route{proxy: p, endpoint: e, detail: map[string]any{}}
}

func (r *route) observe(ctx context.Context) (err error) {
	host := r.endpoint.Host
	if addr, literal := host.Addr(); literal {
		r.addresses = []netip.Addr{addr}
	} else if pinned, ok := r.proxy.network.Resolve[host.Name()]; ok {
		r.addresses = []netip.Addr{pinned}
	} else if host.IsLocalhost() {
		r.addresses = loopbacks()
	} else if r.addresses, err = r.proxy.resolve(ctx, host.Name()); err == nil {
		r.interfaces, err = ownAddresses()
	}
	r.detail["addresses"] = r.addresses
	return err
}

// judge keeps the addresses that may be dialled, and allows if there is one.
func (r *route) judge() (decision policy.Decision) {
	var kept []netip.Addr
	for _, addr := range r.addresses {
		d := policy.Address(r.proxy.network, r.endpoint, addr, r.interfaces)
		if d.Allowed() {
			kept = append(kept, addr)
		}
		if !decision.Allowed() {
			decision = d
		}
	}
	if r.addresses = kept; len(kept) > 0 {
		r.detail["addresses"] = kept
	}
	return decision
}

// dial returns the first of the addresses to answer.
func (r *route) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	type result struct {
		conn net.Conn
		err  error
	}
	results := make(chan result)
	try := func(addr netip.Addr) {
		conn, err := new(net.Dialer).DialContext(ctx, string(r.endpoint.Protocol), netip.AddrPortFrom(addr, r.endpoint.Port).String())
		select {
		case results <- result{conn, err}:
		case <-ctx.Done():
			if conn != nil {
				_ = conn.Close()
			}
		}
	}
	failure := errors.New("no address to dial")
	for waiting, left := 0, r.addresses; waiting+len(left) > 0; {
		if len(left) > 0 {
			go try(left[0])
			waiting, left = waiting+1, left[1:]
		}
		select {
		case got := <-results:
			if got.err == nil {
				return got.conn, nil
			}
			waiting, failure = waiting-1, got.err
		case <-time.After(dialStagger):
		case <-ctx.Done():
			return nil, fmt.Errorf("connect to %s: %w", r.endpoint, ctx.Err())
		}
	}
	return nil, failure
}

func loopbacks() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

func resolveOnHost(ctx context.Context, name string) ([]netip.Addr, error) {
	if strings.Contains(name, ".") {
		name += "." // so that no search domain turns it into a name that nobody allowed
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	for i, addr := range addresses {
		addresses[i] = addr.Unmap()
	}
	return addresses, err
}

func ownAddresses() (own []netip.Addr, err error) {
	all, err := net.InterfaceAddrs()
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own, err
}
