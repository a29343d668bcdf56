package operator

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/store/sqldb"
)

// patience is how long an operator waits for the processes that must obey.
const patience = 10 * time.Second

// A LateError says that an act stands, though some processes have not confirmed it.
// They start no new effect, but their sandboxes and connections may not have been stopped.
type LateError struct{ PIDs []string }

func (e *LateError) Error() string {
	return fmt.Sprintf("it is in force, but process %s has not confirmed that it has stopped its sandbox and connections", strings.Join(e.PIDs, ", "))
}

// enforce is act for a change that every process must have obeyed before it returns.
func (d Service) enforce(change func(*store.Tx) error) error {
	if err := d.act(change); err != nil {
		return err
	}
	wait := patience
	if d.Store.Shared() { // a machine that died is known by its lease alone
		wait += sqldb.LeaseTime
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	late, err := d.Store.AwaitWorkers(ctx)
	if err == nil && len(late) > 0 {
		return &LateError{late}
	}
	return err
}

// Pause stops all that p names. Once it returns, no new effect starts there.
// A tenant must exist, as the pause of a misspelt one would leave the real one running.
func (d Service) Pause(p store.Pause) error {
	if err := errors.Join(checkScope(p), checkReason(p.Reason)); err != nil {
		return err
	} else if p.Tenant != "" {
		if err := d.CheckTenantExists(p.Tenant); err != nil {
			return err
		}
	}
	p.By, p.Since = d.By, time.Now()
	return d.enforce(func(tx *store.Tx) error {
		if _, paused, err := store.Pauses.Get(tx, p.Name()); err != nil || paused {
			return err
		}
		return errors.Join(d.announce(tx, proof.KindPause, p), store.Pauses.Put(tx, p.Name(), p))
	})
}

// Resume lifts the pause that p names, or every pause, and returns those that remain.
func (d Service) Resume(p store.Pause, every bool) (lifted, left []store.Pause, err error) {
	if err := checkScope(p); err != nil {
		return nil, nil, err
	}
	err = d.enforce(func(tx *store.Tx) error {
		all, err := store.Pauses.All(tx)
		lifted, left = nil, nil
		for _, pause := range all {
			if !every && pause.Name() != p.Name() {
				left = append(left, pause)
				continue
			}
			lifted, pause.Reason = append(lifted, pause), ""
			err = errors.Join(err, d.announce(tx, proof.KindResume, pause), store.Pauses.Delete(tx, pause.Name()))
		}
		return err
	})
	return lifted, left, err
}

func checkScope(p store.Pause) error {
	if p.Tenant != "" && p.Run != "" {
		return invalid("name a tenant or a run, not both")
	} else if p.Tenant != "" {
		return CheckName("a tenant", p.Tenant)
	}
	return nil
}

// announce puts an act in the site log, and in the log of each open run that it covers.
func (d Service) announce(tx *store.Tx, kind string, p store.Pause) error {
	if p.Run != "" {
		if _, err := tx.Run(p.Run); err != nil {
			return err
		}
	}
	e := d.event(kind, p.Name(), "", nil)
	e.Message = p.Reason
	runs, err := tx.OpenRuns(p.Tenant)
	for _, r := range runs {
		covered, failure := p.Run == "" || r.ID == p.Run, error(nil)
		if !covered && r.Parent != "" {
			covered, failure = tx.Descends(r.ID, p.Run)
		}
		if covered {
			failure = tx.Append(r.ID, e)
		}
		err = errors.Join(err, failure)
	}
	return errors.Join(err, tx.Note(e))
}

// Revoke takes a run's authority away for good. Once it returns, no new effect
// starts, its calls in flight are cancelled and its sandbox is ending. An agent that signed in to it stays out until Readmit.
func (d Service) Revoke(id, reason string) error {
	if err := checkReason(reason); err != nil {
		return err
	}
	return d.enforce(func(tx *store.Tx) error {
		if err := d.bar(tx, id, reason); err != nil {
			return err
		}
		return d.revoke(tx, id, reason)
	})
}

func (d Service) revoke(tx *store.Tx, id, reason string) error {
	r, err := tx.Run(id)
	if err != nil || !r.Revoked.IsZero() {
		return err
	}
	e := d.event(proof.KindRevoke, "run "+id, "", nil)
	e.Message = reason
	if err := errors.Join(tx.UpdateRun(id, func(r *store.Run) { r.Revoked = time.Now() }), tx.Append(id, e), tx.Note(e)); err != nil {
		return err
	} else if err := d.revokeChildren(tx, id); err != nil {
		return err
	} else if r.State == store.Granted {
		return d.endGrant(tx, id, store.Revoked)
	}
	return errors.Join(gate.Withdraw(tx, id, gate.RunRevoked()), tx.Reseal(id))
}

// Restore fills an empty store from a back-up. What was spent, used and revoked since
// is forgotten, so it leaves everything paused, no approval, session or link usable, and no run with authority.
func (d Service) Restore(path string) (rows int64, err error) {
	pause := store.Pause{By: d.By, Since: time.Now(), Reason: "the store was restored from a back-up"}
	rows, err = d.Store.Restore(path, func(tx *store.Tx) error {
		if err := errors.Join(gate.CloseAfterRestore(tx), d.announce(tx, proof.KindPause, pause), store.Pauses.Put(tx, pause.Name(), pause)); err != nil {
			return err
		} else if err := signOutAll(tx, func(store.Account, time.Time) bool { return true }); err != nil {
			return err
		}
		open, err := tx.OpenRuns("")
		for _, r := range open {
			if err == nil {
				err = d.revoke(tx, r.ID, pause.Reason)
			}
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return rows, d.Store.Peers.NotifyChange()
}
