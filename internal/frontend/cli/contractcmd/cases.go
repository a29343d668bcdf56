package contractcmd

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/assurance/cases"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
)

// A trial is what cordon test is asked to do.
type trial struct {
	choice admission.Choice
	replay string
	junit  bool
}

func TestCommand(a *invoke.Invocation) *cobra.Command {
	var t trial
	command := a.Reporting(&cobra.Command{
		Use: "test (CASES.yaml | --replay RUN)", Short: "Check a contract's decisions on example calls and requests, or on a stored run", Args: cobra.MaximumNArgs(1),
		Long: "Check a contract's decisions on example calls and requests, or on those of a stored run.\nNo target is started or called. Exits 1 if a decision differs.",
		RunE: func(_ *cobra.Command, args []string) error { return t.run(a, strings.Join(args, "")) },
	})
	ContractFlag(command, &t.choice)
	ClassFlag(command, &t.choice)
	command.Flags().StringVar(&t.replay, "replay", "", "decide the actions of `RUN` again, and list those that would differ")
	command.Flags().BoolVar(&t.junit, "junit", false, "print JUnit XML")
	command.MarkFlagsMutuallyExclusive("json", "junit")
	return command
}

func (t trial) run(a *invoke.Invocation, path string) (err error) {
	var file cases.File
	if (path == "") == (t.replay == "") {
		return &statedir.InputError{Msg: "give either a file of cases or --replay RUN"}
	} else if path != "" {
		if file, err = cases.Load(path); err != nil {
			return err
		}
	}
	place, err := a.Open()
	if err != nil {
		return err
	}
	p, err := admission.PreviewContract(a.State, t.choice, place) // it need not be trusted, as nothing of it is carried out
	if err != nil {
		return err
	}
	began := time.Now()
	judge, err := cases.NewJudge(p.Contract, file.Definitions, a.State.Store, supervisor.ServiceName(p.Contract))
	if err != nil {
		return supervisor.AsInput(err)
	}
	defer judge.Close()
	results := []cases.Result{}
	for _, c := range file.Cases {
		results = append(results, judge.Check(c))
	}
	if t.replay != "" {
		r, err := a.State.Store.Resolve(t.replay, place.Workspace, false)
		if err != nil {
			return err
		}
		replayed, err := judge.Replay(a.State.Store, r.ID)
		if err != nil {
			return err
		}
		results = append(results, replayed...)
	}
	notes := []string{}
	if len(judge.Unseen) > 0 {
		notes = append(notes, "the schemas of "+strings.Join(judge.Unseen, ", ")+" are not known here, so their arguments were not checked; save cordon tools --json in a file, and name that under definitions")
	}
	return t.report(a, results, notes, p.Contract.Digest(), time.Since(began))
}

func (t trial) report(a *invoke.Invocation, results []cases.Result, notes []string, digest string, took time.Duration) (err error) {
	count := map[string]int{}
	for _, r := range results {
		count[r.Status]++
	}
	switch {
	case a.JSON:
		err = invoke.PrintJSON(map[string]any{"contract_digest": digest, "results": results, "notes": notes})
	case t.junit:
		var text []byte
		if text, err = cases.JUnit(results, t.replay != "", digest, took, notes); err == nil {
			_, err = os.Stdout.Write(text)
		}
	default:
		for _, r := range results {
			if r.Status != cases.Same {
				fmt.Printf("%-9s  %s: %s\n", r.Status, invoke.Escape(r.Name), invoke.Escape(r.Why))
			}
		}
		fmt.Printf("%d the same, %d different, %d undecided\n", count[cases.Same], count[cases.Differs], count[cases.Undecided])
	}
	for _, note := range notes {
		invoke.Say("%s", note)
	}
	if err == nil && (count[cases.Differs] > 0 || count[cases.Undecided] > 0 && t.replay == "") {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}
