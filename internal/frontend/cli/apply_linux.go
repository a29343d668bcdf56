package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/promote"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/store"
)

func (a *app) applyCommand() *cobra.Command {
	var chosen choice
	var byHunk bool
	command := a.reporting(&cobra.Command{
		Use: "apply RUN [PATH...]", Short: "Verify a run's result and promote it, all or nothing", Args: needsRun(-1),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.resolve(args[0], true)
			if err != nil {
				return err
			}
			if r.State == store.Finished && len(args) == 1 {
				if err := a.reportPlan(r.ID, "applied", promote.Promotion{Plan: &apply.Plan{}}, nil, false); err != nil || args[0] != store.Last {
					return err
				}
				return a.suggestStaged(r)
			}
			if err := chosen.complete(r, args[1:]); err != nil {
				return err
			}
			if byHunk {
				if some, err := a.chooseHunks(r, &chosen.Selection); !some {
					return err
				}
			}
			return a.apply(r.ID, chosen.Selection, false, chosen.receipts...)
		},
	})
	chosen.flags(command)
	command.Flags().BoolVar(&chosen.Force, "force", false, "replace your own edits where they conflict; undo brings them back")
	command.Flags().BoolVarP(&byHunk, "patch", "p", false, "ask about each hunk, on a terminal")
	command.MarkFlagsMutuallyExclusive("patch", "json")
	return command
}

// suggestStaged names the newest run of the workspace before r that is still staged.
func (a *app) suggestStaged(r store.Run) error {
	runs, err := a.site.Store.Runs(store.Filter{Workspace: r.Workspace, State: store.Staged})
	if i := slices.IndexFunc(runs, func(other store.Run) bool { return !other.Started.After(r.Started) }); i >= 0 {
		say("the earlier run %s is still staged; apply it with: cordon apply %s", runs[i].ID, runs[i].ID)
	}
	return err
}

func (a *app) apply(id string, selection apply.Selection, quiet bool, receipts ...[]byte) error {
	done, err := promote.Apply(a.site, id, selection, receipts)
	if finished, err := a.reportPromotion(id, done, err, quiet); finished {
		return err
	}
	plan := done.Plan
	if err = a.reportPlan(id, "applied", done, err, quiet); errors.Is(err, status(exitNegative)) {
		adviseOnConflicts(plan)
	}
	if err == nil {
		warnSecrets(plan.Barred, summaryLines)
	}
	if err != nil || a.json {
		return err
	}
	warnHeldIn(done.Notes, diff.Listed(plan.Held), summaryLines)
	return nil
}

func adviseOnConflicts(plan *apply.Plan) {
	isRef := func(c apply.Conflict) bool { return c.Ref != "" }
	if slices.ContainsFunc(plan.Conflicts, isRef) {
		say("you and the run both changed a ref; to keep yours, mark it with git branch NAME, then pass --force")
	}
	if slices.ContainsFunc(plan.Conflicts, func(c apply.Conflict) bool { return c.Final }) {
		say("both versions are kept; name the other paths to apply only those")
	} else if len(plan.Conflicts) == 0 || slices.ContainsFunc(plan.Conflicts, func(c apply.Conflict) bool { return !isRef(c) }) {
		say("both versions are kept; name the other paths to apply only those, or pass --force to take the run's")
	}
}

func (a *app) undoRun(r store.Run, force bool) error {
	done, err := promote.Undo(a.site, r.ID, force)
	if finished, err := a.reportPromotion(r.ID, done, err, false); finished {
		return err
	}
	if err == nil && len(done.Plan.Changes) == 0 {
		return &statedir.StateError{Msg: "run " + r.ID + " has applied nothing that can be undone"}
	}
	if err = a.reportPlan(r.ID, "took back", done, err, false); errors.Is(err, status(exitNegative)) {
		say("pass --force to undo anyway; your versions are then set aside, not lost")
	}
	return err
}

