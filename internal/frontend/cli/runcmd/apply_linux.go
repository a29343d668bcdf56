package runcmd

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/actioncmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/store"
)

func applyCommand(a *invoke.Invocation) *cobra.Command {
	var chosen choice
	var byHunk bool
	command := a.OnRun("apply RUN [PATH...]", "Verify a run's result and promote it, all or nothing", invoke.NeedsRun(-1), func(r store.Run, args []string) error {
		if r.State == store.Finished && len(args) == 1 {
			if err := reportPlan(a, r.ID, "applied", promote.Promotion{Plan: &apply.Plan{}}, nil, false); err != nil || args[0] != store.Last {
				return err
			}
			return suggestStaged(a, r)
		}
		if err := chosen.complete(r, args[1:]); err != nil {
			return err
		}
		if byHunk {
			if some, err := chooseHunks(a, r, &chosen.Selection); !some {
				return err
			}
		}
		return applyRun(a, r.ID, chosen.Selection, false, chosen.receipts...)
	})
	chosen.flags(command)
	command.Flags().BoolVar(&chosen.Force, "force", false, "replace your own edits where they conflict; undo brings them back")
	command.Flags().BoolVarP(&byHunk, "patch", "p", false, "ask about each hunk, on a terminal")
	command.MarkFlagsMutuallyExclusive("patch", "json")
	return command
}

// suggestStaged names the newest run of the workspace before r that is still staged.
func suggestStaged(a *invoke.Invocation, r store.Run) error {
	runs, err := a.State.Store.Runs(store.Filter{Workspace: r.Workspace, State: store.Staged})
	if i := slices.IndexFunc(runs, func(other store.Run) bool { return !other.Started.After(r.Started) }); i >= 0 {
		invoke.Say("the earlier run %s is still staged; apply it with: cordon apply %s", runs[i].ID, runs[i].ID)
	}
	return err
}

func applyRun(a *invoke.Invocation, id string, selection apply.Selection, quiet bool, receipts ...[]byte) error {
	done, err := promote.Apply(a.State, id, selection, receipts)
	if finished, err := reportPromotion(a, id, done, err, quiet); finished {
		return err
	}
	plan := done.Plan
	if err = reportPlan(a, id, "applied", done, err, quiet); errors.Is(err, invoke.Status(invoke.ExitNegative)) {
		adviseOnConflicts(plan)
	}
	if err == nil {
		warnSecrets(plan.Barred, summaryLines)
	}
	if err != nil || a.JSON {
		return err
	}
	warnHeldIn(id, done.Notes, diff.Listed(plan.Held), summaryLines)
	return nil
}

func adviseOnConflicts(plan *apply.Plan) {
	isRef := func(c apply.Conflict) bool { return c.Ref != "" }
	if slices.ContainsFunc(plan.Conflicts, isRef) {
		invoke.Say("you and the run both changed a ref; to keep yours, mark it with git branch NAME, then pass --force")
	}
	if slices.ContainsFunc(plan.Conflicts, func(c apply.Conflict) bool { return c.Final }) {
		invoke.Say("both versions are kept; name the other paths to apply only those")
	} else if len(plan.Conflicts) == 0 || slices.ContainsFunc(plan.Conflicts, func(c apply.Conflict) bool { return !isRef(c) }) {
		invoke.Say("both versions are kept; name the other paths to apply only those, or pass --force to take the run's")
	}
}

func undoRun(a *invoke.Invocation, r store.Run, force bool) error {
	done, err := promote.Undo(a.State, r.ID, force)
	if finished, err := reportPromotion(a, r.ID, done, err, false); finished {
		return err
	}
	if err == nil && len(done.Plan.Changes) == 0 {
		return &statedir.StateError{Msg: "run " + r.ID + " has applied nothing that can be undone"}
	}
	if err = reportPlan(a, r.ID, "took back", done, err, false); errors.Is(err, invoke.Status(invoke.ExitNegative)) {
		invoke.Say("pass --force to undo anyway; your versions are then set aside, not lost")
	}
	return err
}

