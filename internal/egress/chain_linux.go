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
	"slices"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/policy"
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

// chains reports whether connections to e go through the company's proxy.
func (p *Proxy) chains(e policy.Endpoint) bool {
	network := p.network.Load()
	return network.Proxy != nil && e.Protocol == contract.TCP && !e.Host.IsLocalhost() &&
		!slices.ContainsFunc(network.NoProxy, func(rule contract.Rule) bool { return rule.Matches(e.Host) })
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
	if err = askForTunnel(conn, e, authorization); !stop() {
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
	case code/100 != 2:
		return fmt.Errorf("it answered %d %s", code, http.StatusText(code))
	}
	return nil
}
