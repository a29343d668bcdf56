//go:build linux

package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestSlackIsToldOnceOfEachWait(t *testing.T) {
	u := newUser(t)
	var mu sync.Mutex
	var posts []string
	var limited time.Time
	chat := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		if limited.IsZero() {
			limited = time.Now()
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		} else if time.Since(limited) < time.Second || r.URL.Path != "/hush" {
			t.Errorf("it posted to %s, %v after the 429", r.URL, time.Since(limited))
		}
		posts = append(posts, string(body))
	}))
	defer chat.Close()
	u.write("../slack.url", chat.URL+"/hush\n")
	contract, who := u.shop().contract(), u.grantee()
	g, twin := u.serving(contract, "--slack-webhook", "../slack.url"), u.serving(contract, "--slack-webhook", "../slack.url")
	for i, key := range []string{"a", "b"} {
		id := u.proposes(g, who, refundOf(key, "private-order", 900), waits).ID
		var got []string
		u.eventually("a post", func() bool {
			mu.Lock()
			defer mu.Unlock()
			got = posts
			return len(got) > i
		})
		if len(got) != i+1 || !strings.Contains(got[i], "/console/approvals/"+id+"|") || !strings.Contains(got[i], "tool: refund") || strings.Contains(got[i], "private-order") {
			t.Fatalf("the chat got %q", got)
		}
		u.cordon("deny", id).exits(0)
	}
	if said := g.said() + twin.said(); strings.Contains(said, "hush") || !strings.Contains(said, "HTTP status 429") {
		t.Errorf("the gateways said %s", said)
	}
	if r := u.cordon("serve", "-c", "gate.yaml", "--slack-webhook", chat.URL+"/hush").exits(2).says("takes a file"); strings.Contains(r.stderr, "hush") {
		t.Error(r)
	}
}
