package peer

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

func TestOnlyGatewaysWithTheKeyHearEachOther(t *testing.T) {
	link := func(seed byte) *Link {
		k, err := NewLink(bytes.Repeat([]byte{seed}, 32))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(k.Close)
		return k
	}
	var heard atomic.Int32
	owner := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		heard.Add(1)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s %d %s", r.Host, r.URL, TakeHops(r), body)
	}))
	owner.Listener, owner.Config.ErrorLog = link(1).Listen(owner.Listener), log.New(io.Discard, "", 0)
	owner.Start()
	defer owner.Close()
	address := owner.Listener.Addr().String()
	send := func(k *Link, hops int) (string, error) {
		w := httptest.NewRecorder()
		err := k.Forward(w, httptest.NewRequest("POST", "http://front.test/a?b=;c", strings.NewReader("body")), address, hops)
		return w.Body.String(), err
	}

	if _, err := send(link(2), 0); !errors.Is(err, ErrNotSent) {
		t.Errorf("with another key: %v", err)
	} else if _, err := send(link(1), maxHops); !errors.Is(err, ErrNotSent) {
		t.Errorf("in a circle: %v", err)
	}
	for _, certificates := range [][]tls.Certificate{nil, link(2).config.Certificates} { // a client that does not check the server
		stranger := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates}}}
		if response, err := stranger.Get("https://" + address); err == nil {
			response.Body.Close()
		}
	}
	if heard.Load() != 0 {
		t.Error("a stranger was heard")
	}
	if got, err := send(link(1), 1); err != nil || got != "front.test /a?b=;c 2 body" {
		t.Errorf("%q, %v", got, err)
	}
}
