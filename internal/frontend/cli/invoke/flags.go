package invoke

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/signer"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// Command makes a command that has the --json flag.
func (a *Invocation) Command(use, short string, args cobra.PositionalArgs, act func(args []string) error) *cobra.Command {
	return a.Reporting(&cobra.Command{Use: use, Short: short, Args: args, RunE: func(_ *cobra.Command, args []string) error { return act(args) }})
}

// AsOperator is Command for one that acts as the local user, with the state folder open.
func (a *Invocation) AsOperator(use, short string, args cobra.PositionalArgs, act func(d operator.Service, args []string) error) *cobra.Command {
	return a.Command(use, short, args, func(args []string) error {
		if _, err := a.Open(); err != nil {
			return err
		}
		return act(a.State.Operator(), args)
	})
}

// OnRun is Command for one that acts on the run which its first argument names.
func (a *Invocation) OnRun(use, short string, args cobra.PositionalArgs, act func(r store.Run, args []string) error) *cobra.Command {
	return a.Command(use, short, args, func(args []string) error {
		r, err := a.Resolve(args[0], true)
		if err != nil {
			return err
		}
		return act(r, args)
	})
}

// Group returns a command that only has others below it.
func Group(use, short string, members ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: NeedsCommand}
	command.AddCommand(members...)
	return command
}

// NeedsOne accepts one argument, and says what it is if it is missing.
func NeedsOne(what string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return &statedir.InputError{Msg: "name " + what}
		}
		return cobra.ExactArgs(1)(command, args)
	}
}

// MayName accepts a name or none. An empty one is an unset variable, and must not stand for the local user.
func MayName(command *cobra.Command, args []string) error {
	if len(args) == 1 && args[0] == "" {
		return &statedir.InputError{Msg: "the name is empty"}
	}
	return cobra.MaximumNArgs(1)(command, args)
}

// Required is args for a command that cannot do without a flag.
func Required(flag string, args cobra.PositionalArgs) cobra.PositionalArgs {
	return func(command *cobra.Command, given []string) error {
		if err := args(command, given); err != nil || command.Flags().Changed(flag) {
			return err
		}
		return errors.New("--" + flag + " is needed")
	}
}

// ReadSigner reads a private key from a file.
func ReadSigner(file string) (crypto.Signer, error) {
	return ParseKeyFile(file, func(text []byte) (crypto.Signer, error) { return signer.Parse(text, askPassphrase(file)) })
}

// ActorAttrs parses NAME=VALUE pairs.
func ActorAttrs(pairs []string) (map[string]string, error) {
	if len(pairs) == 0 {
		return nil, nil
	}
	attrs := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if _, again := attrs[key]; !ok || key == "" || again {
			return nil, &statedir.InputError{Msg: fmt.Sprintf("--attr takes KEY=VALUE, with each key once, not %.80q", pair)}
		}
		attrs[key] = value
	}
	return attrs, nil
}

// UntilSignal returns a context that the first interrupt ends. Another, a second or more later, ends the process.
func UntilSignal() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)              // or a reader that leaves would end Cordon with its runs unsealed
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) }) // a parent's death can send its signal once for each thread
	return ctx, stop
}
