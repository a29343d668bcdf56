package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/control"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/signer"
	"github.com/cordon-run/cordon/internal/store"
)

func (a *app) reviewerCommand() *cobra.Command {
	return group("reviewer", "Say whose keys may approve", a.addReviewerCommand(),
		a.atDesk("list", "List the registered reviewers", cobra.NoArgs, a.listReviewers),
		a.atDesk("remove NAME", "Remove a reviewer, and void their unused approvals", needsOne("a reviewer"), func(d control.Desk, args []string) error {
			if err := d.RemoveReviewer(args[0]); err != nil {
				return err
			}
			return a.done(map[string]any{"name": args[0], "removed": true}, "removed the reviewer %s; their approvals that have not been used are void", args[0])
		}))
}

func (a *app) addReviewerCommand() *cobra.Command {
	var r store.Reviewer
	var file string
	command := a.atDesk("add NAME --key FILE", "Register a reviewer's Ed25519 public key", required("key", needsOne("the reviewer")),
		func(d control.Desk, args []string) error {
			key, err := parseKeyFile(file, signer.ParsePublic)
			if err != nil {
				return err
			}
			r.Name, r.Key = args[0], proof.EncodeKey(key)
			if err := d.AddReviewer(r); err != nil {
				return err
			} else if r, _, err = store.Reviewers.Read(d.Store, strings.ToLower(r.Name)); err != nil {
				return err
			}
			return a.done(r, "added the reviewer %s, with the key %s", r.Name, proof.KeyID(key))
		})
	command.Example = "  cordon reviewer add bea --key ~/.ssh/id_ed25519.pub --group finance\n  cordon approve ACTION --key ~/.ssh/id_ed25519"
	flags := command.Flags()
	flags.StringVar(&file, "key", "", "the public key's `FILE`: an OpenSSH line, or PEM")
	flags.StringArrayVar(&r.Groups, "group", nil, "a `GROUP` that a tool's approval.reviewers may name")
	flags.StringArrayVar(&r.Tenants, "tenant", nil, "review only for the tenant `NAME` (default: all)")
	return command
}

func (a *app) listReviewers(d control.Desk, _ []string) error {
	all, err := store.Reviewers.List(d.Store)
	if err != nil {
		return err
	}
	return printList(a, "reviewers", all, "no reviewer is registered; "+d.By+" can approve with the local key", "NAME\tKEY\tGROUPS\tTENANTS",
		func(r store.Reviewer) []string {
			key, _ := proof.DecodeKey(r.Key) // it was checked when it was added
			return []string{r.Name, proof.KeyID(key), cmp.Or(strings.Join(r.Groups, ","), "-"), cmp.Or(strings.Join(r.Tenants, ","), "all")}
		})
}
