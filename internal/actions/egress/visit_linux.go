package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// DialGuest connects to the port on which a disposable sandbox takes a call. The connection is the caller's, and Sever leaves it.
func (p *Proxy) DialGuest(permit gate.Permit, port uint16, inside SocketMaker) (*net.TCPConn, error) {
	if err := permit.Check(gate.TypeExecute); err != nil {
		return nil, err
	}
	return p.dialInside(netip.AddrPortFrom(loopbacks()[0], port), inside)
}

// A visitor is a connection to a server inside, which the proxy knows of until it is closed.
type visitor struct {
	*net.TCPConn
	forget func()
}

func (v visitor) Close() error {
	v.forget()
	return nil
}

// Visit takes a connection to a server inside through the gate.
func (p *Proxy) Visit(ctx context.Context, by gate.Principal, k gate.Preview, inside SocketMaker) (net.Conn, error) {
	var server *net.TCPConn
	var forget func()
	_, err := p.gate.Do(ctx, gate.Action{
		By: by, Kind: k, Resource: fmt.Sprintf("localhost:%d", k.Port),
		Act: func(_ context.Context, permit gate.Permit) (_ string, err error) {
			if err := permit.Check(gate.TypeInbound); err != nil {
				return "", err
			}
			for _, addr := range loopbacks() { // a server often listens on one family only
				if server, err = p.dialInside(netip.AddrPortFrom(addr, k.Port), inside); err == nil {
					forget = sync.OnceFunc(p.closeAtEnd(server))
					break
				}
			}
			return "", err
		},
	})
	if err != nil {
		return nil, err
	}
	return visitor{server, forget}, nil
}

// Narrow replaces the network's filter, and cuts what was let through under the earlier one.
func (p *Proxy) Narrow(f *contract.Filter) {
	for swapped := false; !swapped; {
		old := p.network.Load()
		next := *old
		next.Filter = f
		swapped = p.network.CompareAndSwap(old, &next)
	}
	p.Sever()
}
