// Package secret holds a run's credentials, and puts them in the requests that may carry them.
//
// A workload has only placeholders. The package assumes that its caller sends a
// request to the endpoint that was judged, and nowhere else. It cannot stop a
// bound host from doing what the credential allows, or from disclosing it.
package secret

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/standin"
)

// ProxyName stands for the company proxy's credential where a secret has its name.
const ProxyName = "network.proxy"

// Options says where sources are looked for.
type Options struct {
	Env  []string // the supervisor's
	Home string
	// Writable lists what a workload can write, now or by an apply.
	Writable []string
	// Seed is what placeholders are made from, so that a run which goes on from another has the same ones. Zero means a new one.
	Seed standin.Key
	// Now is the clock. Nil means the real one.
	Now func() time.Time
}

func (o Options) getenv(name string) string {
	for _, entry := range slices.Backward(o.Env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// An Error says that a secret has no value. It holds nothing that a source gave.
type Error struct{ Msg, Hint string }

func (e *Error) Error() string { return e.Msg }

// A Set is the secrets of one run. It is safe for concurrent use.
type Set struct {
	options   Options
	secrets   []bound
	sources   []*source
	proxy     *source
	signIns   *source // only its history is used
	transport atomic.Pointer[http.RoundTripper]
	closed    atomic.Bool

	learning sync.Mutex // guards each source's history and unbound, and orders the stores below
	unbound  map[string]*redact.Redactor
	redactor atomic.Pointer[redact.Redactor]
	forLogs  atomic.Pointer[redact.Redactor]
	basic    atomic.Pointer[basicRedactor]
}

// bound is a secret with its source. Secrets that name one source share it, and its placeholder.
type bound struct {
	contract.Secret
	*source
}

// Open resolves every source. With an error it still returns a Set, which
// serves only to conceal the values that were found.
func Open(ctx context.Context, c *contract.Contract, o Options) (*Set, error) {
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.Seed == (standin.Key{}) {
		o.Seed = standin.NewKey()
	}
	s := &Set{options: o, unbound: map[string]*redact.Redactor{}}
	for _, secret := range c.Secrets {
		s.secrets = append(s.secrets, bound{secret, s.sourceFor(secret)})
	}
	if from := c.Network.ProxyAuth; from != nil {
		s.proxy = s.addSource(contract.Secret{Name: ProxyName, From: *from})
	}
	var failures []error
	for _, src := range s.sources {
		_, err := src.get(ctx)
		failures = append(failures, err)
	}
	if slices.ContainsFunc(c.Targets, func(t *contract.Target) bool { return t.OAuth != nil }) {
		s.signIns = s.addSource(contract.Secret{Name: "oauth"})
	}
	return s, errors.Join(failures...)
}

// HoldTokens has the tokens of a target's sign-in concealed from now on. No placeholder leads to them.
func (s *Set) HoldTokens(tokens ...string) {
	for _, token := range tokens {
		s.learn(s.signIns, companion(token))
	}
}

func (s *Set) sourceFor(secret contract.Secret) *source {
	for _, src := range s.sources {
		if src.from == secret.From {
			src.keep = min(src.keep, cmp.Or(secret.Refresh, defaultRefresh))
			return src
		}
	}
	return s.addSource(secret)
}

func (s *Set) addSource(secret contract.Secret) *source {
	src := &source{set: s, name: secret.Name, from: secret.From, keep: cmp.Or(secret.Refresh, defaultRefresh), turn: make(chan struct{}, 1)}
	s.sources = append(s.sources, src)
	return src
}

// Close waits for a login that is being refreshed, whose new tokens would
// otherwise be lost. No source is read afterwards; concealing goes on.
func (s *Set) Close() {
	s.closed.Store(true)
	for _, src := range s.sources {
		if src.from.Kind == contract.FromLogin {
			src.turn <- struct{}{}
			<-src.turn
		}
	}
}

// Format prints no value.
func (s *Set) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "secrets") }

