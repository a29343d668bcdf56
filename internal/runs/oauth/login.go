package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
)

const (
	loginTimeout = 10 * time.Minute
	callbackPath = "/callback"
)

// Login has a person sign in at the address that show is given, and stores the tokens.
// clientSecret is that of a client that was registered beforehand, if it has one.
func (a *Account) Login(ctx context.Context, clientSecret string, show func(address string)) error {
	settings := a.target.OAuth
	if clientSecret != "" && (settings.ClientID == "" || settings.Issuer == "") {
		return errors.New("a client secret needs oauth.client_id, and oauth.issuer so that the server cannot choose who receives it")
	}
	resource, err := a.discoverResource(ctx)
	if err != nil {
		return err
	}
	p, err := a.discoverProvider(ctx, resource)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", settings.Port))
	if err != nil {
		return fmt.Errorf("wait for the browser: %w", err)
	}
	defer listener.Close()
	redirect, scopes := "http://"+listener.Addr().String()+callbackPath, a.scopes(resource, p)
	r := &record{Resource: resource.Name, TokenEndpoint: p.Token, RevocationEndpoint: p.Revoke}
	if r.Client, err = a.identify(ctx, p, redirect, clientSecret); err != nil {
		return err
	}
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("resource", r.Resource)}
	if slices.Contains(scopes, "offline_access") { // which OpenID Connect ignores otherwise
		options = append(options, oauth2.SetAuthURLParam("prompt", "consent"))
	}
	config := oauth2.Config{ClientID: r.Client.ID, RedirectURL: redirect, Scopes: scopes, Endpoint: oauth2.Endpoint{AuthURL: p.Authorize}}
	show(config.AuthCodeURL(state, options...))
	code, err := awaitCode(ctx, listener, state, p)
	if err != nil {
		return err
	}
	err = a.obtain(ctx, r, url.Values{"grant_type": {"authorization_code"}, "code": {code}, "redirect_uri": {redirect}, "code_verifier": {verifier}})
	if err != nil {
		return fmt.Errorf("redeem the sign-in: %w", err)
	}
	unlock, err := a.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return a.save(r)
}

// scopes asks for a refresh token too, where that takes a scope. Alone it would displace the server's default scopes.
func (a *Account) scopes(r *resource, p *provider) []string {
	scopes := a.target.OAuth.Scopes
	if len(scopes) == 0 {
		scopes = r.Scopes
	}
	if len(scopes) > 0 && slices.Contains(p.Scopes, "offline_access") && !slices.Contains(scopes, "offline_access") {
		return append(slices.Clone(scopes), "offline_access")
	}
	return scopes
}

// identify returns the contract's client, or else registers one (RFC 7591).
func (a *Account) identify(ctx context.Context, p *provider, redirect, secret string) (c client, err error) {
	offers := func(method string) bool { return slices.Contains(p.AuthMethods, method) }
	method := "client_secret_basic"
	if !offers(method) && offers("client_secret_post") {
		method = "client_secret_post"
	}
	if id := a.target.OAuth.ClientID; id != "" {
		return client{id, secret, method}, nil
	} else if p.Register == "" {
		return c, errors.New("the authorisation server registers no clients by itself; register one, and set oauth.client_id")
	}
	if offers("none") || len(p.AuthMethods) == 0 {
		method = "none"
	}
	body, _ := json.Marshal(map[string]any{
		"client_name": "Cordon", "application_type": "native", "redirect_uris": []string{redirect}, "token_endpoint_auth_method": method,
		"grant_types": []string{"authorization_code", "refresh_token"}, "response_types": []string{"code"},
	})
	if err := a.fetch(ctx, http.MethodPost, p.Register, http.Header{"Content-Type": {"application/json"}}, string(body), &c); err != nil {
		return c, fmt.Errorf("register a client: %w; or register one yourself, and set oauth.client_id", err)
	} else if c.ID == "" {
		return c, errors.New("the authorisation server registered no client")
	}
	return c, nil
}

// awaitCode serves the redirect. A request without the right state changes nothing, as any page can send one.
func awaitCode(ctx context.Context, listener net.Listener, state string, p *provider) (string, error) {
	answers := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: requestTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if r.URL.Path != callbackPath || subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(state)) != 1 {
			http.Error(w, "This is not the sign-in that Cordon is waiting for.", http.StatusBadRequest)
			return
		}
		w.Header().Set("Cache-Control", "no-store")
		fmt.Fprintln(w, "Cordon has the answer. Close this page, and see the terminal for the result.")
		select {
		case answers <- query:
		default:
		}
	})}
	go func() { _ = server.Serve(listener) }()
	defer func() {
		ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = server.Shutdown(ending) // it lets the page be sent
	}()
	select {
	case <-ctx.Done():
		return "", errors.New("the sign-in was interrupted")
	case <-time.After(loginTimeout):
		return "", errors.New("nobody signed in within ten minutes")
	case query := <-answers:
		if (p.NamesItself || query.Has("iss")) && query.Get("iss") != p.Issuer { // RFC 9207
			return "", errors.New("the answer is not from the authorisation server that was asked")
		} else if query.Get("code") == "" {
			return "", fmt.Errorf("the sign-in was refused: %s", cmp.Or(knownCode(strings.TrimSpace(query.Get("error"))), "no reason was given"))
		}
		return query.Get("code"), nil
	}
}