// reportPlan says what an apply or an undo did, or which conflicts stopped it.
func reportPlan(a *invoke.Invocation, id, verb string, promotion promote.Promotion, err error, quiet bool) error {
	plan := promotion.Plan
	var stopped *apply.ConflictError
	if errors.As(err, &stopped) {
		plan = &apply.Plan{Conflicts: stopped.Conflicts, KeptIn: stopped.KeptIn}
	} else if err != nil {
		return err
	}
	conflicts := []reasonJSON{}
	for _, conflict := range plan.Conflicts {
		conflicts = append(conflicts, reasonJSON{pathToJSON(conflict.Path), conflict.Why})
		invoke.Say("conflict: %s: %s", conflict.Path, conflict.Why)
	}
	for _, conflict := range plan.Overridden {
		invoke.Say("replaced your version of %s", conflict.Path)
		if gitdata.IsID(conflict.Displaced) && conflict.Ref != "" {
			kind := "branch"
			if strings.HasPrefix(conflict.Ref, "refs/tags/") { // a branch would not keep the tag's message
				kind = "tag"
			}
			invoke.Say("%s was at %s; get that back with: git %s NAME %s", conflict.Ref, conflict.Displaced, kind, conflict.Displaced)
		}
	}
	for _, path := range plan.Late {
		invoke.Say("%s was written to while it was being replaced, and that version is kept", path)
	}
	if plan.KeptIn != "" {
		invoke.Say("your versions are in %s", plan.KeptIn)
	}
	switch {
	case a.JSON:
		done := reviewToJSON(changes.Review{Changes: plan.Changes, Refs: plan.Refs, Indexes: plan.Indexes})
		out := map[string]any{"run": id, "changes": done.Changes, "held": changesToJSON(slices.Concat(plan.Held, plan.Barred)), "conflicts": conflicts, "refs": done.Refs, "indexes": done.Indexes,
			"verdicts": verdictsToJSON(promotion.Verdicts)}
		out["merged"], out["branches"] = pathsToJSON(plan.Merged), branchesToJSON(plan)
		out["notes"] = append([]string{}, plan.Notes...)
		if plan.KeptIn != "" {
			out["kept_in"] = plan.KeptIn
		}
		if err := invoke.PrintJSON(out); err != nil {
			return err
		}
	case stopped != nil || quiet:
	case len(plan.Changes) == 0 && len(plan.Notes)+len(plan.Branches) > 0:
	case len(plan.Changes) == 0:
		invoke.Say("run %s has nothing to apply", id)
	case len(diff.Listed(plan.Changes)) == 0:
		invoke.Say("%s the git changes of run %s", verb, id)
	default:
		invoke.Say("%s %s of run %s", verb, tallyIn(promotion.Notes, diff.Listed(plan.Changes)), id)
	}
	if stopped != nil && len(stopped.Left) > 0 {
		invoke.Say("these were written to just after they were replaced, and stay as they are now, with the run's changes in them: %s", invoke.Names(stopped.Left))
		invoke.Say("nothing else was changed")
		return invoke.Status(invoke.ExitNegative)
	} else if stopped != nil {
		invoke.Say("nothing was changed")
		return invoke.Status(invoke.ExitNegative)
	}
	if !quiet && !a.JSON {
		sayPackages(promotion.Notes)
		sayRefs(plan.Refs)
		if slices.ContainsFunc(plan.Changes, func(c stage.Change) bool { return c.Git }) {
			sayRemarks(promotion.Notes)
		}
	}
	reportMerges(plan, quiet || a.JSON)
	return nil
}

// reportMerges names a branch even when quiet, since the work is not in the files until that is merged.
func reportMerges(plan *apply.Plan, quiet bool) {
	if len(plan.Merged) > 0 && !quiet {
		invoke.Say("merged with your edits: %s", invoke.Names(plan.Merged))
	}
	invoke.SayEach(plan.Notes)
	for _, b := range plan.Branches {
		invoke.Say("%s, so the run's commits are on the branch %s, and their files come when you merge it", b.Why, b.Landed)
		if b.First != "" {
			invoke.Say("first %s", b.First)
		}
		invoke.Say("to merge it, run at the top of the workspace: %s", b.Command)
	}
}

