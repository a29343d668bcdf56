// Package signoffcmd has the commands that gather evidence for a sign-off: certify and packet.
package signoffcmd

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/frontend/cli/recordcmd"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func CertifyCommand(a *invoke.Invocation) *cobra.Command {
	command := invoke.Group("certify", "Try a host or an adapter, and sign what was seen", certifyVerifyCommand(a), certifyAdapterCommand(a), recordcmd.ReportPushCommand(a))
	command.AddCommand(certifyHostCommands(a)...)
	return command
}

// certifying says where a report goes.
type certifying struct {
	output string
	junit  bool
}

func certifyFlags(a *invoke.Invocation, command *cobra.Command, to *certifying) *cobra.Command {
	a.Reporting(command)
	command.Flags().StringVarP(&to.output, "output", "o", "", "also write the signed report to `FILE`")
	command.Flags().BoolVar(&to.junit, "junit", false, "print JUnit XML")
	command.MarkFlagsMutuallyExclusive("json", "junit")
	return command
}

// publish signs a report with the host's key, prints it, and gives the exit status. The site must be open.
func publish(a *invoke.Invocation, r *certify.Report, to certifying) error {
	envelope, err := r.Sign(a.State.Store.SigningKey())
	if err != nil {
		return err
	}
	err = printReport(a, r, envelope, to.junit)
	if to.output != "" {
		if failure := os.WriteFile(to.output, envelope, 0o666); failure != nil { //nolint:gosec // it is made to be handed on
			return &statedir.InputError{Msg: "write the report: " + failure.Error()}
		}
		invoke.Say("wrote the signed report to %s; check it anywhere with: cordon certify verify %[1]s --key FILE", to.output)
	}
	return err
}

func printReport(a *invoke.Invocation, r *certify.Report, envelope []byte, junit bool) (err error) {
	switch {
	case a.JSON:
		err = invoke.PrintJSON(struct {
			*certify.Report
			Passed   bool            `json:"passed"`
			Envelope json.RawMessage `json:"envelope"`
		}{r, r.Passed(), envelope})
	case junit:
		var text []byte
		if text, err = r.JUnit(); err == nil {
			_, err = os.Stdout.Write(text)
		}
	default:
		err = printChecks(r)
	}
	if err == nil && !r.Passed() {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}

func printChecks(r *certify.Report) error {
	table, totals := invoke.NewTable(), map[certify.Status]int{}
	var details strings.Builder
	for _, c := range r.Checks {
		word := c.Status.Words()
		fmt.Fprintf(table, "%s\t%s\t%s\n", invoke.Escape(word), invoke.Escape(c.ID), invoke.Escape(invoke.Shorten(c.Claim, 90)))
		totals[c.Status]++
		if c.Status != certify.Pass {
			fmt.Fprintf(&details, "\n%s %s\n  %s\n", invoke.Escape(word), invoke.Escape(c.ID), invoke.Escape(c.Detail))
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(&details, "\n%d passed, %d failed, %d not run, in %.1f s\n\nbinary    %s\nkernel    %s\ncontract  %s\n",
		totals[certify.Pass], totals[certify.Fail], totals[certify.NotRun], r.Ended.Sub(r.Started).Seconds(), invoke.Escape(r.Binary), invoke.Escape(r.Kernel), invoke.Escape(r.Contract))
	if r.Adapter != "" {
		fmt.Fprintf(&details, "adapter   %s (%s)\n", invoke.Escape(r.Adapter), invoke.Escape(r.Subject))
	}
	details.WriteString("\nIt does not prove:\n")
	for _, line := range r.NonClaims {
		details.WriteString("  - " + invoke.Escape(line) + "\n")
	}
	_, err := os.Stdout.WriteString(details.String())
	return err
}

func certifyVerifyCommand(a *invoke.Invocation) *cobra.Command {
	var f recordcmd.ProofFlags
	command := a.Reporting(&cobra.Command{
		Use: "verify FILE (--key FILE | --trust FILE)", Short: "Check a signed report offline, and print it", Args: invoke.NeedsOne("a report's file"),
		RunE: func(_ *cobra.Command, args []string) error {
			o, err := f.Options()
			if err != nil {
				return err
			}
			keys := o.Trust.Keys(proof.RoleHost)
			if o.Key != nil {
				keys = append(keys, o.Key)
			}
			text, err := invoke.ReadSaved("report", args[0], 16<<20)
			if input, ok := errors.AsType[*statedir.InputError](err); ok {
				return &statedir.InputError{Msg: strings.TrimPrefix(input.Msg, "--")}
			}
			envelope := certify.EnvelopeIn(text)
			r, err := certify.Open(envelope, keys...)
			if err != nil {
				return &statedir.StateError{Msg: "the report does not verify: " + err.Error()}
			}
			return printReport(a, r, envelope, false)
		},
	})
	command.Flags().StringVar(&f.Key, "key", "", "the host's public key, as PEM, in `FILE`")
	command.Flags().StringVar(&f.Trust, "trust", "", "a `FILE` with lines of ROLE NAME KEY")
	command.MarkFlagsOneRequired("key", "trust")
	command.MarkFlagsMutuallyExclusive("key", "trust")
	return command
}
