package actioncmd

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/store"
)

func GrantCommand(a *invoke.Invocation) *cobra.Command {
	var (
		actor proof.Actor
		attrs []string
		ttl   time.Duration
	)
	command := a.Command("grant --actor NAME", "Open a leased run for an agent elsewhere, and print its token", invoke.Required("actor", cobra.NoArgs), func([]string) (err error) {
		if actor.Attrs, err = invoke.ActorAttrs(attrs); err != nil {
			return err
		}
		return grant(a, actor, ttl)
	})
	flags := command.Flags()
	flags.StringVar(&actor.Name, "actor", "", "the agent's `NAME`, as conditions and the log see it")
	flags.StringVar(&actor.Tenant, "tenant", "", "the `NAME` of its tenant (default \"default\")")
	flags.StringArrayVar(&attrs, "attr", nil, "give conditions `KEY=VALUE` in actor.attrs")
	return leaseFlag(command, &ttl)
}

func grant(a *invoke.Invocation, actor proof.Actor, ttl time.Duration) error {
	place, err := a.Open()
	if err != nil {
		return err
	}
	r, token, err := a.State.Operator().Grant(actor, ttl, place.Workspace)
	if err != nil {
		return err
	}
	if standing, err := a.State.Store.Authority(r.ID); err == nil { // the token matters more
		r.Expires = standing.Expires
		if standing.Pause != nil {
			warnPaused(*standing.Pause)
		}
	}
	if a.JSON {
		return invoke.PrintJSON(map[string]any{"run": r.ID, "token": token, "actor": r.Actor, "tenant": r.Tenant, "expires": r.Expires.UTC()})
	}
	invoke.Say("granted run %s to %s until %s; the token is shown only this once", r.ID, r.Actor, invoke.Deadline(r.Expires))
	_, err = fmt.Println(token)
	return err
}

func RenewCommand(a *invoke.Invocation) *cobra.Command {
	var ttl time.Duration
	return leaseFlag(a.OnRun("renew RUN", "Renew a granted run's lease", invoke.NeedsRun(0), func(r store.Run, _ []string) error {
		expires, err := a.State.Operator().Renew(r.ID, ttl)
		if err != nil {
			return err
		}
		if standing, err := a.State.Store.Authority(r.ID); err == nil && standing.Expires.Before(expires.Add(-time.Second)) {
			expires = standing.Expires
			invoke.Say("its tenant's lease ends sooner; renew that with: cordon tenant renew %s", r.Tenant)
		}
		return a.Report(map[string]any{"run": r.ID, "expires": expires.UTC()}, "run %s now lasts until %s", r.ID, invoke.Deadline(expires))
	}), &ttl)
}

func leaseFlag(command *cobra.Command, ttl *time.Duration) *cobra.Command {
	command.Flags().DurationVar(ttl, "ttl", operator.DefaultLease, "the lease ends this long from now; at most 24h")
	return command
}
