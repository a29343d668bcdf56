// Package recordcmd has the commands for what is on record: runs, logs, proofs, keys and the store.
package recordcmd

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/actioncmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// runJSON is a run as scripts see it.
type runJSON struct {
	ID             string             `json:"id"`
	State          store.State        `json:"state"`
	ExitCode       *int               `json:"exit_code"`
	Workspace      string             `json:"workspace"`
	Actor          string             `json:"actor"`
	Command        []string           `json:"command"`
	Labels         map[string]string  `json:"labels,omitempty"`
	ContractName   string             `json:"contract_name,omitempty"`
	ContractDigest string             `json:"contract_digest"`
	Started        time.Time          `json:"started"`
	Ended          time.Time          `json:"ended,omitzero"`
	Continues      string             `json:"continues,omitempty"`
	Incomplete     bool               `json:"incomplete"`
	Protections    []store.Protection `json:"protections"`
	Published      []store.Published  `json:"published,omitempty"`
	Kind           string             `json:"kind"`
	Tenant         string             `json:"tenant"`
	Attrs          map[string]string  `json:"attrs,omitempty"`
	Expires        time.Time          `json:"expires,omitzero"`
	Paused         *store.Pause       `json:"paused,omitempty"`
	Revoked        time.Time          `json:"revoked,omitzero"`
	Spent          map[string]int64   `json:"spent,omitempty"`
}

// describeRun adds to a run's record what operators and budgets say of it now.
func describeRun(a *invoke.Invocation, r store.Run) (runJSON, error) {
	x := runJSON{
		ID: r.ID, State: r.State, ExitCode: r.ExitCode, Workspace: r.Workspace, Actor: r.Actor, Command: r.Command, Labels: r.Labels,
		ContractName: r.ContractName, ContractDigest: r.ContractDigest, Started: r.Started.UTC(), Ended: r.Ended.UTC(),
		Continues: r.Continues, Incomplete: r.Incomplete, Protections: append([]store.Protection{}, r.Protections...),
		Kind: cmp.Or(string(r.Kind), "command"), Tenant: r.Tenant, Attrs: r.Attrs, Expires: r.Expires.UTC(), Revoked: r.Revoked.UTC(),
		Published: r.Published,
	}
	err := a.State.Store.View(func(tx *store.Tx) (err error) {
		if x.Spent, err = tx.Spending(r.ID); err != nil || !r.State.Open() && r.State != store.Staged {
			return err
		}
		standing, err := tx.Authority(r.ID)
		x.Paused, x.Expires = standing.Pause, standing.Expires.UTC()
		return err
	})
	return x, err
}

func (x runJSON) stateText() string {
	switch {
	case x.State == store.Revoked:
		return "REVOKED"
	case !x.Revoked.IsZero():
		return string(x.State) + ", REVOKED"
	case x.Paused != nil:
		return string(x.State) + ", PAUSED"
	}
	return string(x.State)
}

// what stands in for the command of a run that has none.
func (x runJSON) what() string {
	if id := x.Labels["cordon.run/id"]; id != "" {
		return invoke.Escape(fmt.Sprintf("[sandbox] %s, %s, tenant %s", id, x.Actor, x.Tenant))
	} else if x.Kind == "command" {
		return invoke.Shorten(invoke.CommandLine(x.Command), 60)
	} else if len(x.Command) > 0 {
		return "[" + x.Kind + "] " + invoke.Shorten(invoke.CommandLine(x.Command), 60)
	}
	text := fmt.Sprintf("[%s] %s, tenant %s", x.Kind, x.Actor, x.Tenant)
	if x.State == store.Granted {
		text += ", " + time.Until(x.Expires).Round(time.Second).String() + " left"
	}
	if len(x.Spent) > 0 {
		text += ", spent " + invoke.Amounts(x.Spent)
	}
	return invoke.Escape(text)
}

func RunsCommand(a *invoke.Invocation) *cobra.Command {
	var all bool
	var filter store.Filter
	command := a.Command("runs", "List this workspace's runs, newest first", cobra.NoArgs, func([]string) error {
		if filter.Limit < 0 {
			return &statedir.InputError{Msg: "--limit cannot be negative"}
		}
		place, err := a.Open()
		if err != nil {
			return err
		}
		if !all {
			filter.Workspace = place.Workspace
		}
		runs, err := a.State.Store.Runs(filter)
		if err != nil {
			return err
		}
		return printRuns(a, runs, all)
	})
	command.Flags().BoolVar(&all, "all", false, "list those of every workspace")
	command.Flags().IntVarP(&filter.Limit, "limit", "n", 0, "list at most `N`")
	return command
}

func printRuns(a *invoke.Invocation, runs []store.Run, withWorkspace bool) (err error) {
	list := make([]runJSON, len(runs))
	for i, r := range runs {
		if list[i], err = describeRun(a, r); err != nil {
			return err
		}
	}
	if a.JSON {
		pauses, err := store.Pauses.List(a.State.Store)
		if err != nil {
			return err
		}
		return invoke.PrintJSON(map[string]any{"runs": list, "paused": append([]store.Pause{}, pauses...)})
	}
	if len(runs) == 0 {
		invoke.Say("no runs yet; start one with: cordon run -- COMMAND")
		return actioncmd.WarnOfPauses(a)
	}
	table := invoke.NewTable()
	fmt.Fprintln(table, "RUN\tSTARTED\tSTATE\tEXIT\tCOMMAND")
	for i, x := range list {
		what := x.what()
		if withWorkspace && x.Workspace != "" {
			what += "  (in " + invoke.Escape(x.Workspace) + ")"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", x.ID, invoke.LocalTime(x.Started), x.stateText(), exitText(runs[i]), what)
	}
	return errors.Join(table.Flush(), actioncmd.WarnOfPauses(a))
}

func exitText(r store.Run) string {
	if r.ExitCode == nil {
		return "-"
	}
	return strconv.Itoa(*r.ExitCode)
}
