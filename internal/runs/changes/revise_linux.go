package changes

import (
	"errors"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/revise"
	"github.com/cordon-run/cordon/internal/store"
)

// A revision is a person's change to what a run has: a sync, a rewind, the discarding of some paths, or their signatures.
type revision struct {
	Sync       bool     `json:"sync,omitempty"`
	Signatures bool     `json:"signatures,omitempty"`
	Checkpoint string   `json:"checkpoint,omitempty"` // to rewind to
	Paths      [][]byte `json:"paths,omitempty"`      // as bytes, since a name need not be UTF-8
}

// revised is what came of one.
type revised struct {
	Synced    *revise.Synced   `json:"synced,omitempty"`
	Replaced  stage.Checkpoint `json:"replaced"`
	Discarded revise.Discarded `json:"discarded"`
}

// Sync brings the user's edits and commits into a run, and merges them where the run changed the same file.
func Sync(s *statedir.Dir, id string) (*revise.Synced, error) {
	done, err := applyRevision(s, id, revision{Sync: true})
	return done.Synced, err
}

// Rewind takes a run, or some paths of it, back to a checkpoint. It returns the one that has what was replaced.
func Rewind(s *statedir.Dir, id, checkpoint string, paths []string) (stage.Checkpoint, error) {
	done, err := applyRevision(s, id, revision{Checkpoint: checkpoint, Paths: asBytes(paths)})
	return done.Replaced, err
}

// DiscardPaths drops a run's unapplied changes at or below paths.
func DiscardPaths(s *statedir.Dir, id string, paths []string) (revise.Discarded, error) {
	done, err := applyRevision(s, id, revision{Paths: asBytes(paths)})
	return done.Discarded, err
}

func asBytes(paths []string) (raw [][]byte) {
	for _, path := range paths {
		raw = append(raw, []byte(path))
	}
	return raw
}

// applyRevision has a live run's supervisor carry out a revision, and does so itself for any other.
func applyRevision(s *statedir.Dir, id string, v revision) (revised, error) {
	r, err := s.Store.Run(id)
	if err != nil {
		return revised{}, err
	} else if err := CheckWorkspace(r); err != nil {
		return revised{}, err
	}
	if r.State == store.Running && r.Kind == store.Command && !cutOff(s, r) {
		conn, answer, err := askSupervisor(s, id, ControlRequest{Revision: &v})
		if err == nil {
			return answer.Revised, conn.Close()
		} else if !errors.Is(err, errEnded) {
			return revised{}, err
		}
	}
	staged, _, err := OpenEnded(s, id, OpenForChange)
	if err != nil {
		return revised{}, err
	}
	defer staged.Close()
	if err := ArmLate(staged); err != nil {
		return revised{}, err
	}
	staged.ReportProgress = s.Progress
	log, recorded := s.Store.Log(id), LastCheckpoint(staged)
	done, err := v.CarryOut(id, staged, log, statedir.UserName())
	if err == nil {
		err = errors.Join(NoteCheckpoints(log, staged, recorded, statedir.UserName()), RecordResult(s, r, staged, log))
	}
	state, stateErr := StateOf(staged)
	return done, errors.Join(err, stateErr, log.Close(SetState(state)))
}

// CarryOut puts on record, before anything is changed, that the stage is no longer the workload's doing alone.
func (v revision) CarryOut(id string, staged *stage.Stage, log *store.Log, by string) (done revised, err error) {
	var paths []string
	for _, path := range v.Paths {
		paths = append(paths, string(path))
	}
	e := proof.Event{Kind: proof.KindRewind, Actor: by, Detail: map[string]any{"run": id, "selected_paths": len(paths)}}
	record := func() error { return log.Commit(e) }
	switch {
	case v.Sync:
		e.Kind, e.Detail = proof.KindSync, map[string]any{"run": id}
		done.Synced, err = revise.Sync(staged, record)
	case v.Signatures:
		e.Kind, e.Detail = proof.KindSync, map[string]any{"run": id}
		err = revise.TakeSignatures(staged, record)
	case v.Checkpoint != "":
		to, _ := staged.FindCheckpoint(v.Checkpoint) // if there is none, Rewind says so
		e.Detail["checkpoint"], e.Detail["digest"] = to.Number, to.Digest
		done.Replaced, err = revise.Rewind(staged, v.Checkpoint, paths, record)
	default:
		done.Discarded, err = revise.Discard(staged, paths, record)
	}
	if refused, ok := errors.AsType[*revise.SyncError](err); ok {
		return done, &statedir.StateError{Msg: refused.Why + "; nothing was changed", Hint: refused.Hint}
	} else if errors.Is(err, stage.ErrNoMatch) {
		return done, &statedir.InputError{Msg: err.Error(), Hint: "list the changes with: cordon show " + id}
	}
	return done, CheckpointError(id, err)
}
