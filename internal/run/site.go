// Package run wires one run together, tears it down in order, and serves what
// a person does with it afterwards.
//
// It decides nothing itself: the contract says what is allowed and the gate
// applies that. It assumes that the state folder is the user's alone.
package run

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/cordon-run/cordon/internal/control"
	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// A Site is the state folder of one user on one machine.
type Site struct {
	Home  string
	Store *store.Store
	// Notify is told what a person should hear about, though nothing failed.
	Notify func(text string)
	// Progress, if set, is told how a long copy or apply is getting on.
	Progress func(Progress)
	// Vouch returns nil if the packet of a contract has a claim. Without it, none has.
	Vouch func(home, contractDigest, claim string, trust proof.Trust) error

	settling  sync.WaitGroup
	unsettled error // set before settling is done
	enlisting sync.Mutex
	keeper    *gate.Keeper
}

// Keeper returns the keeper of this process's gates.
func (s *Site) Keeper() (_ *gate.Keeper, err error) {
	s.enlisting.Lock()
	defer s.enlisting.Unlock()
	if s.keeper == nil {
		s.keeper, err = gate.NewKeeper(s.Store)
	}
	return s.keeper, err
}

// Desk acts as the local user.
func (s *Site) Desk() control.Desk { return control.Desk{Store: s.Store, By: userName()} }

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

func (s *Site) settled() error {
	s.settling.Wait()
	return s.unsettled
}

// Close closes the store.
func (s *Site) Close() error {
	if s.settling.Wait(); s.keeper != nil {
		s.keeper.Close()
	}
	return s.Store.Close()
}

// Progress says how far a long step has come.
type Progress = stage.Progress

// A Place is where a command was given.
type Place struct {
	Workspace string
	Dir       string // the current folder if that is in the workspace, else the workspace
}

// Locate finds the workspace: the one named, else the git root, else the current folder.
func Locate(named string) (Place, error) {
	current, currentErr := realPath(".")
	workspace, err := current, currentErr
	if named != "" {
		workspace, err = realPath(named)
	} else if err == nil {
		workspace, err = findWorkspace(current)
	}
	if err != nil {
		return Place{}, &InputError{Msg: "find the workspace: " + err.Error()}
	}
	if info, err := os.Stat(workspace); err != nil || !info.IsDir() {
		return Place{}, &InputError{Msg: "the workspace " + workspace + " is not a folder"}
	}
	if currentErr != nil || !within(current, workspace) {
		current = workspace
	}
	return Place{Workspace: workspace, Dir: current}, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// An InputError is a mistake in what a person asked for.
type InputError struct{ Msg, Hint string }

func (e *InputError) Error() string { return e.Msg }

// A StateError says that a run is in no state for what was asked.
type StateError struct{ Msg, Hint string }

func (e *StateError) Error() string { return e.Msg }
