// Package actioncmd has the commands that serve tools, review their calls, and grant or stop runs.
package actioncmd

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

// actionJSON is an action as scripts see it.
type actionJSON struct {
	ID             string           `json:"id"`
	Digest         string           `json:"digest"`
	Status         store.Status     `json:"status"`
	Code           string           `json:"code,omitempty"`
	Message        string           `json:"message,omitempty"`
	Fix            string           `json:"fix,omitempty"`
	BlockedBy      string           `json:"blocked_by,omitempty"`
	Run            string           `json:"run"`
	Actor          string           `json:"actor"`
	Tenant         string           `json:"tenant"`
	Type           string           `json:"type"`
	Tool           string           `json:"tool,omitempty"`
	Resource       string           `json:"resource"`
	ContractDigest string           `json:"contract_digest"`
	Created        time.Time        `json:"created"`
	Expires        time.Time        `json:"expires,omitzero"`
	Ended          time.Time        `json:"ended,omitzero"`
	Charges        map[string]int64 `json:"charges,omitempty"`
	Budget         map[string]int64 `json:"budget,omitempty"`
	Args           json.RawMessage  `json:"args,omitempty"`
	Before         json.RawMessage  `json:"before,omitempty"`
	After          json.RawMessage  `json:"after,omitempty"`
	Result         json.RawMessage  `json:"result,omitempty"`
	Needs          int              `json:"needs,omitempty"` // approvals in all
	Approvals      []answerJSON     `json:"approvals"`
	Denials        []answerJSON     `json:"denials,omitempty"`
	Appeal         string           `json:"appeal,omitempty"`
	Undoes         string           `json:"undoes,omitempty"`
	UndoneBy       string           `json:"undone_by,omitempty"`
}

type answerJSON struct {
	Reviewer   string `json:"reviewer"`
	Key        string `json:"key"`
	Reason     string `json:"reason,omitempty"`
	Separation string `json:"separation"`
}

func actionToJSON(a *store.Action) actionJSON {
	out := actionJSON{
		ID: a.ID, Digest: a.Digest, Status: a.Status, Code: a.Code, Message: a.Message, Fix: a.Fix, BlockedBy: a.BlockedBy,
		Run: a.Run, Actor: a.Actor.Name, Tenant: a.Actor.Tenant, Type: a.Type, Resource: a.Resource, ContractDigest: a.Contract,
		Created: a.Created.UTC(), Expires: a.Expires.UTC(), Ended: a.Ended.UTC(), Charges: a.Charges, Budget: a.Budget,
		Args: a.Args, Before: a.Before, After: a.After, Result: a.Result, Approvals: []answerJSON{}, Undoes: a.Undoes, UndoneBy: a.UndoneBy,
	}
	if a.Type == "tool" {
		out.Tool = a.Resource
	}
	if q := a.Question; q != nil {
		out.Needs, out.Appeal, out.Approvals, out.Denials = q.Count, q.Appeal, answersToJSON(q.Answers), answersToJSON(q.Barred)
	}
	return out
}

func answersToJSON(answers []store.Answer) []answerJSON {
	list := []answerJSON{}
	for _, answer := range answers {
		list = append(list, answerJSON{answer.Reviewer, answer.Key, answer.Reason, answer.Separation})
	}
	return list
}

func ActionsCommand(a *invoke.Invocation) *cobra.Command {
	var only string
	var limit int
	command := a.Command("actions [RUN]", "List tool calls and whatever else was put to a reviewer, newest first", cobra.MaximumNArgs(1), func(args []string) (err error) {
		var r store.Run
		if err := checkStatus(only); err != nil {
			return err
		} else if limit < 1 {
			return &statedir.InputError{Msg: "--limit must be at least 1"}
		}
		if len(args) == 0 {
			_, err = a.Open()
		} else {
			r, err = a.Resolve(args[0], false)
		}
		if err != nil {
			return err
		}
		return listActions(a, r.ID, store.Status(only), limit)
	})
	command.Flags().StringVar(&only, "status", "", "list only those with this `STATUS`, such as unknown")
	command.Flags().IntVarP(&limit, "limit", "n", 50, "list at most `N`")
	return command
}

