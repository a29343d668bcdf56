package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/run"
)

func (a *app) whyCommand() *cobra.Command {
	var choice run.Choice
	var method string
	command := a.reporting(&cobra.Command{
		Use:   "why (HOST[:PORT] | URL | PATH)",
		Short: "Say whether a run could reach a host or a path, and why",
		Long: "Say whether a run could reach a host or a path, and why. Nothing is looked up or dialled.\n" +
			"A name with no slash is a path if such a file exists, and otherwise a host.",
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return a.why(choice, args[0], method) },
	})
	contractFlag(command, &choice)
	classFlag(command, &choice)
	command.Flags().StringArrayVar(&choice.Allow, "allow", nil, "as if the run also allowed `HOST[:PORT]`")
	command.Flags().StringVar(&method, "method", "", "the `METHOD` of the request for a URL (default: GET)")
	return command
}

func (a *app) why(choice run.Choice, subject, method string) error {
	p, place, err := a.preview(choice)
	if err != nil {
		return err
	}
	c := p.Contract
	var answer run.Answer
	if isPath(subject) && method == "" {
		answer, err = a.site.WhyPath(c, place, subject)
	} else {
		answer, err = run.WhyEndpoint(c, subject, method)
	}
	if p.Catalog != nil && answer.Fix != "" {
		answer.Fix = "the class " + p.Class + " of the catalog must allow it, and so must any contract file"
	}
	if err == nil {
		err = a.printAnswer(answer)
	}
	if err == nil && !answer.Allowed() {
		return status(exitNegative)
	}
	return err
}

func isPath(subject string) bool {
	_, err := os.Lstat(subject)
	return !strings.Contains(subject, "://") && (err == nil || strings.Contains(subject, "/") || strings.HasPrefix(subject, "."))
}

func (a *app) printAnswer(answer run.Answer) error {
	reason := answer.Reason
	if a.json {
		var secrets []string
		for _, s := range answer.Secrets {
			secrets = append(secrets, s.Name)
		}
		return printJSON(struct {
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
	}
	if answer.Access != "" {
		verdict += " (" + answer.Access + ")"
	}
	if rule, ok := strings.CutPrefix(reason, "allowed "); ok {
		verdict += " " + rule
	} else {
		verdict += ": " + reason
	}
	fmt.Println(escape(answer.Resource + " is " + verdict))
	for _, s := range answer.Secrets {
		fmt.Printf("the secret %s is attached where its placeholder is sent in %s\n", s.Name, strings.Trim(fmt.Sprint(s.In), "[]"))
	}
	if answer.Fix != "" {
		fmt.Println(escape("to allow it, " + answer.Fix))
	}
	return nil
}
