// Package statedir is one user's state folder on one machine: its store, its locks and its scratch space.
//
// It assumes that the folder is that user's alone, and on a local file system.
package statedir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// A Dir is the state folder of one user on one machine.
type Dir struct {
	Home  string
	Store *store.Store
	// Notify is told what a person should hear about, though nothing failed.
	Notify func(text string)
	// Progress, if set, is told how a long copy or apply is getting on.
	Progress func(Progress)

	Recovering  sync.WaitGroup
	RecoveryErr error // set before settling is done
	enlisting   sync.Mutex
	gates       *gate.Registry
}

// Gates returns the registry of this process's gates.
func (s *Dir) Gates() (_ *gate.Registry, err error) {
	s.enlisting.Lock()
	defer s.enlisting.Unlock()
	if s.gates == nil {
		s.gates, err = gate.NewRegistry(s.Store)
	}
	return s.gates, err
}

// Operator acts as the local user.
func (s *Dir) Operator() operator.Service { return operator.Service{Store: s.Store, By: UserName()} }

// AwaitRecovery returns once what a crash left has been dealt with, and says whether that failed.
func (s *Dir) AwaitRecovery() error {
	s.Recovering.Wait()
	return s.RecoveryErr
}

// Close closes the store.
func (s *Dir) Close() error {
	s.Recovering.Wait()
	if s.gates != nil {
		s.gates.Close()
	}
	return s.Store.Close()
}

// Progress says how far a long step has come.
type Progress = stage.Progress

// Disks holds what each disposable sandbox has written outside its workspace.
func (s *Dir) Disks() string { return filepath.Join(s.Home, "disks") }

// RecipeWorkspaces holds those that recipes have made.
func (s *Dir) RecipeWorkspaces() string {
	home, _ := RealPath(s.Home)
	return filepath.Join(cmp.Or(home, s.Home), "workspaces")
}

// StageDir returns the folder of a stage.
func (s *Dir) StageDir(name string) string { return filepath.Join(s.Home, "stages", name) }

// AppendAndSeal adds one event to a run's log, and seals it again.
func (s *Dir) AppendAndSeal(id string, e proof.Event, update func(*store.Run)) error {
	log := s.Store.Log(id)
	return errors.Join(log.Append(e), log.Close(update))
}

// InBackground runs work until stop cancels it. stop waits for it to return.
func InBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		work(ctx)
	}()
	return func() {
		cancel()
		<-ended
	}
}

// Withdraw closes the actions that still wait as a run ends.
func (s *Dir) Withdraw(id string) error {
	return s.Store.UpdateNoSync(func(tx *store.Tx) error { return gate.Withdraw(tx, id, gate.RunEnded()) })
}

// An InputError is a mistake in what a person asked for.
type InputError struct{ Msg, Hint string }

func (e *InputError) Error() string { return e.Msg }

// A StateError says that a run is in no state for what was asked.
type StateError struct{ Msg, Hint string }

func (e *StateError) Error() string { return e.Msg }

// Retain removes what is older than age, now and then daily, until stop returns.
func (s *Dir) Retain(age time.Duration) (stop func()) {
	return InBackground(func(ctx context.Context) {
		for {
			rest := 24 * time.Hour
			if done, err := s.Store.Prune(ctx, age, "cordon"); err != nil && ctx.Err() == nil {
				rest = 10 * time.Minute
				s.Notify("retention failed, and is tried again: " + err.Error())
			} else if done.Runs+done.Uploads > 0 {
				s.Notify(fmt.Sprintf("retention removed old records: runs %d, uploads %d", done.Runs, done.Uploads))
			}
			if !wait.For(ctx, rest) {
				return
			}
		}
	})
}
