package actioncmd

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A question is a pending action with what its reviewers are shown.
type question struct {
	*store.Action
	review proof.Review
	pause  *store.Pause
}

// approvalJSON is a question as scripts see it.
type approvalJSON struct {
	actionJSON
	Attrs      map[string]string `json:"attrs,omitempty"`
	What       string            `json:"what"`
	Target     string            `json:"target"`
	Why        string            `json:"why,omitempty"`
	Details    []string          `json:"details,omitempty"`
	State      json.RawMessage   `json:"state,omitempty"`
	Costs      []proof.Cost      `json:"costs"`
	Undo       string            `json:"undo"`
	Denial     string            `json:"denial"`
	Reviewers  []string          `json:"reviewers,omitempty"`
	Production bool              `json:"production"`
	Paused     *store.Pause      `json:"paused,omitempty"`
}

func (q question) toJSON() approvalJSON {
	r, action := q.review, actionToJSON(q.Action)
	action.Args, action.Before = r.Proposal.Args, r.Proposal.Before
	return approvalJSON{action, r.Proposal.Actor.Attrs, r.What, r.Target, r.Why, r.Details, r.State, append([]proof.Cost{}, r.Costs...),
		r.Undo, r.Denial, q.Question.Reviewers, q.Question.Production, q.pause}
}

func ApprovalsCommand(a *invoke.Invocation) *cobra.Command {
	const short = "Show what waits for a reviewer, and the writes whose outcome is unknown"
	return a.AsOperator("approvals [ACTION]", short, cobra.MaximumNArgs(1), func(d operator.Service, args []string) error {
		open, err := d.Store.OpenActions("")
		if err != nil {
			return err
		} else if len(args) == 1 {
			return showApproval(a, args[0], open)
		}
		return listApprovals(a, open)
	})
}

func showApproval(a *invoke.Invocation, ref string, open []*store.Action) error {
	if action, err := a.State.Store.ResolveAction(ref); err == nil && action.Status == store.Unknown {
		return printQueue(a, nil, describeUnknowns(a, []*store.Action{action}, open), true)
	}
	q, err := findQuestion(a, ref)
	if err != nil {
		return err
	}
	return printQueue(a, []question{q}, []unknownJSON{}, true)
}

func listApprovals(a *invoke.Invocation, open []*store.Action) (damaged error) {
	unknowns, err := a.State.Store.Unknowns()
	if err != nil {
		return err
	}
	var questions []question
	for _, action := range open {
		if action.Status != store.Pending || action.Approved() {
			continue
		}
		if q, err := questionOf(a, action); err != nil { // one must not hide the others
			invoke.Complain(err)
			damaged = invoke.Status(invoke.ExitNegative)
		} else {
			questions = append(questions, q)
		}
	}
	if err := printQueue(a, questions, describeUnknowns(a, unknowns, open), false); err != nil {
		return err
	}
	return damaged
}

func findQuestion(a *invoke.Invocation, ref string) (question, error) {
	action, err := a.State.Store.ResolveAction(ref)
	switch {
	case err != nil:
		return question{}, err
	case action.Status == store.Expired:
		return question{}, gate.Refuse(policy.Expired, "action "+action.ID+" has expired: "+action.Message, "")
	case action.Status == store.Unknown:
		return question{}, gate.Refuse(policy.Conflict, "action "+action.ID+" takes no verdict: it was sent, and its outcome is unknown", gate.SettleHint(action.ID))
	case action.Status != store.Pending:
		return question{}, gate.Refuse(policy.Conflict, fmt.Sprintf("action %s does not wait for a reviewer: it is %s", action.ID, action.Status), "see: cordon show "+action.ID)
	}
	return questionOf(a, action)
}

func questionOf(a *invoke.Invocation, action *store.Action) (q question, err error) {
	q.Action = action
	if q.review, err = gate.Review(a.State.Store, action); err != nil {
		return q, err
	}
	standing, err := a.State.Store.Authority(action.Run)
	q.pause = standing.Pause
	return q, err
}

func printQueue(a *invoke.Invocation, questions []question, unknowns []unknownJSON, whole bool) error {
	if a.JSON {
		list := []approvalJSON{}
		for _, q := range questions {
			list = append(list, q.toJSON())
		}
		return invoke.PrintJSON(map[string]any{"approvals": list, "unknown": unknowns})
	} else if len(questions)+len(unknowns) == 0 {
		invoke.Say("nothing waits for a reviewer")
	}
	var cards []string
	for _, q := range questions {
		c := q.card(whole)
		c.row("approve", gate.VerdictHint(q.Action, proof.Approve))
		c.row("deny", gate.VerdictHint(q.Action, proof.Deny))
		if gate.NeedsOwnKey(q.Action, proof.Approve) {
			c.row("key", "a reviewer's own; register one with: cordon reviewer add NAME --key FILE.pub")
		}
		cards = append(cards, c.String())
	}
	for _, u := range unknowns {
		cards = append(cards, u.card(whole).String())
	}
	_, err := os.Stdout.WriteString(strings.Join(cards, "\n"))
	return err
}

// unknownJSON is a write of unknown outcome, as cordon approvals lists it.
type unknownJSON struct {
	actionJSON
	Blocks []string `json:"blocks"` // approved writes that wait for it to be settled
	Settle string   `json:"settle"`

	action *store.Action
}

func describeUnknowns(a *invoke.Invocation, unknowns, open []*store.Action) []unknownJSON {
	blocked, list := store.Blocked(open), []unknownJSON{}
	for _, action := range unknowns {
		u := unknownJSON{actionToJSON(action), append([]string{}, blocked[action.ID]...), gate.SettleHint(action.ID), action}
		if u.Args == nil && action.Question != nil { // a request keeps them only in its review
			if review, err := gate.Review(a.State.Store, action); err != nil {
				invoke.Complain(err) // it can be settled all the same
			} else {
				u.Args = review.Proposal.Args
			}
		}
		list = append(list, u)
	}
	return list
}

func (u unknownJSON) card(whole bool) *card {
	c := new(card)
	if !whole {
		c.seeAll = "cordon approvals " + u.ID
	}
	fmt.Fprintf(c, "action %s: %s\n", u.ID, invoke.Escape(u.Type+" "+u.action.LoggedResource()))
	c.row("status", invoke.Because("unknown", u.Message))
	c.row("by", describeActor(u.action.Actor, u.Run))
	c.row("sent", invoke.LocalTime(u.action.Started))
	c.data("arguments", u.Args)
	c.data("before", u.Before)
	c.data("last read", u.After)
	c.row("cost", invoke.Amounts(u.Charges))
	c.row("blocks", strings.Join(u.Blocks, ", "))
	c.row("settle", "look at the target, then run one of these:")
	c.row("", "cordon settle "+u.ID+" --happened")
	c.row("", "cordon settle "+u.ID+" --did-not-happen")
	return c
}

// describeBlock names the unknown write that was or is in an action's way, if there is one.
func describeBlock(a *store.Action) string {
	if a.BlockedBy == "" {
		return ""
	}
	return "action " + a.BlockedBy + "; see: cordon show " + a.BlockedBy
}
