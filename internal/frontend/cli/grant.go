package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func (a *app) grantCommand() *cobra.Command {
	var (
		actor proof.Actor
		attrs []string
		ttl   time.Duration
	)
	command := a.reporting(&cobra.Command{
		Use: "grant --actor NAME", Short: "Open a leased run for an agent elsewhere, and print its token", Args: required("actor", cobra.NoArgs),
		RunE: func(*cobra.Command, []string) (err error) {
			if actor.Attrs, err = actorAttrs(attrs); err != nil {
				return err
			}
			return a.grant(actor, ttl)
		},
	})
	flags := command.Flags()
	flags.StringVar(&actor.Name, "actor", "", "the agent's `NAME`, as conditions and the log see it")
	flags.StringVar(&actor.Tenant, "tenant", "", "the `NAME` of its tenant (default \"default\")")
	flags.StringArrayVar(&attrs, "attr", nil, "give conditions `KEY=VALUE` in actor.attrs")
	return leaseFlag(command, &ttl)
}

func actorAttrs(pairs []string) (map[string]string, error) {
	if len(pairs) == 0 {
		return nil, nil
	}
	attrs := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if _, again := attrs[key]; !ok || key == "" || again {
			return nil, &statedir.InputError{Msg: fmt.Sprintf("--attr takes KEY=VALUE, with each key once, not %.80q", pair)}
		}
		attrs[key] = value
	}
	return attrs, nil
}

func (a *app) grant(actor proof.Actor, ttl time.Duration) error {
	place, err := a.open()
	if err != nil {
		return err
	}
	r, token, err := a.site.Desk().Grant(actor, ttl, place.Workspace)
	if err != nil {
		return err
	}
	if standing, err := a.site.Store.Standing(r.ID); err == nil { // the token matters more
		r.Expires = standing.Expires
		if standing.Pause != nil {
			warnPaused(*standing.Pause)
		}
	}
	if a.json {
		return printJSON(map[string]any{"run": r.ID, "token": token, "actor": r.Actor, "tenant": r.Tenant, "expires": r.Expires.UTC()})
	}
	say("granted run %s to %s until %s; the token is shown only this once", r.ID, r.Actor, deadline(r.Expires))
	_, err = fmt.Println(token)
	return err
}

func (a *app) renewCommand() *cobra.Command {
	var ttl time.Duration
	return leaseFlag(a.reporting(&cobra.Command{
		Use: "renew RUN", Short: "Renew a granted run's lease", Args: needsRun(0),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.resolve(args[0], true)
			if err != nil {
				return err
			}
			expires, err := a.site.Desk().Renew(r.ID, ttl)
			if err != nil {
				return err
			}
			if standing, err := a.site.Store.Standing(r.ID); err == nil && standing.Expires.Before(expires.Add(-time.Second)) {
				expires = standing.Expires
				say("its tenant's lease ends sooner; renew that with: cordon tenant renew %s", r.Tenant)
			}
			return a.done(map[string]any{"run": r.ID, "expires": expires.UTC()}, "run %s now lasts until %s", r.ID, deadline(expires))
		},
	}), &ttl)
}
