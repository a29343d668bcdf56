package run

import (
	"path/filepath"

	"errors"
	"os"

	"github.com/cordon-run/cordon/internal/control"
	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/store"
)

// Open opens the site, and first settles whatever a crash left unfinished.
func Open(notify func(string)) (*Site, error) {
	s, err := OpenAhead(notify)
	if err != nil {
		return nil, err
	}
	return s.onceSettled()
}

func (s *Site) onceSettled() (*Site, error) {
	if err := s.settled(); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// OpenAhead is Open for a new run. Unless files show that a run or an apply may have been
// cut off, it settles in the background, and the run waits for that only to open its log.
func OpenAhead(notify func(string)) (*Site, error) {
	home, err := store.Home()
	if err != nil {
		return nil, err
	}
	db, err := store.OpenUnchecked(home)
	if err != nil {
		return nil, err
	}
	s := &Site{Store: db, Notify: notify}
	if s.Home, err = filepath.EvalSymlinks(home); err != nil {
		_ = db.Close()
		return nil, err
	}
	quiet := isEmpty(filepath.Join(s.Home, "live")) && isEmpty(s.journals())
	if s.settling.Go(func() { s.unsettled = s.settleAll() }); !quiet {
		return s.onceSettled()
	}
	return s, nil
}

func isEmpty(dir string) bool {
	entries, err := os.ReadDir(dir)
	return len(entries) == 0 && (err == nil || errors.Is(err, os.ErrNotExist))
}

func (s *Site) journals() string { return filepath.Join(s.Home, "journals") }

func (s *Site) settleAll() error {
	if err := s.Store.Check(); err != nil {
		return err
	} else if _, err := gate.Sweep(s.Store); err != nil { // before a run that was cut off is sealed
		s.Notify("unfinished actions could not be settled: " + err.Error())
	} else if err := control.Tidy(s.Store); err != nil {
		s.Notify("ended leases could not be cleared away: " + err.Error())
	}
	return s.Settle()
}
