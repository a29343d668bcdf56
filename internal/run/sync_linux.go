package run

import (
	"errors"

	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// Sync brings the user's edits into a run's stage, and merges them where the run changed the same file.
func (s *Site) Sync(id string) (*stage.Synced, error) {
	r, err := s.Store.Run(id)
	if err != nil {
		return nil, err
	} else if err := CheckWorkspace(r); err != nil {
		return nil, err
	}
	if r.State == store.Running && r.Kind == store.Command {
		conn, answer, err := s.command(id, order{Sync: true})
		if err == nil {
			return answer.Synced, conn.Close()
		} else if !errors.Is(err, errEnded) {
			return nil, err
		}
	}
	staged, _, err := s.openEnded(id, openForChange)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	if err := armLate(staged); err != nil {
		return nil, err
	}
	log := s.Store.Log(id)
	done, err := s.syncStage(id, staged, log, userName())
	if err == nil {
		err = s.recordResult(r, staged, log)
	}
	state, stateErr := stateOf(staged)
	return done, errors.Join(err, stateErr, log.Close(func(r *store.Run) { r.State = state }))
}

// syncStage puts on record that the stage is no longer the workload's doing alone.
func (s *Site) syncStage(id string, staged *stage.Stage, log *store.Log, by string) (*stage.Synced, error) {
	if err := log.Commit(proof.Event{Kind: proof.KindSync, Actor: by, Detail: map[string]any{"run": id}}); err != nil {
		return nil, err
	}
	return staged.Sync()
}
