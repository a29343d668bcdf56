package secret

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// usualPlaces are where a workload could put a credential of its own, to reach
// another account on a bound host.
var usualPlaces = [...]contract.Place{
	{Kind: contract.InHeader, Name: "authorization"},
	{Kind: contract.InHeader, Name: "x-api-key"},
	{Kind: contract.InHeader, Name: "api-key"},
	{Kind: contract.InHeader, Name: "x-goog-api-key"},
	{Kind: contract.InHeader, Name: "private-token"},
	{Kind: contract.InHeader, Name: "x-auth-token"},
	{Kind: contract.InQuery, Name: "api_key"},
	{Kind: contract.InQuery, Name: "access_token"},
}

// A swap is a placeholder that is to give way to its value.
type swap struct {
	secret *bound
	credential
	header   *string // the value in the request, or nil for the query
	from, to int     // the value's place in the query
}

// A search finds the credentials in one request. Judge and Attach both act on its result.
type search struct {
	set     *Set
	here    []*bound // the secrets bound to the endpoint
	swaps   []swap
	foreign contract.Place // where a foreign credential is, if there is one
}

func (s *Set) search(e policy.Endpoint, header http.Header, rawQuery string) search {
	q := search{set: s}
	for i := range s.secrets {
		if s.secrets[i].binds(e) {
			q.here = append(q.here, &s.secrets[i])
		}
	}
	if len(q.here) == 0 {
		return q
	}
	for name, values := range header {
		for i := range values {
			q.examine(contract.InHeader, name, values[i], true, swap{header: &values[i]})
		}
	}
	at := 0
	for pair := range strings.SplitSeq(rawQuery, "&") {
		key, text, _ := strings.Cut(pair, "=")
		q.examine(contract.InQuery, unescape(key), unescape(text), true, swap{from: at + len(pair) - len(text), to: at + len(pair)})
		at += len(pair) + 1
		// Only some servers split here. To the others, a secret would be part of another value.
		if _, rest, ok := strings.Cut(pair, ";"); ok {
			for part := range strings.SplitSeq(rest, ";") {
				key, text, _ := strings.Cut(part, "=")
				q.examine(contract.InQuery, unescape(key), unescape(text), false, swap{})
			}
		}
	}
	return q
}

func (q *search) examine(kind contract.PlaceKind, name, text string, maySwap bool, at swap) {
	place, named := q.watched(kind, name)
	text = strings.Trim(text, " \t")
	if place.Name == "" || isBlank(text) {
		return
	}
	if kind == contract.InHeader && place.Name == "cookie" {
		at.credential = parseKeyed(text, text, maxCookieName, q.set.isPlaceholder)
	} else {
		at.credential = parseCredential(text, q.set.isPlaceholder)
	}
	if kind == contract.InHeader {
		name = strings.ToLower(name)
	}
	ours := at.token != "" && !named
	for _, b := range q.here {
		if b.placeholder != at.token {
			continue
		}
		ours = true
		if maySwap && slices.Contains(b.In, contract.Place{Kind: kind, Name: name}) {
			at.secret = b
			q.swaps = append(q.swaps, at)
			return
		}
	}
	if !ours {
		q.foreign = place
	}
}

// watched returns the place that a header or parameter could be taken for, and whether a secret names it.
func (q *search) watched(kind contract.PlaceKind, name string) (place contract.Place, named bool) {
	bare, _, _ := strings.Cut(name, "[") // key[] is key to many frameworks
	bare = strings.TrimSpace(bare)
	matches := func(p contract.Place) bool { return p.Kind == kind && (alike(name, p.Name) || alike(bare, p.Name)) }
	for _, b := range q.here {
		if i := slices.IndexFunc(b.In, matches); i >= 0 {
			return b.In[i], true
		}
	}
	if i := slices.IndexFunc(usualPlaces[:], matches); i >= 0 {
		return usualPlaces[i], false
	}
	return contract.Place{}, false
}

func (s *Set) isPlaceholder(text string) bool {
	return text != "" && slices.ContainsFunc(s.secrets, func(b bound) bool { return b.placeholder == text })
}

// Judge decides on the credentials in a request for e. It reads no source.
func (s *Set) Judge(e policy.Endpoint, header http.Header, rawQuery string, tls, loopback bool) policy.Decision {
	q := s.search(e, header, rawQuery)
	if q.foreign.Name != "" {
		return q.refuseForeign(e)
	}
	for _, w := range q.swaps {
		if tls || loopback && w.secret.PlainHTTP {
			continue
		}
		fix := "send the request over HTTPS"
		if loopback {
			fix = "set plain_http: true under secrets." + w.secret.Name
		}
		return policy.Denying(policy.InsecureSecret, fmt.Sprintf("the secret %s would go to %s without TLS", w.secret.Name, e), fix)
	}
	return policy.Decision{Verdict: policy.Allow, Rule: "secrets", Reason: "it carries no foreign credential"}
}

func (q *search) refuseForeign(e policy.Endpoint) policy.Decision {
	b := q.here[max(slices.IndexFunc(q.here, func(b *bound) bool { return slices.Contains(b.In, q.foreign) }), 0)]
	return policy.Denying(policy.ForeignCredential,
		fmt.Sprintf("%s has a secret bound, and %s holds something other than its placeholder", e, q.foreign),
		fmt.Sprintf("have the request carry $%s and no other credential", b.Name))
}

// Attach puts values in place of the placeholders in a request that Judge has
// allowed. It changes header, unless it fails, and returns the query to send,
// the secrets used, and a redactor for the response.
func (s *Set) Attach(ctx context.Context, e policy.Endpoint, header http.Header, rawQuery string) (query string, names []string, r *redact.Redactor, err error) {
	q := s.search(e, header, rawQuery)
	if q.foreign.Name != "" {
		return "", nil, nil, &Error{Msg: q.refuseForeign(e).Reason}
	}
	texts := make([]string, len(q.swaps))
	for i, w := range q.swaps {
		v, err := w.secret.get(ctx)
		if err != nil {
			return "", nil, nil, err
		}
		texts[i] = v.reveal()
		if !slices.Contains(names, w.secret.Name) {
			names = append(names, w.secret.Name)
		}
	}
	slices.Sort(names)
	query, r = rawQuery, s.Redactor()
	for i, w := range slices.Backward(q.swaps) { // so that places in the query stay true
		sent := w.with(texts[i])
		if w.scheme != "" {
			r = s.withBasic(r, w, sent[len(w.scheme):])
		}
		if w.header != nil {
			*w.header = sent
		} else if kept, ok := strings.CutSuffix(query[:w.to], w.token); ok && w.scheme == "" && len(kept) >= w.from && !strings.Contains(kept[max(w.from, len(kept)-2):], "%") {
			query = kept + escape(texts[i]) + query[w.to:]
		} else {
			query = query[:w.from] + escape(sent) + query[w.to:]
		}
	}
	return query, names, r, nil
}

// basicRedactor remembers the last Basic text, which a client sends again and again.
type basicRedactor struct {
	base, with *redact.Redactor
	sent       value
}

func (s *Set) withBasic(base *redact.Redactor, w swap, sent string) *redact.Redactor {
	if last := s.basic.Load(); last != nil && last.base == base && last.sent.reveal() == sent {
		return last.with
	}
	v := value{&sent, w.with(w.token)[len(w.scheme):]}
	with := base.With(redact.Pair{Name: w.secret.Name, Real: []byte(sent), Stand: []byte(v.stand)})
	s.basic.Store(&basicRedactor{base, with, v})
	return with
}
