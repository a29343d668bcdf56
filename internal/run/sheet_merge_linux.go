package run

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/stage"
)

// mergesKey names, in the detail of a promotion, the attachment that has its Merges.
const mergesKey = "merges"

// merges returns those of a run's applies that were carried out and not undone, the latest for each branch.
func (s *Site) merges(id string) (all []Merge, err error) {
	planned := map[string]string{} // attachments, by action
	var applied []string
	err = s.Store.RawEvents(id, 0, func(_ int64, raw []byte) error {
		if len(planned) == 0 && !bytes.Contains(raw, []byte(`"`+mergesKey+`"`)) {
			return nil // most logs have none, and need no parsing
		}
		var e proof.Event
		if err := e.UnmarshalJSON(raw); err != nil {
			return err
		}
		switch digest, _ := e.Detail[mergesKey].(string); {
		case e.Type == typePromote && digest != "":
			planned[e.Action] = digest
		case e.Outcome == outcomeApplied && planned[e.Action] != "":
			applied = append(applied, planned[e.Action])
		case e.Outcome == outcomeUndone:
			applied = nil
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, digest := range applied {
		var merges []Merge
		data, err := s.Store.Attachment(digest)
		if err == nil {
			err = json.Unmarshal(data, &merges)
		}
		if err != nil {
			return nil, fmt.Errorf("read the merge commands of run %s: %w", id, err)
		}
		for _, m := range merges {
			all = append(slices.DeleteFunc(all, func(old Merge) bool { return old.Repo == m.Repo && old.Branch == m.Branch }), m)
		}
	}
	return all, nil
}

// unmerged returns the applied files that are only on a branch.
func (s *Site) unmerged(id string, review Review) (map[string]bool, error) {
	if !slices.ContainsFunc(review.Changes, func(c stage.Change) bool { return c.Applied }) {
		return nil, nil
	}
	staged, _, err := s.openStage(id, openCaptured)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	return staged.Unmerged()
}
