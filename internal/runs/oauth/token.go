package oauth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	requestTimeout = 30 * time.Second
	maxAnswer      = 1 << 20
	// A shorter token could not be concealed.
	minToken, maxToken = 6, 16 << 10
)

// A client is Cordon as an authorisation server knows it.
type client struct {
	ID     string `json:"client_id"`
	Secret string `json:"client_secret,omitempty"`
	Method string `json:"token_endpoint_auth_method,omitempty"`
}

// A serverError is an answer other than success. It keeps none of the server's own words, which may quote a token.
type serverError struct {
	host, code string
	status     int
}

func (e *serverError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%s answered %d %s", e.host, e.status, e.code))
}

// final reports whether asking again is of no use.
func (e *serverError) final() bool {
	return e.status == http.StatusBadRequest && e.code != "temporarily_unavailable" || e.status == http.StatusUnauthorized || e.code == "invalid_grant"
}

// knownCode returns an error code only if a standard defines it.
func knownCode(code string) string {
	const known = "invalid_request invalid_client invalid_grant unauthorized_client unsupported_grant_type invalid_scope invalid_target access_denied " +
		"unsupported_response_type server_error temporarily_unavailable invalid_redirect_uri invalid_client_metadata unsupported_token_type"
	if slices.Contains(strings.Fields(known), code) {
		return code
	}
	return ""
}

// fetch makes one request, and reads its answer as JSON unless into is nil.
func (a *Account) fetch(ctx context.Context, method, address string, header http.Header, body string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	if err != nil {
		return errors.New("the server names an address that is not a URL")
	}
	request.Header = header
	header.Set("Accept", "application/json")
	response, err := a.transport.RoundTrip(request)
	if err != nil {
		return withoutQuotes(request.URL.Host, err)
	}
	defer response.Body.Close()
	answer := json.NewDecoder(io.LimitReader(response.Body, maxAnswer))
	if response.StatusCode/100 != 2 {
		var said struct{ Error string }
		_ = answer.Decode(&said) // the status says enough
		return &serverError{request.URL.Host, knownCode(said.Error), response.StatusCode}
	} else if into != nil && answer.Decode(into) != nil {
		return fmt.Errorf("%s did not answer with the expected JSON, of up to 1 MiB", request.URL.Host)
	}
	return nil
}

// withoutQuotes cuts an error where net/http starts to quote a malformed answer.
func withoutQuotes(host string, err error) error {
	text, _, _ := strings.Cut(err.Error(), `"`)
	return fmt.Errorf("reach %s: %s", host, strings.TrimSpace(text))
}

// post sends a form as the client.
func (a *Account) post(ctx context.Context, c client, address string, form url.Values, into any) error {
	as := http.Request{Header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}}
	switch {
	case c.Secret == "" || c.Method == "none":
		form.Set("client_id", c.ID)
	case c.Method == "client_secret_post":
		form.Set("client_id", c.ID)
		form.Set("client_secret", c.Secret)
	default:
		as.SetBasicAuth(url.QueryEscape(c.ID), url.QueryEscape(c.Secret))
	}
	return a.fetch(ctx, http.MethodPost, address, as.Header, form.Encode(), into)
}

// obtain puts new tokens in r. Package oauth2 is not used, as it cannot name the resource in a refresh.
func (a *Account) obtain(ctx context.Context, r *record, grant url.Values) error {
	var answer struct {
		Access   string      `json:"access_token"`
		Refresh  string      `json:"refresh_token"`
		Type     string      `json:"token_type"`
		Lifetime json.Number `json:"expires_in"`
	}
	grant.Set("resource", r.Resource)
	asked := time.Now()
	if err := a.post(ctx, r.Client, r.TokenEndpoint, grant, &answer); err != nil {
		return err
	}
	a.conceal(answer.Access, answer.Refresh)
	unfit := func(c rune) bool { return c <= ' ' || c > '~' }
	if len(answer.Access) < minToken || len(answer.Access) > maxToken || len(answer.Refresh) > maxToken ||
		strings.ContainsFunc(answer.Access, unfit) || !strings.EqualFold(cmp.Or(answer.Type, "bearer"), "bearer") {
		return errors.New("the authorisation server gave no bearer token of 6 bytes to 16 KiB")
	}
	r.Access, r.Refresh, r.Expires, r.RenewAt = answer.Access, cmp.Or(answer.Refresh, r.Refresh), time.Time{}, time.Time{}
	if seconds, err := answer.Lifetime.Float64(); err == nil && seconds > 0 {
		lifetime := time.Duration(min(seconds, 1<<31) * float64(time.Second))
		r.Expires = asked.Add(lifetime)
		r.RenewAt = r.Expires.Add(-min(renewMargin, lifetime/2))
	}
	return nil
}

func (a *Account) revoke(ctx context.Context, r *record) (err error) {
	if r.RevocationEndpoint == "" {
		return errors.New("the authorisation server offers no revocation")
	}
	for _, token := range [][2]string{{"refresh_token", r.Refresh}, {"access_token", r.Access}} {
		if token[1] != "" {
			err = cmp.Or(err, a.post(ctx, r.Client, r.RevocationEndpoint, url.Values{"token_type_hint": {token[0]}, "token": {token[1]}}, nil))
		}
	}
	return err
}
