package toolcall

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// A model is the gate as the manual describes it, with no store and no concurrency.
type model struct {
	runs     []*modelRun
	actions  []*modelAction
	keys     map[string]*modelAction
	paused   map[string]bool
	day      map[string]int64
	refunded map[string]int64
	writes   []string
	unknown  map[string]*modelAction // by order
}

type modelRun struct {
	id, actor, tenant string
	spent             int64
	revoked           bool
}

type modelAction struct {
	id, key, order, state string
	run                   *modelRun
	cents, saw            int64
	approved, appealed    bool
	deniedBy              string
	onItsWay              bool // the shop has it, and has yet to carry it out
}

const waiting = "pending APPROVAL_REQUIRED"

func (m *model) stopped(r *modelRun) string {
	switch {
	case r.revoked:
		return "rejected REVOKED"
	case m.paused["everything"]:
		return "rejected GLOBAL_KILL_SWITCH"
	case m.paused["tenant "+r.tenant]:
		return "rejected TENANT_KILL_SWITCH"
	case m.paused["run "+r.id]:
		return "rejected RUN_PAUSED"
	}
	return ""
}

func (m *model) refusal(a *modelAction) string {
	switch {
	case m.stopped(a.run) != "":
		return m.stopped(a.run)
	case m.unknown[a.order] != nil:
		return "rejected UNAVAILABLE"
	case a.cents > 100-m.refunded[a.order]:
		return "rejected POLICY_DENIED"
	case a.cents < 0:
		return "rejected INVALID_AMOUNT"
	case a.cents > 40:
		return "rejected AMOUNT_LIMIT_EXCEEDED"
	case a.run.spent+a.cents > 90:
		return "rejected RUN_AMOUNT_LIMIT_EXCEEDED"
	case m.day[a.run.tenant]+a.cents > 150:
		return "rejected DAY_AMOUNT_LIMIT_EXCEEDED"
	}
	return ""
}

func (m *model) send(a *modelAction, behaviour string) {
	m.writes = append(m.writes, fmt.Sprint("refund ", a.order, " ", a.cents))
	switch behaviour {
	case "refuses":
		a.state = "failed"
		return
	case "doubles":
		m.writes, a.state = append(m.writes, fmt.Sprint("charge ", a.order, " ", 2*a.cents)), "rolled_back"
	case "lands late", "never lands", "says done":
		m.unknown[a.order], a.state, a.onItsWay = a, "unknown", behaviour == "lands late"
	default:
		m.refunded[a.order], a.state = m.refunded[a.order]+a.cents, "verified"
	}
	a.run.spent += a.cents
	m.day[a.run.tenant] += a.cents
}

func (m *model) propose(a *modelAction, behaviour string) *modelAction {
	if twin := m.keys[a.key]; twin != nil {
		a.state = m.stopped(a.run)
		if twin.run != a.run && a.state != "" {
			return a
		} else if twin.order == a.order && twin.cents == a.cents {
			return twin
		}
		a.state = "rejected IDEMPOTENCY_CONFLICT"
		return a
	}
	a.state = m.refusal(a)
	if a.state != "" {
		return a
	}
	m.keys[a.key] = a
	if a.cents > 20 {
		a.state, a.saw = waiting, m.refunded[a.order]
	} else {
		m.send(a, behaviour)
	}
	return a
}

func (m *model) carryOn(a *modelAction) {
	switch {
	case a.state != waiting || !a.approved || m.stopped(a.run) != "" || m.unknown[a.order] != nil:
	case a.saw != m.refunded[a.order]:
		a.state = "rejected APPROVAL_STALE"
	case m.refusal(a) != "":
		a.state = m.refusal(a)
	default:
		m.send(a, "")
	}
}

