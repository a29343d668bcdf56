package diffpage

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/diff"
)

// merges returns those of a run's applies that were carried out and not undone, the latest for each branch.
func merges(s *statedir.Dir, id string) (all []promote.Merge, err error) {
	moves, err := changes.Moves(s, id)
	if err != nil {
		return nil, err
	}
	var applied []string // attachments
	for _, m := range moves {
		if m.Outcome == changes.OutcomeUndone {
			applied = nil
		} else if m.Outcome == changes.OutcomeApplied && m.Merges != "" {
			applied = append(applied, m.Merges)
		}
	}
	for _, digest := range applied {
		var merges []promote.Merge
		data, err := s.Store.Attachment(digest)
		if err == nil {
			err = json.Unmarshal(data, &merges)
		}
		if err != nil {
			return nil, fmt.Errorf("read the merge commands of run %s: %w", id, err)
		}
		for _, m := range merges {
			all = append(slices.DeleteFunc(all, func(old promote.Merge) bool { return old.Repo == m.Repo && old.Branch == m.Branch }), m)
		}
	}
	return all, nil
}

// unmerged returns the applied files that are only on a branch.
func unmerged(s *statedir.Dir, id string, review changes.Review) (map[string]bool, error) {
	if !slices.ContainsFunc(review.Changes, func(c stage.Change) bool { return c.Applied }) {
		return nil, nil
	}
	staged, _, err := changes.OpenStage(s, id, changes.OpenCaptured)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	return diff.Unmerged(staged)
}
