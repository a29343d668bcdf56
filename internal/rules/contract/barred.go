package contract

import (
	"fmt"
	"maps"
	"slices"
)

// Bars reports whether a port of h is a target's, by name or by a known
// address. UDP counts too, since a server may speak HTTP/3.
func (n *Network) Bars(h Host, port uint16) bool {
	return slices.ContainsFunc(n.Barred, func(b Rule) bool { return b.Port == port && n.sameMachine(b.Host, h) })
}

func (n *Network) sameMachine(a, b Host) bool {
	a, b = n.Pinned(a), n.Pinned(b)
	loopback := func(h Host) bool { return h.IsLocalhost() || h.addr.IsLoopback() }
	return a == b || loopback(a) && loopback(b)
}

// Pinned returns the address that network.resolve gives for h, or else h.
func (n *Network) Pinned(h Host) Host {
	if addr, ok := n.Resolve[h.name]; ok {
		return HostOf(addr)
	}
	return h
}

// covers reports whether rule leads to the endpoint b, under any name.
func (n *Network) covers(rule, b Rule) bool {
	if rule.Port != b.Port {
		return false
	}
	if !rule.Wildcard {
		return n.sameMachine(rule.Host, b.Host)
	}
	return rule.Matches(b.Host) || slices.ContainsFunc(slices.Collect(maps.Keys(n.Resolve)), func(name string) bool {
		return rule.Matches(Host{name: name}) && n.sameMachine(Host{name: name}, b.Host)
	})
}

// LeadsTo returns an endpoint of n that reaches b, by name or by a known address.
func (n *Network) LeadsTo(b Rule) (Rule, bool) {
	for _, rule := range n.Endpoints() {
		if n.covers(rule, b) {
			return rule, true
		}
	}
	return Rule{}, false
}

// CheckBarred refuses rules that would lead to a target without passing the gate.
func (n *Network) CheckBarred(rules ...Rule) error {
	for _, b := range n.Barred {
		if i := slices.IndexFunc(rules, func(r Rule) bool { return n.covers(r, b) }); i >= 0 {
			return Problem(fmt.Sprintf("allowing %s would lead round the gate to the target at %s", rules[i], b),
				"leave that endpoint out of network.allow, network.host_ports and --allow; Cordon calls a target itself")
		}
	}
	return nil
}

// Endpoints lists all that n lets a workload connect to.
func (n *Network) Endpoints() []Rule {
	rules := slices.Clone(n.Allow)
	for _, r := range n.Requests {
		rules = append(rules, r.Rule)
	}
	for _, port := range n.HostPorts {
		rules = append(rules, Rule{Host: Host{name: "localhost"}, Port: port, Protocol: TCP})
	}
	return rules
}

// With returns a copy of n that also allows rule. The error is an *Error.
func (n *Network) With(rule Rule) (*Network, error) {
	wider := *n
	wider.Allow, wider.HostPorts, wider.WholePorts = slices.Clone(n.Allow), slices.Clone(n.HostPorts), slices.Clone(n.WholePorts)
	if err := wider.AddRule(rule); err != nil {
		return nil, err
	}
	return &wider, nil
}
