package target

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

const dialTimeout = 30 * time.Second

// web is the way to a target's URL.
type web struct {
	base
	err       error // in the URL
	url       *url.URL
	endpoint  policy.Endpoint
	header    http.Header // with placeholders
	chained   bool        // through the company's proxy
	loopback  bool
	transport func() *http.Transport
}

func newWeb(b base) *web {
	w := &web{base: b, header: http.Header{"User-Agent": {"cordon"}}}
	w.transport = sync.OnceValue(w.newTransport)
	if w.url, w.endpoint, w.err = parseURL(b.spec.URL); w.err != nil {
		return w
	}
	var pairs []string
	if b.Secrets != nil {
		for name, placeholder := range b.Secrets.Placeholders() {
			pairs = append(pairs, "${"+name+"}", placeholder)
		}
	}
	for name, value := range b.spec.Headers {
		w.header.Set(name, strings.NewReplacer(pairs...).Replace(value))
	}
	b.introduce(w.header, "", b.Tenant)
	host := w.endpoint.Host
	w.chained = b.Network.Proxy != nil && !host.IsLocalhost() &&
		!slices.ContainsFunc(b.Network.NoProxy, func(rule contract.Rule) bool { return rule.Matches(host) })
	w.loopback = host.IsLocalhost() || !w.chained && b.Network.Resolve[host.Name()].IsLoopback()
	return w
}

func parseURL(text string) (*url.URL, policy.Endpoint, error) {
	e := policy.Endpoint{Port: 443, Protocol: contract.TCP}
	u, err := url.Parse(text)
	if err != nil {
		return nil, e, errors.New("its URL cannot be read")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil {
		e.Port = uint16(port)
	} else if u.Scheme == "http" {
		e.Port = 80
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil {
		e.Host = contract.HostOf(addr)
		return u, e, nil
	}
	e.Host, err = contract.ParseHost(u.Hostname())
	return u, e, err
}

// newTransport speaks HTTP/1.1 only: a call has its connection to itself, and closing that stops it for certain.
func (w *web) newTransport() *http.Transport {
	t := &http.Transport{
		Protocols: new(http.Protocols), DialContext: w.dial, TLSHandshakeTimeout: dialTimeout,
		DisableCompression: true, MaxResponseHeaderBytes: 256 << 10,
		MaxIdleConnsPerHost: 256, IdleConnTimeout: 30 * time.Second,
	}
	t.Protocols.SetHTTP1(true)
	if len(w.Network.CAPEM) > 0 {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM(w.Network.CAPEM)
		t.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	if company := w.Network.Proxy; w.chained {
		at := &url.URL{Scheme: "http", Host: net.JoinHostPort(company.Host.String(), strconv.Itoa(int(company.Port)))}
		if company.TLS {
			at.Scheme = "https"
		}
		t.Proxy = http.ProxyURL(at)
		t.GetProxyConnectHeader = func(ctx context.Context, _ *url.URL, _ string) (http.Header, error) {
			header := http.Header{}
			return header, w.authorizeProxy(ctx, header)
		}
	}
	return t
}

func (w *web) authorizeProxy(ctx context.Context, header http.Header) error {
	if w.Secrets == nil {
		return nil
	}
	authorization, err := w.Secrets.ProxyAuthorization(ctx)
	if authorization != "" {
		header.Set("Proxy-Authorization", authorization)
	}
	return err
}

func (w *web) dial(ctx context.Context, network, address string) (net.Conn, error) {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: dialTimeout}
	if pinned, ok := w.Network.Resolve[strings.TrimSuffix(strings.ToLower(name), ".")]; ok {
		address = net.JoinHostPort(pinned.String(), port)
	} else if _, err := netip.ParseAddr(name); err != nil {
		dialer.Control = func(_, resolved string, _ syscall.RawConn) error {
			if at, err := netip.ParseAddrPort(resolved); err != nil || policy.NoTarget(at.Addr()) {
				return errors.New(name + " leads to a link-local or metadata address; if that is meant, pin it under network.resolve")
			}
			return nil
		}
	}
	return dialer.DialContext(ctx, network, address)
}

// attach adds the target's headers, with their secrets. The query holds an
// agent's arguments, so no placeholder in it is replaced.
func (w *web) attach(r *http.Request) (names []string, redactor *redact.Redactor, err error) {
	own := w.header.Clone()
	if w.Secrets != nil {
		if d := w.Secrets.Judge(w.endpoint, own, "", w.url.Scheme == "https", w.loopback); !d.Allowed() {
			return nil, nil, errors.New(strings.TrimSuffix(d.Reason+"; "+d.Fix, "; "))
		}
		if _, names, redactor, err = w.Secrets.Attach(r.Context(), w.endpoint, own, ""); err != nil {
			return nil, nil, err
		}
	}
	maps.Copy(r.Header, own)
	if w.chained && w.url.Scheme == "http" {
		err = w.authorizeProxy(r.Context(), r.Header)
	}
	return names, redactor, err
}

// send follows no redirect. Unless the request is repeatable, it leaves at most once.
func (w *web) send(r *http.Request, repeatable bool, proceed func() error) (*http.Response, *redact.Redactor, error) {
	names, redactor, err := w.attach(r)
	if err != nil {
		return nil, nil, &NotSent{err}
	}
	if !repeatable { // net/http replays any request whose body it can produce again
		r.GetBody = nil
		if r.Body == nil || r.Body == http.NoBody {
			r.Body = io.NopCloser(strings.NewReader(""))
		}
	}
	var connected bool
	var refusal error
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { // on this goroutine
		if !connected && proceed != nil {
			refusal = proceed()
		}
		connected = true
		if refusal != nil {
			_ = got.Conn.Close()
		}
	}}
	response, err := w.transport().RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
	switch {
	case refusal != nil:
		return nil, nil, &NotSent{refusal}
	case err != nil && !connected:
		return nil, nil, &NotSent{err}
	case err != nil && r.Context().Err() != nil:
		return nil, nil, r.Context().Err()
	case err != nil: // its text may quote the answer, which may quote the arguments
		return nil, nil, &concealed{"the connection ended without an answer that could be read", err}
	}
	if response.StatusCode == http.StatusUnauthorized && len(names) > 0 {
		w.Secrets.Rejected(names)
	}
	if redactor == nil {
		redactor = w.redactor()
	}
	return response, redactor, nil
}

func (w *web) close() { w.transport().CloseIdleConnections() }
