package changes

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// Open opens the state folder, and first settles whatever a crash left unfinished.
func Open(notify func(string)) (*statedir.Dir, error) {
	s, err := OpenAhead(notify)
	if err != nil {
		return nil, err
	}
	return onceRecovered(s)
}

func onceRecovered(s *statedir.Dir) (*statedir.Dir, error) {
	if err := s.AwaitRecovery(); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// OpenAhead is Open for a new run. Unless files show that a run or an apply may have been
// cut off, it settles in the background, and the run waits for that only to open its log.
func OpenAhead(notify func(string)) (*statedir.Dir, error) {
	home, err := store.Home()
	if err != nil {
		return nil, err
	}
	db, err := store.OpenUnchecked(home)
	if err != nil {
		return nil, err
	}
	s := &statedir.Dir{Store: db, Notify: notify}
	if s.Home, err = filepath.EvalSymlinks(home); err != nil {
		_ = db.Close()
		return nil, err
	}
	quiet := isEmpty(filepath.Join(s.Home, "live")) && isEmpty(journals(s))
	s.Recovering.Go(func() { s.RecoveryErr = recoverAll(s) })
	if !quiet {
		return onceRecovered(s)
	}
	return s, nil
}

func isEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return len(entries) == 0 && (err == nil || errors.Is(err, os.ErrNotExist))
}

func journals(s *statedir.Dir) string { return filepath.Join(s.Home, "journals") }

func recoverAll(s *statedir.Dir) error {
	if err := s.Store.Check(); err != nil {
		return err
	} else if _, err := gate.Sweep(s.Store); err != nil { // before a run that was cut off is sealed
		s.Notify("unfinished actions could not be settled: " + err.Error())
	} else if err := operator.Tidy(s.Store); err != nil {
		s.Notify("ended leases could not be cleared away: " + err.Error())
	}
	return Recover(s)
}

// OpenScratch opens a new state folder, named by its real path. Its store is embedded, whatever $CORDON_STORE says.
func OpenScratch(home string, notify func(string)) (*statedir.Dir, error) {
	db, err := store.OpenAt(home, "")
	if err != nil {
		return nil, err
	}
	return &statedir.Dir{Home: home, Store: db, Notify: notify}, nil
}
