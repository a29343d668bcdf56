package actioncmd

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/store"
)

func TenantCommand(a *invoke.Invocation) *cobra.Command {
	var ttl time.Duration
	named := invoke.NeedsOne("a tenant")
	return invoke.Group("tenant", "Create, renew, reset and delete tenants", createTenantCommand(a),
		a.AsOperator("list", "List the tenants that were created", cobra.NoArgs, func(d operator.Service, args []string) error { return listTenants(a, d, args) }),
		leaseFlag(a.AsOperator("renew NAME", "Renew a tenant's lease", named, func(d operator.Service, args []string) error {
			t, err := d.RenewTenant(args[0], ttl)
			if err != nil {
				return err
			}
			return a.Report(t, "the tenant %s now lasts until %s", t.Name, invoke.Deadline(t.Expires))
		}), &ttl),
		a.AsOperator("reset NAME", "Return a tenant to its seed", named, func(d operator.Service, args []string) error {
			t, err := d.ResetTenant(args[0])
			if err != nil {
				return err
			}
			return a.Report(t, "the tenant %s starts again from its seed; its runs go on, and what it has spent still counts", t.Name)
		}),
		a.AsOperator("delete NAME", "Revoke a tenant's granted runs, and drop its state", named, func(d operator.Service, args []string) error {
			late := d.DeleteTenant(args[0])
			if !stands(late) {
				return late
			}
			return errors.Join(a.Report(map[string]any{"name": args[0], "deleted": true}, "deleted the tenant %s and revoked its granted runs; its logs stay", args[0]), late)
		}))
}

func createTenantCommand(a *invoke.Invocation) *cobra.Command {
	var file string
	var ttl time.Duration
	command := a.AsOperator("create NAME", "Create a tenant with a lease", invoke.NeedsOne("the tenant"), func(d operator.Service, args []string) (err error) {
		var seed []byte
		if file != "" {
			if seed, err = invoke.ReadSaved("seed", file, operator.MaxSeed); err != nil {
				return err
			}
		}
		t, err := d.CreateTenant(args[0], seed, ttl)
		if err != nil {
			return err
		}
		return a.Report(t, "created the tenant %s, until %s", t.Name, invoke.Deadline(t.Expires))
	})
	command.Flags().StringVar(&file, "seed", "", "a `FILE` with the JSON object from which adapters start")
	return leaseFlag(command, &ttl)
}

func listTenants(a *invoke.Invocation, d operator.Service, _ []string) error {
	all, err := store.Tenants.List(d.Store)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(t store.Tenant) bool { return !t.Live(time.Now()) })
	return errors.Join(invoke.PrintList(a, "tenants", all, "no tenants; create one with: cordon tenant create NAME", "NAME\tCREATED\tEXPIRES",
		func(t store.Tenant) []string {
			return []string{t.Name, invoke.LocalTime(t.Created), invoke.Deadline(t.Expires)}
		}), WarnOfPauses(a))
}
