package statedir

import (
	"github.com/cordon-run/cordon/internal/store"
)

// RequireOwn refuses a run whose locks and stage are on another machine.
func (s *Dir) RequireOwn(id string) error {
	if !s.Store.Shared() {
		return nil
	}
	r, err := s.Store.Run(id)
	if err == nil && !s.Store.Owns(r) {
		return Elsewhere(r)
	}
	return err
}

// Elsewhere is the error for a run whose stage is on another machine.
func Elsewhere(r store.Run) error {
	return &StateError{Msg: "run " + r.ID + " belongs to the state folder " + r.Host, Hint: "give the command on that machine"}
}
