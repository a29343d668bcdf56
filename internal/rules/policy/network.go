package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// An Endpoint is where a workload wants to connect.
type Endpoint struct {
	Host     contract.Host
	Port     uint16
	Protocol contract.Protocol
}

// String returns host:port, with brackets for IPv6 and after udp:// for UDP.
func (e Endpoint) String() string {
	return contract.Rule{Host: e.Host, Port: e.Port, Protocol: e.Protocol}.String()
}

// Spec returns the shortest network.allow entry or --allow value that allows e.
func (e Endpoint) Spec() string {
	if e.Protocol == contract.UDP || e.Host.IsLocalhost() {
		return e.String()
	}
	return strings.TrimSuffix(e.String(), ":443")
}

// Connect decides whether the workload may connect to e. Localhost, by name
// or address, is judged by the host ports alone.
func Connect(n *contract.Network, e Endpoint) Decision {
	if n.Bars(e.Host, e.Port) {
		return barred(e)
	} else if !n.Filter.Passes(e.Host) {
		return filtered(e)
	}
	if e.Host.IsLocalhost() {
		return hostPort(n, e)
	}
	reason := e.String() + " is not listed in the contract"
	for _, rule := range n.Allow {
		if !rule.Matches(e.Host) {
			continue
		}
		if rule.Port == e.Port && rule.Protocol == e.Protocol {
			return Allowing("network.allow: " + rule.String())
		}
		reason = fmt.Sprintf("%s is not listed in the contract, though %s is", e, rule)
	}
	for _, rule := range n.Requests {
		if governs(rule, e) {
			return Allowing("network.allow: " + rule.String())
		} else if rule.Matches(e.Host) {
			reason = fmt.Sprintf("%s is not listed in the contract, though %s is", e, rule.Rule)
		}
	}
	d := Denying(NetworkDenied, reason, "")
	if n.AskUnlisted && e.Protocol == contract.TCP && !Quiet(n, Need{Endpoint: e}) {
		d = Asking("network.unlisted: ask")
	}
	d.Fix = fmt.Sprintf("add %q under network.allow", e.Spec())
	return d.needing(Need{Endpoint: e})
}

// Quiet reports whether the contract expects this refusal, so that nobody need hear of it.
func Quiet(n *contract.Network, need Need) bool {
	return slices.ContainsFunc(n.Quiet, func(q contract.QuietRule) bool {
		return q.Matches(need.Endpoint.Host) && (q.Path == "" || need.Method != "" && doublestar.MatchUnvalidated(q.Path, need.Path))
	})
}

func filtered(e Endpoint) Decision {
	return Denying(NetworkDenied, e.String()+" is kept out by the network options of this sandbox", "change those options")
}

func barred(e Endpoint) Decision {
	return Denying(TargetNotAllowed, e.String()+" leads to a target, which only Cordon may contact", "call one of the contract's tools")
}

func hostPort(n *contract.Network, e Endpoint) Decision {
	switch {
	case e.Protocol != contract.TCP:
		return Denying(NetworkDenied, "only TCP reaches the host's loopback", "pin a name to it under network.resolve, and allow that name")
	case slices.Contains(n.HostPorts, e.Port):
		return Allowing(fmt.Sprintf("network.host_ports: %d", e.Port))
	default:
		return Denying(NetworkDenied,
			fmt.Sprintf("port %d of the host's loopback is not listed in the contract", e.Port),
			fmt.Sprintf("add %d under network.host_ports", e.Port)).needing(Need{Endpoint: e})
	}
}

// Covers reports whether the contract allows h on any port.
func Covers(n *contract.Network, h contract.Host) bool {
	if h.IsLocalhost() {
		return len(n.HostPorts) > 0
	}
	return slices.ContainsFunc(n.Allow, func(rule contract.Rule) bool { return rule.Matches(h) }) ||
		slices.ContainsFunc(n.Requests, func(rule contract.RequestRule) bool { return rule.Matches(h) })
}

// ServerName decides whether a connection to e may carry the TLS server name
// sni, so that an allowed host's front end is not asked for another site.
// Whatever Connect denies is denied here too.
func ServerName(n *contract.Network, e Endpoint, sni string) Decision {
	listed := Connect(n, e)
	if listed.Verdict == Deny || sni == "" || e.Host.IsLocalhost() {
		return listed
	}
	named, err := contract.ParseHost(sni)
	if err != nil {
		return Denying(NameMismatch, fmt.Sprintf("the connection to %s asked for the TLS server name %.80q, which is not a host", e, sni), "")
	}
	addr, literal := e.Host.Addr()
	if named == e.Host || literal && n.Resolve[named.Name()] == addr {
		return listed
	}
	fix := fmt.Sprintf("connect to %s by that name, and list it under network.allow", named)
	if literal && named.Name() != "" {
		fix = fmt.Sprintf(`add "%s: %s" under network.resolve`, named, addr)
	}
	return Denying(NameMismatch, fmt.Sprintf("the connection to %s asked for the TLS server name %s", e, named), fix)
}

// Inbound decides whether the host may connect to a port of the sandbox.
func Inbound(n *contract.Network, port uint16) Decision {
	if slices.Contains(n.Publish, port) {
		return Allowing(fmt.Sprintf("network.publish: %d", port))
	}
	return Denying(NetworkDenied, fmt.Sprintf("port %d is not published", port), fmt.Sprintf("add %d under network.publish", port))
}
