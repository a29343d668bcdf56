package changes

import (
	"errors"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/store"
)

func LastCheckpoint(staged *stage.Stage) int {
	all := staged.Checkpoints()
	return all[len(all)-1].Number
}

// NoteCheckpoints puts on record those after the given number.
func NoteCheckpoints(log *store.Log, staged *stage.Stage, after int, by string) (err error) {
	for _, c := range staged.Checkpoints() {
		if c.Number > after {
			err = errors.Join(err, log.Append(checkpointEvent(c, by)))
		}
	}
	return err
}

func checkpointEvent(c stage.Checkpoint, by string) proof.Event {
	detail := map[string]any{"number": c.Number, "digest": c.Digest}
	if c.Name != "" {
		detail["name"] = c.Name
	}
	return proof.Event{Kind: proof.KindCheckpoint, Actor: by, Detail: detail}
}

// Checkpoints is a run's checkpoints, and what they leave out.
type Checkpoints struct {
	All   []stage.Checkpoint
	Parts []string // large folders and files, of which they hold only the run's changes
}

// ListCheckpoints lists a run's checkpoints, the start first.
func ListCheckpoints(s *statedir.Dir, id string) (Checkpoints, error) {
	staged, _, err := OpenStage(s, id, OpenCaptured)
	if err != nil {
		return Checkpoints{}, err
	}
	defer staged.Close()
	return Checkpoints{staged.Checkpoints(), staged.Parts()}, nil
}

// TakeCheckpoint keeps a run's files and git state as they are now. The name may be empty.
func TakeCheckpoint(s *statedir.Dir, id, name string) (made stage.Checkpoint, parts []string, err error) {
	if err := stage.CheckName(name); err != nil {
		return made, nil, &statedir.InputError{Msg: "--name: " + err.Error()}
	}
	staged, _, err := OpenStage(s, id, OpenForChange)
	if err != nil {
		return made, nil, err
	}
	defer staged.Close()
	if made, err = staged.Checkpoint(name); err != nil {
		return made, nil, CheckpointError(id, err)
	}
	return made, staged.Parts(), s.AppendAndSeal(id, checkpointEvent(made, statedir.UserName()), nil)
}

// CheckpointError tells a mistake in naming a checkpoint from a failure.
func CheckpointError(id string, err error) error {
	if errors.Is(err, stage.ErrNoCheckpoint) || errors.Is(err, stage.ErrNameTaken) {
		return &statedir.InputError{Msg: err.Error(), Hint: "list them with: cordon checkpoints " + id}
	}
	return err
}

// Hunks lists a run's changes to files in the pieces that can be applied apart.
func Hunks(s *statedir.Dir, id string, paths []string) ([]apply.FileHunks, error) {
	staged, _, err := OpenStage(s, id, OpenCaptured)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	return apply.Hunks(staged, paths)
}