// reportPlan says what an apply or an undo did, or which conflicts stopped it.
func (a *app) reportPlan(id, verb string, promotion promote.Promotion, err error, quiet bool) error {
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
		say("conflict: %s: %s", conflict.Path, conflict.Why)
	}
	for _, conflict := range plan.Overridden {
		say("replaced your version of %s", conflict.Path)
		if gitdata.IsID(conflict.Displaced) && conflict.Ref != "" {
			kind := "branch"
			if strings.HasPrefix(conflict.Ref, "refs/tags/") { // a branch would not keep the tag's message
				kind = "tag"
			}
			say("%s was at %s; get that back with: git %s NAME %s", conflict.Ref, conflict.Displaced, kind, conflict.Displaced)
		}
	}
	for _, path := range plan.Late {
		say("%s was written to while it was being replaced, and that version is kept", path)
	}
	if plan.KeptIn != "" {
		say("your versions are in %s", plan.KeptIn)
	}
	switch {
	case a.json:
		done := reviewToJSON(changes.Review{Changes: plan.Changes, Refs: plan.Refs, Indexes: plan.Indexes})
		out := map[string]any{"run": id, "changes": done.Changes, "held": changesToJSON(slices.Concat(plan.Held, plan.Barred)), "conflicts": conflicts, "refs": done.Refs, "indexes": done.Indexes,
			"verdicts": verdictsToJSON(promotion.Verdicts)}
		out["merged"], out["branches"] = mergesToJSON(plan)
		out["notes"] = append([]string{}, plan.Notes...)
		if plan.KeptIn != "" {
			out["kept_in"] = plan.KeptIn
		}
		if err := printJSON(out); err != nil {
			return err
		}
	case stopped != nil || quiet:
	case len(plan.Changes) == 0 && len(plan.Notes)+len(plan.Branches) > 0:
	case len(plan.Changes) == 0:
		say("run %s has nothing to apply", id)
	case len(diff.Listed(plan.Changes)) == 0:
		say("%s the git changes of run %s", verb, id)
	default:
		say("%s %s of run %s", verb, tallyIn(promotion.Notes, diff.Listed(plan.Changes)), id)
	}
	if stopped != nil && len(stopped.Left) > 0 {
		say("these were written to just after they were replaced, and stay as they are now, with the run's changes in them: %s", shorten(strings.Join(stopped.Left, ", "), 400))
		say("nothing else was changed")
		return status(exitNegative)
	} else if stopped != nil {
		say("nothing was changed")
		return status(exitNegative)
	}
	if !quiet && !a.json {
		sayPackages(promotion.Notes)
		sayRefs(plan.Refs)
		if slices.ContainsFunc(plan.Changes, func(c stage.Change) bool { return c.Git }) {
			sayRemarks(promotion.Notes)
		}
	}
	reportMerges(plan, quiet || a.json)
	return nil
}

// reportMerges names a branch even when quiet, since the work is not in the files until that is merged.
func reportMerges(plan *apply.Plan, quiet bool) {
	if len(plan.Merged) > 0 && !quiet {
		say("merged with your edits: %s", shorten(strings.Join(plan.Merged, ", "), 400))
	}
	for _, note := range plan.Notes {
		say("%s", note)
	}
	for _, b := range plan.Branches {
		say("%s, so the run's commits are on the branch %s, and their files come when you merge it", b.Why, b.Landed)
		if b.First != "" {
			say("first %s", b.First)
		}
		say("to merge it, run at the top of the workspace: %s", b.Command)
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

func mergesToJSON(plan *apply.Plan) (merged []pathJSON, branches []branchJSON) {
	merged, branches = []pathJSON{}, []branchJSON{}
	for _, path := range plan.Merged {
		merged = append(merged, pathToJSON(path))
	}
	for _, b := range plan.Branches {
		branches = append(branches, branchJSON(b))
	}
	return merged, branches
}

func (a *app) discardCommand() *cobra.Command {
	return a.reporting(&cobra.Command{
		Use: "discard RUN [PATH...]", Short: "Drop a run's staged changes, or some of them; its log stays", Args: needsRun(-1),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.resolve(args[0], true)
			if err != nil {
				return err
			}
			if len(args) > 1 {
				return a.discardPaths(r, args[1:])
			}
			return a.discard(r.ID)
		},
	})
}

func (a *app) discard(id string) error {
	applied := changes.HasApplied(a.site, id)
	err := changes.Discard(a.site, id)
	switch none := errors.Is(err, changes.ErrNoChanges); {
	case err != nil && !none:
		return err
	case a.json:
		return printJSON(map[string]any{"run": id, "discarded": !none})
	case none:
		say("%v", err)
	default:
		say("discarded what run %s had staged", id)
		if applied {
			say("what it had applied stays in the workspace, and can no longer be undone")
		}
	}
	return nil
}

func (a *app) gcCommand() *cobra.Command {
	var age time.Duration
	var homes bool
	var retain retention
	command := a.reporting(&cobra.Command{
		Use: "gc", Short: "Free space; unapplied work always stays, and without --retain so do logs", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if age < 0 {
				return &statedir.InputError{Msg: "--older-than cannot be negative"}
			}
			if _, err := a.open(); err != nil {
				return err
			}
			done, err := changes.Collect(a.site, age, homes)
			var pruned store.Pruned
			if retain > 0 && err == nil {
				pruned, err = a.site.Store.Prune(context.Background(), time.Duration(retain), a.site.Desk().By)
			}
			if a.json {
				return errors.Join(err, printJSON(struct {
					changes.Collected
					store.Pruned
				}{done, pruned}))
			} else if retain > 0 {
				say("removed %s with their logs, and %s", count(pruned.Runs, "old run"), count(pruned.Uploads, "pushed proof"))
			}
			say("removed the undo data of %s, and %s", count(len(done.Stages), "applied run"), count(len(done.Homes), "private home"))
			if len(done.Unapplied) > 0 {
				say("kept %s with unapplied changes; cordon runs --all lists them, and cordon discard drops one", count(len(done.Unapplied), "run"))
			}
			for _, id := range done.OnlyHeld {
				say("only held changes keep run %s; read them with: cordon diff %s --held", id, id)
			}
			return err
		},
	})
	command.Flags().DurationVar(&age, "older-than", changes.KeepApplied, "keep the means to undo what was applied within this `TIME`")
	command.Flags().Var(&retain, "retain", retainUsage)
	command.Flags().BoolVar(&homes, "homes", false, "also remove the private homes of workspaces that still exist")
	return command
}
