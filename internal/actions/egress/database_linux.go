package egress

import (
	"context"
	"net/netip"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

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
