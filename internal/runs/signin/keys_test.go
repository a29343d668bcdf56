package signin

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

func setWith(id string) string {
	public, _, _ := ed25519.GenerateKey(nil)
	key, _ := json.Marshal(jose.JSONWebKey{Key: public, KeyID: id})
	return fmt.Sprintf(`{"keys": [{"kty": "new"}, {"kty": "oct", "kid": "shared", "k": "AAAA"}, %s]}`, key)
}

func TestKeysRotateAndAreFetchedSparingly(t *testing.T) {
	var served atomic.Value
	var fetches, faults atomic.Int32
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		fmt.Fprint(w, served.Load())
	}))
	defer far.Close()
	s := &keySet{keySource: keySource{url: far.URL}, tell: func(string) { faults.Add(1) }}
	after := func(d time.Duration, id, want string) {
		t.Helper()
		s.mu.Lock()
		s.fetched, s.tried = s.fetched.Add(-d), s.tried.Add(-d)
		s.mu.Unlock()
		keys, err := s.get(id)
		s.mu.Lock()
		done := s.fetching
		s.mu.Unlock()
		if done != nil {
			<-done
		}
		if got := fmt.Sprintf("%d keys, %d fetches, failed %t", len(keys), fetches.Load(), err != nil); got != want {
			t.Errorf("%s: got %s, want %s", id, got, want)
		}
	}
	served.Store(setWith("a"))
	after(0, "a", "1 keys, 1 fetches, failed false")
	after(0, "shared", "0 keys, 1 fetches, failed false")
	served.Store(setWith("b"))
	after(0, "b", "0 keys, 1 fetches, failed false")
	after(fetchRest, "b", "1 keys, 2 fetches, failed false")
	after(0, "a", "0 keys, 2 fetches, failed false")
	served.Store(setWith("c"))
	after(keysFresh, "b", "1 keys, 3 fetches, failed false")
	after(0, "b", "0 keys, 3 fetches, failed false")
	served.Store(setWith("c") + strings.Repeat(" ", maxDocument))
	after(keysFresh, "c", "1 keys, 4 fetches, failed false")
	after(keysUsable, "c", "0 keys, 5 fetches, failed true")
	if faults.Load() != 1 {
		t.Errorf("one fault was told %d times", faults.Load())
	}
}

func TestDiscoveryIsHeldToItsIssuer(t *testing.T) {
	far := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := strings.Split(r.URL.Path, "/")[1]; name {
		case "keys":
			fmt.Fprint(w, setWith("a"))
		case "moved":
			http.Redirect(w, r, "/good", http.StatusFound)
		case "file":
			fmt.Fprintf(w, `{"issuer": "http://%s/file", "jwks_uri": "file:///keys"}`, r.Host)
		default:
			fmt.Fprintf(w, `{"issuer": "http://%s/good", "jwks_uri": "http://%[1]s/keys"}`, r.Host)
		}
	}))
	defer far.Close()
	for name, want := range map[string]string{"good": "<nil>", "other": "is that of the issuer", "moved": "302", "file": "no https URL"} {
		if keys, err := (keySource{issuer: far.URL + "/" + name}).load(); !strings.Contains(fmt.Sprint(err), want) || (len(keys) == 1) != (name == "good") {
			t.Errorf("%s: %d keys, %v", name, len(keys), err)
		}
	}
}
