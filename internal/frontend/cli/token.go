package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/store"
)

func (a *app) tokenCommand() *cobra.Command {
	return group("token", "Make tokens for those who use the HTTP API and are not agents", a.createTokenCommand(),
		a.atDesk("list", "List the tokens, but for agents'", cobra.NoArgs, a.listTokens),
		a.atDesk("revoke NAME", "End a token", needsOne("a token"), func(d operator.Desk, args []string) error {
			if err := d.RevokeToken(args[0]); err != nil {
				return err
			}
			return a.done(map[string]any{"name": args[0], "revoked": true}, "revoked the token %s", args[0])
		}))
}

func (a *app) createTokenCommand() *cobra.Command {
	var role string
	var ttl time.Duration
	var tenants []string
	command := a.atDesk("create NAME --role ROLE [--tenant NAME]...", "Make a token, and print it", required("role", needsOne("the token")), func(d operator.Desk, args []string) error {
		token, err := d.CreateToken(args[0], store.Role(role), ttl, tenants...)
		if err != nil {
			return err
		}
		for _, tenant := range tenants {
			if err := d.CheckTenantExists(tenant); err != nil { // it may be about to be created
				say("warning: %v", err)
			}
		}
		if a.json {
			return printJSON(map[string]any{"name": args[0], "role": role, "token": token, "tenants": append([]string{}, tenants...)})
		}
		say("made the %s token %s, for %s; it is shown only this once", role, args[0], cmp.Or(strings.Join(tenants, ", "), "all tenants"))
		_, err = fmt.Println(token)
		return err
	})
	command.Flags().StringVar(&role, "role", "", "the `ROLE`: operator; monitor, to follow events, pause and revoke; metrics; or uploader, to push proofs")
	command.Flags().StringArrayVar(&tenants, "tenant", nil, "limit it to the tenant `NAME`; may be repeated (default: all tenants)")
	command.Flags().DurationVar(&ttl, "ttl", 0, "it ends this long from now (default: when it is revoked)")
	return command
}

func (a *app) listTokens(d operator.Desk, _ []string) error {
	all, err := store.Tokens.List(d.Store)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(t store.Token) bool { return t.Role == store.Agent })
	slices.SortFunc(all, func(a, b store.Token) int { return strings.Compare(a.Name, b.Name) })
	return printList(a, "tokens", all, "no tokens; make one with: cordon token create NAME --role monitor", "NAME\tROLE\tCREATED\tEXPIRES\tTENANTS", func(t store.Token) []string {
		expires := "never"
		if !t.Expires.IsZero() {
			expires = deadline(t.Expires)
		}
		return []string{t.Name, string(t.Role), localTime(t.Created), expires, cmp.Or(strings.Join(t.Tenants, ","), "all")}
	})
}
