package actioncmd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/store"
)

func TokenCommand(a *invoke.Invocation) *cobra.Command {
	return invoke.Group("token", "Make tokens for those who use the HTTP API and are not agents", createTokenCommand(a),
		a.AsOperator("list", "List the tokens, but for agents'", cobra.NoArgs, func(d operator.Service, args []string) error { return listTokens(a, d, args) }),
		a.AsOperator("revoke NAME", "End a token", invoke.NeedsOne("a token"), func(d operator.Service, args []string) error {
			if err := d.RevokeToken(args[0]); err != nil {
				return err
			}
			return a.Report(map[string]any{"name": args[0], "revoked": true}, "revoked the token %s", args[0])
		}))
}

func createTokenCommand(a *invoke.Invocation) *cobra.Command {
	var role string
	var ttl time.Duration
	var tenants []string
	command := a.AsOperator("create NAME --role ROLE [--tenant NAME]...", "Make a token, and print it", invoke.Required("role", invoke.NeedsOne("the token")), func(d operator.Service, args []string) error {
		token, err := d.CreateToken(args[0], store.Role(role), ttl, tenants...)
		if err != nil {
			return err
		}
		for _, tenant := range tenants {
			if err := d.CheckTenantExists(tenant); err != nil { // it may be about to be created
				invoke.Say("warning: %v", err)
			}
		}
		if a.JSON {
			return invoke.PrintJSON(map[string]any{"name": args[0], "role": role, "token": token, "tenants": append([]string{}, tenants...)})
		}
		invoke.Say("made the %s token %s, for %s; it is shown only this once", role, args[0], cmp.Or(strings.Join(tenants, ", "), "all tenants"))
		_, err = fmt.Println(token)
		return err
	})
	command.Flags().StringVar(&role, "role", "", "the `ROLE`: operator; monitor, to follow events, pause and revoke; metrics; or uploader, to push proofs")
	command.Flags().StringArrayVar(&tenants, "tenant", nil, "limit it to the tenant `NAME`; may be repeated (default: all tenants)")
	command.Flags().DurationVar(&ttl, "ttl", 0, "it ends this long from now (default: when it is revoked)")
	return command
}

func listTokens(a *invoke.Invocation, d operator.Service, _ []string) error {
	all, err := store.Tokens.List(d.Store)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(t store.Token) bool { return t.Role == store.Agent })
	slices.SortFunc(all, func(a, b store.Token) int { return strings.Compare(a.Name, b.Name) })
	return invoke.PrintList(a, "tokens", all, "no tokens; make one with: cordon token create NAME --role monitor", "NAME\tROLE\tCREATED\tEXPIRES\tTENANTS", func(t store.Token) []string {
		expires := "never"
		if !t.Expires.IsZero() {
			expires = invoke.Deadline(t.Expires)
		}
		return []string{t.Name, string(t.Role), invoke.LocalTime(t.Created), expires, cmp.Or(strings.Join(t.Tenants, ","), "all")}
	})
}
