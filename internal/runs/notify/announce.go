package notify

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/cordon-run/cordon/internal/base/wait"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

const (
	announceEvery = 100 * time.Millisecond
	// senderLease outlasts an attempt and the longest rest after it, so that a living sender keeps its place.
	senderLease = 3 * WebhookTimeout
	longestRest = WebhookTimeout
	giveUpAfter = 24 * time.Hour
)

var errOtherSender = errors.New("another process sends to this webhook")

// A message is what a webhook is sent. It holds no argument, path, state or result.
type message struct {
	Type string    `json:"type"`
	Time time.Time `json:"timestamp"`
	Data struct {
		Action   string    `json:"action"`
		Digest   string    `json:"digest"`
		Type     string    `json:"type"`
		Resource string    `json:"resource"`
		Run      string    `json:"run"`
		Actor    string    `json:"actor"`
		Tenant   string    `json:"tenant"`
		Status   string    `json:"status"`
		Code     string    `json:"code,omitempty"`
		Expires  time.Time `json:"expires_at,omitzero"`
		URL      string    `json:"url,omitempty"`
	} `json:"data"`
}

// An announcer follows the store's feed, so it tells of what any process did, and of what happened while none ran.
type announcer struct {
	Webhook
	state      *statedir.Dir
	name, self string
	outbox     store.Outbox // its Sender is self while this process sends
	saved      time.Time
	busy       *busyError // the last answer, if it was one
}

// Announce tells a webhook of each approval that begins to wait, of each write whose outcome is unknown, and of
// the ends of both, in order and at least once, until stop returns. The first time that a URL is used, it starts from now.
func Announce(s *statedir.Dir, w Webhook) (stop func(), err error) {
	a := &announcer{Webhook: w, state: s, name: proof.Digest([]byte(w.URL.String())), self: store.NewRunID()}
	if err := a.subscribe(); err != nil {
		return nil, fmt.Errorf("the webhook: %w", err)
	}
	return statedir.InBackground(a.follow), nil
}

func (a *announcer) subscribe() error {
	end, err := a.state.Store.FeedEnd()
	if err != nil {
		return err
	}
	return a.state.Store.Atomically(func(tx *store.Tx) error {
		if _, found, err := store.Outboxes.Get(tx, a.name); found || err != nil {
			return err
		}
		return store.Outboxes.Put(tx, a.name, store.Outbox{After: end})
	})
}

func (a *announcer) follow(ctx context.Context) {
	var lastFault string
	for rest := announceEvery; ; {
		err := a.catchUp(ctx)
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, errOtherSender):
			rest = time.Second
		case err == nil:
			rest, lastFault = announceEvery, ""
		default:
			rest = min(2*rest, longestRest)
			if err.Error() != lastFault {
				lastFault = err.Error()
				a.state.Notify(a.title() + " failed, and is tried again: " + lastFault)
			}
		}
		if !wait.For(ctx, rest) {
			if a.outbox.Sender == a.self {
				_ = a.save(0) // or the next sender waits for the lease, and repeats a little
			}
			return
		}
	}
}

// save stores the place that was reached and holds it for lease, unless another process has it.
func (a *announcer) save(lease time.Duration) error {
	var next store.Outbox
	err := a.state.Store.UpdateNoSync(func(tx *store.Tx) error {
		stored, _, err := store.Outboxes.Get(tx, a.name)
		if err != nil {
			return err
		}
		next = stored
		if stored.Sender == a.self && a.outbox.Sender == a.self {
			next = a.outbox
		} else if stored.Sender != a.self && time.Until(stored.Until) > 0 && time.Until(stored.Until) < 2*senderLease { // a clock may have jumped
			return errOtherSender
		}
		next.Sender, next.Until = a.self, time.Now().Add(lease)
		return store.Outboxes.Put(tx, a.name, next)
	})
	if errors.Is(err, errOtherSender) {
		a.outbox.Sender = ""
	} else if err == nil {
		a.outbox, a.saved = next, time.Now()
		a.outbox.Waiting = map[string]bool{}
		maps.Copy(a.outbox.Waiting, next.Waiting)
	}
	return err
}

func (a *announcer) renew() error {
	if a.outbox.Sender == a.self && time.Since(a.saved) < senderLease/4 {
		return nil
	}
	return a.save(senderLease)
}

func (a *announcer) catchUp(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := a.renew(); err != nil {
			return err
		}
		page, err := a.state.Store.Feed(a.outbox.After)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, e := range page {
			told, err := a.tell(ctx, e)
			if err != nil {
				return err
			}
			a.outbox.After = e.Cursor
			if !told {
				continue
			} else if err := a.save(senderLease); err != nil || a.outbox.After != e.Cursor {
				return err
			}
		}
	}
	return nil
}

