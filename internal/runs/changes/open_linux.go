package changes

import (
	"errors"
	"fmt"
	"os"

	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/stored"
	"github.com/cordon-run/cordon/internal/store"
)

// OpenStage opens a run's stage. A live run is frozen for as long as it takes to capture its changes.
func OpenStage(s *statedir.Dir, id string, open func(string) (*stage.Stage, error)) (*stage.Stage, store.Run, error) {
	r, err := s.Store.Run(id)
	if err != nil || r.State != store.Running || r.Kind != store.Command {
		return OpenEnded(s, id, open)
	}
	if cutOff(s, r) {
		_ = recoverRun(s, id) // if it fails, openEnded says why
		return OpenEnded(s, id, open)
	}
	conn, _, err := askSupervisor(s, id, ControlRequest{Lend: true})
	if errors.Is(err, errEnded) {
		return OpenEnded(s, id, open)
	} else if err != nil {
		return nil, r, err
	}
	staged, err := stored.Open(s.StageDir(r.Stage)) // the run has captured it, and lends it to one at a time
	if err != nil {
		_ = conn.Close()
		return nil, r, fmt.Errorf("run %s: %w", id, err)
	}
	staged.Loan = conn
	return staged, r, nil
}

// HasEnded also settles a run whose supervisor has gone.
func HasEnded(s *statedir.Dir, id string) (bool, error) {
	if err := recoverRun(s, id); err != nil && !errors.Is(err, statedir.ErrLocked) {
		return false, err
	}
	r, err := s.Store.Run(id)
	return r.State != store.Running, err
}

// OpenEnded opens the stage of a run that has ended. It reads the run's state once it has the
// stage's lock, since another command may have changed it meanwhile.
func OpenEnded(s *statedir.Dir, id string, open func(string) (*stage.Stage, error)) (*stage.Stage, store.Run, error) {
	r, err := reviewable(s, id)
	if err != nil {
		return nil, r, err
	}
	staged, err := open(s.StageDir(r.Stage))
	if errors.Is(err, os.ErrNotExist) {
		return nil, r, fmt.Errorf("run %s %w", id, ErrNoChanges)
	} else if err != nil {
		return nil, r, fmt.Errorf("run %s: %w", id, err)
	}
	if r, err = reviewable(s, id); err != nil {
		_ = staged.Close()
		return nil, r, err
	}
	return staged, r, nil
}

func reviewable(s *statedir.Dir, id string) (store.Run, error) {
	r, err := s.Store.Run(id)
	switch {
	case err != nil:
	case r.Stage != "" && !s.Store.Owns(r):
		err = statedir.Elsewhere(r)
	case r.State == store.Running && cutOff(s, r):
		err = &statedir.StateError{Msg: fmt.Sprintf("run %s has ended, and that could not be put on record: %v", id, recoverRun(s, id)), Hint: "mend that, or drop its changes with: cordon discard " + id}
	case r.State == store.Running:
		err = &statedir.StateError{Msg: "run " + id + " is still running", Hint: "end its command first"}
	case r.State == store.Continued:
		err = &statedir.StateError{Msg: "run " + id + " was continued, and the later run has its changes", Hint: "find it with: cordon runs"}
	case r.State == store.Discarded:
		err = fmt.Errorf("run %s %w: they were discarded", id, ErrNoChanges)
	case r.Stage == "":
		err = fmt.Errorf("run %s %w", id, ErrNoChanges)
	}
	return r, err
}
