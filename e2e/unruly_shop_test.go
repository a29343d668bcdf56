//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"
)

const (
	orderPaid = 400
	// The contract allows for more lag than this, and for less than the longest delay.
	unrulyLag, unrulyDelay = 40 * time.Millisecond, 600 * time.Millisecond
)

// unrulyContract has a tool that is read back, one that only observes, and one that does neither.
const unrulyContract = `targets:
  shop: {http: {url: "URL", idempotency_header: Idempotency-Key}, lag: 80ms, timeout: 300ms, environment: sandbox}
tools:
  get: {target: shop, effect: read, request: "GET /orders/{id}", input: INPUT}
  charge: {target: shop, hidden: true, request: "POST /orders/{id}/charge", input: INPUT}
  refund:
    target: shop
    request: POST /orders/{id}/refund
    input: INPUT
    observe: {tool: get, args: '{"id": args.id}'}
    allow: args.cents <= before.paid - before.refunded
    approve: args.cents == 90
    approval: {bind: [refunded]}
    cost: {cents: args.cents}
    expect: after.refunded == before.refunded + args.cents
    undo: {tool: charge, args: '{"id": args.id, "cents": after.refunded - before.refunded}'}
  credit:
    target: shop
    request: POST /orders/{id}/credit
    input: INPUT
    observe: {tool: get, args: '{"id": args.id}'}
    allow: args.cents <= before.paid - before.refunded
    approve: "false"
    cost: {cents: args.cents}
  pay: {target: shop, request: "POST /payees/{id}/pay", input: INPUT, approve: "false", cost: {cents: args.cents}}
budgets:
  cents: {per_run: BUDGET}`

// A manner is how the shop treats one write.
type manner struct {
	name       string
	status     int // 0 drops the connection
	lands      bool
	late, half bool
	slow       bool // the answer comes after the gateway's timeout
	lies       bool // so only a tool that is read back gets it
}

var manners = []manner{
	{name: "prompt", status: 200, lands: true},
	{name: "refuses", status: 400},
	{name: "answers late", status: 200, lands: true, slow: true},
	{name: "confirms by a redirect", status: 303, lands: true},
	{name: "breaks afterwards", status: 500, lands: true},
	{name: "breaks at once", status: 500},
	{name: "breaks, and lands late", status: 500, lands: true, late: true},
	{name: "is given up on, and lands late", status: 504, lands: true, late: true},
	{name: "hangs up, and lands late", lands: true, late: true},
	{name: "hangs up"},
	{name: "confirms, and lands late", status: 200, lands: true, late: true, lies: true},
	{name: "confirms, and does nothing", status: 200, lies: true},
	{name: "refuses, and does it", status: 400, lands: true, lies: true},
	{name: "does half", status: 200, lands: true, half: true, lies: true},
}

// An unrulyShop answers late, lands writes late, lags in its reads and answers wrongly. It knows what really happened.
type unrulyShop struct {
	*httptest.Server
	arrived chan struct{}

	mu      sync.Mutex
	byKey   map[string]*unrulyWrite
	byOrder map[string][]*unrulyWrite
	void    map[string]bool // keys of which a person has been told that they never came
	faults  []string
}

type unrulyWrite struct {
	shopWrite
	manner
	amount       int       // by which it changes what is refunded
	lands, shows time.Time // zero if it never does
}

func (u *user) unrulyShop() *unrulyShop {
	s := &unrulyShop{arrived: make(chan struct{}, 1), byKey: map[string]*unrulyWrite{}, byOrder: map[string][]*unrulyWrite{}, void: map[string]bool{}}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /orders/{id}", s.read)
	routes.HandleFunc("POST /{kind}/{id}/{verb}", s.write)
	s.Server = httptest.NewServer(routes)
	u.Cleanup(s.Close)
	return s
}

func (s *unrulyShop) contract(budget int) string {
	const input = "{type: object, properties: {id: {type: string}, cents: {type: integer}, note: {type: string}}}"
	return strings.NewReplacer("URL", s.URL, "INPUT", input, "BUDGET", fmt.Sprint(budget)).Replace(unrulyContract)
}

func (s *unrulyShop) read(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, refunded, primary := time.Now(), 0, rand.IntN(2) == 0 // reads go to a replica that lags, or not
	for _, write := range s.byOrder[r.PathValue("id")] {
		if !write.shows.After(now) || primary && !write.lands.After(now) {
			refunded += write.amount
		}
	}
	fmt.Fprintf(w, `{"paid": %d, "refunded": %d, "now": %q}`, orderPaid, refunded, now.Format(time.RFC3339Nano))
}

func (s *unrulyShop) write(w http.ResponseWriter, r *http.Request) {
	write := &unrulyWrite{shopWrite: shopWrite{Verb: r.PathValue("verb"), Order: r.PathValue("id"), Key: r.Header.Get("Idempotency-Key")}}
	if json.NewDecoder(r.Body).Decode(&write.shopWrite) != nil || !s.take(write) {
		http.Error(w, "no", http.StatusBadRequest)
		return
	}
	select {
	case s.arrived <- struct{}{}:
	default:
	}
	time.Sleep(time.Millisecond)
	if write.slow {
		time.Sleep(unrulyDelay)
	}
	if write.status == 0 {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(write.status)
}

// take decides what becomes of a write, by its note, and checks all that must hold when one arrives.
func (s *unrulyShop) take(w *unrulyWrite) bool {
	seed := fnv.New64()
	fmt.Fprint(seed, w.Note, w.Verb, w.Order)
	random := rand.New(rand.NewPCG(seed.Sum64(), 1))
	w.manner = manners[max(0, random.IntN(2*len(manners))-len(manners))]
	if w.lies && w.Verb != "refund" && w.Verb != "charge" || w.half && w.Verb == "charge" {
		w.manner = manners[0]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.void[w.Key] {
		return false
	}
	now, refunded := time.Now(), 0
	if w.manner.lands {
		w.lands, w.amount = now, w.Cents
		if w.late {
			w.lands = now.Add(time.Duration(random.Int64N(int64(unrulyDelay))))
		}
		w.shows = w.lands.Add(time.Duration(random.IntN(2)) * unrulyLag)
		if w.half {
			w.amount /= 2
		} else if w.Verb == "charge" {
			w.amount = -w.Cents
		}
	}
	earlier := s.byOrder[w.Order]
	for _, other := range earlier {
		refunded += other.amount
		if w.Verb != "pay" && other.lands.After(now) {
			s.faults = append(s.faults, fmt.Sprintf("%+v came while %+v had yet to land", *w, *other))
		}
	}
	switch {
	case s.byKey[w.Key] != nil:
		s.faults = append(s.faults, fmt.Sprintf("%+v came twice", *w))
	case w.Verb == "charge" && (len(earlier) == 0 || !earlier[len(earlier)-1].half || earlier[len(earlier)-1].amount != w.Cents):
		s.faults = append(s.faults, fmt.Sprintf("%+v undoes what did not happen", *w))
	case w.Verb != "charge" && w.Verb != "pay" && refunded+w.Cents > orderPaid:
		s.faults = append(s.faults, fmt.Sprintf("%+v came when %d was refunded", *w, refunded))
	}
	s.byKey[w.Key], s.byOrder[w.Order] = w, append(earlier, w)
	return true
}

// lookUp is what a person does before settling. It gives no answer while the shop is still at work on the write.
func (s *unrulyShop) lookUp(key string) (happened, sure bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.byKey[key]
	if w == nil {
		s.void[key] = true
		return false, true
	}
	return w.amount != 0, !w.shows.After(time.Now())
}
