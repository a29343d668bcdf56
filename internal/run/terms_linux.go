package run

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/product"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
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

func (x *session) fixTerms() (err error) {
	c := x.Contract
	if len(c.Verify) == 0 && c.Promote == nil && c.Limits.ResultSize == 0 && c.Limits.ResultEntries == 0 {
		return nil
	}
	kept := *c
	kept.Network = contract.Network{} // no verifier has any
	t := terms{Contract: &kept}
	if c.Promote != nil {
		real, _ := layout.Follow(c.Promote.To)
		t.Destination = product.Destination(real)
		if t.Current, err = t.Destination.Current(); err != nil {
			return fmt.Errorf("promote.to: %w", err)
		}
	}
	text, err := json.Marshal(t)
	if name, _ := x.secrets.Redactor().Find(bytes.NewReader(text)); name != "" {
		// It can be neither stored nor replaced: that would change what is enforced.
		return &InputError{Msg: "the value of the secret " + name + " is also written in the contract, which is stored for its verifiers",
			Hint: "take it out of the contract, or give the secret a value that is no ordinary word"}
	}
	x.row.Terms = string(text)
	return err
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

// guardDestination keeps promote.to out of every sandbox's reach.
func (s *Site) guardDestination(c *contract.Contract, place Place) ([]layout.Guard, error) {
	if c.Promote == nil {
		return nil, nil
	}
	if s.runsCanChoose(c.Promote.To, place, c) {
		return nil, &InputError{Msg: "promote.to, " + c.Promote.To + ", lies where a run can write", Hint: "name a folder outside the workspace and files.write"}
	}
	return []layout.Guard{{Path: c.Promote.To, What: "the destination, promote.to"}}, nil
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
