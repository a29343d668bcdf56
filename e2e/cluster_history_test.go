//go:build linux

package e2e

import (
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

const (
	clusterBudget = 30000 // cents for each run
	reviewedCents = 9
	overRunBudget = "RUN_AMOUNT_LIMIT_EXCEEDED"
)

// A refundCall is what a client asks for. Its note is also its idempotency key.
type refundCall struct {
	run   grantee
	note  string
	cents int
}

// A refundResult is what the client was told, and what the shop has under that note.
type refundResult struct {
	id, status, code string
	effects          []string // the ids of the actions that arrived
}

// A callHistory has each call from its first attempt to its answer.
type callHistory struct {
	mu    sync.Mutex
	calls []porcupine.Operation
}

var historyEpoch = time.Now()

func (h *callHistory) record(in refundCall, call func() answer) {
	began := time.Since(historyEpoch)
	a := call()
	ended := time.Since(historyEpoch)
	if a.BlockedBy != "" { // its neighbour's outcome is unknown, and it took no part in the budget
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, porcupine.Operation{Input: in, Output: refundResult{id: a.ID, status: a.Status, code: a.Code}, Call: int64(began), Return: int64(ended)})
}

type checkedHistory []porcupine.Operation

func (h *callHistory) withEffects(writes []shopWrite) checkedHistory {
	byNote := map[string][]string{}
	for _, w := range writes {
		byNote[w.Note] = append(byNote[w.Note], w.Key)
	}
	for i, op := range h.calls {
		out := op.Output.(refundResult)
		out.effects = byNote[op.Input.(refundCall).note]
		h.calls[i].Output = out
	}
	return h.calls
}

// withReservation adds an attempt that an outage stopped between its record and its
// effect. No client saw when its charge was reserved, or when that was released.
func (h checkedHistory) withReservation(in refundCall) checkedHistory {
	end := int64(time.Since(historyEpoch))
	return append(h, porcupine.Operation{Input: in, Output: refundResult{status: reserved}, Return: end},
		porcupine.Operation{Input: in, Output: refundResult{status: released}, Return: end})
}

const reserved, released = "reserved", "released"

// A ledger is the state of one gateway that takes one call at a time, for one run.
type ledger struct {
	spent int
	keys  map[string]string // the action that has each
}

func (l ledger) with(in refundCall, id string) ledger {
	keys := map[string]string{in.note: id}
	maps.Copy(keys, l.keys)
	return ledger{l.spent + in.cents, keys}
}

// step is the whole specification: a key names one action, that has at most one
// effect, and a call is refused for its cost exactly when the budget lacks room.
func (l ledger) step(in refundCall, out refundResult) (bool, ledger) {
	id, claimed := l.keys[in.note]
	fits := l.spent+in.cents <= clusterBudget
	switch {
	case out.status == reserved:
		return fits, l.with(in, "")
	case out.status == released:
		in.cents = -in.cents
		return claimed, l.with(in, "")
	case len(out.effects) > 1:
		return false, l
	case out.code == overRunBudget:
		return !claimed && !fits, l
	case out.status != "verified" && out.status != "unknown":
		return false, l
	case out.status == "verified" && !slices.Equal(out.effects, []string{out.id}), len(out.effects) == 1 && out.effects[0] != out.id:
		return false, l
	case claimed:
		return id == out.id, l
	}
	return fits, l.with(in, out.id)
}

var gatewayModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byRun := map[string][]porcupine.Operation{}
		for _, op := range history {
			run := op.Input.(refundCall).run.Run
			byRun[run] = append(byRun[run], op)
		}
		return slices.Collect(maps.Values(byRun))
	},
	Init: func() any { return ledger{} },
	Step: func(state, in, out any) (bool, any) { return state.(ledger).step(in.(refundCall), out.(refundResult)) },
	Equal: func(a, b any) bool {
		return a.(ledger).spent == b.(ledger).spent && maps.Equal(a.(ledger).keys, b.(ledger).keys)
	},
}

// check wants the history to be linearizable, and each of several forgeries of it not to be.
func (h checkedHistory) check(t *testing.T) {
	if verdict := porcupine.CheckOperationsTimeout(gatewayModel, h, time.Minute); verdict != porcupine.Ok {
		for _, op := range h {
			if out := op.Output.(refundResult); out.status != "verified" || op.Input.(refundCall).cents > reviewedCents {
				t.Logf("%d..%d %s %s %d: %+v", op.Call/1e6, op.Return/1e6, op.Input.(refundCall).run.Run, op.Input.(refundCall).note, op.Input.(refundCall).cents, out)
			}
		}
		t.Fatalf("the check of linearizability says %s", verdict)
	}
	// The forgeries are of the calls of one run whose budget ran out, as refuting takes a search of every order.
	refused := h[slices.IndexFunc(h, func(op porcupine.Operation) bool { return op.Output.(refundResult).code == overRunBudget })]
	var admitted []porcupine.Operation
	for _, op := range h {
		if out := op.Output.(refundResult); op.Input.(refundCall).run == refused.Input.(refundCall).run && out.code != overRunBudget && out.id != "" {
			admitted = append(admitted, op)
		}
	}
	forge := func(op porcupine.Operation, out refundResult) porcupine.Operation {
		op.Output = out
		return op
	}
	excess := refused
	excess.Input = refundCall{refused.Input.(refundCall).run, "forged", clusterBudget}
	first, early := admitted[0].Output.(refundResult), refused
	early.Call, early.Return = -2, -1
	if !porcupine.CheckOperations(gatewayModel, admitted) {
		t.Fatal("the calls to be forged are not linearizable as they are")
	}
	for name, forged := range map[string]porcupine.Operation{
		"an overspend":                   forge(excess, refundResult{id: "x", status: "verified", effects: []string{"x"}}),
		"a second action under one key":  forge(admitted[0], refundResult{id: "x", status: "verified", effects: []string{"x"}}),
		"a second effect of one action":  forge(admitted[0], refundResult{id: first.id, status: "verified", effects: []string{first.id, first.id}}),
		"a refusal before any was spent": early,
	} {
		if porcupine.CheckOperations(gatewayModel, append(slices.Clone(admitted), forged)) {
			t.Errorf("a history with %s passed", name)
		}
	}
}
