package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Address decides whether a connection to e may be dialled at resolved. own
// lists the addresses of this machine's interfaces.
//
// Whoever controls a name's DNS chooses its address, so a name reaches only
// public addresses unless the contract pins it. Whatever Connect denies is
// denied here too.
func Address(n *contract.Network, e Endpoint, resolved netip.Addr, own []netip.Addr) Decision {
	listed := Connect(n, e)
	if listed.Verdict == Deny {
		return listed
	}
	if !resolved.IsValid() {
		return Denying(AddressRefused, e.Host.String()+" has no address", "")
	}
	resolved = plain(resolved)
	if n.Bars(contract.HostOf(resolved), e.Port) {
		return barred(e)
	} else if !n.Filter.PassesAt(e.Host, resolved) {
		return filtered(e)
	}
	fixed, isFixed := e.Host.Addr()
	if !isFixed {
		fixed, isFixed = n.Resolve[e.Host.Name()]
	}
	switch {
	case e.Host.IsLocalhost() && contract.HostOf(resolved).IsLocalhost(), isFixed && plain(fixed) == resolved:
		return listed
	case e.Host.IsLocalhost(), isFixed:
		return Denying(AddressRefused, fmt.Sprintf("%s is not the address that the contract gives %s", resolved, e.Host), "")
	}
	if kind := offLimits(resolved, own); kind != "" {
		return Denying(AddressRefused,
			fmt.Sprintf("%s resolves to %s, which is %s", e.Host, resolved, kind),
			fmt.Sprintf(`if that is intended, add "%s: %s" under network.resolve`, e.Host, resolved)).needing(Need{Endpoint: e, Pin: resolved})
	}
	return listed
}

// Unresolved decides whether the company's proxy may be asked for a name that
// this host cannot resolve. A name that is never public needs a pin, as it does without a proxy.
func Unresolved(n *contract.Network, e Endpoint) Decision {
	listed, name := Connect(n, e), e.Host.Name()
	last := name[strings.LastIndexByte(name, '.')+1:]
	if listed.Verdict != Deny && !n.Filter.PassesAt(e.Host, netip.Addr{}) {
		return filtered(e)
	} else if listed.Verdict == Deny || last != name && !slices.Contains(privateDomains[:], last) {
		return listed
	}
	return Denying(AddressRefused, name+" is a name for a private network, and this host cannot resolve it",
		fmt.Sprintf(`if that is intended, add "%s: ADDRESS" under network.resolve`, name))
}

// privateDomains are the top-level domains under which no name leads to a public server.
var privateDomains = [...]string{"arpa", "corp", "home", "internal", "intranet", "lan", "local", "localdomain", "localhost", "svc"}

// NoTarget reports whether only a pin may lead a target's name to addr. Unlike a
// workload's hosts, a target may be private or on this machine.
func NoTarget(addr netip.Addr) bool {
	return slices.Contains([]string{linkLocal, multicast, metadata, unspecified}, offLimits(plain(addr), nil))
}

// IsPublic reports whether addr is in no private or special range.
func IsPublic(addr netip.Addr) bool { return offLimits(plain(addr), nil) == "" }

func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// offLimits says what kind of address addr is, or "" if it is public.
func offLimits(addr netip.Addr, own []netip.Addr) string {
	if slices.ContainsFunc(own, func(a netip.Addr) bool { return plain(a) == addr }) {
		return "an address of this machine"
	}
	if inner, ok := embedded(addr); ok {
		return offLimits(inner, own)
	}
	for _, r := range specialRanges() {
		if r.prefix.Contains(addr) {
			return r.kind
		}
	}
	if addr.Is6() && addr.As16()[0]&0xe0 != 0x20 { // outside 2000::/3
		return reserved
	}
	return ""
}

// embedded returns the IPv4 address to which a NAT64 or 6to4 address leads.
func embedded(addr netip.Addr) (netip.Addr, bool) {
	b := addr.As16()
	switch {
	case [12]byte(b[:12]) == [12]byte{0x00, 0x64, 0xff, 0x9b}:
		return netip.AddrFrom4([4]byte(b[12:])), true
	case b[0] == 0x20 && b[1] == 0x02:
		return netip.AddrFrom4([4]byte(b[2:6])), true
	}
	return netip.Addr{}, false
}

const (
	private     = "a private address"
	loopback    = "a loopback address"
	linkLocal   = "a link-local address"
	multicast   = "a multicast address"
	metadata    = "a cloud metadata address"
	reserved    = "a reserved address"
	unspecified = "an unspecified address"
)

type specialRange struct {
	prefix netip.Prefix
	kind   string
}

// specialRanges is searched in order, so narrow ranges come first.
var specialRanges = sync.OnceValue(func() []specialRange {
	p := netip.MustParsePrefix
	return []specialRange{
		{p("169.254.169.254/32"), metadata},
		{p("168.63.129.16/32"), metadata}, // Azure's, in public space
		{p("100.100.100.200/32"), metadata},
		{p("192.0.0.192/32"), metadata},
		{p("fd00:ec2::254/128"), metadata},
		{p("fd20:ce::254/128"), metadata},
		{p("0.0.0.0/8"), unspecified},
		{p("10.0.0.0/8"), private},
		{p("100.64.0.0/10"), "a carrier-grade NAT address"},
		{p("127.0.0.0/8"), loopback},
		{p("169.254.0.0/16"), linkLocal},
		{p("172.16.0.0/12"), private},
		{p("192.0.0.0/24"), reserved},   // protocol assignments
		{p("192.0.2.0/24"), reserved},   // documentation
		{p("192.88.99.0/24"), reserved}, // 6to4 relays
		{p("192.168.0.0/16"), private},
		{p("198.18.0.0/15"), reserved},   // benchmarking, and the synthetic addresses of proxies
		{p("198.51.100.0/24"), reserved}, // documentation
		{p("203.0.113.0/24"), reserved},  // documentation
		{p("224.0.0.0/4"), multicast},
		{p("240.0.0.0/4"), reserved},
		{p("::/128"), unspecified},
		{p("::1/128"), loopback},
		{p("2001::/23"), reserved},     // protocol assignments, Teredo among them
		{p("2001:db8::/32"), reserved}, // documentation
		{p("3fff::/20"), reserved},     // documentation
		{p("fc00::/7"), private},
		{p("fe80::/10"), linkLocal},
		{p("ff00::/8"), multicast},
	}
})
