package images

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// stallLimit is how long a registry may be silent.
const stallLimit = time.Minute

const manifestTypes = string(types.OCIImageIndex + "," + types.OCIManifestSchema1 + "," + types.DockerManifestList + "," + types.DockerManifestSchema2)

// A registry is one repository, signed in to.
type registry struct {
	ref    name.Reference
	client *http.Client
}

func connect(text string, access Access) (*registry, error) {
	ref, err := name.ParseReference(text)
	if err != nil {
		return nil, err
	}
	route := newRoute((&url.URL{Host: ref.Context().RegistryStr()}).Hostname(), access)
	if route.local {
		if ref, err = name.ParseReference(text, name.Insecure); err != nil {
			return nil, err
		}
	}
	login, err := findLogin(ref.Context(), access.FindProgram)
	if err != nil {
		return nil, err
	}
	retrying := transport.NewRetry(route, transport.WithRetryStatusCodes(http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout))
	signedIn, err := transport.NewWithContext(context.Background(), ref.Context().Registry, login, retrying, []string{ref.Scope(transport.PullScope)})
	if err != nil {
		return nil, err
	}
	return &registry{ref, &http.Client{Transport: signedIn}}, nil
}

func (r *registry) get(kind, id string) (io.ReadCloser, error) {
	repository := r.ref.Context()
	at := url.URL{Scheme: "https", Host: repository.RegistryStr(), Path: "/v2/" + repository.RepositoryStr() + "/" + kind + "/" + id}
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, at.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", manifestTypes+",*/*")
	response, err := r.client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok { // the address of a blob may carry a signature
		return nil, failed.Err
	} else if err != nil {
		return nil, err
	} else if err := transport.CheckError(response, http.StatusOK); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response.Body, nil
}

func (r *registry) resolve() (string, error) {
	data, err := readDocument(r.get("manifests", r.ref.Identifier()))
	return digestOf(data), err
}

func (r *registry) load(digest string) (*contents, error) {
	return loadManifest(digest,
		func(digest string) (io.ReadCloser, error) { return r.get("manifests", digest) },
		func(digest string) (io.ReadCloser, error) { return r.get("blobs", digest) })
}

func isDenied(err error) bool {
	refused, ok := errors.AsType[*transport.Error](err)
	return ok && (refused.StatusCode == http.StatusUnauthorized || refused.StatusCode == http.StatusForbidden)
}

// A route carries a pull's requests as the contract says. A registry chooses where its tokens and
// blobs come from, so the route keeps those to TLS, and away from this machine unless the registry is on it.
type route struct {
	Access
	local bool     // the registry is on loopback
	named []string // the hosts that the user chose: the registry and the proxy
	inner *http.Transport
}

func newRoute(host string, access Access) *route {
	r := &route{Access: access, named: []string{host}}
	r.local = r.isLoopback(host)
	r.inner = &http.Transport{
		Proxy: r.proxy, DialContext: r.dial, TLSHandshakeTimeout: stallLimit, IdleConnTimeout: stallLimit / 2,
		DisableCompression: true, MaxResponseHeaderBytes: 256 << 10,
	}
	if proxy, _ := r.proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: "any.invalid"}}); proxy != nil {
		r.named = append(r.named, proxy.Hostname())
	}
	if len(r.Network.CAPEM) > 0 {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		roots.AppendCertsFromPEM(r.Network.CAPEM)
		r.inner.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	if r.Network.ProxyAuth != nil {
		r.inner.GetProxyConnectHeader = func(ctx context.Context, _ *url.URL, _ string) (http.Header, error) {
			authorization, err := r.ProxyAuthorization(ctx)
			return http.Header{"Proxy-Authorization": {authorization}}, err
		}
	}
	return r
}

func spellsLoopback(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || strings.EqualFold(host, "localhost")
}

func (r *route) isLoopback(host string) bool {
	return spellsLoopback(host) || r.Network.Resolve[strings.ToLower(host)].IsLoopback()
}

// proxy is the contract's, and failing that the environment's.
func (r *route) proxy(request *http.Request) (*url.URL, error) {
	text := request.URL.Hostname()
	host, _ := contract.ParseHost(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		host = contract.HostOf(addr)
	}
	switch {
	case r.isLoopback(text), slices.ContainsFunc(r.Network.NoProxy, func(rule contract.Rule) bool { return rule.Matches(host) }):
		return nil, nil
	case r.Network.Proxy != nil:
		return url.Parse(r.Network.Proxy.String())
	}
	return http.ProxyFromEnvironment(request)
}

func (r *route) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Hostname()
	switch {
	case request.URL.Scheme == "https":
	case !r.local || !r.isLoopback(host):
		return nil, fmt.Errorf("%s would be reached without TLS, which only a registry on loopback may be", host)
	case !spellsLoopback(host) && (request.Header.Get("Authorization") != "" || request.Method != http.MethodGet):
		return nil, fmt.Errorf("the login for %s is not sent without TLS to the port that network.resolve leads to", host)
	}
	return r.inner.RoundTrip(request)
}

func (r *route) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{Timeout: stallLimit / 2}
	if addr, pinned := r.Network.Resolve[strings.ToLower(host)]; pinned {
		address = net.JoinHostPort(addr.String(), port)
	} else if !slices.Contains(r.named, host) {
		dialer.Control = func(_, address string, _ syscall.RawConn) error { return r.checkAddress(address) }
	}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return impatientConn{conn}, nil
}

// checkAddress judges a place that the registry has sent the pull to.
func (r *route) checkAddress(address string) error {
	at, err := netip.ParseAddrPort(address)
	if addr := at.Addr().Unmap(); err != nil || addr.IsLinkLocalUnicast() || addr.IsUnspecified() || addr.IsLoopback() && !r.local {
		return errors.New("the registry leads to an address of this machine or its link")
	}
	return nil
}

// An impatientConn gives up on a peer that has stalled.
type impatientConn struct{ net.Conn }

func (c impatientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stallLimit)) // fails only if the read does
	return c.Conn.Read(p)
}
