package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/admission"
	"github.com/cordon-run/cordon/internal/runs/service"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func (a *app) undoCommand() *cobra.Command {
	var force bool
	var choice admission.Choice
	command := a.reporting(&cobra.Command{
		Use: "undo (RUN | ACTION)", Short: "Take back what a run applied, or reverse a tool's write", Args: needsRun(0),
		RunE: func(_ *cobra.Command, args []string) error {
			place, err := a.open()
			if err != nil {
				return err
			}
			r, err := a.site.Store.Resolve(args[0], place.Workspace, true)
			if err == nil {
				return a.undoRun(r, force)
			} else if !errors.Is(err, store.ErrNotFound) {
				return err
			}
			action, actionErr := a.site.Store.ResolveAction(args[0])
			if actionErr == nil {
				return a.undoAction(action, force, choice, place)
			} else if len(args[0]) == gate.IDLength {
				return actionErr
			}
			return err
		},
	})
	command.Flags().BoolVar(&force, "force", false, "go on at a conflict; your own edits to files are set aside")
	command.Flags().StringVarP(&choice.File, "contract", "c", "", "the contract `FILE` for an action that no gateway serves")
	classFlag(command, &choice)
	return command
}

func (a *app) undoAction(action *store.Action, force bool, choice admission.Choice, place statedir.Place) error {
	action, err := service.UndoAction(a.site, action, force, choice, place)
	if err != nil {
		return err
	} else if !action.Undo.Done {
		return &statedir.StateError{Msg: "the gateway ended before it had finished the undo", Hint: "see where it stands with: cordon show " + action.ID}
	}
	if a.json {
		err = printJSON(struct {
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
	say("action %s is %s: %s", action.ID, action.Status, action.Undo.Message)
	if err == nil && action.Status != store.RolledBack {
		return status(exitNegative)
	}
	return err
}
