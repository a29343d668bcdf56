package gate

import (
	"context"
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// reread is how long a standing is relied on, even if the bell has not rung.
const reread = time.Second

type knownStanding struct {
	store.Standing
	bell uint64
	read time.Time
}

// Standing returns the run's standing, as of no earlier than the call.
func (g *Gate) Standing() (store.Standing, error) {
	if g.keeper == nil {
		return store.Standing{}, nil
	}
	bell := g.keeper.store.Bell() // first: whoever changes the standing rings afterwards
	if known := g.known.Load(); known != nil && known.bell == bell && time.Since(known.read) < reread {
		return known.Standing, nil
	}
	s, err := g.readStanding()
	if err == nil {
		g.known.Store(&knownStanding{s, bell, time.Now()})
	}
	return s, err
}

func (g *Gate) readStanding() (store.Standing, error) {
	if g.id.Run == store.SiteLog {
		return g.keeper.store.TenantStanding(g.id.Actor.Tenant)
	}
	return g.keeper.store.Standing(g.id.Run)
}

// Live returns a *Refusal unless an effect may start now. See Action.Actor for operator.
func (g *Gate) Live(operator bool) error {
	if g.isClosed() {
		return Refuse(policy.Expired, "the run has ended", "")
	} else if err := g.log.Err(); err != nil {
		return refusalFor("the run's log has failed", err)
	}
	s, err := g.Standing()
	if err != nil {
		return refusalFor("the kill switches could not be read", err)
	}
	return Judge(s, operator)
}

// Judge returns a *Refusal unless a run with this standing may act.
func Judge(s store.Standing, operator bool) error {
	switch {
	case operator:
	case s.Revoked:
		return RunRevoked()
	case s.Ended || !s.Expires.IsZero() && !time.Now().Before(s.Expires):
		return Refuse(policy.Expired, "the run's lease has ended", "ask an operator for a new grant")
	}
	if s.Pause == nil {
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

func (p *passage) checkLiveness(ctx context.Context) error {
	if err := p.gate.Live(p.action.Actor != ""); err != nil {
		return err
	} else if err := ctx.Err(); err != nil {
		return &Refusal{Decision: policy.Denying(policy.Expired, "the request was withdrawn or timed out", ""), cause: err}
	} else if e := p.entry; e != nil && !e.Expires.IsZero() && !time.Now().Before(e.Expires) {
		return Refuse(policy.Expired, "the request expired before it could start", "")
	}
	return nil
}

// checkStanding is the check that no operator's act can come between.
func (p *passage) checkStanding(tx *store.Tx) error {
	s, err := tx.Standing(p.gate.id.Run)
	if err != nil {
		return err
	}
	return Judge(s, p.action.Actor != "")
}

// isPause reports whether err is a refusal that resuming would cure.
func isPause(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && (refusal.Decision.Code == policy.GlobalKillSwitch || refusal.Decision.Code == policy.TenantKillSwitch || refusal.Decision.Code == policy.RunPaused)
}

// An effect is an action between its last check and its outcome.
type effect struct {
	cancel context.CancelFunc
	began  time.Time
}

func (g *Gate) beginEffect(ctx context.Context, p *passage) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.effects[p] = effect{cancel, time.Now()}
	return ctx, func() {
		cancel()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.effects, p)
	}
}

// Abort cancels the effects in flight, but for an operator's.
func (g *Gate) Abort() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for p, e := range g.effects {
		if p.action.Actor == "" {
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
