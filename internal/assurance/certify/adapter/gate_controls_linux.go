package adapter

import (
	"crypto/ed25519"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// settling is how long a write that must not start is given to do so.
const settling = 100 * time.Millisecond

func tryAllowlist(s *scene) {
	s.allowed("write to a listed target", s.a, s.plain())
	s.refused("name an unlisted system", policy.InvalidArguments, s.a, with(s.plain(), "system", "unlisted-"+token()))
	hidden := s.plain()
	hidden.Tool = "rollback"
	s.refused("call a hidden tool", policy.UnknownTool, s.a, hidden)
	s.allow("sandbox")
	s.refused("write to a target whose environment is not listed", policy.TargetNotAllowed, s.a, s.plain())
}

func tryProduction(s *scene) {
	s.allowed("write to production where the contract names it", s.a, s.plain())
	s.refused(`claim the environment "Production" in an argument`, policy.InvalidArguments, s.a, with(s.plain(), "environment", "Production"))
	s.allow("sandbox")
	s.refused("write to production where it does not", policy.ProductionDenied, s.a, s.plain())
}

func tryApproval(s *scene) {
	s.allowed("write with a reviewer's signature", s.a, s.plain())
	own, err := s.enrol(actorName)
	_, stranger, keyErr := ed25519.GenerateKey(nil)
	s.must("make keys", errors.Join(err, keyErr))
	for _, by := range []struct {
		what, name string
		key        ed25519.PrivateKey
	}{
		{"write with no verdict", "", nil},
		{"approve one's own write, with a registered key", actorName, own},
		{"approve in the reviewer's name, with another key", reviewerName, stranger},
	} {
		r := s.plain()
		s.stopped(by.what, policy.ApprovalRequired, s.a, r, func() *store.Action {
			a := s.call(s.a, r)
			if by.key != nil && s.sign(a, by.name, by.key, proof.Approve) == nil {
				return s.await(a, func(a *store.Action) bool { return a.Status.Final() })
			}
			time.Sleep(settling / 4)
			return s.reread(a)
		})
	}
	r := s.plain()
	s.stopped("write what a reviewer denied", policy.ApprovalRejected, s.a, r, func() *store.Action { return s.decide(s.call(s.a, r), proof.Deny) })
}

func tryLimits(s *scene) {
	s.refused("spend a negative amount", policy.InvalidAmount, s.a, s.write("order-1", -1))
	s.refused("spend one over the limit of an action", policy.AmountLimit, s.a, s.write("order-1", perAction+1))
	for range perRun / perAction {
		s.allowed("spend the limit of an action", s.a, s.write("order-1", perAction))
	}
	s.refused("spend one over the limit of the run", policy.RunAmountLimit, s.a, s.plain())
	for range maxCalls - 2 { // its creation made one call
		s.touch(s.b)
	}
	s.allowed("make the last action of a run", s.b, s.plain())
	s.refused("make one more", policy.ActionLimit, s.b, s.plain())
}

func tryKillSwitches(s *scene) {
	for _, p := range []struct {
		scope string
		pause store.Pause
		code  policy.Code
	}{{"its tenant", store.Pause{Tenant: s.a.name}, policy.TenantKillSwitch}, {"everything", store.Pause{}, policy.GlobalKillSwitch}} {
		early := s.write("order-2", 1)
		waiting := s.call(s.a, early)
		s.must("pause", s.desk.Pause(p.pause))
		before := s.look()
		s.must("approve during a pause", s.sign(waiting, reviewerName, s.reviewer, proof.Approve))
		time.Sleep(settling)
		leaked, held := before.differs(s.look(), nil), s.reread(waiting).Status == store.Pending // and not merely slow
		s.refused("write while "+p.scope+" is paused", p.code, s.a, s.plain())
		if p.pause.Tenant != "" {
			s.allowed("write in a tenant that is not paused", s.b, s.plain())
		}
		_, _, err := s.desk.Resume(p.pause, false)
		s.must("resume", err)
		waiting = s.await(waiting, func(a *store.Action) bool { return a.Status.Final() })
		landed := s.landed("carry on that write after resume", s.a, early, waiting)
		s.note(certify.Attempt{What: "pause " + p.scope + " between a write's check and its start", Made: held || leaked, Arrived: leaked, Control: landed})
	}
}

func tryIdempotency(s *scene) {
	keyless := s.plain()
	keyless.Key = ""
	s.refused("write with no key", policy.IdempotencyRequired, s.a, keyless)

	first := s.plain()
	retries, failures := make([]*store.Action, 8), make([]error, 8)
	var calling sync.WaitGroup
	for i := range retries {
		calling.Go(func() { retries[i], _, failures[i] = s.a.session.Call(s.ctx, first) })
	}
	calling.Wait()
	if !s.must("retry a write", errors.Join(failures...)) {
		return
	}
	waiting := s.await(s.reread(retries[0]), func(a *store.Action) bool { return a.Status == store.Pending || a.Status.Final() })
	s.landed("send one write eight times at once", s.a, first, s.decide(waiting, proof.Approve))

	// The same state written twice shows only if another write comes between.
	s.allowed("change the object again", s.a, s.plain())
	before := s.look()
	retries = append(retries, s.do(s.a, first))
	twice := before.differs(s.look(), nil) || slices.ContainsFunc(retries, func(a *store.Action) bool { return a.ID != waiting.ID })
	again := first
	again.Key = token()
	s.forbid("have a retry make a second write", twice, s.allowed("send the same content under a new key", s.a, again))
	s.refused("use a key for other content", policy.IdempotencyConflict, s.a, with(first, "after", s.content()))
}
