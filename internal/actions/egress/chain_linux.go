package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// loadRoots returns what servers are verified against: the host's roots and ca_files.
func (p *Proxy) loadRoots() *x509.CertPool {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(p.network.Load().CAPEM)
	return roots
}

// chains reports whether connections to e go through the company's proxy. Its loopback is not this host's.
func (p *Proxy) chains(e policy.Endpoint) bool {
	network := p.network.Load()
	return network.Proxy != nil && e.Protocol == contract.TCP && !e.Host.IsLocalhost() && !network.Resolve[e.Host.Name()].IsLoopback() &&
		!slices.ContainsFunc(network.NoProxy, func(rule contract.Rule) bool { return rule.Matches(e.Host) })
}

// Where only the proxy resolves outside names, a lookup here may get no answer at all.
const (
	lookupBehindProxy = 2 * time.Second
	lookAgainAfter    = 5 * time.Minute
)

// addressesBehindProxy is addressesOf, and gives none for a name that this host cannot resolve.
func (p *Proxy) addressesBehindProxy(ctx context.Context, host contract.Host) (addresses []netip.Addr, lookedUp bool) {
	if failed, ok := p.unresolved.Load(host); ok && time.Since(failed.(time.Time)) < lookAgainAfter {
		return nil, true
	}
	lookup, cancel := context.WithTimeout(ctx, lookupBehindProxy)
	defer cancel()
	addresses, lookedUp, err := p.addressesOf(lookup, host)
	if err != nil && ctx.Err() == nil {
		p.unresolved.Store(host, time.Now())
	}
	return addresses, lookedUp
}

// errForbidden is the answer of a proxy whose rules do not allow a tunnel.
var errForbidden = errors.New("it answered 403 Forbidden")

// dialChained asks the proxy for an address that was judged, so that what the
// name means to the proxy does not matter. Many proxies list names, and forbid
// bare addresses. They are given the name, unless the contract pins it.
func (r *route) dialChained(ctx context.Context) (conn net.Conn, err error) {
	for _, addr := range r.addresses[:min(len(r.addresses), 4)] {
		at := r.endpoint
		at.Host = contract.HostOf(addr)
		if conn, err = r.proxy.dialThrough(ctx, at); err == nil || errors.Is(err, errForbidden) {
			break
		}
	}
	name := r.endpoint.Host.Name()
	if _, pinned := r.network.Resolve[name]; r.byName || errors.Is(err, errForbidden) && name != "" && !pinned {
		return r.proxy.dialThrough(ctx, r.endpoint)
	}
	return conn, err
}

// dialThrough asks the company's proxy for a tunnel to e.
func (p *Proxy) dialThrough(ctx context.Context, e policy.Endpoint) (conn net.Conn, err error) {
	company := p.network.Load().Proxy
	at := policy.Endpoint{Host: company.Host, Port: company.Port, Protocol: contract.TCP}
	authorization, err := p.secrets.ProxyAuthorization(ctx)
	if err != nil {
		return nil, err
	}
	addresses, _, err := p.addressesOf(ctx, company.Host)
	if err == nil {
		conn, err = dialFirst(ctx, at, addresses)
	}
	if err != nil {
		return nil, fmt.Errorf("reach the proxy %s: %w", at, err)
	}
	if company.TLS {
		conn = tls.Client(conn, &tls.Config{ServerName: company.Host.String(), RootCAs: p.roots()})
	}
	opened := conn
	stop := context.AfterFunc(ctx, func() { reset(opened) })
	err = askForTunnel(conn, e, authorization)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		reset(conn)
		return nil, fmt.Errorf("the proxy %s gave no tunnel to %s: %w", at, e, err)
	}
	return conn, nil
}

func askForTunnel(conn net.Conn, e policy.Endpoint, authorization string) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n", e, e)
	if authorization != "" {
		request += "Proxy-Authorization: " + authorization + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// Byte by byte, because what follows the head is the server's.
	var head []byte
	for one := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); head = append(head, one[0]) {
		if _, err := io.ReadFull(conn, one); err != nil {
			return err
		} else if len(head) > maxHead {
			return errors.New("its answer is too long")
		}
	}
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), &http.Request{Method: http.MethodConnect})
	if err != nil {
		return errors.New("its answer is not HTTP")
	}
	_ = response.Body.Close()
	switch code := response.StatusCode; {
	case code == http.StatusProxyAuthRequired:
		return errors.New("it wants a user and password, which network.proxy_auth gives")
	case code == http.StatusForbidden:
		return errForbidden
	case code/100 != 2:
		return fmt.Errorf("it answered %d %s", code, http.StatusText(code))
	}
	return nil
}
