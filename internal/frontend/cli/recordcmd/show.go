package recordcmd

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/frontend/cli/actioncmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/frontend/cli/runcmd"
	"github.com/cordon-run/cordon/internal/store"
)

func ShowCommand(a *invoke.Invocation) *cobra.Command {
	return a.Command("show (RUN | ACTION)", "Show a run's state, protections and changes, or an action", invoke.NeedsRun(0), func(args []string) error {
		r, err := a.Resolve(args[0], false)
		if err == nil {
			return showRun(a, r)
		} else if !errors.Is(err, store.ErrNotFound) || a.State == nil {
			return err
		}
		action, actionErr := a.State.Store.ResolveAction(args[0])
		if actionErr == nil {
			return actioncmd.ShowAction(a, action)
		} else if len(args[0]) > len(store.NewRunID()) && len(args[0]) <= gate.IDLength {
			return actionErr
		}
		return err
	})
}

func showRun(a *invoke.Invocation, r store.Run) error {
	x, err := describeRun(a, r)
	if err != nil {
		return err
	}
	children, err := a.State.Store.Children(r.ID)
	if err != nil {
		return err
	} else if a.JSON {
		return invoke.PrintJSON(withFamily(x, r, children))
	}
	if err := printRun(r, x, children); err != nil || r.State != store.Staged && r.State != store.Applied {
		return err
	}
	return runcmd.ShowChanges(a, r.ID)
}

type familyJSON struct {
	runJSON
	Parent   string       `json:"parent,omitempty"`
	Share    *store.Share `json:"share,omitempty"`
	Children []string     `json:"children,omitempty"`
}

func withFamily(x runJSON, r store.Run, children []store.Run) familyJSON {
	family := familyJSON{runJSON: x, Parent: r.Parent, Share: r.Share}
	for _, child := range children {
		family.Children = append(family.Children, child.ID)
	}
	return family
}

func printRun(r store.Run, x runJSON, children []store.Run) error {
	table := invoke.NewTable()
	row := func(name, value string) {
		if value != "" {
			fmt.Fprintf(table, "%s\t%s\n", name, invoke.Escape(value))
		}
	}
	row("run", r.ID)
	row("state", x.stateText())
	if x.Paused != nil {
		row("PAUSED", actioncmd.DescribePause(*x.Paused))
	}
	if !r.Revoked.IsZero() {
		row("REVOKED", "at "+invoke.LocalTime(r.Revoked))
	}
	if r.Incomplete {
		row("log", "incomplete: its last events may be missing")
	}
	if r.Kind != store.Command {
		row("kind", string(r.Kind))
		row("actor", r.Actor)
	}
	if r.Kind != store.Command || r.Tenant != store.DefaultTenant {
		row("tenant", r.Tenant)
	}
	if !x.Expires.IsZero() && r.State.Open() {
		row("lease", "until "+invoke.Deadline(x.Expires))
	}
	row("spent", invoke.Amounts(x.Spent))
	if len(r.Command) > 0 {
		row("command", invoke.CommandLine(r.Command))
		row("exit", exitText(r))
	}
	row("workspace", r.Workspace)
	for _, p := range r.Published {
		row("published", fmt.Sprintf("port %d at %s", p.Port, p.URL()))
	}
	row("continues", r.Continues)
	row("parent", r.Parent)
	if r.Share != nil {
		row("sub-agent", r.Share.Name)
		row("tools", strings.Join(r.Share.Tools, ", "))
		row("budget", invoke.Amounts(r.Share.Budgets))
	}
	for _, child := range children {
		row("child", child.ID+" ("+string(child.State)+")")
	}
	row("started", invoke.LocalTime(r.Started))
	if r.ExitCode != nil {
		row("took", r.Ended.Sub(r.Started).Round(time.Millisecond).String())
	} else if !r.Ended.IsZero() {
		row("ended", invoke.LocalTime(r.Ended))
	}
	row("contract", r.ContractName)
	row("digest", r.ContractDigest)
	for _, key := range slices.Sorted(maps.Keys(r.Attrs)) {
		row("attr", key+"="+r.Attrs[key])
	}
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		row("label", key+"="+r.Labels[key])
	}
	if len(r.Protections) > 0 {
		fmt.Fprintln(table)
	}
	for _, p := range r.Protections {
		fmt.Fprintf(table, "%s\t%s\t%s\n", p.Name, p.Status, invoke.Escape(p.Mechanism))
	}
	return table.Flush()
}
