package e2b

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/frontend/peer"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/fleet"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
)

const (
	idHeader   = "E2b-Sandbox-Id"
	portHeader = "E2b-Sandbox-Port"
	// trafficName is the query parameter by which a browser brings a traffic token, and the cookie that then keeps it.
	trafficName = "e2b-traffic-access-token"
)

func hostname(host string) string { return strings.ToLower((&url.URL{Host: host}).Hostname()) }

// address finds the sandbox and the port that a request is for, by its host's name or else its headers. An invalid port is zero.
func (s *Service) address(r *http.Request) (id string, port uint16, ok bool) {
	number := strconv.Itoa(guest.Port)
	if label, under := strings.CutSuffix(hostname(r.Host), "."+hostname(s.Domain)); under {
		number, id, _ = strings.Cut(label, "-")
	}
	if _, err := strconv.Atoi(number); err != nil || id == "" { // such as api.DOMAIN
		id, number = r.Header.Get(idHeader), r.Header.Get(portHeader)
	}
	if number == "" {
		return id, guest.Port, id != ""
	}
	parsed, err := strconv.ParseUint(number, 10, 16)
	if err != nil {
		parsed = 0
	}
	return id, uint16(parsed), id != ""
}

// preview passes a request, or a WebSocket, to a server inside a sandbox.
func (x *Request) preview() error {
	if x.port == 0 {
		return invalid("the port must be from 1 to 65535")
	} else if x.r.Method == http.MethodGet && x.r.URL.Query().Has(trafficName) {
		return x.keepToken()
	}
	visitor, err := x.admitVisitor()
	if err != nil {
		return err
	}
	found := false
	err = x.Sandboxes.With(x.by, x.id, func(b *fleet.Sandbox) error {
		found = true
		if err := b.ReadyToVisit(x.r.Context(), x.by); err != nil {
			return err
		}
		return x.relay(b)
	})
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok && visitor && !found && refusal.Decision.Code == policy.NotFound {
		return gate.Refuse(policy.Forbidden, "a sandbox's ports need its traffic access token", "send it in the header "+trafficName+", or once in a query parameter of that name")
	}
	return err
}

// admitVisitor reports whether the request has no token.
func (x *Request) admitVisitor() (anybody bool, err error) {
	if token := x.r.Header.Get(trafficHeader); token != "" {
		return false, x.admitToken(forTraffic, token)
	}
	// A browser sends the cookie for any page, another sandbox's too.
	_, origin, _ := strings.Cut(x.r.Header.Get("Origin"), "://")
	site := x.r.Header.Get("Sec-Fetch-Site")
	foreign := x.r.Header.Get("Origin") != "" && !strings.EqualFold(origin, x.r.Host) ||
		strings.HasSuffix(site, "-site") && x.r.Header.Get("Sec-Fetch-Mode") != "navigate"
	for _, cookie := range x.r.CookiesNamed(trafficName) {
		if !foreign && x.admitToken(forTraffic, cookie.Value) == nil {
			return false, nil
		}
	}
	x.by = fleet.Visitor()
	return true, nil
}

// keepToken moves a token from the URL, where the sandbox's page could read it, into a cookie.
func (x *Request) keepToken() error {
	query := x.r.URL.Query()
	token := query.Get(trafficName)
	if err := x.admitToken(forTraffic, token); err != nil {
		return err
	}
	cookie := &http.Cookie{Name: trafficName, Value: token, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode}
	if x.r.TLS != nil || x.r.Header.Get("X-Forwarded-Proto") == "https" { // so that it also works in a frame
		cookie.Secure, cookie.SameSite, cookie.Partitioned = true, http.SameSiteNoneMode, true
	}
	http.SetCookie(x.w, cookie)
	query.Del(trafficName)
	next := url.URL{Path: "/" + strings.TrimLeft(x.r.URL.Path, `/\`), RawQuery: query.Encode()}
	x.w.Header().Set("Location", next.String())
	return x.reply(http.StatusSeeOther, nil)
}

// relay makes one connection for each request, so that each passes the gate.
func (x *Request) relay(b *fleet.Sandbox) (err error) {
	host := fmt.Sprintf("%d-%s.%s", x.port, x.id, x.Domain)
	if mask := b.Status().Settings.Network.MaskHost; mask != "" {
		host = strings.ReplaceAll(mask, "${PORT}", fmt.Sprint(x.port))
	} else if x.r.Header.Get(idHeader) == "" {
		host = x.r.Host
	}
	proxy := httputil.ReverseProxy{
		FlushInterval: -1, BufferPool: peer.Buffers, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
		Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return b.Visit(ctx, x.by, x.port)
		}},
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery, p.Out.Host = "http", "sandbox", p.In.URL.RawQuery, host
			withoutCredentials(p.Out)
			for _, name := range [...]string{"X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, ok := p.In.Header[name]; ok {
					p.Out.Header[name] = values
				}
			}
		},
	}
	proxy.ServeHTTP(x.w, x.r)
	if _, refused := errors.AsType[*gate.Refusal](err); err != nil && !refused {
		return gate.Refuse(policy.NotFound, fmt.Sprintf("no web server answers on port %d of the sandbox", x.port), "")
	}
	return err
}

// isOurs reports whether a header's value has one of Cordon's tokens, or one for a sandbox.
func isOurs(value string) bool {
	name, seal, _ := strings.Cut(value, ".")
	return strings.Contains(value, "cordon_") || len(name) == 2*sha256.Size && len(seal) == 2*sealSize
}

// withoutCredentials takes out of a request whatever is for Cordon. A client may send its key with every request.
func withoutCredentials(r *http.Request) {
	for _, name := range [...]string{trafficHeader, idHeader, portHeader} {
		r.Header.Del(name)
	}
	for _, name := range [...]string{keyHeader, accessHeader, "Authorization"} { // the server inside may have its own use for these
		if slices.ContainsFunc(r.Header[name], isOurs) {
			r.Header.Del(name)
		}
	}
	var kept []string
	for _, line := range r.Header["Cookie"] {
		for cookie := range strings.SplitSeq(line, ";") {
			if cookie := strings.TrimSpace(cookie); !strings.HasPrefix(cookie, trafficName+"=") {
				kept = append(kept, cookie)
			}
		}
	}
	r.Header.Del("Cookie")
	if len(kept) > 0 {
		r.Header.Set("Cookie", strings.Join(kept, "; "))
	}
}
