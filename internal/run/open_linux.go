package run

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// openStage opens a run's stage. A live run is frozen until the stage is closed or snapshotted.
func (s *Site) openStage(id string, open func(string) (*stage.Stage, error)) (*stage.Stage, store.Run, error) {
	r, err := s.Store.Run(id)
	if err != nil || r.State != store.Running || r.Kind != store.Command {
		return s.openEnded(id, open)
	}
	conn, _, err := s.command(id, order{Lend: true})
	if errors.Is(err, errEnded) {
		return s.openEnded(id, open)
	} else if err != nil {
		return nil, r, err
	}
	staged, err := open(s.stageDir(r.Stage))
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

// warnOfDoubt names, once for each command, the files that a power cut may have damaged.
func (s *Site) warnOfDoubt(id string, staged *stage.Stage) {
	const most = 20
	paths, _ := staged.Doubtful() // if the stage cannot be read, whoever uses it next says so
	if len(paths) == 0 || s.doubted.Swap(true) {
		return
	}
	s.Notify("the machine went down during run " + id + ", and these files had not been synced, so they may be empty or incomplete:")
	if len(paths) > most {
		paths = append(paths[:most], fmt.Sprintf("and %d more", len(paths)-most))
	}
	s.Notify("  " + strings.Join(paths, ", "))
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
	s.warnOfDoubt(id, staged)
	return staged, r, nil
}

func (s *Site) reviewable(id string) (store.Run, error) {
	r, err := s.Store.Run(id)
	switch {
	case err != nil:
	case r.Stage != "" && !s.Store.Owns(r):
		err = elsewhere(r)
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
