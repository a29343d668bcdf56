package server

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/reviewkey"
	"github.com/cordon-run/cordon/internal/store"
)

// approvals lists what needs a person: a verdict, or a look at the target.
func (x *exchange) approvals() error {
	open, err := x.gateway.Store.OpenActions("")
	if err != nil {
		return err
	}
	open = x.token.Tenants.Actions(open)
	waiting, err := x.questions(open)
	if err != nil {
		return err
	}
	unknown, err := x.unknowns(store.Blocked(open))
	return x.done(object{"approvals": waiting, "unknown": unknown}, err)
}

func (x *exchange) questions(open []*store.Action) ([]object, error) {
	waiting := []object{}
	for _, a := range open {
		if a.Status != store.Pending || a.Question == nil || a.Approved() || !time.Now().Before(a.Expires) {
			continue
		}
		q := a.Question
		review, err := x.gateway.Store.Attachment(q.Review)
		if err != nil {
			return nil, err
		}
		waiting = append(waiting, object{
			"id": a.ID, "digest": a.Digest, "run": a.Run, "type": a.Type, "resource": q.Resource, "actor": a.Actor, "expires_at": a.Expires.UTC(),
			"reviewers": append([]string{}, q.Reviewers...), "needed": q.Count - len(q.Answers), "appeal": q.Appeal,
			"statement": gate.Question(a), "review": json.RawMessage(review),
		})
	}
	return waiting, nil
}

// An unknownWrite is what an operator needs to find out whether a write happened.
type unknownWrite struct {
	ID       string          `json:"id"`
	Digest   string          `json:"digest"`
	Run      string          `json:"run"`
	Type     string          `json:"type"`
	Resource string          `json:"resource"`
	Actor    proof.Actor     `json:"actor"`
	Sent     time.Time       `json:"sent_at"`
	Message  string          `json:"message"`
	Args     json.RawMessage `json:"args,omitempty"`
	Before   json.RawMessage `json:"before,omitempty"`
	After    json.RawMessage `json:"after,omitempty"`
	Blocks   []string        `json:"blocks"`
	Settle   string          `json:"settle"`
}

func (x *exchange) unknowns(blocked map[string][]string) ([]unknownWrite, error) {
	all, err := x.gateway.Store.Unknowns()
	list := []unknownWrite{}
	for _, a := range x.token.Tenants.Actions(all) {
		list = append(list, unknownWrite{
			ID: a.ID, Digest: a.Digest, Run: a.Run, Type: a.Type, Resource: a.LoggedResource(), Actor: a.Actor, Sent: a.Started.UTC(),
			Message: a.Message, Args: a.Args, Before: a.Before, After: a.After,
			Blocks: append([]string{}, blocked[a.ID]...), Settle: "/v1/actions/" + a.ID + "/settle",
		})
	}
	return list, err
}

// answer takes the reviewer from the signature. The token only opens the route.
func (x *exchange) answer() error {
	a, err := reviewkey.TakeVerdict(x.Site, x.body)
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, actionOf(a, false))
}

func (x *exchange) settle() error {
	f := x.form("happened", "reason")
	happened, reason := field[bool](f, "happened", "true or false"), f.text("reason")
	if f.fields["happened"] == nil { // a forgotten field must not release what was spent
		f.fail("happened must be true or false")
	}
	if f.err != nil {
		return f.err
	}
	a, err := x.asOperator().Settle(x.id, happened, reason)
	if err != nil {
		return err
	}
	return x.reply(http.StatusOK, actionOf(a, false))
}
