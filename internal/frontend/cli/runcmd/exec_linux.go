package runcmd

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/supervisor"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/stdio"
	"github.com/cordon-run/cordon/internal/store"
)

func execCommand(a *invoke.Invocation) *cobra.Command {
	return &cobra.Command{
		Use: "exec RUN [-- COMMAND...]", Short: "Open a shell or run a command inside a live run",
		Long: "Open a shell or run a command inside a live run, confined as its workload is, and on record.\n\n" +
			"Exits as the command did, except: 125 Cordon failed or refused, 126 not executable,\n" +
			"127 not found, 137 the run ended first.",
		Args: invoke.NeedsRun(-1),
		RunE: func(_ *cobra.Command, args []string) error {
			r, err := a.ResolveLive(args[0])
			if err != nil {
				return err
			}
			exit, err := execIn(a, r, args[1:])
			if failed, ok := errors.AsType[*sandbox.ExecError](err); ok {
				invoke.Say("%v", failed)
				if failed.NotFound() {
					return invoke.Status(supervisor.ExitNotFound)
				}
				return invoke.Status(supervisor.ExitNotExecutable)
			} else if err != nil {
				return err
			} else if exit.WithSandbox {
				invoke.Say("run %s has ended, and the command with it", r.ID)
			}
			return invoke.Status(exit.Code)
		},
	}
}

func execIn(a *invoke.Invocation, r store.Run, argv []string) (exit sandbox.Exit, err error) {
	relay := stdio.New()
	request := &changes.Exec{Streams: relay.Streams}
	for _, word := range argv {
		request.Argv = append(request.Argv, []byte(word))
	}
	if slices.Contains(relay.Streams[:], sandbox.Terminal) {
		request.Term = os.Getenv("TERM")
	}
	process, err := changes.Enter(a.State, r, request)
	if err != nil {
		return exit, err
	}
	if _, err = relay.Connect(process); err == nil {
		err = process.Start(sandbox.Command{})
	}
	if err == nil {
		relay.Forward(func(syscall.Signal) bool { return false })
		exit, err = process.Wait(nil)
	}
	process.End()
	relay.Close()
	return exit, cmp.Or(err, relay.Err())
}
