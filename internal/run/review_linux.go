package run

import (
	"errors"
	"io"
	"slices"

	"github.com/cordon-run/cordon/internal/stage"
)

// ErrNoChanges means that a run has no stage: it changed nothing, or its changes are gone.
var ErrNoChanges = errors.New("has no staged changes")

// openCaptured opens a stage for reading. If the end of the run could not work
// out the changes, on a full disk say, it tries again.
func openCaptured(dir string) (*stage.Stage, error) {
	staged, err := stage.OpenShared(dir)
	if err != nil {
		return nil, err
	}
	if _, err := staged.Changes(); !errors.Is(err, stage.ErrNotCaptured) {
		return staged, nil
	}
	_ = staged.Close()
	return openForChange(dir)
}

func openForChange(dir string) (*stage.Stage, error) { return openWith(dir, captureLate) }

// openUnattended reads no secret's source, and so may fail with stage.ErrNotSearched.
func openUnattended(dir string) (*stage.Stage, error) { return openWith(dir, (*stage.Stage).Capture) }

func openWith(dir string, capture func(*stage.Stage) error) (*stage.Stage, error) {
	staged, err := stage.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := capture(staged); err != nil {
		_ = staged.Close()
		return nil, err
	}
	return staged, nil
}

// A Review is what a run would change, or has.
type Review struct {
	Changes []stage.Change
	Refs    []stage.RefUpdate
	Indexes []stage.IndexUpdate
	Skipped []stage.Skip
}

// Review lists a run's changes, and writes them to patch unless that is nil.
func (s *Site) Review(id string, patch io.Writer) (Review, error) {
	return s.review(id, patch, (*stage.Stage).WritePatch)
}

// ReviewHeld is Review for the held changes alone, those in git directories too.
func (s *Site) ReviewHeld(id string, patch io.Writer) (Review, error) {
	review, err := s.review(id, patch, (*stage.Stage).WriteHeldPatch)
	review.Changes = slices.DeleteFunc(review.Changes, func(c stage.Change) bool { return !c.Held })
	return review, err
}

func (s *Site) review(id string, patch io.Writer, write func(*stage.Stage, io.Writer) error) (review Review, err error) {
	staged, _, err := s.openStage(id, openCaptured)
	if errors.Is(err, ErrNoChanges) {
		return review, nil
	} else if err != nil {
		return review, err
	}
	defer staged.Close()
	if review.Changes, err = staged.Changes(); err != nil {
		return review, err
	}
	if review.Refs, err = staged.Refs(); err != nil {
		return review, err
	}
	if review.Indexes, err = staged.Indexes(); err != nil {
		return review, err
	}
	if review.Skipped, err = staged.Skipped(); err != nil || patch == nil {
		return review, err
	}
	return review, write(staged, patch)
}
