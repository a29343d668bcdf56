package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/policy"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/store"
)

// A promotion moves files between a stage and the workspace.
type promotion struct {
	kind, outcome string
	detail        map[string]any
	plan          func(*stage.Stage) (*stage.Plan, error)
	act           func(*stage.Stage, *stage.Plan, string) error
}

// Apply carries a run's changes into the workspace, all or nothing. The plan
// says what it did, or what stopped it.
func (s *Site) Apply(id string, selection stage.Selection) (*stage.Plan, error) {
	return s.promote(id, promotion{
		kind: "promote", outcome: "applied", act: (*stage.Stage).Apply,
		detail: map[string]any{"selected_paths": len(selection.Paths), "include_held": selection.IncludeHeld, "force": selection.Force},
		plan:   func(staged *stage.Stage) (*stage.Plan, error) { return staged.Plan(selection) },
	})
}

// Undo takes back what a run applied, and leaves it staged again.
func (s *Site) Undo(id string, force bool) (*stage.Plan, error) {
	return s.promote(id, promotion{
		kind: "undo", outcome: "undone", act: (*stage.Stage).Undo, detail: map[string]any{"force": force},
		plan: func(staged *stage.Stage) (*stage.Plan, error) { return staged.PlanUndo(force) },
	})
}

func (s *Site) promote(id string, p promotion) (*stage.Plan, error) {
	staged, r, err := s.openStage(id, openForChange)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	if err := CheckWorkspace(r); err != nil {
		return nil, err
	}
	who := identity(r)
	who.Actor = layout.CurrentHost().User
	log := s.Store.Log(id)
	var plan *stage.Plan
	var unmatched error
	_, err = gate.New(who, log).Do(context.Background(), gate.Action{
		Type: p.kind, Resource: r.Workspace, Durable: true, Detail: p.detail,
		Policy: func() policy.Decision { return policy.Allowing("files.workspace: staged") },
		Observe: func(context.Context) (err error) {
			if plan, err = p.plan(staged); err == nil {
				p.detail["digest"], p.detail["changes"] = "sha256:"+plan.Digest, len(plan.Changes)
				p.detail["held"], p.detail["overridden"] = len(plan.Held), len(plan.Overridden)
				if len(plan.Barred) > 0 {
					p.detail["barred"] = len(plan.Barred)
				}
				plan.KeepUnder = filepath.Join(s.Home, "kept", id)
			} else if errors.Is(err, stage.ErrNoMatch) {
				unmatched = &InputError{Msg: err.Error(), Hint: "list the changes with: cordon show " + id}
			}
			return err
		},
		Conditions: func() policy.Decision { return judgePlan(plan) },
		Act: func(context.Context) (string, error) {
			if err := p.act(staged, plan, s.journals()); err != nil {
				return "", err
			}
			return p.outcome, nil
		},
	})
	if plan != nil && plan.Insists {
		d := judgePlan(plan)
		err = &StateError{Msg: fmt.Sprintf("%s: %s; nothing was changed", d.Code, d.Reason), Hint: d.Fix}
	} else if plan != nil && len(plan.Conflicts) > 0 {
		err = &stage.ConflictError{Conflicts: plan.Conflicts}
	} else if unmatched != nil {
		err = unmatched
	}
	state, stateErr := stateOf(staged)
	return plan, errors.Join(err, stateErr, log.Close(func(r *store.Run) { r.State = state }))
}

// CheckWorkspace says what to do if a run's workspace is no longer where it was.
func CheckWorkspace(r store.Run) error {
	if _, err := os.Stat(r.Workspace); !errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return &StateError{
		Msg:  "the workspace of run " + r.ID + " is no longer at " + r.Workspace,
		Hint: "move it back, or in its new place run: cordon diff " + r.ID + " | git apply",
	}
}

func judgePlan(plan *stage.Plan) policy.Decision {
	if !plan.Insists {
		return judgeConflicts(plan.Conflicts)
	}
	first := plan.Barred[0]
	return policy.Denying(policy.SecretInChange, fmt.Sprintf("%.200s is never applied: %s", cmp.Or(first.Repo, first.Path), first.Reason),
		"name the other paths, or take the secret out with: cordon run --continue RUN")
}

func judgeConflicts(conflicts []stage.Conflict) policy.Decision {
	if len(conflicts) == 0 {
		return policy.Allowing("files.workspace: staged")
	}
	reason := fmt.Sprintf("%.200s: %s", conflicts[0].Path, conflicts[0].Why)
	if len(conflicts) > 1 {
		reason += fmt.Sprintf(", and %d more paths conflict", len(conflicts)-1)
	}
	return policy.Denying(policy.Conflict, reason, "name the other paths, or pass --force")
}

// Discard drops what a run has staged. What it has applied stays, and can no longer be undone.
func (s *Site) Discard(id string) error {
	staged, _, err := s.openStage(id, stage.Open)
	if err != nil {
		return err
	}
	defer staged.Close()
	return s.drop(id, staged, "discarded")
}

func (s *Site) drop(id string, staged *stage.Stage, why string) error {
	event := proof.Event{Kind: kindDiscard, Time: time.Now(), Actor: layout.CurrentHost().User, Message: "the staged changes were " + why}
	if err := s.record(id, event, func(r *store.Run) {
		if r.Stage = ""; r.State == store.Staged {
			r.State = store.Discarded
		}
	}); err != nil {
		// A full disk is a reason to discard, so the space is freed and the record tried again.
		return errors.Join(staged.Remove(), s.record(id, event, func(r *store.Run) { r.Stage, r.State = "", store.Discarded }))
	}
	return staged.Remove()
}
