package cli

import (
	"fmt"
	"os"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/run"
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
}

func toJSON(r store.Run) runJSON {
	return runJSON{r.ID, r.State, r.ExitCode, r.Workspace, r.Actor, r.Command, r.Labels, r.ContractName, r.ContractDigest,
		r.Started.UTC(), r.Ended.UTC(), r.Continues, r.Incomplete, append([]store.Protection{}, r.Protections...)}
}

func (a *app) runsCommand() *cobra.Command {
	var all bool
	var filter store.Filter
	command := a.reporting(&cobra.Command{
		Use: "runs", Short: "List this workspace's runs, newest first", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if filter.Limit < 0 {
				return &run.InputError{Msg: "--limit cannot be negative"}
			}
			place, err := a.open()
			if err != nil {
				return err
			}
			if !all {
				filter.Workspace = place.Workspace
			}
			runs, err := a.site.Store.Runs(filter)
			if err != nil {
				return err
			}
			return a.printRuns(runs, all)
		},
	})
	command.Flags().BoolVar(&all, "all", false, "list those of every workspace")
	command.Flags().IntVarP(&filter.Limit, "limit", "n", 0, "list at most `N`")
	return command
}

func (a *app) printRuns(runs []store.Run, withWorkspace bool) error {
	if a.json {
		list := []runJSON{}
		for _, r := range runs {
			list = append(list, toJSON(r))
		}
		return printJSON(map[string][]runJSON{"runs": list})
	}
	if len(runs) == 0 {
		say("no runs yet; start one with: cordon run -- COMMAND")
		return nil
	}
	table := newTable()
	fmt.Fprintln(table, "RUN\tSTARTED\tSTATE\tEXIT\tCOMMAND")
	for _, r := range runs {
		command := shorten(commandLine(r.Command), 60)
		if withWorkspace {
			command += "  (in " + escape(r.Workspace) + ")"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.ID, r.Started.Local().Format(time.DateTime), r.State, exitText(r), command)
	}
	return table.Flush()
}

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

func exitText(r store.Run) string {
	if r.ExitCode == nil {
		return "-"
	}
	return strconv.Itoa(*r.ExitCode)
}
