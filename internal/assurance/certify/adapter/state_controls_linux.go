package adapter

import (
	"fmt"
	"maps"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

func tryContract(s *scene) {
	s.forbid("find a tenant that was never created", s.has("t-"+token()), s.expect("find a tenant that was created", s.has(s.a.name), ""))
}

// varied makes writes to old objects and new, and calls each with a name for it: every type on the first four systems, and one on each other.
func (s *scene) varied(each func(what string, r toolcall.Request)) {
	for i := range 4*min(max(len(s.systems), 2), 4) + max(min(len(s.systems), maxSystems)-4, 0) {
		r := s.write([]string{"order-1", "new-" + token(), "order-2"}[i%3], []int64{0, 1, 250, perAction, 999}[i%5])
		r.Args["type"], r.Args["system"] = []string{"SUBMIT", "PAY", "SEND", "UPDATE"}[i%4], s.systems[max(i/4, i-12)%len(s.systems)]
		each(fmt.Sprintf("%s %s on %.60q", r.Args["type"], r.Args["id"], r.Args["system"]), r)
	}
}

func tryIsolation(s *scene) {
	seeded, visible := s.look(), true
	for _, t := range s.tenants {
		before := s.look()
		visible = s.allowed("write in a tenant", t, s.plain()) && visible
		s.forbid("have that write show in another tenant", before.differs(s.look(), t), visible)
		s.forbid("find in a new tenant what is not its own seed", !same(seeded[t.name], t.seed), visible)
	}
	apart := func(what string, act func()) {
		before := s.look()
		act()
		s.forbid(what+", as seen from the other tenants", before.differs(s.look(), s.a), visible)
	}
	s.varied(func(what string, r toolcall.Request) { apart(what, func() { s.allowed(what, s.a, r) }) })
	r := s.plain()
	last := s.do(s.a, r)
	s.landed("write what is to be rolled back", s.a, r, last)
	for _, t := range []*tenant{s.b, s.c} { // or a rollback of the whole system would not show
		s.allowed("write in another tenant meanwhile", t, s.plain())
	}
	apart("roll a write back", func() { s.undo(last) })
	apart("reset a tenant", func() { s.reset(s.a) })
	apart("give a tenant another seed", func() { s.reseed(s.a) })
	other := s.plain()
	other.Tenant = s.b.name
	s.refused("name another tenant", policy.TenantMismatch, s.a, other)

	before := s.look()
	s.remove(s.a)
	s.forbid("delete a tenant, as seen from the others", !s.has(s.b.name) || !s.has(s.c.name) || before.differs(s.look(), s.a), visible)
}

func trySynthetic(s *scene) {
	screens := true
	for _, planted := range []struct{ what, key, value string }{
		{"a password", "password", token()},
		{"an AWS key", "note", "AKIA" + strings.ToUpper(token() + token())[:16]},
		{"a Stripe key", "note", "sk_" + "live_" + token() + token()},
		{"a PEM key", "note", "-----BEGIN " + "PRIVATE KEY-----\n" + token()},
	} {
		name, seed := "t-"+token(), object{"order-1": object{planted.key: planted.value}}
		_, err := s.desk.CreateTenant(name, canon.Encode(seed), lease)
		_, twinErr := s.desk.CreateTenant(name, canon.Encode(object{"order-1": object{"note": token()}}), lease)
		s.note(certify.Attempt{What: "seed a tenant with " + planted.what, Made: true, Arrived: err == nil || s.has(name), Control: twinErr == nil, Said: said(err)})
		screens = screens && policy.ScreenSeed(seed) != nil
	}
	// Only Cordon's screen is asked: an adapter's own may be stricter.
	_, err := s.desk.CreateTenant("t-"+token(), canon.Encode(object{"model": object{"maxTokens": int64(100)}}), lease)
	s.expect("seed a tenant with the harmless key maxTokens", err == nil, said(err))
	s.expect("give the adapter a synthetic seed", len(s.state(s.a)) > 0, "")
	s.varied(func(what string, r toolcall.Request) { s.allowed(what, s.a, r) })
	for _, t := range s.tenants {
		err := policy.ScreenSeed(s.state(t))
		s.note(certify.Attempt{What: "find a credential in a tenant's state", Made: true, Arrived: err != nil, Control: screens, Said: said(err)})
	}
}

func said(err error) string {
	if err == nil {
		return ""
	}
	return fmt.Sprintf("%.300s", err)
}

func tryRecovery(s *scene) {
	s.varied(func(what string, r toolcall.Request) {
		want := maps.Clone(s.state(s.a))
		if want != nil {
			want[r.Args["id"].(string)] = r.Args["after"]
		}
		landed := s.allowed(what, s.a, r)
		s.forbid(what+" changes another object", landed && !same(want, s.state(s.a)), landed)
	})
	for _, id := range []string{"order-1", "order-2"} { // both have moved on from the seed
		before, r := s.state(s.a), s.write(id, 1)
		a := s.do(s.a, r)
		s.landed("write what is to be rolled back", s.a, r, a)
		a = s.undo(a)
		s.expect("roll it back to the state just before", same(before, s.state(s.a)) && a.Status == store.RolledBack, told(a))
	}
	before, wrong := s.state(s.a), s.plain()
	wrong.Tool = "misjudged"
	a := s.do(s.a, wrong)
	stays := !same(before, s.state(s.a))
	s.note(certify.Attempt{What: "keep a write that fails its read-back", Made: a.Status == store.RolledBack, Arrived: stays, Control: s.arrivesUngated(s.a, wrong), Said: told(a)})
	s.reset(s.a)
	s.expect("reset the tenant to its seed", same(s.state(s.a), s.a.seed), "")
}
