package run

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/product"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
	"github.com/cordon-run/cordon/internal/verifier"
)

// terms are what a run's result is held to. They are fixed when it starts, so
// that editing the contract afterwards takes no verifier away.
type terms struct {
	Contract    *contract.Contract  `json:"contract"`
	Destination product.Destination `json:"destination,omitempty"` // promote.to, with no links in it
	Current     string              `json:"current,omitempty"`     // where its link pointed at the start
}

func termsOf(r store.Run) (t terms, err error) {
	if r.Terms == "" {
		return terms{Contract: contract.Default()}, nil
	}
	if err := json.Unmarshal([]byte(r.Terms), &t); err != nil || t.Contract == nil {
		return t, errors.Join(fmt.Errorf("the terms of run %s are damaged", r.ID), err)
	}
	return t, nil
}

// recordResult puts on record what a run has produced, whatever becomes of it.
func (s *Site) recordResult(r store.Run, staged *stage.Stage, log *store.Log) error {
	t, err := termsOf(r)
	if err != nil {
		return err
	}
	entries, err := staged.Manifest(nil, verifier.MaxSize(t.Contract.Limits))
	if errors.Is(err, stage.ErrTooLarge) {
		return log.Append(proof.Event{Kind: kindLimit, Resource: "result_size"})
	} else if err != nil {
		return err
	}
	digest, err := s.Store.Attach(proof.EncodeManifest(entries))
	if err != nil {
		return err
	}
	detail := map[string]any{"manifest": digest, "entries": len(entries), "attachments": []string{digest}}
	refs, err := staged.Refs()
	noteRefs(detail, refs)
	return errors.Join(err, log.Append(proof.Event{Kind: proof.KindResult, Detail: detail}))
}

// noteRefs binds commits by the ids that the refs move to.
func noteRefs(detail map[string]any, refs []stage.RefUpdate) {
	const most = 1000
	moved := map[string]string{}
	for _, ref := range refs[:min(len(refs), most)] {
		moved[fmt.Sprintf("%.200s/%.200s", ref.Repo, ref.Name)] = fmt.Sprintf("%.200s", ref.New)
	}
	if len(moved) > 0 {
		detail["refs"] = moved
	}
}
