package oauth

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A mock is an MCP server that is its own authorisation server. says overrides the fields of its answers.
type mock struct {
	*httptest.Server
	account *Account
	issued  atomic.Int64
	status  atomic.Int64 // of its token endpoint, if not zero
}

func newMock(t *testing.T, says map[string]any) *mock {
	m := new(mock)
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := map[string]any{
			"resource": m.URL + "/mcp", "authorization_servers": []string{m.URL}, "issuer": m.URL, "code_challenge_methods_supported": []string{"S256"},
			"authorization_endpoint": m.URL + "/authorize", "token_endpoint": m.URL + "/token", "registration_endpoint": m.URL + "/register", "client_id": "c",
		}
		if status := m.status.Load(); r.URL.Path == "/token" && (status != 0 || r.FormValue("resource") != m.URL+"/mcp") {
			w.WriteHeader(max(int(status), http.StatusBadRequest))
			answer["error"] = r.FormValue("refresh_token")
		} else if r.URL.Path == "/token" {
			n := m.issued.Add(1)
			answer["access_token"], answer["refresh_token"] = fmt.Sprint("access-", n), fmt.Sprint("refresh-", n)
		}
		maps.Copy(answer, says)
		_ = json.NewEncoder(w).Encode(answer)
	}))
	t.Cleanup(m.Close)
	m.account = New(t.TempDir(), "", &contract.Target{Name: "notes", URL: m.URL + "/mcp", OAuth: &contract.OAuth{}}, m.Client().Transport, func(...string) {})
	return m
}

// login plays a browser that first comes back with the wrong state.
func (m *mock) login(t *testing.T, answer string) error {
	var browser sync.WaitGroup
	defer browser.Wait()
	return m.account.Login(t.Context(), "", func(address string) {
		u, _ := url.Parse(address)
		browser.Go(func() {
			for _, query := range []string{"state=other&error=access_denied", "state=" + u.Query().Get("state") + "&" + answer} {
				request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, u.Query().Get("redirect_uri")+"?"+query, nil)
				if response, err := m.Client().Do(request); err == nil {
					_ = response.Body.Close()
				}
			}
		})
	})
}

func TestLoginRefuses(t *testing.T) {
	for want, c := range map[string]struct {
		says   map[string]any
		answer string
	}{
		"for another resource":       {says: map[string]any{"resource": "https://other.test/mcp"}},
		"for another issuer":         {says: map[string]any{"issuer": "https://other.test"}},
		"does not offer PKCE":        {says: map[string]any{"code_challenge_methods_supported": []string{"plain"}}},
		"set oauth.client_id":        {says: map[string]any{"registration_endpoint": ""}},
		"the sign-in page":           {says: map[string]any{"authorization_endpoint": "file:///none"}},
		"not from the authorisation": {answer: "code=c&iss=https://other.test"},
		"refused: access_denied":     {answer: "error=access_denied"},
	} {
		m := newMock(t, c.says)
		if err := m.login(t, c.answer); err == nil || !strings.Contains(err.Error(), want) || m.issued.Load() != 0 {
			t.Errorf("want %q and no token: %v", want, err)
		}
	}
}

func TestOneRenewalServesAll(t *testing.T) {
	m := newMock(t, nil)
	if err := m.login(t, "code=c"); err != nil {
		t.Fatal(err)
	}
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if token, err := m.account.Token(t.Context(), "access-1"); token != "access-2" {
				t.Errorf("got %q, %v", token, err)
			}
		})
	}
	callers.Wait()
	if _, err := m.account.Token(t.Context(), "access-2"); err == nil || m.issued.Load() != 2 {
		t.Errorf("a second rejection at once gave %v, after %d tokens", err, m.issued.Load())
	}
}

func TestOnlyARefusalEndsTheSignIn(t *testing.T) {
	for status, kept := range map[int64]string{http.StatusBadRequest: "", http.StatusServiceUnavailable: "refresh-1"} {
		m := newMock(t, nil)
		if err := m.login(t, "code=c"); err != nil {
			t.Fatal(err)
		}
		m.status.Store(status)
		_, err := m.account.Token(t.Context(), "access-1")
		said := fmt.Sprint(err)
		if r, _ := m.account.load(); err == nil || r.Refresh != kept || strings.Contains(said, "refresh-1") || strings.Contains(said, "cordon tools --login notes") != (kept == "") {
			t.Errorf("after %d: %v", status, err)
		}
	}
}
