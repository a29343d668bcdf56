package target

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// A SignIn gives the access token of a target with oauth, and has it concealed first.
type SignIn interface {
	// Token renews the token if it is about to expire, or is the rejected one.
	Token(ctx context.Context, rejected string) (string, error)
	// Needed returns an error that says how to sign in, and why.
	Needed(why string) error
}

// sendSignedIn is send with the target's access token. If that is rejected, a repeatable request goes again with a new one.
func (w *web) sendSignedIn(r *http.Request, repeatable bool, proceed func() error) (*http.Response, *redact.Redactor, error) {
	if w.SignIn == nil {
		return w.send(r, repeatable, proceed)
	}
	token, err := w.SignIn.Token(r.Context(), "")
	for again := false; err == nil; again = true {
		out := r.Clone(r.Context())
		out.Header.Set("Authorization", "Bearer "+token)
		if again && r.GetBody != nil {
			out.Body, _ = r.GetBody() // it is in memory
			proceed = nil
		}
		response, redactor, failure := w.send(out, repeatable, proceed)
		if failure != nil || !challenges(response) {
			return response, redactor, failure
		}
		_ = response.Body.Close()
		switch {
		case response.StatusCode == http.StatusForbidden:
			err = w.SignIn.Needed("it wants a scope that the sign-in lacks; list that under oauth.scopes")
		case again:
			err = w.SignIn.Needed("it rejects a token that was just renewed")
		default:
			token, err = w.SignIn.Token(r.Context(), token)
			if err == nil && !repeatable {
				err = errors.New("it rejected the token, which has now been renewed; make the call again")
			}
		}
	}
	return nil, nil, &NotSent{err}
}

// challenges reports whether a server turned a request away for its token.
func challenges(r *http.Response) bool {
	return r.StatusCode == http.StatusUnauthorized ||
		r.StatusCode == http.StatusForbidden && strings.Contains(r.Header.Get("WWW-Authenticate"), "insufficient_scope")
}

// Discovered returns the way to a target, and to the addresses that it names for its sign-in. Requests carry
// none of the target's headers and follow no redirect. Those addresses are untrusted, so each needs TLS
// and may lie no nearer than the target: on loopback or a private network only if that does, or by a pin.
func Discovered(t *contract.Target, o Options) http.RoundTripper {
	o.Network, o.Tenant = cmp.Or(o.Network, &contract.Network{}), ""
	return discovered{newWeb(base{t, o})}
}

type discovered struct{ target *web }

func (d discovered) RoundTrip(r *http.Request) (*http.Response, error) {
	w := newWeb(base{&contract.Target{URL: r.URL.String()}, d.target.Options})
	if err := cmp.Or(d.target.err, w.err); err != nil {
		return nil, err
	}
	host := w.endpoint.Host
	if r.URL.User != nil || r.URL.Scheme != "https" && (r.URL.Scheme != "http" || !w.loopback || !d.target.loopback) {
		return nil, fmt.Errorf("the address at %s is not a plain https URL", host)
	}
	transport := w.newTransport()
	transport.DisableKeepAlives = true
	_, pinned := w.Network.Resolve[host.Name()]
	if literal, err := netip.ParseAddr(r.URL.Hostname()); err == nil && host != d.target.endpoint.Host {
		if err := d.check(r.Context(), host, literal); err != nil {
			return nil, err
		}
	} else if !pinned && !w.chained && host != d.target.endpoint.Host {
		dialer := net.Dialer{Timeout: dialTimeout, ControlContext: func(ctx context.Context, _, resolved string, _ syscall.RawConn) error {
			at, err := netip.ParseAddrPort(resolved)
			return cmp.Or(err, d.check(ctx, host, at.Addr()))
		}}
		transport.DialContext = dialer.DialContext
	}
	r = r.Clone(r.Context())
	r.Header.Set("User-Agent", "cordon")
	if w.chained && r.URL.Scheme == "http" {
		if err := w.authorizeProxy(r.Context(), r.Header); err != nil {
			return nil, err
		}
	}
	return transport.RoundTrip(r)
}

func (d discovered) check(ctx context.Context, host contract.Host, addr netip.Addr) error {
	addr = addr.Unmap()
	switch {
	case policy.NoTarget(addr):
	case policy.IsPublic(addr), d.target.loopback, !addr.IsLoopback() && d.targetIsPrivate(ctx):
		return nil
	}
	return fmt.Errorf("%s leads to %s, where this target may not send Cordon; if that is meant, pin its name under network.resolve", host, addr)
}

func (d discovered) targetIsPrivate(ctx context.Context) bool {
	if pinned, ok := d.target.Network.Resolve[d.target.endpoint.Host.Name()]; ok {
		return !policy.IsPublic(pinned)
	}
	all, err := net.DefaultResolver.LookupNetIP(ctx, "ip", d.target.url.Hostname())
	return err == nil && !slices.ContainsFunc(all, policy.IsPublic)
}
