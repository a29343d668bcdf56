package actioncmd

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// scoped makes a command about the pause that its flags name.
func scoped(a *invoke.Invocation, use, short string, p *store.Pause, act func(operator.Service) error) *cobra.Command {
	command := a.Command(use, short, cobra.NoArgs, func([]string) (err error) {
		var r store.Run
		if p.Run == "" {
			_, err = a.Open()
		} else {
			r, err = a.ResolveLive(p.Run)
		}
		p.Run = r.ID
		if err == nil {
			err = act(a.State.Operator())
		}
		return checkStoreIsUsed(a, err)
	})
	command.Flags().StringVar(&p.Tenant, "tenant", "", "only the tenant `NAME`")
	command.Flags().StringVar(&p.Run, "run", "", "only this `RUN`")
	command.MarkFlagsMutuallyExclusive("tenant", "run")
	return command
}

// checkStoreIsUsed returns the error of a command that stops or resumes, and fails one that acted on a store
// which nothing has ever used: the agents that were meant are then in another, and go on as they were.
func checkStoreIsUsed(a *invoke.Invocation, err error) error {
	if a.State == nil {
		return err
	}
	used, failure := a.State.Store.Used()
	if used || failure != nil {
		return cmp.Or(err, failure)
	}
	if err != nil {
		invoke.Complain(err)
	}
	return &statedir.StateError{
		Msg:  "no run or gateway has ever used the store " + storeName(a) + ", so this has reached no agent",
		Hint: "run it as the gateway's user, with the gateway's CORDON_HOME or CORDON_STORE",
	}
}

// storeName holds no password.
func storeName(a *invoke.Invocation) string { return a.State.Store.Address().Name }

// stands reports whether an act is in force, though it may have returned an error.
func stands(err error) bool {
	_, late := errors.AsType[*operator.LateError](err)
	return err == nil || late
}

func PauseCommand(a *invoke.Invocation) *cobra.Command {
	var p store.Pause
	command := scoped(a, "pause [--tenant NAME | --run RUN]", "Stop new effects and freeze sandboxes; with no flag, everything", &p, func(d operator.Service) error {
		late := d.Pause(p)
		if !stands(late) {
			return late
		}
		warnOfIdleScope(d.Store, p)
		if stored, found, _ := store.Pauses.Read(d.Store, p.Name()); found { // it may be an earlier one
			p = stored
		}
		return errors.Join(a.Report(map[string]any{"paused": p, "scope": p.Name(), "confirmed": late == nil, "store": storeName(a)},
			"%s is paused in the store %s, and no new effect starts there; to go on: %s", p.Name(), storeName(a), p.ResumeLine()), late)
	})
	command.Flags().StringVar(&p.Reason, "reason", "", "the `TEXT` of the reason, which goes on record")
	return command
}

// warnOfIdleScope catches the wrong tenant or run, which would leave the right one running.
func warnOfIdleScope(s *store.Store, p store.Pause) {
	_ = s.View(func(tx *store.Tx) error { // the pause stands whatever this finds
		if p.Run != "" {
			if r, err := tx.Run(p.Run); err == nil && !r.State.Open() {
				invoke.Say("warning: run %s has already ended", r.ID)
			}
		} else if runs, err := tx.OpenRuns(p.Tenant); err == nil && p.Tenant != "" && len(runs) == 0 {
			invoke.Say("warning: no open run has the tenant %s; check the name with: cordon runs --all", p.Tenant)
		}
		return nil
	})
}

func ResumeCommand(a *invoke.Invocation) *cobra.Command {
	var p store.Pause
	var every bool
	command := scoped(a, "resume [--tenant NAME | --run RUN | --all]", "Lift one pause, or with --all every one", &p, func(d operator.Service) error {
		lifted, left, err := d.Resume(p, every)
		if !stands(err) {
			return err
		} else if err != nil {
			err = fmt.Errorf("the pause is lifted, but a sandbox may still be frozen: %w", err)
		}
		if a.JSON {
			return errors.Join(invoke.PrintJSON(map[string]any{"resumed": append([]store.Pause{}, lifted...), "paused": append([]store.Pause{}, left...), "store": storeName(a)}), err)
		}
		for _, pause := range lifted {
			invoke.Say("lifted the pause of %s in the store %s", pause.Name(), storeName(a))
		}
		if len(lifted)+len(left) == 0 {
			invoke.Say("nothing was paused in the store %s", storeName(a))
		} else if len(lifted) == 0 {
			invoke.Say("there is no pause of %s in the store %s", p.Name(), storeName(a))
		}
		for _, pause := range left {
			warnPaused(pause)
		}
		return err
	})
	command.Flags().BoolVar(&every, "all", false, "lift every pause, of tenants and runs too")
	command.MarkFlagsMutuallyExclusive("tenant", "run", "all")
	return command
}

func DescribePause(p store.Pause) string {
	return invoke.Because(fmt.Sprintf("%s, by %s since %s", p.Name(), p.By, invoke.LocalTime(p.Since)), p.Reason) + "; lift it with: " + p.ResumeLine()
}

func warnPaused(p store.Pause) { invoke.Say("PAUSED: %s", DescribePause(p)) }

func RevokeCommand(a *invoke.Invocation) *cobra.Command {
	var reason string
	command := a.Command("revoke RUN", "Take a run's authority away for good, and end its sandbox", invoke.NeedsRun(0), func(args []string) error {
		r, err := a.ResolveLive(args[0])
		if err != nil {
			return checkStoreIsUsed(a, err)
		}
		late := a.State.Operator().Revoke(r.ID, reason)
		if !stands(late) {
			return late
		}
		return errors.Join(a.Report(map[string]any{"run": r.ID, "revoked": true, "confirmed": late == nil, "store": storeName(a)},
			"run %s is revoked in the store %s, and no new effect starts; see what it did with: cordon log %[1]s", r.ID, storeName(a)), late)
	})
	command.Flags().StringVar(&reason, "reason", "", "the `TEXT` of the reason, which goes on record")
	return command
}

func ReadmitCommand(a *invoke.Invocation) *cobra.Command {
	return a.AsOperator("readmit RUN", "Let the agent of a revoked run sign in again, with a fresh JWT", invoke.NeedsOne("the revoked run"), func(d operator.Service, args []string) error {
		if err := d.Readmit(args[0]); err != nil {
			return err
		}
		return a.Report(map[string]any{"run": args[0], "readmitted": true}, "run %s stays revoked, and its agent can open a new one with a fresh JWT", args[0])
	})
}

func WarnOfPauses(a *invoke.Invocation) error {
	pauses, err := store.Pauses.List(a.State.Store)
	for _, p := range pauses {
		warnPaused(p)
	}
	return err
}
