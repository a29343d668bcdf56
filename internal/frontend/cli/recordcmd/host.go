package recordcmd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/signer"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/store"
)

func HostCommand(a *invoke.Invocation) *cobra.Command {
	named := func(use, short, did string, act func(operator.Service, string) error) *cobra.Command {
		return a.AsOperator(use, short, invoke.NeedsOne("a host"), func(d operator.Service, args []string) error {
			if err := act(d, args[0]); err != nil {
				return err
			}
			return a.Report(map[string]any{"name": args[0], did: true}, "%s the host %s", did, args[0])
		})
	}
	keyed := func(use, short, did string, act func(d operator.Service, name, key string) error) *cobra.Command {
		var file string
		command := named(use, short, did, func(d operator.Service, name string) error {
			key, err := invoke.ParseKeyFile(file, signer.ParsePublic)
			if err != nil {
				return err
			}
			return act(d, name, proof.EncodeKey(key))
		})
		command.Args = invoke.Required("key", command.Args)
		command.Flags().StringVar(&file, "key", "", "the `FILE` with what cordon key public prints on that host")
		return command
	}
	var h store.Host
	add := keyed("add NAME --key FILE", "Accept the proofs of a host", "added", func(d operator.Service, name, key string) error {
		h.Name, h.Key = name, key
		return d.AddHost(h)
	})
	add.Flags().StringVar(&h.Tenant, "tenant", store.DefaultTenant, "show its proofs to the reviewers of the tenant `NAME`")
	add.Flags().BoolVar(&h.Ephemeral, "ephemeral", false, "remember no site log, as the key is used with a new state folder each time")
	return invoke.Group("host", "Say which machines may push proofs", add,
		keyed("rekey NAME --key FILE", "Replace a host's key, and go on holding it to its site log", "rekeyed", operator.Service.RekeyHost),
		named("reset NAME", "Forget a host's site log, after it has lost or restored its state", "reset", operator.Service.ResetHost),
		named("remove NAME", "Accept no more proofs from a host", "removed", operator.Service.RemoveHost),
		a.AsOperator("list", "List the registered hosts", cobra.NoArgs, func(d operator.Service, args []string) error { return listHosts(a, d, args) }),
		a.AsOperator("proofs [NAME]", "List the newest 1,000 proofs and reports that were pushed", cobra.MaximumNArgs(1), func(d operator.Service, args []string) error { return listUploads(a, d, args) }))
}

func listUploads(a *invoke.Invocation, d operator.Service, args []string) error {
	all, err := d.Store.Uploads(store.UploadFilter{Host: strings.Join(args, ""), Limit: 1000})
	if err != nil {
		return err
	}
	return invoke.PrintList(a, "proofs", all, "no such proof was pushed; a host sends one with: cordon proof push RUN --to URL", "ID\tHOST\tRECEIVED\tOF", func(u store.Upload) []string {
		return []string{u.ID, u.Host, invoke.LocalTime(u.Received), describeUpload(u)}
	})
}

func describeUpload(u store.Upload) string {
	switch r := u.Report; {
	case r == nil:
		return cmp.Or(u.Run, "a period, with "+invoke.Count(u.Runs, "run"))
	case r.Passed:
		return fmt.Sprintf("certify %.20s: passed", r.Kind)
	default:
		return fmt.Sprintf("certify %.20s: NOT PASSED", r.Kind)
	}
}

func listHosts(a *invoke.Invocation, d operator.Service, _ []string) error {
	all, err := store.Hosts.List(d.Store)
	if err != nil {
		return err
	}
	return invoke.PrintList(a, "hosts", all, "no host is registered; add one with: cordon host add NAME --key FILE", "NAME\tKEY\tTENANT\tSITE LOG", func(h store.Host) []string {
		key, _ := proof.DecodeKey(h.Key) // it was checked when it was added
		seen := invoke.Count(int(h.Size), "event")
		if h.Ephemeral {
			seen = "not remembered"
		}
		return []string{h.Name, proof.KeyID(key), h.Tenant, seen}
	})
}
