package cordon_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cordon-run/cordon"
)

const shopContract = `version: 1
targets:
  shop: {http: {url: %q}, environment: sandbox}
tools:
  stock: {target: shop, effect: read, request: GET /stock, input: {type: object}}
  pay:
    target: shop
    request: POST /pay
    input: {type: object, properties: {cents: {type: integer}}, required: [cents]}
    allow: args.cents < 1000
    approve: args.cents > 100
    cost: {cents: args.cents}
budgets:
  cents: {per_run: 5000}
`

func newShop(t *testing.T) (h *host, paid *atomic.Int32) {
	paid = new(atomic.Int32)
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/pay" {
			paid.Add(1)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"ok":true}`)
	}))
	t.Cleanup(shop.Close)
	return newHost(t, fmt.Sprintf(shopContract, shop.URL)), paid
}

func pay(cents int) cordon.Proposal {
	return cordon.Proposal{Tool: "pay", Args: map[string]int{"cents": cents}, Key: fmt.Sprint("pay-", cents)}
}

func TestAnActionWaitsForItsReviewer(t *testing.T) {
	h, paid := newShop(t)
	client, ctx := h.connect(), t.Context()
	if a := must(client.Propose(ctx, pay(1000))); a.Status != cordon.StatusRejected || a.Code != "POLICY_DENIED" {
		t.Errorf("too much: %+v", a)
	}
	_, err := client.Wait(ctx, "none")
	refused(t, err, "NOT_FOUND")
	a := must(client.Propose(ctx, pay(500)))
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if _, err := client.Wait(brief, a.ID); !errors.Is(err, context.DeadlineExceeded) || a.Status != cordon.StatusPending || paid.Load() != 0 {
		t.Fatalf("before the approval: %+v, %v, %d payments", a, err, paid.Load())
	}
	h.cordon("approve", a.ID)
	a = must(client.Wait(ctx, a.ID))
	if !a.Status.Succeeded() || string(a.Result) != `{"ok":true}` {
		t.Errorf("after it: %+v", a)
	}
	if again := must(client.Propose(ctx, pay(500))); !again.Replayed || paid.Load() != 1 {
		t.Errorf("again: %+v, %d payments", again, paid.Load())
	}
}

func TestAChildHasOnlyItsShare(t *testing.T) {
	h, paid := newShop(t)
	client, ctx := h.connect(), t.Context()
	child := must(client.Delegate(ctx, cordon.Delegation{Name: "clerk", Tools: []string{"pay"}, Budgets: map[string]int64{"cents": 50}, TTL: time.Minute}))
	if tools := must(child.Tools(ctx)); len(tools) != 1 || tools[0].Name != "pay" || time.Until(child.Expires) > time.Minute {
		t.Errorf("it has %+v until %s", tools, child.Expires)
	}
	within, beyond := must(child.Propose(ctx, pay(40))), must(child.Propose(ctx, pay(41)))
	if !within.Status.Succeeded() || beyond.Status != cordon.StatusRejected || paid.Load() != 1 {
		t.Errorf("%+v, then %+v, and %d payments", within, beyond, paid.Load())
	}
	check(child.Close())
	if events := must(client.Events(ctx, child.Run, 0, 0)); len(events) < 3 {
		t.Errorf("its events: %+v", events)
	}
	if tools := must(must(client.Delegate(ctx, cordon.Delegation{})).Tools(ctx)); len(tools) != 0 {
		t.Errorf("an empty delegation gave %+v", tools)
	}
}

func TestAProposalHasABudgetAndAnExpiry(t *testing.T) {
	h, paid := newShop(t)
	client, p := h.connect(), pay(50)
	p.Budget = map[string]int64{"cents": 49}
	if a := must(client.Propose(t.Context(), p)); a.Code != "PROPOSAL_BUDGET_EXCEEDED" || paid.Load() != 0 {
		t.Errorf("over its budget: %+v", a)
	}
	p.Budget["cents"] = 50
	if a := must(client.Propose(t.Context(), p)); !a.Status.Succeeded() || a.Expires.IsZero() || paid.Load() != 1 {
		t.Errorf("within it: %+v", a)
	}
}
