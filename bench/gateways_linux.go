package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/pgtest"
)

const (
	tenants = 64
	// bankClients is how many there are in all, however many gateways share them. Each sends its next write when the last is answered.
	bankClients = 24
	addedDelay  = 2 * time.Millisecond
)

const paymentsContract = `version: 1
targets: {bank: {http: {url: %q}, environment: sandbox}}
tools:
  pay:
    target: bank
    request: POST /payments/{id}
    input: {type: object, properties: {id: {type: string}, cents: {type: integer}}, required: [id, cents]}
    allow: args.cents > 0
    approve: args.cents > 500
    cost: {cents: args.cents}
budgets: {actions: {per_run: 1000000000}, cents: {per_action: 1000, per_run: 1000000000, per_day: 1000000000}}
`

// A bank is an HTTP target that counts its writes, with a token for each tenant that may send them.
type bank struct {
	tokens          []string
	client          *http.Client
	effects, serial atomic.Int64
}

// moreGateways sends each write for a tenant chosen at random, so every tenant writes through every gateway.
func moreGateways(l *lab) []figure {
	server := startPostgres()
	defer server.Close()
	relay, err := pgtest.NewRelay(server, addedDelay)
	check(err)
	defer relay.Close()
	b := &bank{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: bankClients}}}
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		b.effects.Add(1)
		_, _ = io.WriteString(w, "{}")
	}))
	defer target.Close()

	s, err := store.OpenAt(l.stateOf("operator"), server.URL())
	check(err)
	w := l.workspace("gateways", "")
	w.write("cordon.yaml", fmt.Sprintf(paymentsContract, target.URL))
	for i := range tenants {
		_, token, err := operator.Service{Store: s, By: "bench"}.Grant(proof.Actor{Name: "bench", Tenant: fmt.Sprint("t", i)}, time.Hour, string(w))
		check(err)
		b.tokens = append(b.tokens, token)
	}
	check(s.Close())
	urls := make([]string, 3)
	for i := range urls {
		var stop func()
		urls[i], stop = w.startGateway("env", "CORDON_HOME="+l.stateOf(fmt.Sprint("gateway", i)), "CORDON_STORE="+relay.URL,
			"CORDON_KEY_FILE="+l.stateOf("operator")+"/host.key", "cordon")
		defer stop()
	}
	var met [3]atomic.Int64 // a run's first call on a gateway does more than later ones, so it is not timed
	b.load(urls, func(gateway int) (int, bool) {
		n := int(met[gateway].Add(1))
		return n - 1, n <= tenants
	})
	three, one := medians(3, b.rate(urls), b.rate(urls[:1]))
	return []figure{
		{"writes of three gateways, 2 ms from PostgreSQL", fmt.Sprintf("%.0f/s", three), fmt.Sprintf("of one %.0f/s", one), three / one, 2, true, "x"},
	}
}

func (b *bank) rate(urls []string) func() float64 {
	return func() float64 {
		began := time.Now()
		done := b.load(urls, func(int) (int, bool) { return rand.N(tenants), time.Since(began) < 3*time.Second })
		return float64(done) / time.Since(began).Seconds()
	}
}

// load has the clients write for as long as next names a tenant, and returns the number of writes.
func (b *bank) load(urls []string, next func(gateway int) (tenant int, more bool)) int64 {
	before, first := b.effects.Load(), b.serial.Load()
	faults := make([]error, bankClients)
	var all sync.WaitGroup
	for i := range faults {
		all.Go(func() {
			gateway := i % len(urls)
			for tenant, more := next(gateway); more && faults[i] == nil; tenant, more = next(gateway) {
				faults[i] = b.pay(urls[gateway], b.tokens[tenant])
			}
		})
	}
	all.Wait()
	check(errors.Join(faults...))
	sent, arrived := b.serial.Load()-first, b.effects.Load()-before
	if arrived != sent {
		check(fmt.Errorf("%d writes were answered, and %d arrived", sent, arrived))
	}
	return sent
}

func (b *bank) pay(url, token string) error {
	body := fmt.Sprintf(`{"tool": "pay", "args": {"id": "%d", "cents": 1}, "idempotency_key": "%[1]d"}`, b.serial.Add(1))
	request, err := http.NewRequest(http.MethodPost, url+"/v1/actions", strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	response, err := b.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && !strings.Contains(string(answer), `"executed"`) {
		return fmt.Errorf("a write was not carried out: %s", answer)
	}
	return err
}
