package toolcall

import (
	"errors"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// Start settles what a crash left, as far as that is quick, and from then on
// carries on whatever becomes due. Call it once, after the first Load.
func (g *Gateway) Start() {
	signal, stop := g.Gates.Watch("")
	settled := make(chan struct{})
	g.spawn(func() {
		defer stop()
		var lastFault string
		for first := true; ; first = false {
			started, err := g.tend()
			if first {
				go func() { started.Wait(); close(settled) }()
			}
			if fault := errorText(err); fault != lastFault {
				lastFault = fault
				if err != nil {
					g.Notify(fault)
				}
			}
			select {
			case <-signal:
			case <-g.quit:
				return
			}
		}
	})
	select {
	case <-settled:
	case <-time.After(3 * time.Second):
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// tend starts what is due.
func (g *Gateway) tend() (started *sync.WaitGroup, err error) {
	started = new(sync.WaitGroup)
	g.forgetSessions(10 * time.Minute)
	err = operator.Tidy(g.Store)
	open, sweepErr := gate.Sweep(g.Store)
	now := time.Now()
	for _, a := range open {
		var do func(*Session, *loadedContract, *store.Action) error
		switch {
		case a.Type != gate.TypeTool || a.Service != g.Service:
		case a.Approved() && (a.Worker == g.Gates.Worker() || a.Worker == "" && g.Granted):
			g.carryOn(a, g.resume)
		case a.Status == store.Unknown && !a.Recheck.IsZero() && !a.Recheck.After(now):
			do = g.recheck
		case a.Undo == nil || a.Undo.Done || g.Store.Peers.Alive(a.Undo.Worker):
		case a.Undo.Worker == "" && now.Before(a.Undo.Expires):
			do = g.undo
		default:
			_, failure := gate.Undone(g.Store, a.ID, "", "", policy.Denying(policy.Unavailable, "no gateway finished the request", ""))
			err = errors.Join(err, failure)
		}
		if do != nil {
			done := g.carryOn(a, do)
			started.Go(func() { <-done })
		}
	}
	g.once("tenants", func() error {
		e, done := g.currentContract()
		defer done()
		if err := g.tendTenants(e); err != nil {
			g.Notify(err.Error())
			g.rest(time.Minute)
		}
		return nil
	})
	if sweepErr == nil {
		g.once("instances", func() error {
			e, done := g.currentContract()
			defer done()
			_ = g.tendInstances(e, open) // the next sweep reports a store that cannot be read
			return nil
		})
	}
	return started, errors.Join(err, sweepErr)
}

// carryOn works on a stored action in the background, unless that is under way.
func (g *Gateway) carryOn(a *store.Action, do func(*Session, *loadedContract, *store.Action) error) (done <-chan struct{}) {
	id, run := a.ID, a.Run
	return g.once(id, func() error {
		s, release, err := g.Session(run)
		if err != nil {
			return err
		}
		defer release()
		a, err := g.Store.Action(id) // its own copy, and as it is now
		if err != nil {
			return err
		}
		e, done := g.currentContract()
		defer done()
		return do(s, e, a)
	})
}

func (g *Gateway) once(name string, f func() error) <-chan struct{} {
	done := make(chan struct{})
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || g.busy[name] {
		close(done)
		return done
	}
	g.busy[name] = true
	g.work.Go(func() {
		if err := f(); err != nil && !errors.Is(err, errStopping) {
			g.Notify("action " + name + ": " + err.Error())
			g.rest(5 * time.Second)
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.busy, name)
		close(done)
	})
	return done
}

func (g *Gateway) rest(d time.Duration) {
	select {
	case <-g.quit:
	case <-time.After(d):
	}
}

// resume takes an approved action through the gate again, under the contract that is served now.
func (g *Gateway) resume(s *Session, e *loadedContract, a *store.Action) error {
	if !a.Approved() {
		return nil
	} else if a.BlockedBy != "" {
		if earlier, err := g.Store.Action(a.BlockedBy); err == nil && earlier.Status == store.Unknown {
			return nil
		}
	}
	c, err := s.callOf(e, a)
	if err != nil {
		return err
	}
	// If another contract's rules differ, it is for its own gateway to call it stale.
	if a.Service == g.Service || c.tool != nil && c.recall() == nil && c.rules.digest == a.Rules {
		c.pass(g.life)
	}
	return nil
}
