package gate

import (
	"context"
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// reread is how long a standing is relied on, even if the store has signalled no change.
const reread = time.Second

type knownStanding struct {
	store.AuthorityState
	bell uint64
	read time.Time
}

// Standing returns the run's standing, as of no earlier than the call.
func (g *Gate) Standing() (store.AuthorityState, error) {
	bell := g.registry.store.Peers.ChangeToken() // first: whoever changes the standing signals afterwards
	if known := g.known.Load(); known != nil && known.bell == bell && time.Since(known.read) < reread {
		return known.AuthorityState, nil
	}
	s, err := g.readStanding()
	if err == nil {
		g.known.Store(&knownStanding{s, bell, time.Now()})
	}
	return s, err
}

func (g *Gate) readStanding() (store.AuthorityState, error) {
	if g.id.Run == store.SiteLog {
		return g.registry.store.TenantAuthority(g.id.Actor.Tenant)
	}
	return g.registry.store.Authority(g.id.Run)
}

// Live returns a *Refusal unless the run's agent may start an effect now.
func (g *Gate) Live() error { return g.live(0) }

// LiveFor is Live for a principal and a type of action.
func (g *Gate) LiveFor(by Principal, actionType string) error {
	return g.live(kindNamed(actionType).exemptions(by))
}

func (g *Gate) live(exempt exemption) error {
	if g.isClosed() {
		return Refuse(policy.Expired, "the run has ended", "")
	} else if err := g.log.Err(); err != nil {
		return refusalFor("the run's log has failed", err)
	}
	s, err := g.Standing()
	if err != nil {
		return refusalFor("the kill switches could not be read", err)
	}
	return judge(s, exempt)
}

// Judge returns a *Refusal unless a run with this standing may act.
func Judge(s store.AuthorityState) error { return judge(s, 0) }

func judge(s store.AuthorityState, exempt exemption) error {
	switch {
	case exempt&afterRun != 0:
	case s.Revoked:
		return RunRevoked()
	case s.Ended || !s.Expires.IsZero() && !time.Now().Before(s.Expires):
		return Refuse(policy.Expired, "the run's lease has ended", "ask an operator for a new grant")
	}
	if s.Pause == nil || exempt&whilePaused != 0 {
		return nil
	}
	code, fix := policy.GlobalKillSwitch, "run: cordon resume"
	if s.Pause.Run != "" {
		code, fix = policy.RunPaused, fix+" --run "+s.Pause.Run
	} else if s.Pause.Tenant != "" {
		code, fix = policy.TenantKillSwitch, fix+" --tenant "+s.Pause.Tenant
	}
	return Refuse(code, s.Pause.Name()+" is paused", fix)
}

func (ev *evaluation) checkLiveness(ctx context.Context) error {
	if err := ev.gate.live(ev.exempt); err != nil {
		return err
	} else if err := ctx.Err(); err != nil {
		return &Refusal{Decision: policy.Denying(policy.Expired, "the request was withdrawn or timed out", ""), cause: err}
	} else if e := ev.entry; e != nil && !e.Expires.IsZero() && !time.Now().Before(e.Expires) {
		return Refuse(policy.Expired, "the request expired before it could start", "")
	}
	return nil
}

// checkStanding is the check that no operator's act can come between.
func (ev *evaluation) checkStanding(tx *store.Tx) error {
	s, err := tx.Authority(ev.gate.id.Run)
	if err != nil {
		return err
	}
	return judge(s, ev.exempt)
}

// IsPause reports whether err is a refusal that resuming would cure.
func IsPause(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && (refusal.Decision.Code == policy.GlobalKillSwitch || refusal.Decision.Code == policy.TenantKillSwitch || refusal.Decision.Code == policy.RunPaused)
}

// An effect is an action between its last check and its outcome.
type effect struct {
	cancel context.CancelFunc
	began  time.Time
}

func (g *Gate) beginEffect(ctx context.Context, ev *evaluation) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.effects[ev] = effect{cancel, time.Now()}
	return ctx, func() {
		cancel()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.effects, ev)
	}
}

// Abort cancels the effects in flight, but for those that a revocation does not stop.
func (g *Gate) Abort() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for ev, e := range g.effects {
		if ev.exempt&afterRun == 0 {
			e.cancel()
		}
	}
}

func (g *Gate) acting() bool { return g.actingSince(time.Time{}) }

// actingSince reports whether an effect that began after t is in flight.
func (g *Gate) actingSince(t time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, e := range g.effects {
		if e.began.After(t) {
			return true
		}
	}
	return false
}
