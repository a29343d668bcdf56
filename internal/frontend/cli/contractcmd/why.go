package contractcmd

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/explain"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/store"
)

func WhyCommand(a *invoke.Invocation) *cobra.Command {
	var choice admission.Choice
	var method string
	var call toolQuestion
	command := a.Reporting(&cobra.Command{
		Use:   "why (HOST[:PORT] | URL | PATH | --tool NAME --args JSON)",
		Short: "Say whether a run could reach a host or a path or call a tool, and why",
		Long: "Say whether a run could reach a host or a path or call a tool, and why. Nothing is looked up or dialled.\n" +
			"A name with no slash is a path if such a file exists, and otherwise a host.",
		Args: func(command *cobra.Command, args []string) error {
			if call.tool != "" {
				return cobra.NoArgs(command, args)
			}
			return cobra.ExactArgs(1)(command, args)
		},
		RunE: func(_ *cobra.Command, args []string) error {
			return why(a, choice, strings.Join(args, ""), method, call)
		},
	})
	ContractFlag(command, &choice)
	ClassFlag(command, &choice)
	PersonalFlags(command, &choice)
	command.Flags().StringArrayVar(&choice.Allow, "allow", nil, "as if the run also allowed `HOST[:PORT]`")
	command.Flags().StringVar(&method, "method", "", "the `METHOD` of the request for a URL (default: GET)")
	command.Flags().StringVar(&call.tool, "tool", "", "ask about a call of the tool `NAME`")
	command.Flags().StringVar(&call.args, "args", "{}", "its arguments, as `JSON`")
	command.Flags().StringVar(&call.before, "before", "", "the state that it would observe, as `JSON`")
	command.Flags().StringVar(&call.actor.Name, "actor", "agent", "the `NAME` of its actor")
	command.Flags().StringVar(&call.actor.Tenant, "tenant", store.DefaultTenant, "the `NAME` of its tenant")
	command.Flags().StringArrayVar(&call.attrs, "attr", nil, "an attribute of its actor, as `KEY=VALUE`")
	return command
}

func why(a *invoke.Invocation, choice admission.Choice, subject, method string, call toolQuestion) error {
	p, place, err := preview(a, choice)
	if err != nil {
		return err
	}
	c := p.Contract
	var answer explain.Answer
	if call.tool != "" {
		answer, err = whyTool(a, c, call)
	} else if isPath(subject) && method == "" {
		answer, err = explain.WhyPath(a.State, c, place, subject)
	} else {
		answer, err = explain.WhyEndpoint(a.State, c, place, subject, method)
	}
	if p.Catalog != nil && answer.Fix != "" {
		answer.Fix = "the class " + p.Class + " of the catalog must allow it, and so must any contract file"
	}
	if err == nil {
		err = printAnswer(a, answer)
	}
	if err == nil && answer.Verdict == policy.Deny {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}

func isPath(subject string) bool {
	_, err := os.Lstat(subject)
	return !strings.Contains(subject, "://") && (err == nil || strings.Contains(subject, "/") || strings.HasPrefix(subject, "."))
}

func printAnswer(a *invoke.Invocation, answer explain.Answer) error {
	reason := answer.Reason
	if a.JSON {
		var secrets []string
		for _, s := range answer.Secrets {
			secrets = append(secrets, s.Name)
		}
		return invoke.PrintJSON(struct {
			Resource string   `json:"resource"`
			Decision string   `json:"decision"`
			Access   string   `json:"access,omitempty"`
			Code     string   `json:"code,omitempty"`
			Message  string   `json:"message"`
			Fix      string   `json:"fix,omitempty"`
			Secrets  []string `json:"secrets,omitempty"`
		}{answer.Resource, answer.Verdict.String(), answer.Access, string(answer.Code), reason, answer.Fix, secrets})
	}
	verdict := "denied"
	if answer.Allowed() {
		verdict = "allowed"
	} else if answer.Verdict == policy.Ask {
		verdict = "put to a reviewer"
	}
	if answer.Access != "" {
		verdict += " (" + answer.Access + ")"
	}
	if rule, ok := strings.CutPrefix(reason, "allowed "); ok {
		verdict += " " + rule
	} else {
		verdict += ": " + reason
	}
	fmt.Println(invoke.Escape(answer.Resource + " is " + verdict))
	for _, s := range answer.Secrets {
		fmt.Printf("the secret %s is attached where its placeholder is sent in %s\n", s.Name, strings.Trim(fmt.Sprint(s.In), "[]"))
	}
	if answer.Fix != "" {
		fmt.Println(invoke.Escape("to allow it, " + answer.Fix))
	}
	return nil
}

// A toolQuestion is what cordon why is asked about a call.
type toolQuestion struct {
	tool, args, before string
	actor              proof.Actor
	attrs              []string
}

func whyTool(a *invoke.Invocation, c *contract.Contract, q toolQuestion) (explain.Answer, error) {
	attrs, err := invoke.ActorAttrs(q.attrs)
	if err != nil {
		return explain.Answer{}, err
	}
	f := policy.Facts{Actor: q.actor}
	f.Actor.Attrs = attrs
	args, err := canon.Parse([]byte(q.args))
	if err != nil {
		return explain.Answer{}, &statedir.InputError{Msg: "--args: " + err.Error()}
	}
	f.Args, _ = args.(map[string]any)
	if f.Args == nil {
		return explain.Answer{}, &statedir.InputError{Msg: "--args must be a JSON object"}
	} else if q.before != "" {
		if f.Before, err = canon.ParseLoose([]byte(q.before)); err != nil {
			return explain.Answer{}, &statedir.InputError{Msg: "--before: " + err.Error()}
		}
	}
	d, open, err := toolcall.Why(a.State.Store, supervisor.ServiceName(c), c, q.tool, f)
	if open != "" {
		invoke.Say("%s", open)
	}
	return explain.Answer{Resource: q.tool, Decision: d}, err
}
