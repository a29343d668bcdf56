package run

import (
	"errors"
	"fmt"
	"os"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// openStage opens a run's stage. A live run is frozen for as long as it takes to capture its changes.
func (s *Site) openStage(id string, open func(string) (*stage.Stage, error)) (*stage.Stage, store.Run, error) {
	r, err := s.Store.Run(id)
	if err != nil || r.State != store.Running || r.Kind != store.Command {
		return s.openEnded(id, open)
	}
	if s.cutOff(r) {
		_ = s.settleRun(id) // if it fails, openEnded says why
		return s.openEnded(id, open)
	}
	conn, _, err := s.command(id, order{Lend: true})
	if errors.Is(err, errEnded) {
		return s.openEnded(id, open)
	} else if err != nil {
		return nil, r, err
	}
	staged, err := stage.Open(s.stageDir(r.Stage)) // the run has captured it, and lends it to one at a time
	if err != nil {
		_ = conn.Close()
		return nil, r, fmt.Errorf("run %s: %w", id, err)
	}
	staged.Borrow(conn)
	return staged, r, nil
}

// hasEnded also settles a run whose supervisor has gone.
func (s *Site) hasEnded(id string) (bool, error) {
	if err := s.settleRun(id); err != nil && !errors.Is(err, errLocked) {
		return false, err
	}
	r, err := s.Store.Run(id)
	return r.State != store.Running, err
}

// openEnded opens the stage of a run that has ended. It reads the run's state once it has the
// stage's lock, since another command may have changed it meanwhile.
func (s *Site) openEnded(id string, open func(string) (*stage.Stage, error)) (*stage.Stage, store.Run, error) {
	r, err := s.reviewable(id)
	if err != nil {
		return nil, r, err
	}
	staged, err := open(s.stageDir(r.Stage))
	if errors.Is(err, os.ErrNotExist) {
		return nil, r, fmt.Errorf("run %s %w", id, ErrNoChanges)
	} else if err != nil {
		return nil, r, fmt.Errorf("run %s: %w", id, err)
	}
	if r, err = s.reviewable(id); err != nil {
		_ = staged.Close()
		return nil, r, err
	}
	return staged, r, nil
}

func (s *Site) reviewable(id string) (store.Run, error) {
	r, err := s.Store.Run(id)
	switch {
	case err != nil:
	case r.Stage != "" && !s.Store.Owns(r):
		err = elsewhere(r)
	case r.State == store.Running && s.cutOff(r):
		err = &StateError{Msg: fmt.Sprintf("run %s has ended, and that could not be put on record: %v", id, s.settleRun(id)), Hint: "mend that, or drop its changes with: cordon discard " + id}
	case r.State == store.Running:
		err = &StateError{Msg: "run " + id + " is still running", Hint: "end its command first"}
	case r.State == store.Continued:
		err = &StateError{Msg: "run " + id + " was continued, and the later run has its changes", Hint: "find it with: cordon runs"}
	case r.State == store.Discarded:
		err = fmt.Errorf("run %s %w: they were discarded", id, ErrNoChanges)
	case r.Stage == "":
		err = fmt.Errorf("run %s %w", id, ErrNoChanges)
	}
	return r, err
}
