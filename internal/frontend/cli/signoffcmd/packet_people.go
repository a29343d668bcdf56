package signoffcmd

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/packet"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/signer"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// person is how a command is told who signs.
type person struct{ name, file string }

func (who *person) flags(command *cobra.Command, nameFlag string) *cobra.Command {
	command.Flags().StringVar(&who.file, "key", "", "sign with the reviewer's key in `FILE`; a public one signs through ssh-agent (default: $CORDON_REVIEWER_KEY)")
	command.Flags().StringVar(&who.name, nameFlag, "", "the `NAME` of the trusted reviewer who signs; with no key file, through ssh-agent")
	return command
}

// keyOf returns the person's key, which is a trusted reviewer's.
func (p *packing) keyOf(who person) (key crypto.Signer, err error) {
	const hint = "give --key FILE; a reviewer is registered with: cordon reviewer add NAME --key FILE.pub"
	file, known := cmp.Or(who.file, os.Getenv("CORDON_REVIEWER_KEY")), p.trust.Named(proof.RoleReviewer, who.name)
	switch {
	case who.name != "" && len(known) == 0:
		return nil, &statedir.StateError{Msg: fmt.Sprintf("%.80q is not a trusted reviewer with a key", who.name), Hint: hint}
	case file != "":
		key, err = invoke.ReadSigner(file)
	case who.name == "":
		return nil, &statedir.InputError{Msg: "a reviewer must sign this", Hint: hint}
	default:
		if key, err = signer.FromAgent(known[0]); err != nil {
			return nil, &statedir.StateError{Msg: who.name + " must sign this, and " + err.Error(), Hint: "give --key FILE"}
		}
	}
	if err != nil {
		return nil, err
	}
	name, err := p.ReviewerOf(key)
	if err == nil && who.name != "" && name != who.name {
		err = &statedir.StateError{Msg: fmt.Sprintf("that is the key of %s, not of %s", name, who.name)}
	}
	return key, err
}

// signed makes a command that a reviewer signs.
func (p *packing) signed(use, short string, args cobra.PositionalArgs, act func(key crypto.Signer, args []string) error) *cobra.Command {
	var who person
	return who.flags(p.Reporting(p.adding(use, short, args, func(args []string) error {
		key, err := p.keyOf(who)
		if err != nil {
			return err
		}
		return act(key, args)
	})), "reviewer")
}

func (p *packing) reviewCommand() *cobra.Command {
	return p.signed("review [RECORD...] --key FILE", "Sign the records' answers as a reviewer, for the workload as it is now", cobra.ArbitraryArgs,
		func(key crypto.Signer, records []string) error {
			written, kept, err := p.Review(key, records)
			if err != nil {
				return err
			}
			open := openPoints(p.Check())
			if approver := p.Approver(); p.Live() != nil && approver != "" && len(p.trust.Named(proof.RoleReviewer, approver)) == 0 {
				invoke.Say("the approver %.80q is not a trusted reviewer here, and must be one to approve a drill", approver)
			}
			return p.Report(map[string]any{"written": append([]string{}, written...), "receipt": kept, "open": open},
				"signed the answers, in %s; an edit reopens its record. %s open", kept, invoke.Count(open, "point"))
		})
}

func (p *packing) approveCommand() *cobra.Command {
	return p.signed("approve [TRIGGER...] --key FILE", "Agree to the drills, as the record's approver", cobra.ArbitraryArgs, func(key crypto.Signer, only []string) error {
		plan, err := p.Plan(only)
		if err != nil {
			return err
		}
		showPlan(plan)
		digest, err := p.Approve(plan, key)
		if err != nil {
			return err
		}
		return p.Report(map[string]any{"plan": digest}, "approved the plan %s; rehearse it with: cordon packet drill", digest)
	})
}

func showPlan(plan packet.Plan) {
	for _, t := range plan.Triggers {
		invoke.Say("%s: %s. Expected: %s. Mended within %s", t.ID, t.Fault, t.Expected, t.Objective)
	}
	if plan.Command != "" {
		invoke.Say("each drill runs this several times, with the contract's real hosts and secrets: %s", plan.Command)
		invoke.Say("and checks the result with: %s", strings.Join(plan.Checks, "; "))
	}
}

