package runcmd

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func allowCommand(a *invoke.Invocation) *cobra.Command {
	var save bool
	var ports []string
	oneThing := func(command *cobra.Command, args []string) error {
		if len(args) > 0 && len(args)+len(ports) != 2 {
			return errors.New("name one HOST[:PORT] to reach, or one port with --publish")
		}
		return invoke.NeedsRun(1)(command, args)
	}
	command := a.Command("allow RUN (HOST[:PORT] | --publish PORT)", "Let a live run reach one more host, or publish one of its ports", oneThing, func(args []string) error {
		r, err := a.ResolveLive(args[0])
		if err != nil {
			return err
		} else if len(ports) == 0 {
			return allow(a, r, changes.Widening{Allow: args[1]}, save)
		}
		port, err := contract.ParsePort(ports[0])
		if err != nil {
			return err
		}
		return allow(a, r, changes.Widening{Publish: port}, save)
	})
	command.Flags().StringArrayVar(&ports, "publish", nil, "offer this `PORT` of the sandbox on the host's loopback, at a free port if that one is busy")
	command.Flags().BoolVar(&save, "save", false, "also add it to the run's contract file")
	return command
}

func allow(a *invoke.Invocation, r store.Run, w changes.Widening, save bool) (err error) {
	done := struct {
		Run       string          `json:"run"`
		Endpoint  string          `json:"endpoint,omitempty"`
		Published store.Published `json:"published,omitzero"`
		Live      bool            `json:"live"`
		Saved     string          `json:"saved,omitempty"`
	}{Run: r.ID, Endpoint: w.Allow}
	what, key := "host", "allow"
	if w.Publish != 0 {
		what, key = "port", "publish"
	}
	done.Live, done.Published, err = changes.Allow(a.State, r, w)
	switch at := done.Published; {
	case err != nil:
		return err
	case !done.Live && !save:
		return &statedir.StateError{Msg: "run " + r.ID + " has ended", Hint: "pass --save to put the " + what + " in its contract for later runs"}
	case !done.Live:
	case w.Publish == 0:
		invoke.Say("run %s may now reach %s", r.ID, w.Allow)
	case at.HostPort == at.Port:
		invoke.Say("port %d of run %s is at %s", at.Port, r.ID, at.URL())
	default:
		invoke.Say("port %d of this machine is taken or reserved, so that of run %s is at %s", at.Port, r.ID, at.URL())
	}
	if save {
		if done.Saved, err = changes.SaveAllow(a.State, r, w); err != nil {
			return err
		}
		invoke.Say("it is under network.%s in %s, for later runs", key, done.Saved)
	}
	if a.JSON {
		return invoke.PrintJSON(done)
	}
	return nil
}
