package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// scoped makes a command about the pause that its flags name.
func (a *app) scoped(use, short string, p *store.Pause, act func(operator.Desk) error) *cobra.Command {
	command := a.reporting(&cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) (err error) {
			var r store.Run
			if p.Run == "" {
				_, err = a.open()
			} else {
				r, err = a.resolve(p.Run, true)
			}
			p.Run = r.ID
			if err == nil {
				err = act(a.site.Desk())
			}
			return a.checkStoreIsUsed(err)
		},
	})
	command.Flags().StringVar(&p.Tenant, "tenant", "", "only the tenant `NAME`")
	command.Flags().StringVar(&p.Run, "run", "", "only this `RUN`")
	command.MarkFlagsMutuallyExclusive("tenant", "run")
	return command
}

// checkStoreIsUsed returns the error of a command that stops or resumes, and fails one that acted on a store
// which nothing has ever used: the agents that were meant are then in another, and go on as they were.
func (a *app) checkStoreIsUsed(err error) error {
	if a.site == nil {
		return err
	}
	used, failure := a.site.Store.Used()
	if used || failure != nil {
		return cmp.Or(err, failure)
	}
	if err != nil {
		complain(err)
	}
	return &statedir.StateError{
		Msg:  "no run or gateway has ever used the store " + a.storeName() + ", so this has reached no agent",
		Hint: "run it as the gateway's user, with the gateway's CORDON_HOME or CORDON_STORE",
	}
}

// storeName holds no password.
func (a *app) storeName() string { return a.site.Store.Address().Name }

// stands reports whether an act is in force, though it may have returned an error.
func stands(err error) bool {
	_, late := errors.AsType[*operator.LateError](err)
	return err == nil || late
}

func (a *app) pauseCommand() *cobra.Command {
	var p store.Pause
	command := a.scoped("pause [--tenant NAME | --run RUN]", "Stop new effects and freeze sandboxes; with no flag, everything", &p, func(d operator.Desk) error {
		late := d.Pause(p)
		if !stands(late) {
			return late
		}
		warnOfIdleScope(d.Store, p)
		if stored, found, _ := store.Pauses.Read(d.Store, p.Name()); found { // it may be an earlier one
			p = stored
		}
		return errors.Join(a.done(map[string]any{"paused": p, "scope": p.Name(), "confirmed": late == nil, "store": a.storeName()},
			"%s is paused in the store %s, and no new effect starts there; to go on: %s", p.Name(), a.storeName(), resumeLine(p)), late)
	})
	command.Flags().StringVar(&p.Reason, "reason", "", "the `TEXT` of the reason, which goes on record")
	return command
}

// warnOfIdleScope catches the wrong tenant or run, which would leave the right one running.
func warnOfIdleScope(s *store.Store, p store.Pause) {
	_ = s.View(func(tx *store.Tx) error { // the pause stands whatever this finds
		if p.Run != "" {
			if r, err := tx.Run(p.Run); err == nil && !isOpen(r) {
				say("warning: run %s has already ended", r.ID)
			}
		} else if runs, err := tx.OpenRuns(p.Tenant); err == nil && p.Tenant != "" && len(runs) == 0 {
			say("warning: no open run has the tenant %s; check the name with: cordon runs --all", p.Tenant)
		}
		return nil
	})
}

func (a *app) resumeCommand() *cobra.Command {
	var p store.Pause
	var every bool
	command := a.scoped("resume [--tenant NAME | --run RUN | --all]", "Lift one pause, or with --all every one", &p, func(d operator.Desk) error {
		lifted, left, err := d.Resume(p, every)
		if !stands(err) {
			return err
		} else if err != nil {
			err = fmt.Errorf("the pause is lifted, but a sandbox may still be frozen: %w", err)
		}
		if a.json {
			return errors.Join(printJSON(map[string]any{"resumed": append([]store.Pause{}, lifted...), "paused": append([]store.Pause{}, left...), "store": a.storeName()}), err)
		}
		for _, pause := range lifted {
			say("lifted the pause of %s in the store %s", pause.Name(), a.storeName())
		}
		if len(lifted)+len(left) == 0 {
			say("nothing was paused in the store %s", a.storeName())
		} else if len(lifted) == 0 {
			say("there is no pause of %s in the store %s", p.Name(), a.storeName())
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

func resumeLine(p store.Pause) string {
	if p.Run != "" {
		return "cordon resume --run " + p.Run
	} else if p.Tenant != "" {
		return "cordon resume --tenant " + p.Tenant
	}
	return "cordon resume"
}

func describePause(p store.Pause) string {
	return because(fmt.Sprintf("%s, by %s since %s", p.Name(), p.By, localTime(p.Since)), p.Reason) + "; lift it with: " + resumeLine(p)
}

func warnPaused(p store.Pause) { say("PAUSED: %s", describePause(p)) }

func (a *app) revokeCommand() *cobra.Command {
	var reason string
	command := a.reporting(&cobra.Command{
		Use: "revoke RUN", Short: "Take a run's authority away for good, and end its sandbox", Args: needsRun(0),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.resolve(args[0], true)
			if err != nil {
				return a.checkStoreIsUsed(err)
			}
			late := a.site.Desk().Revoke(r.ID, reason)
			if !stands(late) {
				return late
			}
			return errors.Join(a.done(map[string]any{"run": r.ID, "revoked": true, "confirmed": late == nil, "store": a.storeName()},
				"run %s is revoked in the store %s, and no new effect starts; see what it did with: cordon log %[1]s", r.ID, a.storeName()), late)
		},
	})
	command.Flags().StringVar(&reason, "reason", "", "the `TEXT` of the reason, which goes on record")
	return command
}
