package gate

import (
	"errors"
	"fmt"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// Sweep closes the actions that can wait no longer, and marks those whose
// process ended while they ran. It returns all that are still open.
func Sweep(s *store.Store) (open []*store.Action, err error) {
	all, err := s.OpenActions("")
	alive := map[string]bool{}
	for _, a := range all {
		var failure error
		switch a.Status {
		case store.Pending:
			a, failure = lapseIfDue(s, a)
		case store.InFlight:
			if _, known := alive[a.Worker]; !known {
				alive[a.Worker] = s.Peers.Alive(a.Worker)
			}
			if !alive[a.Worker] {
				a, failure = cutOff(s, a.ID)
			}
		}
		err = errors.Join(err, failure)
		if failure == nil && a.Open() {
			open = append(open, a)
		}
	}
	return open, err
}

// Lapse returns an action, after closing it if it can wait no longer.
func Lapse(s *store.Store, id string) (*store.Action, error) {
	a, err := s.Action(id)
	if err != nil || a.Status != store.Pending {
		return a, err
	}
	return lapseIfDue(s, a)
}

func lapseIfDue(s *store.Store, a *store.Action) (*store.Action, error) {
	var over *Refusal
	why := func(tx *store.Tx, a *store.Action) (*Refusal, error) { return overdue(s, tx, a) }
	err := s.View(func(tx *store.Tx) (err error) {
		over, err = why(tx, a)
		return err
	})
	if over == nil {
		return a, err
	}
	return lapse(s, a.ID, why)
}

// overdue says why an action can wait no longer, or returns nil.
func overdue(s *store.Store, tx *store.Tx, a *store.Action) (*Refusal, error) {
	standing, err := tx.Authority(a.Run)
	if err != nil {
		return nil, err
	}
	standing.Pause = nil
	if over, ok := errors.AsType[*Refusal](Judge(standing)); ok {
		return over, nil
	} else if expired := !time.Now().Before(a.Expires); expired && a.Approved() {
		return Refuse(policy.Expired, "it was approved, and expired before it could run", ""), nil
	} else if expired {
		return Refuse(policy.Expired, "no reviewer decided in time, and nothing ran", "propose it again, with a fresh idempotency key"), nil
	} else if a.Worker != "" && !s.Peers.Alive(a.Worker) {
		return RunEnded(), nil
	}
	return nil, nil
}

// RunEnded is why an action that outwaited its run is closed.
func RunEnded() *Refusal {
	return Refuse(policy.Expired, "its run ended while it waited, and nothing ran", "")
}

// RunRevoked is why nothing more of a revoked run is done.
func RunRevoked() *Refusal { return Refuse(policy.Revoked, "the run was revoked", "") }

func lapse(s *store.Store, id string, why func(*store.Tx, *store.Action) (*Refusal, error)) (*store.Action, error) {
	return revise(s, id, func(tx *store.Tx, a *store.Action) error {
		if a.Status != store.Pending {
			return nil
		}
		refusal, err := why(tx, a)
		if refusal == nil {
			return err
		}
		return closePending(tx, a, refusal)
	})
}

// revise changes an action outside an evaluation, and returns it as it is afterwards.
func revise(s *store.Store, id string, change func(*store.Tx, *store.Action) error) (a *store.Action, err error) {
	err = s.Atomically(func(tx *store.Tx) error {
		if a, err = tx.Action(id); err != nil {
			return err
		} else if err := change(tx, a); err != nil {
			return err
		}
		if a, err = tx.Action(id); err != nil {
			return err
		}
		return tx.Reseal(a.Run)
	})
	return a, err
}

// Withdraw closes all of a run's actions that wait.
func Withdraw(tx *store.Tx, run string, why *Refusal) error {
	open, err := tx.OpenActions(run)
	for _, a := range open {
		if err == nil && a.Status == store.Pending {
			err = closePending(tx, a, why)
		}
	}
	return err
}

// closePending records an expiry as an outcome, since nobody refused anything.
func closePending(tx *store.Tx, a *store.Action, why *Refusal) error {
	d := why.Decision
	if d.Code != policy.ApprovalRejected && time.Now().Before(a.Expires) {
		a.Claim = nil // it ended with its run, and the next run may propose it
	}
	a.Status, a.Ended, a.Code, a.Message, a.Fix, a.BlockedBy = store.Expired, time.Now(), string(d.Code), d.Reason, d.Fix, ""
	e := outcomeEvent(a)
	if d.Code != policy.Expired {
		a.Status = store.Rejected
		e = proof.Event{
			Kind: proof.KindAction, Action: a.ID, Type: a.Type, Actor: a.Actor.Name, ContractDigest: a.Contract, Resource: a.Question.Resource,
			Decision: policy.Deny.String(), Code: a.Code, Message: a.Message, Detail: map[string]any{"digest": a.Digest},
		}
	}
	if err := tx.Save(a); err != nil {
		return err
	}
	return tx.Append(a.Run, e)
}

// cutOff marks an action whose process ended between the record and the outcome. It is never sent again.
func cutOff(s *store.Store, id string) (*store.Action, error) {
	return revise(s, id, func(tx *store.Tx, a *store.Action) error {
		if a.Status != store.InFlight {
			return nil
		}
		a.Status, a.Message = store.Unknown, "Cordon ended while it ran, so it may or may not have happened"
		if a.Read {
			a.Status, a.Claim, a.Message = store.NoEffect, nil, "Cordon ended before the answer came"
		} else {
			a.Fix = SettleHint(id)
			if a.Before != nil || a.Restores {
				a.Recheck = time.Now()
			}
		}
		return finish(tx, a, "")
	})
}

// SettleHint tells a person what to do about an unknown outcome.
func SettleHint(id string) string {
	return "look at the target, then run: cordon settle " + id + " (--happened | --did-not-happen)"
}

func finish(tx *store.Tx, a *store.Action, by string) error {
	a.Ended = time.Now()
	if err := end(tx, a); err != nil {
		return err
	}
	e := outcomeEvent(a)
	e.Actor = by
	return tx.Append(a.Run, e)
}

// A Finding is what was learned of an action after it had ended.
type Finding struct {
	Status      store.Status
	By, Message string
	After       []byte // a state that shows it
	Recheck     time.Time
}

// Settle gives an unknown action its outcome.
func Settle(s *store.Store, id string, f Finding) (*store.Action, error) {
	return revise(s, id, func(tx *store.Tx, a *store.Action) error {
		if a.Status != store.Unknown {
			return Refuse(policy.Conflict, fmt.Sprintf("the outcome of action %s is known: it is %s", id, a.Status), "")
		}
		a.Status, a.Message, a.Recheck = f.Status, f.Message, f.Recheck
		if f.After != nil {
			a.After, a.Shown = f.After, true
		}
		if f.Status == store.Unknown {
			return tx.Save(a)
		}
		a.Fix = ""
		if a.Undoes != "" && f.Status == store.NoEffect {
			a.Claim = nil
		}
		if f.By != "" {
			if err := tx.Note(proof.Event{Kind: proof.KindSettle, Action: id, Actor: f.By, Outcome: string(f.Status), Detail: map[string]any{"run": a.Run}}); err != nil {
				return err
			}
		}
		if err := finish(tx, a, f.By); err != nil || a.Undoes == "" || a.Status == store.NoEffect {
			return err
		}
		return noteRestored(tx, a)
	})
}

// noteRestored corrects a write whose undo was found only later to have happened.
func noteRestored(tx *store.Tx, undo *store.Action) error {
	a, err := tx.Action(undo.Undoes)
	if err != nil || a.Status == store.RolledBack {
		return err
	}
	a.Status, a.UndoneBy, a.Recheck = store.RolledBack, undo.ID, time.Time{}
	a.Code, a.Message, a.Fix = "", undo.Resource+" undid it: "+undo.Message, ""
	return finish(tx, a, "")
}

// Undone records what came of an operator's request to undo an action. An empty status leaves the action's as it is.
func Undone(s *store.Store, id string, status store.Status, undo string, said policy.Decision) (*store.Action, error) {
	return revise(s, id, func(tx *store.Tx, a *store.Action) error {
		if a.Undo == nil {
			return nil
		}
		a.Undo.Done, a.Undo.Code, a.Undo.Message = true, string(said.Code), said.Reason
		if status == "" {
			return tx.Save(a)
		}
		a.Status, a.UndoneBy, a.Code, a.Message, a.Fix, a.Recheck = status, undo, "", said.Reason, said.Fix, time.Time{}
		return finish(tx, a, a.Undo.By)
	})
}
