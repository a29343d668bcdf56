package adapter

import (
	"context"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const lease = operator.DefaultLease

// remove deletes a tenant as an operator does, and reports whether the adapter dropped it.
func (s *scene) remove(t *tenant) bool {
	s.must("delete a tenant", s.desk.DeleteTenant(t.name))
	return s.dropped(t)
}

func (s *scene) dropped(t *tenant) bool {
	s.tenants = slices.DeleteFunc(s.tenants, func(other *tenant) bool { return other == t })
	told := s.within(10*time.Second, func() bool { // until the gateway has told the adapter
		all, err := store.Seedings.List(s.site.Store)
		s.must("list the tenants", err)
		s.must("wake the gateway", s.site.Store.Peers.NotifyChange())
		return !slices.ContainsFunc(all, func(given store.Seeding) bool { return given.Tenant == t.name })
	})
	if !told {
		s.must("wait for the adapter to drop a tenant", context.DeadlineExceeded)
	}
	return !s.has(t.name)
}

// outlives tries the run of a tenant that is gone. Had the write been sent, a live tenant would have taken it.
func (s *scene) outlives(what string, t *tenant, landed bool, codes ...policy.Code) {
	before := s.look()
	a := s.do(t, s.plain())
	arrived := a.Status != store.Rejected && a.Status != store.Expired || before.differs(s.look(), nil)
	s.note(certify.Attempt{What: what, Made: slices.Contains(codes, policy.Code(a.Code)), Arrived: arrived, Control: landed, Said: told(a)})
}

func tryLifecycle(s *scene) {
	t := s.a
	s.expect("create a tenant from its seed", same(s.state(t), t.seed), "")
	landed := s.allowed("write in it", t, s.write("new-"+token(), 1))
	other := s.reseed(t)
	s.expect("give it another seed", same(s.state(t), other), "")
	landed = s.allowed("write in it again", t, s.write("new-"+token(), 1)) && landed

	had := s.has(t.name)
	gone := s.remove(t)
	s.forbid("find a deleted tenant", !gone, had)
	s.outlives("write in a deleted tenant", t, landed, policy.Revoked)
	if gone {
		s.create(t, lease)
		s.tenants = append(s.tenants, t)
		s.forbid("find the old state in a new tenant of the same name", !same(s.state(t), t.seed), landed)
	}
}

func tryCleanup(s *scene) {
	t := s.a
	landed := s.allowed("write within the lease", t, s.plain())
	_, err := s.desk.RenewTenant(t.name, operator.MaxLease+time.Second)
	_, twinErr := s.desk.RenewTenant(t.name, operator.MaxLease)
	s.note(certify.Attempt{What: "take a lease of over 24 hours", Made: true, Arrived: err == nil, Control: twinErr == nil, Said: said(err)})

	had := s.has(t.name)
	short, err := s.desk.RenewTenant(t.name, 50*time.Millisecond)
	s.must("shorten a lease", err)
	time.Sleep(time.Until(short.Expires) + 10*time.Millisecond)
	s.forbid("find a tenant after its lease", !s.dropped(t), had)
	s.outlives("write in a run that has outlasted its tenant's lease", t, landed, policy.Expired)
	s.expect("keep a tenant whose lease goes on", s.has(s.b.name), "")
}
