package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const (
	dialTimeout = 30 * time.Second
	dialStagger = 250 * time.Millisecond // before the next address is tried too
)

// A route is the way to one endpoint: first the addresses that it has, then
// those that may be dialled.
type route struct {
	proxy      *Proxy
	network    *contract.Network
	era        context.Context // ends when the sandbox's connections are severed; nil for Cordon's own
	chained    bool            // through the company's proxy
	byName     bool            // which alone can resolve the name
	barred     []netip.Addr    // where that proxy answers on this port
	database   []netip.Addr    // where Cordon's database does
	endpoint   policy.Endpoint
	detail     map[string]any
	addresses  []netip.Addr
	interfaces []netip.Addr
	spare      atomic.Pointer[net.Conn] // see probe
}

func (p *Proxy) route(e policy.Endpoint) *route {
	return &route{proxy: p, network: p.network.Load(), era: p.board.now(), endpoint: e, chained: p.chains(e), detail: map[string]any{}}
}

func (r *route) observe(ctx context.Context) (err error) {
	company := r.network.Proxy
	if r.chained {
		r.detail["proxy"] = net.JoinHostPort(company.Host.String(), strconv.Itoa(int(company.Port)))
	}
	var lookedUp bool
	if r.chained {
		r.addresses, lookedUp = r.proxy.addressesBehindProxy(ctx, r.endpoint.Host)
	} else {
		r.addresses, lookedUp, err = r.proxy.addressesOf(ctx, r.endpoint.Host)
	}
	r.byName = r.chained && len(r.addresses) == 0
	if r.byName {
		r.detail["resolved_by"] = "proxy"
		return nil
	}
	if err == nil && lookedUp {
		r.interfaces, err = ownAddresses()
	}
	if err == nil && company != nil && company.Port == r.endpoint.Port {
		r.barred, _, err = r.proxy.addressesOf(ctx, company.Host)
	}
	if err == nil {
		r.database, err = r.proxy.databaseAt(ctx, r.endpoint.Port)
	}
	r.detail["addresses"] = r.addresses
	return err
}

func (p *Proxy) addressesOf(ctx context.Context, host contract.Host) (addresses []netip.Addr, lookedUp bool, err error) {
	if addr, literal := host.Addr(); literal {
		return []netip.Addr{addr}, false, nil
	} else if pinned, ok := p.network.Load().Resolve[host.Name()]; ok {
		return []netip.Addr{pinned}, false, nil
	} else if host.IsLocalhost() {
		return loopbacks(), false, nil
	}
	addresses, err = p.resolve(ctx, host.Name())
	return addresses, true, err
}

// staysOnHost reports whether what is sent on this route crosses no network.
func (r *route) staysOnHost() bool {
	return !r.chained && !slices.ContainsFunc(r.addresses, func(addr netip.Addr) bool { return !addr.IsLoopback() })
}

// judge keeps the addresses that may be dialled, and allows if there is one.
func (r *route) judge() (decision policy.Decision) {
	if r.chained && r.namesDatabase() {
		return r.refuseDatabase()
	} else if r.byName {
		return policy.Unresolved(r.network, r.endpoint)
	}
	var kept []netip.Addr
	for _, addr := range r.addresses {
		d := policy.Address(r.network, r.endpoint, addr, r.interfaces)
		if slices.Contains(r.barred, addr) {
			d = policy.Denying(policy.AddressRefused, r.endpoint.String()+" is the address of network.proxy, which would reach any host", "")
		}
		if r.isDatabase(addr) {
			d = r.refuseDatabase()
		}
		if reserved := r.proxy.reserved; reserved != nil && d.Allowed() && reserved(r.endpoint.Port) && isOwn(addr) {
			d = policy.Denying(policy.AddressRefused, r.endpoint.String()+" is where cordon serve takes operators' requests", "use $CORDON_URL, which a contract with tools gives")
		}
		if d.Allowed() {
			kept = append(kept, addr)
		}
		if !decision.Allowed() {
			decision = d
		}
	}
	r.addresses = kept
	if len(kept) > 0 {
		r.detail["addresses"] = kept
	}
	return decision
}

// dial returns a connection that the caller closes through the switchboard.
func (r *route) dial(ctx context.Context) (net.Conn, error) {
	if r.era == nil {
		return r.reach(ctx)
	} else if r.era.Err() != nil {
		return nil, errSevered
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.era, cancel)()
	conn, err := r.reach(ctx)
	if err == nil {
		err = r.proxy.board.add(r.era, conn)
	}
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (r *route) reach(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel() // also ends the dials that lost
	if r.chained {
		return r.dialChained(ctx)
	}
	return dialFirst(ctx, r.endpoint, r.addresses)
}

// dialFirst returns the first of the addresses to answer.
func dialFirst(ctx context.Context, e policy.Endpoint, addresses []netip.Addr) (net.Conn, error) {
	type result struct {
		conn net.Conn
		err  error
	}
	results := make(chan result)
	try := func(addr netip.Addr) {
		conn, err := new(net.Dialer).DialContext(ctx, string(e.Protocol), netip.AddrPortFrom(addr, e.Port).String())
		select {
		case results <- result{conn, err}:
		case <-ctx.Done():
			if conn != nil {
				_ = conn.Close()
			}
		}
	}
	failure := errors.New("no address to dial")
	for waiting, left := 0, addresses; waiting+len(left) > 0; {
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
			return nil, fmt.Errorf("connect to %s: %w", e, ctx.Err())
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

func isOwn(addr netip.Addr) bool {
	own, err := ownAddresses()
	return err != nil || addr.IsLoopback() || addr.IsUnspecified() || slices.Contains(own, addr)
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

// connect dials for a connection that the gate has allowed.
func (r *route) connect(ctx context.Context, permit gate.Permit) (net.Conn, error) {
	if err := permit.Check(gate.TypeConnect); err != nil {
		return nil, err
	}
	return r.dial(ctx)
}

// BarDatabase has the proxy refuse these endpoints under any name. Call it before serving.
func (p *Proxy) BarDatabase(at []contract.Rule) { p.database = at }

// databaseAt resolves as the store's own connections do, whatever the contract pins.
func (p *Proxy) databaseAt(ctx context.Context, port uint16) (all []netip.Addr, err error) {
	for _, at := range p.database {
		if at.Port != port {
			continue
		}
		addr, literal := at.Host.Addr()
		found := []netip.Addr{addr}
		if at.Host.IsLocalhost() {
			found = loopbacks()
		} else if !literal {
			if found, err = p.resolve(ctx, at.Host.Name()); err != nil {
				return nil, err
			}
		}
		all = append(all, found...)
	}
	return all, nil
}

// isDatabase takes a server on this machine to listen on all of its addresses.
func (r *route) isDatabase(addr netip.Addr) bool {
	return slices.ContainsFunc(r.database, func(at netip.Addr) bool { return at.Unmap() == addr.Unmap() || isOwn(at) && isOwn(addr) })
}

func (r *route) namesDatabase() bool {
	return (&contract.Network{Barred: r.proxy.database, Resolve: r.network.Resolve}).Bars(r.endpoint.Host, r.endpoint.Port)
}

func (r *route) refuseDatabase() policy.Decision {
	return policy.Denying(policy.AddressRefused, r.endpoint.String()+" is the address of Cordon's database", "")
}
