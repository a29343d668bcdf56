package stripe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon-run/cordon/adapter"
)

const (
	documented = `{"id": "pi_12345678", "object": "payment_intent", "amount": 2000, "amount_capturable": 1, "amount_details": {"tip": {}},
		"amount_received": 2, "client_secret": "hush", "created": 1680800504, "currency": "usd", "customer": null, "livemode": false,
		"metadata": {"name": "Ann"}, "status": "requires_payment_method"}`
	kept = `{"id":"pi_12345678","object":"payment_intent","livemode":false,"amount":2000,"amount_capturable":1,"amount_received":2,` +
		`"currency":"usd","status":"requires_payment_method","created":1680800504}`
	retrieve, list = "retrieve_payment_intent", "list_payment_intents"
	one            = `{"id": "pi_12345678"}`
)

func page(items ...string) string {
	return `{"object": "list", "url": "/v1/payment_intents", "has_more": false, "data": [` + strings.Join(items, ",") + `]}`
}

func mock(t *testing.T, status int, body string) (*reader, *atomic.Int64) {
	var requests atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if r.Method != http.MethodGet || r.Header.Get("Authorization") != "Bearer made-up" {
			t.Errorf("got %s %v", r.Method, r.Header)
		} else if status == 0 {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Location", "/v1/payment_intents/pi_elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	a, err := New(server.URL, "made-up")
	if err != nil {
		t.Fatal(err)
	}
	r := a.(*reader)
	r.client.Transport = server.Client().Transport
	return r, &requests
}

func call(t *testing.T, r *reader, tool, args string) string {
	result, err := r.Call(t.Context(), adapter.Call{Tool: tool, Args: []byte(args)})
	if errors.Is(err, adapter.ErrRefused) && result == nil {
		return err.Error()
	}
	text, _ := json.Marshal(result)
	return string(text)
}

func TestBounds(t *testing.T) {
	live := strings.Replace(documented, `"livemode": false`, `"livemode": true`, 1)
	for name, c := range map[string]struct {
		tool, args string
		status     int
		body, want string
		sent       int64
	}{
		"retrieve":           {retrieve, one, 200, documented, kept, 1},
		"list":               {list, `{}`, 200, page(documented), `{"object":"list","data":[` + kept + `]}`, 1},
		"live":               {retrieve, one, 200, live, "livemode", 1},
		"no livemode":        {retrieve, one, 200, strings.Replace(documented, "livemode", "other", 1), "livemode", 1},
		"one live in many":   {list, `{}`, 200, page(documented, live), "livemode", 1},
		"more than asked":    {list, `{"limit": 1}`, 200, page(documented, documented), "at most 1", 1},
		"another object":     {retrieve, `{"id": "pi_87654321"}`, 200, documented, "another object", 1},
		"another kind":       {retrieve, one, 200, strings.Replace(documented, "payment_intent", "charge", 1), "not a PaymentIntent", 1},
		"redirect":           {retrieve, one, 302, "", "HTTP 302", 1},
		"error":              {retrieve, one, 404, `{"error": {"code": "resource_missing", "message": "hush"}}`, "HTTP 404", 1},
		"too large":          {retrieve, one, 200, strings.Repeat(" ", maxReply) + documented, "1 MiB", 1},
		"limit above ten":    {list, `{"limit": 11}`, 200, page(), "not known", 0},
		"path in the id":     {retrieve, `{"id": "pi_12345678/cancel"}`, 200, documented, "not known", 0},
		"a tool that writes": {"create_refund", one, 200, documented, "not known", 0},
	} {
		r, requests := mock(t, c.status, c.body)
		if got := call(t, r, c.tool, c.args); !strings.Contains(got, c.want) || strings.Contains(got, "hush") || requests.Load() != c.sent {
			t.Errorf("%s: got %s after %d requests", name, got, requests.Load())
		}
	}
}

func TestTenRequestsAMinute(t *testing.T) {
	r, requests := mock(t, 200, documented)
	now := time.Now()
	r.now = func() time.Time { return now }
	for range 10 {
		call(t, r, retrieve, one)
	}
	now = now.Add(59 * time.Second)
	if got := call(t, r, retrieve, one); !strings.Contains(got, "a minute") || requests.Load() != 10 {
		t.Errorf("got %s after %d requests", got, requests.Load())
	}
	now = now.Add(time.Second)
	if call(t, r, retrieve, one) != kept {
		t.Error("it is still refused after a minute")
	}
}

func TestSilenceTimesOut(t *testing.T) {
	r, _ := mock(t, 0, "")
	r.client.Timeout /= 50
	if got := call(t, r, retrieve, one); !strings.Contains(got, "Timeout") || r.client.Timeout != 100*time.Millisecond {
		t.Errorf("got %s after %s", got, r.client.Timeout)
	}
}

func TestOnlyAnHTTPSOrigin(t *testing.T) {
	for _, origin := range []string{"", "http://stripe.test", "https://stripe.test/v1", "https://ann@stripe.test", "https://stripe.test?a"} {
		if _, err := New(origin, "made-up"); err == nil {
			t.Errorf("%q was taken", origin)
		}
	}
}
