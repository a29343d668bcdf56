package service

import (
	"context"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// UndoAction reverses a tool's write. A gateway that serves its contract does
// that, as it may hold the target's process. Failing one, this process does.
func UndoAction(s *statedir.Dir, a *store.Action, force bool, choice admission.Choice, place statedir.Place) (*store.Action, error) {
	gates, err := s.Gates()
	if err != nil {
		return nil, err
	} else if err := s.Operator().RequestUndo(a.ID, force); err != nil {
		return nil, err
	}
	await := func(limit time.Duration, done func(*store.UndoRequest) bool) (*store.Action, error) {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		return gates.Await(ctx, a.ID, func(a *store.Action) bool { return done(a.Undo) })
	}
	if a, err = await(500*time.Millisecond, func(u *store.UndoRequest) bool { return u.Worker != "" }); err != nil {
		return nil, err
	}
	if a.Undo.Worker == "" {
		v, err := serveAgain(s, a, choice, place)
		if err != nil {
			_, _ = gate.Undone(s.Store, a.ID, "", "", policy.Denying(policy.Unavailable, "its contract could not be served", "")) // or it lapses
			return nil, err
		}
		defer v.Close()
	}
	return await(time.Hour, func(u *store.UndoRequest) bool { return u.Done || u.Worker != "" && !s.Store.Peers.Alive(u.Worker) })
}

// serveAgain loads the contract of an action: one that is named, or else the
// file that decided it, if that is unchanged.
func serveAgain(s *statedir.Dir, a *store.Action, choice admission.Choice, place statedir.Place) (*Service, error) {
	if choice.File == "" {
		choice.Digest = a.Contract
		if !governed(s) {
			choice.File = a.Service
		}
		if _, err := admission.PreviewContract(s, choice, place); err != nil {
			return nil, &statedir.StateError{
				Msg:  "no gateway serves " + a.Service + ", and it is not as it was when the action ran: " + err.Error(),
				Hint: "start its gateway, or name the contract to undo under with -c",
			}
		}
	}
	v, err := openService(s, choice, place, false, false)
	if err == nil {
		v.Service = a.Service
		v.Start()
	}
	return v, err
}

func governed(s *statedir.Dir) bool {
	_, installed := admission.CatalogDirInForce(s)
	return installed
}
