package promote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"encoding/json"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/store"
)

// A Promotion says what an apply or an undo did, or what stopped it.
type Promotion struct {
	Plan     *apply.Plan // nil for a product
	Verdicts []Verdict
	Notes    diff.Notes
	Current  string // for a product, the path of the link
	Version  string // and where that now points
}

// Apply promotes a run's result, all or nothing, if every verifier accepts it.
// The run's processes, connections and secrets ended before it was captured.
func Apply(s *statedir.Dir, id string, selection apply.Selection, receipts [][]byte) (Promotion, error) {
	return ApplyAs(s, id, statedir.UserName(), selection, receipts, changes.AnyChanges)
}

// ApplyAs is Apply in the name of by, if check accepts the stage.
func ApplyAs(s *statedir.Dir, id, by string, selection apply.Selection, receipts [][]byte, check changes.StageCheck) (Promotion, error) {
	r, err := s.Store.Run(id)
	if err != nil {
		return Promotion{}, err
	}
	c, err := openToPromote(s, r, false)
	if err != nil {
		return Promotion{}, err
	}
	defer changes.CollectIfDue(s, r.Workspace)
	defer c.close()
	if err := check(c.staged); err != nil {
		return Promotion{}, err
	}
	var target promotionTarget = workspaceTarget{c}
	if c.Destination != "" {
		target = &productTarget{candidate: c, force: selection.Force}
	}
	detail := map[string]any{"selected_paths": len(selection.Paths), "include_held": selection.IncludeHeld, "force": selection.Force}
	err = pass(s, by, c.run, c.log, gate.Action{
		Kind: gate.Promote, Resource: cmp.Or(string(c.Destination), c.run.Workspace), Detail: detail,
		Observe: func(context.Context) error {
			if err := c.choose(selection); err != nil {
				return err
			}
			if err := target.observe(detail); err != nil || !target.judge().Allowed() {
				return err
			}
			if err := noteMerges(s.Store, detail, c.plan.Branches); err != nil {
				return err
			}
			defer c.noteVerdicts(detail)
			return c.verify(receipts)
		},
		Conditions: func() policy.Decision {
			if d := target.judge(); !d.Allowed() {
				return d
			}
			return c.judgeVerdicts()
		},
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(gate.TypePromote); err != nil {
				return "", err
			} else if err := c.checkView(); err != nil {
				return "", err
			}
			return outcome(changes.OutcomeApplied, target.write(permit))
		},
	})
	done, state, err := target.conclude(err)
	done.Verdicts = c.verdicts
	return done, errors.Join(err, c.seal(state))
}

// A promotionTarget is where a result goes.
type promotionTarget interface {
	observe(detail map[string]any) error
	judge() policy.Decision  // apart from the verdicts
	write(gate.Permit) error // fails unless it writes the bytes that were verified
	conclude(error) (Promotion, store.State, error)
}

func (c *candidate) noteVerdicts(detail map[string]any) {
	if c.digest == "" {
		return
	}
	receipts := []string{}
	for _, v := range c.verdicts {
		if v.Digest != "" {
			receipts = append(receipts, v.Digest)
		}
	}
	detail["result"], detail["attachments"] = c.digest, []string{c.digest}
	detail["verifiers"], detail["receipts"] = c.required(), receipts
}

func outcome(name string, err error) (string, error) {
	if err != nil {
		return "", err
	}
	return name, nil
}

// pass takes a person's action on a finished run through the gate.
func pass(s *statedir.Dir, by string, r store.Run, log *store.Log, action gate.Action) error {
	gates, err := s.Gates()
	if err != nil {
		return err
	}
	g := gates.Open(toolcall.Identity(r), log)
	defer g.Close()
	action.By, action.Durable = gate.Operator(by), true
	_, err = g.Do(context.Background(), action)
	return forUser(err)
}

// forUser turns an error of the gate into one that the command line gives advice on.
func forUser(err error) error {
	var (
		input   *statedir.InputError
		state   *statedir.StateError
		refusal *gate.Refusal
	)
	switch {
	case errors.As(err, &input):
		return input
	case errors.As(err, &state):
		return state
	case errors.As(err, &refusal) && refusal.Decision.Code != policy.Unavailable:
		return &statedir.StateError{Msg: fmt.Sprintf("%s: %s; nothing was changed", refusal.Decision.Code, refusal.Decision.Reason), Hint: refusal.Decision.Fix}
	}
	return err
}

type workspaceTarget struct{ *candidate }