// UseTransport names the only way by which logins are refreshed.
func (s *Set) UseTransport(t http.RoundTripper) { s.transport.Store(&t) }

// Bound reports whether any secret may be sent to e.
func (s *Set) Bound(e policy.Endpoint) bool {
	return slices.ContainsFunc(s.secrets, func(b bound) bool { return b.binds(e) })
}

func (b *bound) binds(e policy.Endpoint) bool {
	return e.Protocol == contract.TCP && b.Binds(e.Host, e.Port)
}

// Placeholders returns what stands for each secret, by its name.
func (s *Set) Placeholders() map[string]string {
	all := make(map[string]string, len(s.secrets))
	for _, b := range s.secrets {
		all[b.Name] = b.placeholder
	}
	return all
}

// StandIns returns the login files that a workload gets, by their path from the home folder.
func (s *Set) StandIns() map[string]string {
	all := map[string]string{}
	for _, b := range s.secrets {
		if b.standIn != "" {
			all[b.login.standInPath] = b.standIn
		}
	}
	return all
}

// ProxyAuthorization returns the header value for the company proxy, or "" if it needs none.
func (s *Set) ProxyAuthorization(ctx context.Context) (string, error) {
	if s.proxy == nil {
		return "", nil
	}
	v, err := s.proxy.get(ctx)
	if err != nil {
		return "", err
	}
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(v.reveal())), nil
}

// Rejected has these secrets resolved again at their next use, at most once a second.
func (s *Set) Rejected(names []string) {
	for _, b := range s.secrets {
		if slices.Contains(names, b.Name) {
			b.reject()
		}
	}
	if s.proxy != nil && slices.Contains(names, ProxyName) {
		s.proxy.reject()
	}
}

// Redactor covers every value held so far. It is nil if there is none.
func (s *Set) Redactor() *redact.Redactor { return s.redactor.Load() }

// Redactors returns one for each secret alone, by its name. They tell apart secrets that have one value, which Redactor does not.
func (s *Set) Redactors() map[string]*redact.Redactor {
	s.learning.Lock()
	defer s.learning.Unlock()
	all, secrets := map[string]*redact.Redactor{}, s.secrets
	if s.proxy != nil {
		secrets = append(slices.Clip(secrets), bound{contract.Secret{Name: ProxyName}, s.proxy})
	}
	for _, b := range secrets {
		recent, old := s.pairs(func(v value) bool { return slices.ContainsFunc(b.history, v.equal) })
		all[b.Name] = redact.New(recent...).With(old...)
	}
	return all
}

// Conceal redacts text for a log or a message. It also finds a value in lower
// case, as it is once it has been part of a host name.
func (s *Set) Conceal(text string) string { return s.forLogs.Load().String(text) }

// encodedHistory is how many of a source's values are matched in every
// encoding. Older ones are matched as they are, which bounds the cost of a
// command that gives a new token each time.
const encodedHistory = 16

// learn has values redacted from now on. It comes before their first use.
func (s *Set) learn(src *source, values ...value) {
	s.learning.Lock()
	defer s.learning.Unlock()
	before := len(src.history)
	for _, v := range values {
		if len(v.reveal()) >= minLength && !slices.ContainsFunc(src.history, v.equal) {
			src.history = append(src.history, v)
		}
	}
	if len(src.history) == before {
		return
	}
	clear(s.unbound)
	recent, old := s.pairs(func(value) bool { return true })
	lower := slices.Clone(recent)
	for i, pair := range lower {
		lower[i].Real = []byte(strings.ToLower(string(pair.Real)))
	}
	r := redact.New(recent...).With(old...)
	s.forLogs.Store(r.With(lower...))
	s.redactor.Store(r)
}

// newPlaceholder returns one that no other has.
func newPlaceholder(length int) string { return standin.NewKey().Placeholder(length) }
