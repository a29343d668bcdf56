package changes

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/verifier"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/product"
	"github.com/cordon-run/cordon/internal/store"
)

// Terms are what a run's result is held to. They are fixed when it starts, so
// that editing the contract afterwards takes no verifier away.
type Terms struct {
	Contract    *contract.Contract  `json:"contract"`
	Destination product.Destination `json:"destination,omitempty"` // promote.to, with no links in it
	Current     string              `json:"current,omitempty"`     // where its link pointed at the start
}

func TermsOf(r store.Run) (t Terms, err error) {
	if r.Terms == "" {
		return Terms{Contract: contract.Default()}, nil
	}
	if err := json.Unmarshal([]byte(r.Terms), &t); err != nil || t.Contract == nil {
		return t, errors.Join(fmt.Errorf("the terms of run %s are damaged", r.ID), err)
	}
	return t, nil
}

// RecordResult puts on record what a run has produced, whatever becomes of it.
func RecordResult(s *statedir.Dir, r store.Run, staged *stage.Stage, log *store.Log) error {
	t, err := TermsOf(r)
	if err != nil {
		return err
	}
	entries, err := diff.Manifest(staged, nil, verifier.MaxSize(t.Contract.Limits))
	if errors.Is(err, diff.ErrTooLarge) {
		return log.Append(proof.Event{Kind: proof.KindLimit, Resource: "result_size"})
	} else if err != nil {
		return err
	}
	digest, err := s.Store.Attach(proof.EncodeManifest(entries))
	if err != nil {
		return err
	}
	detail := map[string]any{"manifest": digest, "entries": len(entries), "attachments": []string{digest}}
	refs, err := diff.Refs(staged)
	NoteRefs(detail, refs)
	return errors.Join(err, log.Append(proof.Event{Kind: proof.KindResult, Detail: detail}))
}

// NoteRefs binds commits by the ids that the refs move to.
func NoteRefs(detail map[string]any, refs []stage.RefUpdate) {
	const most = 1000
	moved := map[string]string{}
	for _, ref := range refs[:min(len(refs), most)] {
		moved[fmt.Sprintf("%.200s/%.200s", ref.Repo, ref.Name)] = fmt.Sprintf("%.200s", ref.New)
	}
	if len(moved) > 0 {
		detail["refs"] = moved
	}
}
