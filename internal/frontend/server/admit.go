package server

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/time/rate"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// screen refuses what a web page could have had a browser send.
func (x *exchange) screen() error {
	size := len(x.r.RequestURI)
	for name, values := range x.r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	_, origin, _ := strings.Cut(x.r.Header.Get("Origin"), "://")
	switch site := x.r.Header.Get("Sec-Fetch-Site"); {
	case size > maxHeaders:
		return malformed(http.StatusRequestHeaderFieldsTooLarge, "the headers are over the limit of %d KiB", maxHeaders>>10)
	case !x.AnyHost && rebindable(x.r.Host):
		return gate.Refuse(policy.Forbidden, "the Host header is not localhost or an IP address", "use the URL that Cordon gave")
	case x.r.Header.Get("Origin") != "" && !strings.EqualFold(origin, x.r.Host), site == "cross-site", site == "same-site":
		return gate.Refuse(policy.Forbidden, "the request comes from a web page of another origin", "")
	}
	return nil
}

// rebindable reports whether somebody's DNS could point host at this listener.
func rebindable(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	_, err := netip.ParseAddr(name)
	return err != nil && !strings.EqualFold(name, "localhost")
}

type tokens struct {
	suspect sync.Mutex // held while a token from an address that keeps failing is looked up

	mu       sync.Mutex               // guards the rest
	agents   map[string]store.Token   // these never change; the gate knows whether the run is over
	failures map[string]*rate.Limiter // by address
}

func (x *exchange) authenticate() (store.Token, error) {
	if x.only != nil {
		return x.authenticateInside()
	}
	name, err := x.tokenName(x.bearer())
	if err != nil {
		return store.Token{}, err
	}
	return x.authenticateName(name)
}

// authenticateName never turns a good token away for the failures of others: on
// loopback all share an address, and an agent could lock out whoever would stop it.
func (x *exchange) authenticateName(name string) (store.Token, error) {
	t := &x.tokens
	address, _, _ := net.SplitHostPort(x.r.RemoteAddr)
	t.mu.Lock()
	token, known := t.agents[name]
	failures := t.failures[address]
	t.mu.Unlock()
	if known {
		return token, nil
	} else if failures != nil && failures.Tokens() < 1 {
		t.suspect.Lock()
		defer t.suspect.Unlock()
	}
	token, err := operator.Lookup(x.gateway.Store, name)
	if err != nil {
		return token, x.countFailure(err)
	} else if token.Role == store.Agent && token.Expires.IsZero() {
		t.mu.Lock()
		defer t.mu.Unlock()
		remember(&t.agents, name, token)
	}
	return token, nil
}

// countFailure returns err, or the refusal of an address whose tokens have been refused too often.
func (x *exchange) countFailure(err error) error {
	if _, refused := errors.AsType[*gate.Refusal](err); !refused {
		return err
	}
	t := &x.tokens
	address, _, _ := net.SplitHostPort(x.r.RemoteAddr)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.failures[address] == nil {
		remember(&t.failures, address, rate.NewLimiter(failureRate, failureBurst))
	}
	if !t.failures[address].Allow() {
		return tooMuch("too many requests from this address had no valid token")
	}
	return err
}

// authenticateInside takes a request for the sandbox's own run, unless it has the token of a child of that.
func (x *exchange) authenticateInside() (store.Token, error) {
	if !strings.HasPrefix(x.bearer(), "cordon_") { // some clients must send something
		return store.Token{Role: store.Agent, Run: x.only.Run}, nil
	}
	token, err := operator.Authenticate(x.gateway.Store, x.bearer())
	covered := false
	if err == nil && token.Role == store.Agent {
		covered, err = x.only.Covers(token.Run)
	}
	if _, refused := errors.AsType[*gate.Refusal](err); refused || err == nil && !covered {
		return store.Token{}, gate.Refuse(policy.Unauthenticated, "the token is not that of a run which this one delegated", "leave it out")
	}
	return token, err
}

func (x *exchange) bearer() string {
	scheme, token, _ := strings.Cut(x.r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") || len(x.r.Header["Authorization"]) > 1 {
		return ""
	}
	return strings.TrimSpace(token)
}

// remember starts afresh when the map is full.
func remember[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil || len(*m) >= maxRemembered {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
