package gate

import (
	"context"
	"time"

	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	// turnWait is how long a write waits for others to the same resource.
	turnWait = 2 * time.Minute
	// landsWithin is the least time for which a write with no answer keeps its turn.
	landsWithin = 5 * time.Second
)

func (p *passage) takeTurn(ctx context.Context) error {
	if p.action.Turn == nil {
		return nil
	}
	name, err := p.action.Turn()
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, turnWait)
		defer cancel()
		p.entry.Turn, err = name, p.awaitTurn(ctx, name)
	}
	if err != nil {
		return refusalFor("its turn to write did not come", err)
	}
	return p.checkLiveness(ctx) // it may have waited long
}

// awaitTurn also waits for a write that may yet land, which would make a lie of what is observed now.
func (p *passage) awaitTurn(ctx context.Context, name string) (err error) {
	s := p.gate.keeper.store
	for {
		if p.turn, err = s.TakeTurn(ctx, name); err != nil {
			return err
		}
		landing, err := landingOn(s, name)
		if landing == nil {
			return err
		}
		p.leaveTurn() // for whoever reads that write back
		if err := p.checkRetry(ctx); err != nil {
			return err
		} else if err := p.checkLiveness(ctx); err != nil {
			return err
		} else if left := time.Until(landing.Lands); left > landsWithin {
			return Refuse(policy.Unavailable, "an earlier write to the same thing had no answer, and may yet land", "try again in "+left.Round(time.Second).String())
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func landingOn(s *store.Store, turn string) (*store.Action, error) {
	var unsettled []*store.Action
	err := s.View(func(tx *store.Tx) (err error) {
		unsettled, err = tx.Unsettled(turn)
		return err
	})
	for _, a := range unsettled {
		if a.Status == store.InFlight { // yet nobody had the turn
			if a, err = cutOff(s, a.ID); err != nil {
				return nil, err
			}
		}
		if a.Status == store.Unknown && time.Now().Before(a.Lands) {
			return a, nil
		}
	}
	return nil, err
}

func (p *passage) leaveTurn() {
	if p.turn != nil {
		p.turn()
	}
}