type branchJSON struct {
	Repo    string `json:"repo"`
	Name    string `json:"name"`
	Landed  string `json:"landed"`
	Commit  string `json:"commit"`
	Why     string `json:"reason"`
	First   string `json:"first,omitempty"`
	Command string `json:"command"`
}

func branchesToJSON(plan *apply.Plan) []branchJSON {
	branches := []branchJSON{}
	for _, b := range plan.Branches {
		branches = append(branches, branchJSON(b))
	}
	return branches
}

func discardCommand(a *invoke.Invocation) *cobra.Command {
	return a.OnRun("discard RUN [PATH...]", "Drop a run's staged changes, or some of them; its log stays", invoke.NeedsRun(-1), func(r store.Run, args []string) error {
		if len(args) > 1 {
			return discardPaths(a, r, args[1:])
		}
		return discard(a, r.ID)
	})
}

func discard(a *invoke.Invocation, id string) error {
	applied := changes.HasApplied(a.State, id)
	err := changes.Discard(a.State, id)
	switch none := errors.Is(err, changes.ErrNoChanges); {
	case err != nil && !none:
		return err
	case a.JSON:
		return invoke.PrintJSON(map[string]any{"run": id, "discarded": !none})
	case none:
		invoke.Say("%v", err)
	default:
		invoke.Say("discarded what run %s had staged", id)
		if applied {
			invoke.Say("what it had applied stays in the workspace, and can no longer be undone")
		}
	}
	return nil
}

func gcCommand(a *invoke.Invocation) *cobra.Command {
	var age time.Duration
	var homes, images, layers bool
	var retain actioncmd.Retention
	command := a.Command("gc", "Free space; unapplied work always stays, and without --retain so do logs", cobra.NoArgs, func([]string) error {
		if age < 0 {
			return &statedir.InputError{Msg: "--older-than cannot be negative"}
		}
		if _, err := a.Open(); err != nil {
			return err
		}
		done, err := changes.Collect(a.State, age, homes)
		unpacked, imageErr := changes.CollectImages(a.State, age, images, layers)
		err = errors.Join(err, imageErr)
		var pruned store.Pruned
		if retain > 0 && err == nil {
			pruned, err = a.State.Store.Prune(context.Background(), time.Duration(retain), a.State.Operator().By)
		}
		if a.JSON {
			return errors.Join(err, invoke.PrintJSON(struct {
				changes.Collected
				changes.CollectedImages
				store.Pruned
			}{done, unpacked, pruned}))
		} else if retain > 0 {
			invoke.Say("removed %s with their logs, and %s", invoke.Count(pruned.Runs, "old run"), invoke.Count(pruned.Uploads, "pushed proof"))
		}
		invoke.Say("removed the undo data of %s, and %s", invoke.Count(len(done.Stages), "applied run"), invoke.Count(len(done.Homes), "private home"))
		if images || layers || len(unpacked.Images)+unpacked.Layers > 0 {
			invoke.Say("removed %s, and %s of what runs had installed", invoke.Count(len(unpacked.Images), "image"), invoke.Count(unpacked.Layers, "layer"))
		}
		if len(done.Unapplied) > 0 {
			invoke.Say("kept %s with unapplied changes; cordon runs --all lists them, and cordon discard drops one", invoke.Count(len(done.Unapplied), "run"))
		}
		for _, id := range done.OnlyHeld {
			invoke.Say("only held changes keep run %s; read them with: cordon diff %s --held", id, id)
		}
		return err
	})
	command.Flags().DurationVar(&age, "older-than", changes.KeepApplied, "keep the means to undo what was applied within this `TIME`")
	command.Flags().Var(&retain, "retain", actioncmd.RetainUsage)
	command.Flags().BoolVar(&homes, "homes", false, "also remove the private homes of workspaces that still exist")
	command.Flags().BoolVar(&images, "images", false, "also remove the images that are pinned; a run pulls its own again")
	command.Flags().BoolVar(&layers, "layers", false, "also remove what runs as root have changed in their images")
	return command
}
