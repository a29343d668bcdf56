package contractfile

import (
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// setProxy never echoes s, which may hold a password.
func (f *file) setProxy(s string) error {
	if strings.Contains(s, "@") {
		return problem("the proxy's URL holds a user or a password", `remove them, and name their source, as in proxy_auth: "env:PROXY_LOGIN"`)
	}
	scheme, authority, _ := strings.Cut(s, "://")
	proxy := contract.Proxy{TLS: scheme == "https", Port: 80}
	if proxy.TLS {
		proxy.Port = contract.DefaultPort
	}
	host, port, hasPort := contract.SplitPort(strings.TrimSuffix(authority, "/"))
	rule, err := contract.ParsePattern(host)
	if err == nil && hasPort {
		proxy.Port, err = contract.ParsePort(port)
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
	if err == nil && source.Kind == contract.FromLogin {
		return problem("a login cannot be sent to a proxy", "use env:, file: or command:")
	}
	f.Network.ProxyAuth = &source
	return err
}

func (f *file) addNoProxy(s string) error {
	if _, _, hasPort := contract.SplitPort(s); hasPort {
		return problem(quote(s)+" includes a port or a scheme", "name the host alone; it is dialled directly on every port")
	}
	rule, err := contract.ParsePattern(s)
	if err == nil {
		f.Network.NoProxy = contract.AddNew(f.Network.NoProxy, rule)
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
	return f.Network.CheckProxy()
}