func checkStatus(text string) error {
	all := []store.Status{store.Pending, store.InFlight, store.Rejected, store.Expired, store.Shadowed, store.Executed, store.Verified,
		store.NoEffect, store.Mismatch, store.RolledBack, store.RollbackFailed, store.Unknown}
	if text == "" || slices.Contains(all, store.Status(text)) {
		return nil
	}
	return &statedir.InputError{Msg: "there is no status " + text, Hint: "use one of: " + strings.Trim(fmt.Sprint(all), "[]")}
}

func listActions(a *invoke.Invocation, run string, only store.Status, limit int) error {
	actions, err := a.State.Store.Actions(run, only, limit)
	if err != nil {
		return err
	}
	var list []actionJSON
	for _, action := range actions {
		list = append(list, actionToJSON(action))
	}
	err = invoke.PrintList(a, "actions", list, "no actions", "ACTION\tPROPOSED\tRUN\tSTATUS\tWHAT", func(x actionJSON) []string {
		status := strings.TrimSpace(string(x.Status) + " " + x.Code)
		if x.BlockedBy != "" {
			status += ", blocked by " + x.BlockedBy
		}
		return []string{x.ID, invoke.LocalTime(x.Created), x.Run, status, invoke.Shorten(x.Resource+" "+string(x.Args), 70)}
	})
	if len(list) == limit && !a.JSON {
		invoke.Say("these are the newest %d; list more with --limit", limit)
	}
	return err
}

func ShowAction(a *invoke.Invocation, action *store.Action) error {
	x := actionToJSON(action)
	if x.Args == nil && action.Question != nil { // a request keeps them only in its review
		q, err := questionOf(a, action)
		if err != nil {
			return err
		}
		x.Args = q.review.Proposal.Args
	}
	if a.JSON {
		return invoke.PrintJSON(x)
	}
	c := new(card)
	fmt.Fprintf(c, "action %s: %s\n", x.ID, invoke.Escape(x.Type+" "+x.Resource))
	c.row("status", invoke.Because(strings.TrimSpace(string(x.Status)+" "+x.Code), x.Message))
	c.row("fix", x.Fix)
	c.row("blocked by", describeBlock(action))
	c.row("by", describeActor(action.Actor, x.Run))
	c.row("proposed", invoke.LocalTime(x.Created))
	if !x.Ended.IsZero() {
		c.row("ended", invoke.LocalTime(x.Ended))
	} else if x.Status == store.Pending {
		c.row("expires", invoke.Deadline(x.Expires))
	}
	c.row("cost", invoke.Amounts(x.Charges))
	c.row("budget", invoke.Amounts(x.Budget))
	if action.Question != nil {
		c.verdicts(action.Question)
	}
	c.row("undoes", x.Undoes)
	c.row("undone by", x.UndoneBy)
	c.row("digest", x.Digest)
	c.row("contract", x.ContractDigest)
	c.data("arguments", x.Args)
	c.data("before", x.Before)
	c.data("after", x.After)
	c.data("result", x.Result)
	_, err := c.WriteTo(os.Stdout)
	return err
}

func SettleCommand(a *invoke.Invocation) *cobra.Command {
	var happened, didNot bool
	var reason string
	command := a.AsOperator("settle ACTION (--happened | --did-not-happen)", "Say what became of an action whose outcome is unknown",
		invoke.NeedsOne("an action: an id from cordon approvals"), func(d operator.Service, args []string) error {
			if happened == didNot { // as with --happened=false
				return &statedir.InputError{Msg: "pass --happened or --did-not-happen"}
			}
			action, err := d.Store.ResolveAction(args[0])
			if err == nil {
				action, err = d.Settle(action.ID, happened, reason)
			}
			if err != nil {
				return err
			}
			spent := "stays spent"
			if didNot {
				spent = "is released"
			}
			return a.Report(actionToJSON(action), "action %s is now %s, and its cost (%s) %s", action.ID, action.Status, cmp.Or(invoke.Amounts(action.Charges), "none"), spent)
		})
	command.Flags().BoolVar(&happened, "happened", false, "it took effect at the target")
	command.Flags().BoolVar(&didNot, "did-not-happen", false, "it had no effect")
	command.Flags().StringVar(&reason, "reason", "", "the `TEXT` of how you know, which goes on record")
	command.MarkFlagsOneRequired("happened", "did-not-happen")
	command.MarkFlagsMutuallyExclusive("happened", "did-not-happen")
	return command
}
