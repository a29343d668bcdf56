package target

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func TestAServerCannotSendCordonNearer(t *testing.T) {
	var arrived atomic.Int64
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Add(1) }))
	defer plain.Close()
	secure := strings.Replace(plain.URL, "http:", "https:", 1)
	network := &contract.Network{Resolve: map[string]netip.Addr{"far.test": netip.MustParseAddr("10.0.0.1")}} // which is never dialled
	for _, c := range [][3]string{
		{"https://far.test/mcp", plain.URL, "not a plain https URL"},
		{"https://far.test/mcp", secure, "may not send Cordon"},
		{"https://far.test/mcp", strings.Replace(secure, "127.0.0.1", "localhost", 1), "may not send Cordon"},
		{"http://localhost:1/mcp", plain.URL, ""},
	} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, c[1], nil)
		response, err := Discovered(&contract.Target{URL: c[0]}, Options{Network: network}).RoundTrip(request)
		if err == nil {
			_ = response.Body.Close()
		}
		if (err == nil) != (c[2] == "") || err != nil && !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q: %v", c, err)
		}
	}
	if arrived.Load() != 1 {
		t.Errorf("%d requests arrived", arrived.Load())
	}
}

type renewing struct{}

func (renewing) Token(_ context.Context, rejected string) (string, error) { return rejected + "t", nil }
func (renewing) Needed(why string) error                                  { return errors.New(why) }

func TestOnlyAReadIsSentAgainWithANewToken(t *testing.T) {
	for repeatable, want := range map[bool]int64{true: 2, false: 1} {
		var arrived atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			arrived.Add(1)
			if body, _ := io.ReadAll(r.Body); r.Header.Get("Authorization") != "Bearer tt" || string(body) != "call" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}))
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, strings.NewReader("call"))
		w := newWeb(base{&contract.Target{URL: server.URL}, Options{Network: &contract.Network{}, SignIn: renewing{}}})
		response, _, err := w.sendSignedIn(request, repeatable, nil)
		if err == nil {
			_ = response.Body.Close()
		}
		if _, unsent := errors.AsType[*NotSent](err); unsent == repeatable || arrived.Load() != want {
			t.Errorf("repeatable %v: %d arrived, %v", repeatable, arrived.Load(), err)
		}
		server.Close()
	}
}
