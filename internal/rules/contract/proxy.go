package contract

import (
	"slices"
	"strings"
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

// checkProxy refuses rules that reach the proxy itself, which would relay to any host.
func (n *Network) checkProxy() error {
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
		return problem("the run could reach the proxy "+n.Proxy.String()+" itself, and through it any host",
			"allow the hosts behind the proxy, and not the proxy; Cordon connects to it for the run")
	}
	return nil
}

// setProxy never echoes s, which may hold a password.
func (f *file) setProxy(s string) error {
	if strings.Contains(s, "@") {
		return problem("the proxy's URL holds a user or a password", `remove them, and name their source, as in proxy_auth: "env:PROXY_LOGIN"`)
	}
	scheme, authority, _ := strings.Cut(s, "://")
	proxy := Proxy{TLS: scheme == "https", Port: 80}
	if proxy.TLS {
		proxy.Port = DefaultPort
	}
	host, port, hasPort := splitPort(strings.TrimSuffix(authority, "/"))
	rule, err := parsePattern(host)
	if err == nil && hasPort {
		proxy.Port, err = parsePort(port)
	}
	if err != nil || rule.Wildcard || scheme != "http" && !proxy.TLS {
		return problem("this is not the URL of an HTTP proxy", "write http://HOST:PORT or https://HOST:PORT")
	}
	proxy.Host = rule.Host
	f.Network.Proxy = &proxy
	return nil
}

func (f *file) setProxyAuth(s string) error {
	source, err := f.parseSource(s, "")
	if err == nil && source.Kind == FromLogin {
		return problem("a login cannot be sent to a proxy", "use env:, file: or command:")
	}
	f.Network.ProxyAuth = &source
	return err
}

func (f *file) addNoProxy(s string) error {
	if _, _, hasPort := splitPort(s); hasPort {
		return problem(quote(s)+" includes a port or a scheme", "name the host alone; it is dialled directly on every port")
	}
	rule, err := parsePattern(s)
	if err == nil {
		f.Network.NoProxy = addNew(f.Network.NoProxy, rule)
	}
	return err
}

func (f *file) checkNetwork() error {
	if f.Network.ProxyAuth != nil && f.Network.Proxy == nil {
		return problem("network.proxy_auth is given, but no proxy", "add network.proxy, or remove it")
	}
	if err := f.checkVariables(); err != nil {
		return err
	}
	return f.Network.checkProxy()
}
