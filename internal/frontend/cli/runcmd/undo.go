// Package runcmd has the commands that run a workload, and show, apply or take back its changes.
package runcmd

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/frontend/cli/contractcmd"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/service"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func UndoCommand(a *invoke.Invocation) *cobra.Command {
	var force bool
	var choice admission.Choice
	command := a.Command("undo (RUN | ACTION)", "Take back what a run applied, or reverse a tool's write", invoke.NeedsRun(0), func(args []string) error {
		place, err := a.Open()
		if err != nil {
			return err
		}
		r, err := a.State.Store.Resolve(args[0], place.Workspace, true)
		if err == nil {
			return undoRun(a, r, force)
		} else if !errors.Is(err, store.ErrNotFound) {
			return err
		}
		action, actionErr := a.State.Store.ResolveAction(args[0])
		if actionErr == nil {
			return undoAction(a, action, force, choice, place)
		} else if len(args[0]) == gate.IDLength {
			return actionErr
		}
		return err
	})
	command.Flags().BoolVar(&force, "force", false, "go on at a conflict; your own edits to files are set aside")
	command.Flags().StringVarP(&choice.File, "contract", "c", "", "the contract `FILE` for an action that no gateway serves")
	contractcmd.ClassFlag(command, &choice)
	return command
}

func undoAction(a *invoke.Invocation, action *store.Action, force bool, choice admission.Choice, place statedir.Place) error {
	action, err := service.UndoAction(a.State, action, force, choice, place)
	if err != nil {
		return err
	} else if !action.Undo.Done {
		return &statedir.StateError{Msg: "the gateway ended before it had finished the undo", Hint: "see where it stands with: cordon show " + action.ID}
	}
	if a.JSON {
		err = invoke.PrintJSON(struct {
			ID       string       `json:"id"`
			Status   store.Status `json:"status"`
			UndoneBy string       `json:"undone_by,omitempty"`
			Code     string       `json:"code,omitempty"`
			Message  string       `json:"message"`
		}{action.ID, action.Status, action.UndoneBy, action.Undo.Code, action.Undo.Message})
	}
	if action.Undo.Code != "" {
		return gate.Refuse(policy.Code(action.Undo.Code), action.Undo.Message, "")
	}
	invoke.Say("action %s is %s: %s", action.ID, action.Status, action.Undo.Message)
	if err == nil && action.Status != store.RolledBack {
		return invoke.Status(invoke.ExitNegative)
	}
	return err
}