// concerns saves decoding the events of actions that never needed a person.
func (a *announcer) concerns(raw []byte) bool {
	h := proof.ReadHeader(raw)
	return a.outbox.Waiting[h.Action] || h.Decision == policy.Ask.String() || h.Kind == proof.KindAppeal || h.Outcome == string(store.Unknown)
}

// toldUnknown is the key in Outbox.Waiting which says that an action has been told of as unknown.
// Two processes may each record that: one that took the sender for dead, and the sender itself.
func toldUnknown(action string) string { return action + " unknown" }

func (a *announcer) forget(action string) {
	delete(a.outbox.Waiting, action)
	delete(a.outbox.Waiting, toldUnknown(action))
}

// tell sends the message that an event calls for, if any.
func (a *announcer) tell(ctx context.Context, stored store.FeedEvent) (told bool, err error) {
	var e proof.Event
	if stored.Log == store.SiteLog || !a.concerns(stored.Raw) {
		return false, nil
	} else if err := e.UnmarshalJSON(stored.Raw); err != nil {
		a.state.Notify(fmt.Sprintf("the webhook passes over a damaged event of run %s: %v", stored.Log, err))
		return false, nil
	}
	m := message{Type: "action.ended", Time: e.Time}
	m.Data.Status, m.Data.Code = e.Outcome, e.Code
	switch {
	case e.Kind == proof.KindAppeal, e.Kind == proof.KindAction && e.Decision == policy.Ask.String():
		m.Type, m.Data.Status, m.Data.Code = "approval.waiting", string(store.Pending), ""
	case a.Slack:
		return false, nil
	case e.Kind == proof.KindOutcome && e.Outcome == string(store.Unknown):
		if a.outbox.Waiting[toldUnknown(e.Action)] {
			return false, nil
		}
	case !a.outbox.Waiting[e.Action]:
		return false, nil
	case e.Kind == proof.KindAction && e.Decision == policy.Deny.String():
		m.Data.Status = string(store.Rejected)
	case e.Kind != proof.KindOutcome:
		return false, nil
	}
	action, err := a.state.Store.Action(e.Action)
	if errors.Is(err, store.ErrNoAction) { // past its retention, or never stored, as a sandbox's command is not
		a.forget(e.Action)
		return false, nil
	} else if err != nil {
		return false, err
	}
	if a.Slack && (action.Status != store.Pending || action.Approved()) { // nobody is needed any longer
		return false, nil
	}
	a.describe(&m, action)
	id := fmt.Sprintf("msg_%.16x", sha256.Sum256(stored.Raw)) // not its position, which a restore gives out again
	if err := a.deliver(ctx, id, m); err != nil || a.Slack {
		return err == nil, err
	}
	switch store.Status(m.Data.Status) {
	case store.Pending:
		a.outbox.Waiting[e.Action] = true
	case store.Unknown: // it is told again once it is settled
		a.outbox.Waiting[e.Action], a.outbox.Waiting[toldUnknown(e.Action)] = true, true
	default:
		a.forget(e.Action)
	}
	return true, nil
}

func (a *announcer) describe(m *message, action *store.Action) {
	d := &m.Data
	d.Action, d.Digest, d.Type, d.Resource = action.ID, action.Digest, action.Type, proof.PublicResource(action.Type, action.LoggedResource())
	d.Run, d.Actor, d.Tenant = action.Run, action.Actor.Name, action.Actor.Tenant
	if d.Status == string(store.Pending) {
		d.Expires = action.Expires.UTC()
	}
	if a.Console != "" {
		d.URL = a.Console + "/approvals/" + action.ID
	}
}

func (a *announcer) deliver(ctx context.Context, id string, m message) error {
	if a.busy != nil && time.Now().Before(a.busy.until) {
		return a.busy
	}
	content := any(m)
	if a.Slack {
		content = m.slack()
	}
	body, err := json.Marshal(content)
	if err != nil {
		return err
	}
	switch err := a.post(ctx, id, body); {
	case err == nil:
		a.Tried("delivered")
	case ctx.Err() != nil:
		return err
	case errors.Is(err, errUnwanted), time.Since(m.Time) > giveUpAfter:
		a.Tried("dropped")
		a.state.Notify(fmt.Sprintf("%s's message %s, about action %s, was dropped: %v", a.title(), id, m.Data.Action, err))
	default:
		a.Tried("failed")
		a.busy, _ = errors.AsType[*busyError](err)
		return err
	}
	return nil
}
