package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func (a *app) operatorCommands() []*cobra.Command {
	return []*cobra.Command{
		a.grantCommand(), a.renewCommand(), a.approvalsCommand(), a.approveCommand(), a.denyCommand(), a.appealCommand(),
		a.reviewerCommand(), a.pauseCommand(), a.resumeCommand(), a.revokeCommand(), a.actionsCommand(), a.settleCommand(),
		a.tenantCommand(), a.tokenCommand(), a.hostCommand(), a.showCommand(),
	}
}

// atDesk makes a reporting command that acts as the local user, with the site open.
func (a *app) atDesk(use, short string, args cobra.PositionalArgs, act func(d operator.Desk, args []string) error) *cobra.Command {
	return a.reporting(&cobra.Command{Use: use, Short: short, Args: args, RunE: func(_ *cobra.Command, args []string) error {
		if _, err := a.open(); err != nil {
			return err
		}
		return act(a.site.Desk(), args)
	}})
}

func group(use, short string, members ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: needsCommand}
	command.AddCommand(members...)
	return command
}

// needsOne accepts one argument, and says what it is if it is missing.
func needsOne(what string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return &statedir.InputError{Msg: "name " + what}
		}
		return cobra.ExactArgs(1)(command, args)
	}
}

// mayName accepts a name or none. An empty one is an unset variable, and must not stand for the local user.
func mayName(command *cobra.Command, args []string) error {
	if len(args) == 1 && args[0] == "" {
		return &statedir.InputError{Msg: "the name is empty"}
	}
	return cobra.MaximumNArgs(1)(command, args)
}

// required is args for a command that cannot do without a flag.
func required(flag string, args cobra.PositionalArgs) cobra.PositionalArgs {
	return func(command *cobra.Command, given []string) error {
		if err := args(command, given); err != nil || command.Flags().Changed(flag) {
			return err
		}
		return errors.New("--" + flag + " is needed")
	}
}

func leaseFlag(command *cobra.Command, ttl *time.Duration) *cobra.Command {
	command.Flags().DurationVar(ttl, "ttl", operator.DefaultLease, "the lease ends this long from now; at most 24h")
	return command
}

// done reports an act: as JSON, or in one line.
func (a *app) done(value any, format string, args ...any) error {
	if a.json {
		return printJSON(value)
	}
	say(format, args...)
	return nil
}

// printList prints items as JSON under key, or as a table, or says that there are none.
func printList[T any](a *app, key string, items []T, none, heading string, row func(T) []string) error {
	if a.json {
		return printJSON(map[string][]T{key: append([]T{}, items...)})
	} else if len(items) == 0 {
		say("%s", none)
		return nil
	}
	table := newTable()
	fmt.Fprintln(table, heading)
	for _, item := range items {
		for i, cell := range row(item) {
			if i > 0 {
				fmt.Fprint(table, "\t")
			}
			fmt.Fprint(table, escape(cell))
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }

// deadline spells a time with how far off it is.
func deadline(t time.Time) string {
	if left := time.Until(t); left > 0 {
		return fmt.Sprintf("%s (in %s)", localTime(t), left.Round(time.Second))
	}
	return localTime(t) + " (over)"
}

// because appends a reason, if there is one.
func because(text, reason string) string {
	if reason == "" {
		return text
	}
	return text + ": " + reason
}
