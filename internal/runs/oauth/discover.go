package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// A resource is what an MCP server says of itself (RFC 9728).
type resource struct {
	Name    string   `json:"resource"`
	Issuers []string `json:"authorization_servers"`
	Scopes  []string `json:"scopes_supported"`
}

// A provider is what an authorisation server says of itself (RFC 8414).
type provider struct {
	Issuer      string   `json:"issuer"`
	Authorize   string   `json:"authorization_endpoint"`
	Token       string   `json:"token_endpoint"`
	Register    string   `json:"registration_endpoint"`
	Revoke      string   `json:"revocation_endpoint"`
	Scopes      []string `json:"scopes_supported"`
	Challenges  []string `json:"code_challenge_methods_supported"`
	AuthMethods []string `json:"token_endpoint_auth_methods_supported"`
	NamesItself bool     `json:"authorization_response_iss_parameter_supported"`
}

// Challenge asks an MCP server with no token. It reports whether that wants one, and returns the parameters of its demand.
func Challenge(ctx context.Context, transport http.RoundTripper, address string) (parameters map[string]string, wanted bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(`{"jsonrpc":"2.0","id":0,"method":"ping"}`))
	if err != nil {
		return nil, false, err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, false, withoutQuotes(request.URL.Host, err)
	}
	_ = response.Body.Close()
	parameters = map[string]string{}
	parameter := regexp.MustCompile(`([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]+))`)
	for _, m := range parameter.FindAllStringSubmatch(strings.Join(response.Header.Values("WWW-Authenticate"), ", "), -1) {
		parameters[strings.ToLower(m[1])] = m[2] + m[3]
	}
	return parameters, response.StatusCode == http.StatusUnauthorized, nil
}

// first returns the first of the documents that is there. It is nil if the server has none of them.
func first[T any](ctx context.Context, a *Account, addresses ...string) (_ *T, failure error) {
	for _, address := range slices.Compact(addresses) {
		document := new(T)
		err := a.fetch(ctx, http.MethodGet, address, http.Header{}, "", document)
		if err == nil {
			return document, nil
		} else if refusal, ok := errors.AsType[*serverError](err); !ok || refusal.status/100 != 4 {
			failure = cmp.Or(failure, err)
		}
	}
	return nil, failure
}

func originAndPath(address string) (origin, path string) {
	u, err := url.Parse(address)
	if err != nil {
		return "", ""
	}
	host := strings.TrimSuffix(u.Host, map[string]string{"https": ":443", "http": ":80"}[u.Scheme])
	return u.Scheme + "://" + strings.ToLower(host), strings.TrimSuffix(u.EscapedPath(), "/")
}

func (a *Account) discoverResource(ctx context.Context) (*resource, error) {
	demand, _, err := Challenge(ctx, a.transport, a.target.URL)
	if err != nil {
		return nil, err
	}
	const wellKnown = "/.well-known/oauth-protected-resource"
	origin, path := originAndPath(a.target.URL)
	addresses := []string{origin + wellKnown + path, origin + wellKnown}
	if named := demand["resource_metadata"]; named != "" {
		addresses = []string{named}
	}
	r, err := first[resource](ctx, a, addresses...)
	if err != nil {
		return nil, fmt.Errorf("read the server's metadata: %w", err)
	} else if r == nil { // as under revision 2025-03-26, where it is its own authorisation server
		r = &resource{Name: origin + path, Issuers: []string{cmp.Or(a.target.OAuth.Issuer, origin)}}
	}
	// Otherwise a server could have a token issued for another, and then receive it.
	if itsOrigin, itsPath := originAndPath(r.Name); itsOrigin != origin || !strings.HasPrefix(path+"/", itsPath+"/") {
		return nil, fmt.Errorf("the server's metadata is for another resource, %.200q", r.Name)
	}
	if scopes := strings.Fields(demand["scope"]); len(scopes) > 0 {
		r.Scopes = scopes
	}
	return r, nil
}

func sameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }

func (a *Account) discoverProvider(ctx context.Context, r *resource) (*provider, error) {
	wanted := a.target.OAuth.Issuer
	i := slices.IndexFunc(r.Issuers, func(issuer string) bool { return wanted == "" || sameIssuer(issuer, wanted) })
	if i < 0 {
		return nil, fmt.Errorf("the server names no authorisation server that oauth.issuer accepts: %.200q", r.Issuers[:min(len(r.Issuers), 5)])
	}
	const openID = "/.well-known/openid-configuration"
	origin, path := originAndPath(r.Issuers[i])
	p, err := first[provider](ctx, a, origin+"/.well-known/oauth-authorization-server"+path, origin+openID+path, origin+path+openID)
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the authorisation server's metadata: %w", err)
	case p == nil:
		return nil, fmt.Errorf("%.200q has no metadata of an authorisation server", r.Issuers[i])
	case !sameIssuer(p.Issuer, r.Issuers[i]):
		return nil, fmt.Errorf("the metadata of %.200q is for another issuer, %.200q", r.Issuers[i], p.Issuer)
	case !slices.Contains(p.Challenges, "S256"):
		return nil, errors.New("the authorisation server does not offer PKCE with S256")
	case p.Token == "" || p.Authorize == "":
		return nil, errors.New("the authorisation server's metadata lacks an endpoint")
	}
	// A browser will follow this one, so the transport's judgement of it is had first. The answer does not matter.
	err = a.fetch(ctx, http.MethodHead, p.Authorize, http.Header{}, "", nil)
	if _, answered := errors.AsType[*serverError](err); err != nil && !answered {
		return nil, fmt.Errorf("the sign-in page: %w", err)
	}
	return p, nil
}