func TestGateFollowsItsModel(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "7468", "rapid.checks": "12", "rapid.steps": "90", "rapid.nofailfile": "true", "rapid.shrinktime": "2s"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			_ = f.Value.Set(value)
		}
	}
	seen := map[string]bool{}
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t)
		m := &model{keys: map[string]*modelAction{}, paused: map[string]bool{}, day: map[string]int64{}, refunded: map[string]int64{}, unknown: map[string]*modelAction{}}
		for _, who := range [][2]string{{"a", "one"}, {"a", "one"}, {"b", "one"}, {"a", "two"}} {
			m.runs = append(m.runs, &modelRun{id: r.grant(who[0], who[1]), actor: who[0], tenant: who[1]})
		}
		r.reviewer("x", store.Reviewer{})
		r.reviewer("y", store.Reviewer{})
		pick := func(t *rapid.T, fits func(*modelAction) bool) (*modelAction, *store.Action) {
			var fitting []*modelAction
			for _, a := range m.actions {
				if fits(a) {
					fitting = append(fitting, a)
				}
			}
			if len(fitting) == 0 {
				t.Skip()
			}
			a := fitting[rapid.IntRange(0, len(fitting)-1).Draw(t, "action")]
			stored, err := r.Store.Action(a.id)
			r.must(err)
			return a, stored
		}
		propose := func(t *rapid.T) {
			run, key := m.runs[rapid.IntRange(0, 3).Draw(t, "run")], fmt.Sprint(rapid.IntRange(0, 400).Draw(t, "key"))
			a := &modelAction{run: run, key: run.tenant + run.actor + key, order: rapid.SampledFrom([]string{"p", "q", "r"}).Draw(t, "order"),
				cents: rapid.SampledFrom([]int64{30, 20, 35, 5, 20, 40, 41, -1}).Draw(t, "cents")}
			behaviour := rapid.SampledFrom([]string{"", "", "", "refuses", "", "doubles", "drops", "lags", "lands late", "never lands", "says done"}).Draw(t, "target")
			r.shop.fault = func(_ context.Context, do func(int64)) (target.Answer, error) {
				switch behaviour {
				case "refuses":
					return refused, nil
				case "lands late", "never lands":
					return broke, nil
				case "says done":
					return done, nil
				case "doubles":
					do(a.cents)
				case "lags":
					r.shop.set(func() { r.shop.behind = 1 })
				}
				do(a.cents)
				if behaviour == "drops" {
					return target.Answer{}, errLost
				}
				return done, nil
			}
			got, want := r.call(run.id, refund(key, a.order, a.cents)), m.propose(a, behaviour)
			r.shop.fault = nil
			if want == a {
				a.id, m.actions = got.ID, append(m.actions, a)
			}
			r.equal(got.ID+" "+summary(got), want.id+" "+want.state)
			if got.Status == store.Unknown {
				r.age(got.ID, 48*time.Hour)
			}
		}
		review := func(t *rapid.T) {
			a, stored := pick(t, func(a *modelAction) bool { return a.state == waiting || a.approved && len(m.actions)%5 == 0 })
			who, verdict := rapid.SampledFrom([]string{"x", "y"}).Draw(t, "reviewer"), rapid.SampledFrom([]string{proof.Approve, proof.Approve, proof.Deny}).Draw(t, "verdict")
			takes := a.state == waiting && who != a.deniedBy && (!a.approved || verdict == proof.Deny)
			r.equal(r.answer(stored, who, verdict) == nil, takes)
			if takes && verdict == proof.Deny {
				a.state, a.approved, a.deniedBy = "rejected APPROVAL_REJECTED", false, who
			} else if takes {
				a.approved = true
			}
		}
		carryOn := func(t *rapid.T) {
			a, stored := pick(t, func(a *modelAction) bool { return a.state == waiting })
			<-r.carryOn(stored, r.resume)
			m.carryOn(a)
		}
		t.Repeat(map[string]func(*rapid.T){
			"1 propose": propose, "2 propose": propose, "propose": propose, "review": review, "3 review": review, "carry on": carryOn, "4 carry on": carryOn,
			"look again": func(t *rapid.T) {
				a, stored := pick(t, func(a *modelAction) bool { return a.state == "unknown" && len(m.paused) == 0 })
				if a.onItsWay && rapid.Bool().Draw(t, "lands") {
					r.shop.refunded[a.order] += a.cents
					m.refunded[a.order] += a.cents
					a.state, m.unknown[a.order] = "verified", nil
				}
				<-r.carryOn(stored, r.recheck)
			},
			"settle": func(t *rapid.T) {
				a, _ := pick(t, func(a *modelAction) bool { return a.state == "unknown" && !a.onItsWay })
				_, err := r.ops.Settle(a.id, false, "")
				r.must(err)
				a.state, m.unknown[a.order] = "failed", nil
				a.run.spent -= a.cents
				m.day[a.run.tenant] -= a.cents
			},
			"appeal": func(t *rapid.T) {
				a, _ := pick(t, func(a *modelAction) bool { return a.deniedBy != "" })
				takes := a.state == "rejected APPROVAL_REJECTED" && !a.appealed && !a.run.revoked
				_, err := gate.Appeal(r.Store, a.id, "a", "please")
				r.equal(err == nil, takes)
				if takes {
					a.state, a.appealed = waiting, true
				}
			},
			"switch": func(t *rapid.T) {
				p := rapid.SampledFrom([]store.Pause{{Run: m.runs[0].id}, {Tenant: "two"}, {Tenant: "one"}, {}}).Draw(t, "scope")
				if len(m.paused) > 0 {
					_, _, err := r.ops.Resume(p, true)
					r.must(err)
					clear(m.paused)
				} else {
					r.must(r.ops.Pause(p))
					if p.Run == "" || !m.runs[0].revoked {
						m.paused[p.Name()] = true
					}
				}
			},
			"revoke": func(t *rapid.T) {
				if len(m.actions) < 12 {
					t.Skip()
				}
				run := m.runs[rapid.IntRange(0, 1).Draw(t, "run")]
				r.must(r.ops.Revoke(run.id, ""))
				run.revoked = true
				for _, a := range m.actions {
					if a.run == run && a.state == waiting {
						a.state = "rejected REVOKED"
						delete(m.keys, a.key)
					}
				}
			},
			"somebody else writes": func(t *rapid.T) {
				order := rapid.SampledFrom([]string{"p", "q"}).Draw(t, "order")
				if m.unknown[order] != nil { // no reading could then tell whose change it shows
					t.Skip()
				}
				m.refunded[order] += 9
				r.shop.refunded[order] += 9
			},
			"restart": func(*rapid.T) {
				r.stop()
				r.start()
			},
			"": func(*rapid.T) {
				r.equal(r.shop.received(), strings.Join(m.writes, "; "))
				stored, err := r.Store.Actions("", "", 1000)
				r.must(err)
				states := map[string]string{}
				for _, a := range stored {
					if a.Undoes == "" {
						states[a.ID] = summary(a)
					}
				}
				r.equal(len(states), len(m.actions))
				for _, a := range m.actions {
					r.equal(states[a.id], a.state)
					seen[a.state] = true
				}
				for _, run := range m.runs {
					r.equal(fmt.Sprint(r.spent(run.id, run.tenant)), fmt.Sprint(run.spent, m.day[run.tenant]))
				}
			},
		})
	})
	if len(seen) < 17 {
		t.Errorf("the walks reached only these states: %v", seen)
	}
}
