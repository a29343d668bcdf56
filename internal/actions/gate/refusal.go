package gate

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/cordon-run/cordon/internal/rules/policy"
)

// A Refusal is the error for an action that did not run.
type Refusal struct {
	Decision policy.Decision
	// BlockedBy is the write of unknown outcome that is in its way, if that is the reason.
	BlockedBy string
	cause     error
}

func (r *Refusal) Error() string { return r.Decision.Reason }

// Unwrap returns the error from Observe, the context or the log, if any.
func (r *Refusal) Unwrap() error { return r.cause }

// Refuse returns a refusal.
func Refuse(code policy.Code, reason, fix string) *Refusal {
	return &Refusal{Decision: policy.Denying(code, reason, fix)}
}

// denial makes a refusal of d that has a code and a reason.
func denial(d policy.Decision) *Refusal {
	return &Refusal{Decision: policy.Decision{
		Code: cmp.Or(d.Code, policy.PolicyDenied), Reason: cmp.Or(d.Reason, "no rule allows this action"), Fix: d.Fix, Need: d.Need,
	}}
}

// refusalFor keeps the code of an error that has one, and calls any other a fault in what.
func refusalFor(what string, cause error) *Refusal {
	var coded interface{ Decision() policy.Decision }
	if refusal, ok := errors.AsType[*Refusal](cause); ok {
		return refusal
	} else if errors.As(cause, &coded) {
		return denial(coded.Decision())
	}
	return &Refusal{Decision: policy.Denying(policy.Unavailable, what+": "+cause.Error(), ""), cause: cause}
}

// MaxRefusals is how many distinct refusals a gate remembers. The log has more.
const MaxRefusals = 256

// Refused counts the refusals that share a type, a resource and a code.
type Refused struct {
	Type, Resource string
	Decision       policy.Decision // of the first
	Count          int
}

// Refusals returns the first MaxRefusals distinct refusals, in the order first seen.
func (g *Gate) Refusals() []Refused {
	g.refusals.mu.Lock()
	defer g.refusals.mu.Unlock()
	return slices.Clone(g.refusals.list)
}

// RefusalsOmitted returns how many refused actions Refusals leaves out.
func (g *Gate) RefusalsOmitted() int {
	g.refusals.mu.Lock()
	defer g.refusals.mu.Unlock()
	return g.refusals.omitted
}

// OnRefusal has f called after each later refusal, on the goroutine of Do and
// so perhaps concurrently. Count is the total so far: 1 the first time, and 0
// for a refusal that Refusals leaves out.
func (g *Gate) OnRefusal(f func(Refused)) {
	g.refusals.mu.Lock()
	defer g.refusals.mu.Unlock()
	g.refusals.listeners = append(g.refusals.listeners, f)
}

type tally struct {
	mu        sync.Mutex // guards the rest; not held while listeners run
	list      []Refused
	omitted   int
	listeners []func(Refused)
}

func (t *tally) add(r Refused) {
	t.mu.Lock()
	r.Count = t.count(r)
	listeners := t.listeners
	t.mu.Unlock()
	for _, f := range listeners {
		f(r)
	}
}

func (t *tally) count(r Refused) int {
	i := slices.IndexFunc(t.list, func(seen Refused) bool {
		return seen.Resource == r.Resource && seen.Type == r.Type && seen.Decision.Code == r.Decision.Code
	})
	if i < 0 {
		if len(t.list) == MaxRefusals {
			t.omitted++
			return 0
		}
		i, t.list = len(t.list), append(t.list, r)
	}
	t.list[i].Count++
	return t.list[i].Count
}
