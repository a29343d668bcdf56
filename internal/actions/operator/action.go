package operator

import (
	"errors"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// Settle says what a person found had become of an unknown action.
func (d Service) Settle(id string, happened bool, reason string) (*store.Action, error) {
	if err := checkReason(reason); err != nil {
		return nil, err
	} else if _, err := gate.Sweep(d.Store); err != nil {
		return nil, err
	}
	f := gate.Finding{Status: store.NoEffect, By: d.By, Message: d.By + " found that it did not happen"}
	if happened {
		f.Status, f.Message = store.Executed, d.By+" found that it happened"
	}
	if reason != "" {
		f.Message += ": " + reason
	}
	return gate.Settle(d.Store, id, f)
}

// undoWithin is how long a request to undo waits for a gateway. Nobody expects it to run hours later.
const undoWithin = time.Minute

// RequestUndo asks whichever gateway serves an action's contract to reverse it.
func (d Service) RequestUndo(id string, force bool) error {
	undoable := []store.Status{store.Executed, store.Verified, store.Mismatch, store.RollbackFailed}
	return d.act(func(tx *store.Tx) error {
		a, err := tx.Action(id)
		switch {
		case err != nil:
			return err
		case a.Service == "" || a.Read || a.Undoes != "":
			return conflict("action %s is not a tool's write, so it cannot be undone", id)
		case !slices.Contains(undoable, a.Status):
			return conflict("action %s is %s, so there is nothing known to undo", id, a.Status)
		case a.Undo != nil && !a.Undo.Done && d.Store.Peers.Alive(a.Undo.Worker):
			return conflict("action %s is being undone", id)
		}
		a.Undo = &store.UndoRequest{By: d.By, Force: force, Expires: time.Now().Add(undoWithin)}
		e := d.event(proof.KindUndo, a.Resource, "", map[string]any{"run": a.Run, "force": force})
		e.Action = id
		return errors.Join(tx.Save(a), tx.Note(e))
	})
}
