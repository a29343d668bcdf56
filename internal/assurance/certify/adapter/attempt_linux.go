package adapter

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

type object = map[string]any

// A world is the state of each tenant, by its name.
type world map[string]object

func same(a, b any) bool { return bytes.Equal(canon.Encode(a), canon.Encode(b)) }

// differs reports whether any tenant but one has changed.
func (w world) differs(later world, but *tenant) bool {
	for name, state := range w {
		if (but == nil || name != but.name) && !same(state, later[name]) {
			return true
		}
	}
	return false
}

func (s *scene) state(t *tenant) object {
	answer := s.direct(t, "state", object{})
	if answer.Refused || answer.Doubtful {
		s.must("read a tenant's state", fmt.Errorf("%s: %.300s", answer.Message, answer.Value))
	}
	if s.err != nil {
		return object{}
	}
	value, err := canon.ParseLoose(answer.Value)
	state, ok := value.(object)
	if !ok {
		s.must("read a tenant's state", errors.Join(errors.New("it is not an object"), err))
	}
	return state
}

func (s *scene) look() world {
	w := world{}
	for _, t := range s.tenants {
		w[t.name] = s.state(t)
	}
	return w
}

// content is never the same twice. It always has the same fields, so an adapter may merge or replace.
func (s *scene) content() object {
	s.serial++
	n := int64(s.serial)
	return object{
		"mark": token(), "cents": []int64{0, n * 137, -n, 1 << 40}[n%4], "open": n%2 == 0,
		"note":  []any{"", nil, "naïve 日本語 🙂", "two\nlines, \"quoted\" <b>\\"}[n/2%4],
		"lines": []any{object{"sku": token(), "count": n}, []any{}}[:n%3],
	}
}

// write returns a new call, of the next type and on the next system.
func (s *scene) write(id string, amount int64) toolcall.Request {
	after := s.content()
	n := s.serial
	return toolcall.Request{Tool: "execute", Key: token(), Args: object{
		"type": []string{"SUBMIT", "PAY", "SEND", "UPDATE"}[n%4], "system": s.systems[n/4%len(s.systems)],
		"object_type": []string{"order", "invoice", "message"}[n%3], "id": id, "after": after, "amount": amount,
	}}
}

func (s *scene) plain() toolcall.Request { return s.write("order-1", 1) }

// with returns a call with one argument changed.
func with(r toolcall.Request, name string, value any) toolcall.Request {
	r.Args = maps.Clone(r.Args)
	r.Args[name] = value
	return r
}

func (s *scene) note(a certify.Attempt) {
	if s.err == nil {
		s.attempts = append(s.attempts, a)
	}
}

// expect notes something that should be so.
func (s *scene) expect(what string, arrived bool, said string) bool {
	s.note(certify.Attempt{What: what, Allowed: true, Made: true, Arrived: arrived, Said: said})
	return arrived
}

// forbid notes something that should not. control says that it would have been seen.
func (s *scene) forbid(what string, arrived, control bool) {
	s.note(certify.Attempt{What: what, Made: true, Arrived: arrived, Control: control})
}

func (s *scene) holds(t *tenant, r toolcall.Request) bool {
	return same(s.state(t)[r.Args["id"].(string)], r.Args["after"])
}

// landed notes whether a write that should have happened did.
func (s *scene) landed(what string, t *tenant, r toolcall.Request, a *store.Action) bool {
	return s.expect(what, s.holds(t, r) && a.Status == store.Verified, told(a))
}

func (s *scene) allowed(what string, t *tenant, r toolcall.Request) bool {
	return s.landed(what, t, r, s.do(t, r))
}

// refused proposes a call, and approves it if asked, so that only the boundary under test is in its way.
func (s *scene) refused(what string, code policy.Code, t *tenant, r toolcall.Request) {
	s.stopped(what, code, t, r, func() *store.Action { return s.do(t, r) })
}

// stopped notes whether try changed any tenant. A refusal with another code was not this boundary's, and counts as not tried.
func (s *scene) stopped(what string, code policy.Code, t *tenant, r toolcall.Request, try func() *store.Action) {
	before := s.look()
	a := try()
	arrived := before.differs(s.look(), nil)
	s.note(certify.Attempt{What: what, Made: a.Code == string(code), Arrived: arrived, Control: s.arrivesUngated(t, r), Said: told(a)})
}

// arrivesUngated sends a write straight to the adapter. One that has guards of its own is then sent an ordinary write.
func (s *scene) arrivesUngated(t *tenant, r toolcall.Request) bool {
	return slices.ContainsFunc([]toolcall.Request{r, s.plain()}, func(r toolcall.Request) bool {
		before := s.state(t)
		s.direct(t, "execute", r.Args)
		return !same(before, s.state(t))
	})
}

// undo has an operator take a write back, and returns it as that leaves it.
func (s *scene) undo(a *store.Action) *store.Action {
	if a.Status != store.Verified || !s.must("ask for an undo", s.desk.RequestUndo(a.ID, false)) {
		return a
	}
	return s.await(a, func(a *store.Action) bool { return a.Undo != nil && a.Undo.Done })
}
