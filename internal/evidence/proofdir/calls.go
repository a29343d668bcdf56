package proofdir

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// The statuses that a reader tells apart. It counts any other as it is spelled.
const (
	statusPending  = "pending"
	statusRunning  = "running"
	statusRejected = "rejected"
	statusFailed   = "failed"
	statusShadowed = "shadowed"

	codeDenied = "APPROVAL_REJECTED"
)

// Calls is what a run's tool actions add up to.
type Calls struct {
	List    []CallCount      `json:"list,omitempty"`
	More    int64            `json:"more,omitempty"`  // actions that found the list full
	Spent   map[string]int64 `json:"spent,omitempty"` // by unit, without what was released
	Models  Models           `json:"models,omitzero"`
	Unknown []string         `json:"unknown,omitempty"`
	// MoreUnknown counts the unknown actions that are not listed.
	MoreUnknown int64 `json:"more_unknown,omitempty"`
	Retries     int64 `json:"retries,omitempty"`
	Undone      int64 `json:"undone,omitempty"` // at an operator's request, after they had ended
	UndoFailed  int64 `json:"undo_failed,omitempty"`
}

// A CallCount is the number of one tool's actions that came to one status.
type CallCount struct {
	Tool   string `json:"tool"`
	Status string `json:"status"`
	Count  int64  `json:"count"`
}

// A call is a tool action whose status may still change. It is forgotten once it is counted.
type call struct {
	tool, status string
	cost         map[string]int64
}

func (c call) size() int { return 200 + len(c.tool) + 200*len(c.cost) }

func (t *tally) noteCall(e proof.Event) error {
	if e.ContractDigest == "" {
		t.forbid(e, "contract", "no contract decided it")
	}
	c := call{tool: clip(e.Resource, 300), status: statusRejected}
	switch {
	case e.Decision == "ask":
		c.status = statusPending
	case e.Decision == "allow":
		if earlier, ok := t.calls[e.Action]; ok && earlier.status != statusPending {
			t.forbid(e, "approval", "action %.80q was admitted though it was %s", e.Action, earlier.status)
		}
		var d struct{ Cost map[string]int64 }
		if err := (proof.Event{Kind: e.Kind, Detail: map[string]any{"cost": e.Detail["cost"]}}).ReadDetail(&d); err != nil {
			return err
		} else if err := t.spend(d.Cost); err != nil {
			return err
		}
		c.status, c.cost = statusRunning, d.Cost
	case e.Code != codeDenied: // which can be appealed
		t.closeCall(e.Action, c)
		return nil
	}
	t.held += c.size()
	if earlier, ok := t.calls[e.Action]; ok {
		t.held -= earlier.size()
	}
	t.calls[e.Action] = c
	return nil
}

func (t *tally) spend(cost map[string]int64) error {
	if t.Calls.Spent == nil && len(cost) > 0 {
		t.Calls.Spent = map[string]int64{}
	}
	for unit, amount := range cost {
		if amount < 0 || t.Calls.Spent[unit] > math.MaxInt64-amount || len(unit) > 300 {
			return errors.New("a cost is negative or too large")
		}
		t.Calls.Spent[unit] += amount
		if len(t.Calls.Spent) > maxListed {
			return fmt.Errorf("the log is over the limit of %d units of cost", maxListed)
		}
	}
	return nil
}

// Models is what a run's requests to models used, in tokens.
type Models struct {
	Requests int64 `json:"requests"`
	Input    int64 `json:"input"`
	Output   int64 `json:"output"`
	// Estimated counts the requests whose answer did not say, and Unsettled those that the run's end cut off.
	Estimated int64 `json:"estimated"`
	Unsettled int64 `json:"unsettled"`
}

// noteSpend takes an estimate, or the correction of one, which may be negative.
func (t *tally) noteSpend(e proof.Event) error {
	var d struct {
		Unit                  string
		Amount, Input, Output int64
		Estimated             *bool
	}
	if err := e.ReadDetail(&d); err != nil {
		return err
	} else if d.Amount < -t.Calls.Spent[d.Unit] || min(d.Input, d.Output) < 0 || max(d.Input, d.Output) > 1<<44 {
		return errors.New("a count of tokens is negative or too large")
	} else if err := t.spend(map[string]int64{d.Unit: max(0, d.Amount)}); err != nil {
		return err
	}
	t.Calls.Spent[d.Unit] += min(0, d.Amount)
	m := &t.Calls.Models
	if d.Estimated == nil {
		m.Requests, m.Unsettled = m.Requests+1, m.Unsettled+1
		return nil
	}
	m.Input, m.Output, m.Unsettled = m.Input+d.Input, m.Output+d.Output, m.Unsettled-1
	if *d.Estimated {
		m.Estimated++
	}
	return nil
}

func (t *tally) noteCallOutcome(e proof.Event) {
	c, ok := t.calls[e.Action]
	c.status = clip(e.Outcome, 40)
	switch {
	case !ok && c.status == "rolled_back":
		t.Calls.Undone++
	case !ok && c.status == "rollback_failed":
		t.Calls.UndoFailed++
	case !ok:
	case c.status == outcomeUnknown:
		t.calls[e.Action] = c
	default:
		if c.status == statusRejected || c.status == statusFailed || c.status == statusShadowed {
			for unit, amount := range c.cost {
				t.Calls.Spent[unit] -= amount
			}
		}
		t.closeCall(e.Action, c)
	}
}

func (t *tally) closeCall(id string, c call) {
	if earlier, ok := t.calls[id]; ok {
		t.held -= earlier.size()
		delete(t.calls, id)
	}
	t.countCalls(c, 1)
}

func (t *tally) countCalls(c call, times int64) {
	room := 2 * maxListed
	if c.status == statusRejected { // an agent chooses those names, and must not crowd out what ran
		room = maxListed
	}
	key := CallCount{Tool: c.tool, Status: c.status}
	at, seen := t.callCounts[key]
	if !seen {
		at = len(t.Calls.List)
		if at >= room {
			t.Calls.More += times
			return
		}
		t.callCounts[key], t.Calls.List = at, append(t.Calls.List, key)
	}
	t.Calls.List[at].Count += times
}

// finish counts the calls that the log leaves open.
func (t *tally) finish() {
	for _, id := range slices.Sorted(maps.Keys(t.calls)) {
		c := t.calls[id]
		if c.status == statusRunning || c.status == outcomeUnknown {
			if len(t.Calls.Unknown) < maxListed {
				t.Calls.Unknown = append(t.Calls.Unknown, id)
			} else {
				t.Calls.MoreUnknown++
			}
		}
		t.closeCall(id, c)
	}
}
