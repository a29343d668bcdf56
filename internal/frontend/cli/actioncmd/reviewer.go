package actioncmd

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/signer"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/reviewkey"
	"github.com/cordon-run/cordon/internal/store"
)

func ReviewerCommand(a *invoke.Invocation) *cobra.Command {
	return invoke.Group("reviewer", "Say who may review, and in which role", addReviewerCommand(a), setReviewerCommand(a),
		a.AsOperator("reset [NAME]", "Remove the passkeys, sessions and links of a reviewer, or of the local user", invoke.MayName, func(d operator.Service, args []string) error { return resetReviewer(a, d, args) }),
		a.AsOperator("list", "List the registered reviewers", cobra.NoArgs, func(d operator.Service, args []string) error { return listReviewers(a, d, args) }),
		a.AsOperator("remove NAME", "Remove a reviewer, and void their unused approvals", invoke.NeedsOne("a reviewer"), func(d operator.Service, args []string) error {
			if err := d.RemoveReviewer(args[0]); err != nil {
				return err
			}
			return a.Report(map[string]any{"name": args[0], "removed": true}, "removed the reviewer %s; their approvals that have not been used are void", args[0])
		}))
}

func reviewerFlags(command *cobra.Command, r *store.Reviewer) {
	flags := command.Flags()
	flags.StringVar((*string)(&r.Role), "role", "", "the `ROLE`: viewer, reviewer or operator; a new one is a reviewer")
	flags.StringArrayVar(&r.Groups, "group", nil, "a `GROUP` that a tool's approval.reviewers may name")
	flags.StringArrayVar(&r.Tenants, "tenant", nil, "hold the role only for the tenant `NAME`; a new one has all")
	flags.StringVar(&r.Email, "email", "", "sign in by OIDC as whoever has this verified `ADDRESS`")
	flags.StringVar(&r.Subject, "oidc-subject", "", "sign in by OIDC as this `SUBJECT`, whatever the address")
}

func addReviewerCommand(a *invoke.Invocation) *cobra.Command {
	var r store.Reviewer
	var file string
	command := a.AsOperator("add NAME [--key FILE]", "Register a person for the console, with an Ed25519 public key to approve from a terminal", invoke.NeedsOne("the reviewer"),
		func(d operator.Service, args []string) (err error) {
			r.Name = args[0]
			next := "; they sign in with: cordon console link " + r.Name
			if file != "" {
				key, err := invoke.ParseKeyFile(file, signer.ParsePublic)
				if err != nil {
					return err
				}
				r.Key, next = proof.EncodeKey(key), ", with the key "+proof.KeyID(key)
				if err := reviewkey.NoteKeyFile(a.State, r.Key, file); err != nil {
					return err
				}
			}
			if err := d.AddReviewer(r); err != nil {
				return err
			} else if r, _, err = store.Reviewers.Read(d.Store, r.Account().ID()); err != nil {
				return err
			}
			return a.Report(r, "added the %s %s%s", r.Rank(), r.Name, next)
		})
	command.Example = "  cordon reviewer add bea --key ~/.ssh/id_ed25519.pub --group finance\n  cordon reviewer add cal --role operator --tenant acme --email cal@example.test"
	command.Flags().StringVar(&file, "key", "", "the public key's `FILE`: an OpenSSH line, or PEM")
	reviewerFlags(command, &r)
	return command
}

func setReviewerCommand(a *invoke.Invocation) *cobra.Command {
	var to store.Reviewer
	var allTenants, noGroups bool
	command := a.AsOperator("set NAME", "Change a reviewer's role, tenants, groups or identity, for open sessions too", invoke.NeedsOne("a reviewer"),
		func(d operator.Service, args []string) error {
			r, err := d.ChangeReviewer(args[0], func(r *store.Reviewer) {
				r.Role, r.Email, r.Subject = cmp.Or(to.Role, r.Role), cmp.Or(to.Email, r.Email), cmp.Or(to.Subject, r.Subject)
				if allTenants || to.Tenants != nil {
					r.Tenants = to.Tenants
				}
				if noGroups || to.Groups != nil {
					r.Groups = to.Groups
				}
			})
			if err != nil {
				return err
			}
			return a.Report(r, "%s has the role %s, for %s", r.Name, r.Rank(), cmp.Or(strings.Join(r.Tenants, ", "), "all tenants"))
		})
	reviewerFlags(command, &to)
	command.Flags().BoolVar(&allTenants, "all-tenants", false, "hold the role for every tenant")
	command.Flags().BoolVar(&noGroups, "no-groups", false, "leave every group")
	command.MarkFlagsMutuallyExclusive("tenant", "all-tenants")
	command.MarkFlagsMutuallyExclusive("group", "no-groups")
	command.MarkFlagsOneRequired("role", "group", "tenant", "email", "oidc-subject", "all-tenants", "no-groups")
	return command
}

func resetReviewer(a *invoke.Invocation, d operator.Service, args []string) error {
	who, err := d.Account(strings.Join(args, ""))
	if err == nil {
		err = d.ResetAccount(who)
	}
	if err != nil {
		return err
	}
	return a.Report(map[string]any{"name": who.Name, "reset": true}, "%s has no passkey, session or link now, and their unused approvals from the console are void", who.Name)
}

type reviewerJSON struct {
	store.Reviewer
	Passkeys int `json:"passkeys"`
}

func listReviewers(a *invoke.Invocation, d operator.Service, _ []string) error {
	all, err := store.Reviewers.List(d.Store)
	if err != nil {
		return err
	}
	var list []reviewerJSON
	for _, r := range all {
		signs, _, err := store.Signers.Read(d.Store, r.Account().ID())
		r.Role = r.Rank()
		if err != nil {
			return err
		}
		list = append(list, reviewerJSON{r, len(signs.Passkeys)})
	}
	return invoke.PrintList(a, "reviewers", list, "no reviewer is registered; "+d.By+" can approve with the local key", "NAME\tROLE\tKEY\tPASSKEYS\tGROUPS\tTENANTS",
		func(r reviewerJSON) []string {
			id := "-"
			if key, err := proof.DecodeKey(r.Key); err == nil {
				id = proof.KeyID(key)
			}
			return []string{r.Name, string(r.Role), id, strconv.Itoa(r.Passkeys), cmp.Or(strings.Join(r.Groups, ","), "-"), cmp.Or(strings.Join(r.Tenants, ","), "all")}
		})
}
