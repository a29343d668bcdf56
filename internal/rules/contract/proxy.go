package contract

import (
	"slices"
)

// A Proxy is an HTTP proxy through which hosts are reached.
type Proxy struct {
	TLS  bool
	Host Host
	Port uint16
}

// String returns the proxy's URL, always with a port.
func (p Proxy) String() string {
	scheme := "http://"
	if p.TLS {
		scheme = "https://"
	}
	return scheme + Rule{Host: p.Host, Port: p.Port}.String()
}

// CheckProxy refuses rules that reach the proxy itself, which would relay to any host.
func (n *Network) CheckProxy() error {
	if n.Proxy == nil {
		return nil
	}
	pinned := func(h Host) Host {
		if addr, ok := n.Resolve[h.name]; ok {
			return HostOf(addr)
		}
		return h
	}
	proxy := Rule{Host: pinned(n.Proxy.Host), Port: n.Proxy.Port, Protocol: TCP}
	names := []Host{n.Proxy.Host, proxy.Host}
	for name, addr := range n.Resolve {
		if proxy.Reaches(HostOf(addr), proxy.Port) {
			names = append(names, Host{name: name})
		}
	}
	reaches := func(r Rule) bool {
		return slices.ContainsFunc(names, func(h Host) bool { return r.Reaches(h, proxy.Port) })
	}
	if slices.ContainsFunc(n.Allow, reaches) ||
		slices.ContainsFunc(n.Requests, func(r RequestRule) bool { return reaches(r.Rule) }) ||
		proxy.Host.IsLocalhost() && slices.Contains(n.HostPorts, proxy.Port) {
		return Problem("the run could reach the proxy "+n.Proxy.String()+" itself, and through it any host",
			"allow the hosts behind the proxy, and not the proxy; Cordon connects to it for the run")
	}
	return nil
}