func (p *packing) decideCommand() *cobra.Command {
	var accept, rollback bool
	var note string
	command := p.signed("decide [POINT...] (--accept | --rollback --note TEXT) --key FILE", "Accept the drills that passed, or decide on a failure, as a reviewer", cobra.ArbitraryArgs,
		func(key crypto.Signer, points []string) error {
			verdict := packet.Accept
			if rollback {
				verdict = packet.Rollback
			}
			if err := p.refuseSecrets("note", note); err != nil {
				return err
			}
			d, kept, err := p.Decide(key, verdict, note, points)
			if err != nil {
				return err
			}
			var names []string
			for _, on := range d.On {
				names = append(names, on.Point)
			}
			return p.Report(map[string]any{"receipt": kept, "decision": d}, "%s decided to %s: %s", d.Reviewer, map[bool]string{true: "roll back", false: "accept"}[rollback], strings.Join(names, ", "))
		})
	command.Flags().BoolVar(&accept, "accept", false, "accept the drills that went as expected")
	command.Flags().BoolVar(&rollback, "rollback", false, "stop or roll back what failed; that settles a failure once the workload has changed")
	command.Flags().StringVar(&note, "note", "", "the `TEXT` of what is done, and why")
	command.MarkFlagsOneRequired("accept", "rollback")
	command.MarkFlagsMutuallyExclusive("accept", "rollback")
	return command
}

// refuseSecrets keeps a value out of a receipt, which can never be changed or deleted.
func (p *packing) refuseSecrets(flag, text string) error {
	holds := credential.Kind(text) != ""
	if c := p.Live(); c != nil && text != "" && len(c.Secrets) > 0 {
		audit, err := explain.AuditSecrets(p.State, c, p.place)
		if err != nil {
			return err
		}
		holds = holds || audit.Conceal(text) != text
	}
	if holds {
		return &statedir.InputError{Msg: "--" + flag + " holds a credential, and a receipt is kept for good", Hint: "name it, and leave its value out"}
	}
	return nil
}

func (p *packing) signCommand() *cobra.Command {
	return p.signed("sign --key FILE", "Sign the packet as it is now, as a reviewer", cobra.NoArgs, func(key crypto.Signer, _ []string) error {
		kept, err := p.Sign(key)
		if err != nil {
			return err
		}
		return p.Report(map[string]any{"receipt": kept}, "signed it, in %s; any change to a record, a receipt or the workload voids that", kept)
	})
}

// testWithin bounds each of an observer's tests.
const testWithin = 10 * time.Minute

func (p *packing) observeCommand() *cobra.Command {
	var t packet.Testimony
	var file, allowed, refused string
	command := p.Reporting(p.adding("observe POINT --allowed TEST --refused TEST --scope TEXT --key FILE", "Run two tests of your own at a point, and sign their results as an observer",
		invoke.NeedsOne("a row's point"), func(args []string) error {
			t.Point = args[0]
			key, err := invoke.ReadSigner(file)
			if err != nil {
				return err
			} else if err := errors.Join(p.CheckTestimony(key, t), p.refuseSecrets("scope", t.Scope)); err != nil {
				return err
			}
			ctx, stop := invoke.UntilSignal()
			defer stop()
			t.Results = [2]certify.Status{runTest(ctx, allowed), certify.NotRun}
			if t.Results[0] != certify.NotRun { // or the set-up is broken, and the second would blame the boundary
				t.Results[1] = runTest(ctx, refused)
			}
			kept, err := p.Testify(key, t)
			if err == nil {
				err = p.Report(map[string]any{"receipt": kept, "allowed": t.Results[0], "refused": t.Results[1]},
					"allowed: %s, refused: %s; kept that as %s", t.Results[0].Words(), t.Results[1].Words(), kept)
			}
			if err == nil && t.Results != [2]certify.Status{certify.Pass, certify.Pass} {
				return invoke.Status(invoke.ExitNegative)
			}
			return err
		}))
	flags := command.Flags()
	flags.StringVar(&allowed, "allowed", "", "a shell `TEST` that exits 0 if it saw something allowed arrive, and 1 if not")
	flags.StringVar(&refused, "refused", "", "a shell `TEST` that exits 0 if it saw something forbidden refused, and 1 if not")
	flags.StringVar(&t.Scope, "scope", "", "the `TEXT` of what is tried, and where")
	flags.StringVar(&t.Layer, "layer", "sandbox", "the `LAYER` at which it is seen: shared-process, sandbox, container, vm or host")
	flags.StringVar(&file, "key", "", "the observer's key `FILE`")
	for _, name := range []string{"allowed", "refused", "scope", "key"} {
		command.Args = invoke.Required(name, command.Args)
	}
	return command
}

// runTest takes any other ending than 0 or 1, such as a time-out or a missing program, to show nothing.
func runTest(ctx context.Context, line string) certify.Status {
	ctx, cancel := context.WithTimeout(ctx, testWithin)
	defer cancel()
	test := exec.CommandContext(ctx, "sh", "-c", line) //nolint:gosec // typed by whoever runs Cordon
	test.Stdout, test.Stderr = os.Stderr, os.Stderr
	err := test.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return certify.Fail
	} else if err != nil {
		return certify.NotRun
	}
	return certify.Pass
}
