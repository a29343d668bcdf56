package contract

import (
	"net/netip"
	"slices"
	"strings"
)

// A Filter keeps one sandbox from a part of what its contract allows. It allows nothing itself.
// What Allow names passes. Of the rest, what Deny names does not, and with Closed nothing does.
type Filter struct {
	Allow, Deny Hosts
	Closed      bool
}

// Hosts are names, which may have a wildcard, and ranges of addresses.
type Hosts struct {
	Names  []Rule         `json:",omitempty"`
	Ranges []netip.Prefix `json:",omitempty"`
}

// Add takes a name, *.NAME, an address or a range. The error is an *Error.
func (h *Hosts) Add(text string) error {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		h.Ranges = append(h.Ranges, prefix.Masked())
		return nil
	}
	rule, err := ParsePattern(text)
	if addr, ok := rule.Host.Addr(); ok && err == nil {
		h.Ranges = append(h.Ranges, netip.PrefixFrom(addr, addr.BitLen()))
	} else if err == nil {
		h.Names = append(h.Names, rule)
	}
	return err
}

// Has reports whether a host is among them, by its name or as the address that it is.
func (h Hosts) Has(host Host) bool {
	if addr, ok := host.Addr(); ok {
		return slices.ContainsFunc(h.Ranges, func(p netip.Prefix) bool { return p.Contains(addr) })
	}
	return slices.ContainsFunc(h.Names, func(r Rule) bool { return r.Matches(host) })
}

func (h Hosts) String() string {
	var all []string
	for _, name := range h.Names {
		all = append(all, name.Pattern())
	}
	for _, prefix := range h.Ranges {
		all = append(all, prefix.String())
	}
	return strings.Join(all, " ")
}

// Passes reports whether the filter, which may be nil, lets a host through.
func (f *Filter) Passes(host Host) bool {
	return f == nil || f.Allow.Has(host) || !f.Closed && !f.Deny.Has(host)
}

// PassesAt is Passes for the address that a host's name led to. An invalid address is one that is not known.
func (f *Filter) PassesAt(host Host, addr netip.Addr) bool {
	if f == nil || f.Allow.Has(host) {
		return true
	} else if !addr.IsValid() {
		return f.Passes(host) && len(f.Deny.Ranges) == 0
	}
	return f.Passes(host) && f.Passes(HostOf(addr))
}

// Beyond returns a name in Allow that n has no rule for, which thus would not be reached.
func (f *Filter) Beyond(n *Network) (pattern string, found bool) {
	for _, name := range f.Allow.Names {
		overlaps := func(r Rule) bool {
			return r.Pattern() == name.Pattern() || r.Matches(name.Host) || name.Matches(r.Host)
		}
		if !slices.ContainsFunc(n.Endpoints(), overlaps) && !n.AskUnlisted {
			return name.Pattern(), true
		}
	}
	return "", false
}
