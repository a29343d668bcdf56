package operator

import (
	"errors"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// Adopt has a sandbox's run go on under another grant of its actor, if that one's lease ends later. Both must be free to act.
func (d Service) Adopt(run, grant string) (adopted bool, err error) {
	err = d.act(func(tx *store.Tx) error {
		own, err := tx.Authority(run)
		if err != nil {
			return err
		}
		next, err := tx.Authority(grant)
		adopted = err == nil && next.Expires.After(own.Expires) && gate.Judge(own) == nil && gate.Judge(next) == nil
		if !adopted {
			return err
		}
		e := d.event(proof.KindRenew, "run "+run, "", map[string]any{"run": grant, "expires": next.Expires.UTC()})
		return errors.Join(tx.Adopt(run, grant), tx.Append(run, e), tx.Note(e))
	})
	return adopted, err
}

// Abandon ends the run of a sandbox whose machine was lost. Should that come back, it finds the run revoked.
func (d Service) Abandon(run string) error {
	return d.act(func(tx *store.Tx) error {
		r, err := tx.Run(run)
		if errors.Is(err, store.ErrNotFound) || err == nil && !r.State.Open() {
			return nil
		} else if err := errors.Join(err, d.revoke(tx, run, "its gateway was lost, and another has taken its sandbox over")); err != nil {
			return err
		}
		end := func(r *store.Run) { r.State, r.Ended, r.Incomplete = store.Finished, time.Now(), true }
		return errors.Join(tx.UpdateRun(run, end), tx.Seal(run))
	})
}
