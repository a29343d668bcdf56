package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/proof"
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

func (a *app) approvalsCommand() *cobra.Command {
	const short = "Show what waits for a reviewer, and the writes whose outcome is unknown"
	return a.atDesk("approvals [ACTION]", short, cobra.MaximumNArgs(1), func(d operator.Desk, args []string) error {
		open, err := d.Store.OpenActions("")
		if err != nil {
			return err
		} else if len(args) == 1 {
			return a.showApproval(args[0], open)
		}
		return a.listApprovals(open)
	})
}

func (a *app) showApproval(ref string, open []*store.Action) error {
	if action, err := a.site.Store.ResolveAction(ref); err == nil && action.Status == store.Unknown {
		return a.printQueue(nil, a.describeUnknowns([]*store.Action{action}, open), true)
	}
	q, err := a.findQuestion(ref)
	if err != nil {
		return err
	}
	return a.printQueue([]question{q}, []unknownJSON{}, true)
}

func (a *app) listApprovals(open []*store.Action) (damaged error) {
	unknowns, err := a.site.Store.Unknowns()
	if err != nil {
		return err
	}
	var questions []question
	for _, action := range open {
		if action.Status != store.Pending || action.Approved() {
			continue
		}
		if q, err := a.questionOf(action); err != nil { // one must not hide the others
			complain(err)
			damaged = status(exitNegative)
		} else {
			questions = append(questions, q)
		}
	}
	if err := a.printQueue(questions, a.describeUnknowns(unknowns, open), false); err != nil {
		return err
	}
	return damaged
}

func (a *app) findQuestion(ref string) (question, error) {
	action, err := a.site.Store.ResolveAction(ref)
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
	return a.questionOf(action)
}

func (a *app) questionOf(action *store.Action) (q question, err error) {
	q.Action = action
	if q.review, err = gate.Review(a.site.Store, action); err != nil {
		return q, err
	}
	standing, err := a.site.Store.Standing(action.Run)
	q.pause = standing.Pause
	return q, err
}

func (a *app) printQueue(questions []question, unknowns []unknownJSON, whole bool) error {
	if a.json {
		list := []approvalJSON{}
		for _, q := range questions {
			list = append(list, q.toJSON())
		}
		return printJSON(map[string]any{"approvals": list, "unknown": unknowns})
	} else if len(questions)+len(unknowns) == 0 {
		say("nothing waits for a reviewer")
	}
	var cards []string
	for _, q := range questions {
		c := q.card(whole)
		c.row("approve", "cordon approve "+q.ID)
		c.row("deny", "cordon deny "+q.ID+" --reason TEXT")
		cards = append(cards, c.String())
	}
	for _, u := range unknowns {
		cards = append(cards, u.card(whole).String())
	}
	_, err := os.Stdout.WriteString(strings.Join(cards, "\n"))
	return err
}
