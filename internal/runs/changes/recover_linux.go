package changes

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/stored"
	"github.com/cordon-run/cordon/internal/store"
)

// RecoveryReporter returns what puts an interrupted apply or undo on record, and tells the user of it.
func RecoveryReporter(s *statedir.Dir) func(apply.Recovered) error {
	return func(recovered apply.Recovered) error { return NoteRecovery(s, recovered, s.Notify) }
}

// NoteRecovery brings a run's log and state into agreement with what became of an interrupted apply or undo.
func NoteRecovery(s *statedir.Dir, recovered apply.Recovered, tell func(string)) error {
	owners, err := stageOwners(s)
	r, ok := owners[filepath.Base(recovered.StageDir)]
	if err != nil || !ok {
		return err
	}
	moves, err := Moves(s, r.ID)
	if err != nil {
		return err
	}
	log, message := s.Store.Log(r.ID), describeRecovery(r.ID, recovered)
	if last := len(moves) - 1; last >= 0 && moves[last].Outcome == "" {
		outcome := proof.Event{Kind: proof.KindOutcome, Action: moves[last].Action, Outcome: OutcomeApplied}
		if !recovered.Completed {
			outcome.Outcome, outcome.Message = outcomeFailed, "Cordon ended before it was complete"
		} else if recovered.Undo {
			outcome.Outcome = OutcomeUndone
		}
		err = log.Append(outcome)
	}
	if recovered.Began {
		tell(message)
		err = errors.Join(err, log.Append(proof.Event{Kind: proof.KindRecovery, Message: message, Detail: map[string]any{"digest": "sha256:" + recovered.Digest}}))
	}
	if len(recovered.Left) > 0 {
		const most = 20
		tell("left as you have them: " + strings.Join(recovered.Left[:min(len(recovered.Left), most)], ", "))
	}
	if recovered.KeptIn != "" {
		tell("other versions of your files are in " + recovered.KeptIn)
	}
	state := r.State
	if staged, openErr := stored.OpenShared(recovered.StageDir); openErr == nil {
		if now, stateErr := StateOf(staged); stateErr == nil && r.State != store.Running {
			state = now
		}
		_ = staged.Close()
	}
	return errors.Join(err, log.Close(SetState(state)))
}

// SetState leaves the state of a live run to its supervisor, which may have ended it meanwhile.
func SetState(state store.State) func(*store.Run) {
	if state == store.Running {
		return nil
	}
	return func(r *store.Run) { r.State = state }
}

func describeRecovery(id string, recovered apply.Recovered) string {
	what, outcome := "apply", "rolled back"
	if recovered.Undo {
		what = "undo"
	}
	if recovered.Completed {
		outcome = "completed"
	} else if n := len(recovered.Left); n > 0 {
		outcome += fmt.Sprintf(", except for the paths that are no longer as it left them (%d)", n)
	}
	return fmt.Sprintf("an interrupted %s of run %s was %s", what, id, outcome)
}