func (w workspaceTarget) observe(detail map[string]any) error {
	plan := w.plan
	detail["digest"], detail["changes"] = "sha256:"+plan.Digest, len(plan.Changes)
	detail["held"], detail["overridden"] = len(plan.Held), len(plan.Overridden)
	if len(plan.Barred) > 0 {
		detail["barred"] = len(plan.Barred)
	}
	if len(plan.Merged) > 0 {
		detail["merged"] = len(plan.Merged)
	}
	changes.NoteRefs(detail, plan.Refs)
	return nil
}

func (w workspaceTarget) judge() policy.Decision { return judgePlan(w.plan) }

func (w workspaceTarget) write(permit gate.Permit) error {
	if err := permit.Check(gate.TypePromote); err != nil {
		return err
	}
	review, _ := diff.Write(w.staged, diff.DiffOptions{}, nil) // it only shortens what is said
	w.notes = review.Notes
	w.notes.Remarks = slices.DeleteFunc(w.notes.Remarks, func(remark string) bool { return slices.Contains(w.plan.Notes, remark) })
	w.plan.Notes = append(w.plan.Notes, apply.LeftToDo(w.plan)...)
	return apply.Carry(w.staged, w.plan, w.turn)
}

func (w workspaceTarget) conclude(err error) (Promotion, store.State, error) {
	if w.plan != nil && !w.plan.Insists && len(w.plan.Conflicts) > 0 {
		err = &apply.ConflictError{Conflicts: w.plan.Conflicts}
	}
	state, stateErr := changes.StateOf(w.staged)
	return Promotion{Plan: w.plan, Notes: w.notes}, state, errors.Join(err, stateErr)
}

// Undo takes back what a run applied, and leaves it staged again.
func Undo(s *statedir.Dir, id string, force bool) (Promotion, error) {
	r, err := s.Store.Run(id)
	if err != nil {
		return Promotion{}, err
	}
	if t, err := changes.TermsOf(r); err != nil {
		return Promotion{}, err
	} else if t.Destination != "" {
		return undoProduct(s, r, t.Destination, force)
	}
	c, err := openToPromote(s, r, true)
	if err != nil {
		return Promotion{}, err
	}
	defer c.close()
	w, detail := workspaceTarget{c}, map[string]any{"force": force}
	err = pass(s, statedir.UserName(), c.run, c.log, gate.Action{
		Kind: gate.Undo, Resource: c.run.Workspace, Detail: detail,
		Observe: func(context.Context) (err error) {
			if c.plan, err = apply.NewUndoPlan(c.staged, force, id); err != nil {
				return err
			}
			return w.observe(detail)
		},
		Conditions: w.judge,
		Act: func(_ context.Context, permit gate.Permit) (string, error) {
			if err := permit.Check(gate.TypeUndo); err != nil {
				return "", err
			}
			return outcome(changes.OutcomeUndone, apply.Carry(c.staged, c.plan, c.turn))
		},
	})
	done, state, err := w.conclude(err)
	return done, errors.Join(err, c.seal(state))
}

func judgePlan(plan *apply.Plan) policy.Decision {
	if !plan.Insists {
		return JudgeConflicts(plan.Conflicts)
	}
	first := plan.Barred[0]
	return policy.Denying(policy.SecretInChange, fmt.Sprintf("%.200s is never applied: %s", cmp.Or(first.Repo, first.Path), first.Reason),
		"name the other paths, or take the secret out with: cordon run --continue RUN")
}

// JudgeConflicts denies an apply that has conflicts, and says how to get past them.
func JudgeConflicts(conflicts []apply.Conflict) policy.Decision {
	if len(conflicts) == 0 {
		return policy.Allowing("files.workspace: staged")
	}
	reason := fmt.Sprintf("%.200s: %s", conflicts[0].Path, conflicts[0].Why)
	if len(conflicts) > 1 {
		reason += fmt.Sprintf(", and %d more paths conflict", len(conflicts)-1)
	}
	if slices.ContainsFunc(conflicts, func(c apply.Conflict) bool { return c.Final }) {
		return policy.Denying(policy.Conflict, reason, "name the other paths")
	}
	return policy.Denying(policy.Conflict, reason, "name the other paths, or pass --force")
}

// noteMerges keeps a plan's merge commands beside the log, where they outlast the stage.
func noteMerges(s *store.Store, detail map[string]any, branches []apply.Branch) error {
	if len(branches) == 0 {
		return nil
	}
	var merges []Merge
	for _, b := range branches {
		merges = append(merges, Merge{Repo: b.Repo, Branch: b.Landed, Why: b.Why, First: b.First, Command: b.Command})
	}
	data, err := json.Marshal(merges)
	if err == nil {
		detail["merges"], err = s.Attach(data)
	}
	return err
}
