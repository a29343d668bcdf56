package server

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// An action is what an agent may know of one: never the state that was observed for it.
type action struct {
	ID        string          `json:"id"`
	Digest    string          `json:"digest"`
	Status    store.Status    `json:"status"`
	Tool      string          `json:"tool"`
	Code      string          `json:"code,omitempty"`
	Message   string          `json:"message,omitempty"`
	Fix       string          `json:"fix,omitempty"`
	BlockedBy string          `json:"blocked_by,omitempty"`
	Result    json.RawMessage `json:"result,omitempty"`
	Replayed  bool            `json:"replayed,omitempty"`
	Expires   time.Time       `json:"expires_at,omitzero"`
}

func actionOf(a *store.Action, replayed bool) action {
	return action{a.ID, a.Digest, a.Status, a.Resource, a.Code, a.Message, a.Fix, a.BlockedBy, a.Result, replayed, a.Expires.UTC()}
}

func (x *exchange) show(a *store.Action, replayed bool) error {
	status := http.StatusOK
	if !a.Status.Final() {
		status = http.StatusAccepted
	} else if a.Status == store.Rejected || a.Status == store.Expired {
		status = statusOf(policy.Code(a.Code))
	}
	return x.reply(status, actionOf(a, replayed))
}

func (x *exchange) wait() (time.Duration, error) {
	query := x.r.URL.Query()
	if !query.Has("wait") {
		return 0, nil
	}
	d, err := time.ParseDuration(query.Get("wait"))
	if err != nil || d < 0 {
		return 0, invalid("wait must be a duration, such as 30s")
	}
	return min(d, maxWait), nil
}

// await returns an action once it is final, or as it is after d. If it cannot be read
// again it is returned as it was, as a refusal would say that nothing will happen.
func (s *server) await(ctx context.Context, session *toolcall.Session, a *store.Action, d time.Duration) *store.Action {
	if a.Status.Final() || d <= 0 {
		return a
	}
	end := s.stopping
	if a.Status == store.Pending {
		end = s.parting
	}
	ctx, cancel := until(ctx, end, d)
	defer cancel()
	if later, err := session.Wait(ctx, a.ID); err == nil {
		return later
	}
	return a
}

func (x *exchange) propose() error {
	f := x.form("tool", "args", "idempotency_key", "tenant", "expires_at", "budget")
	r := toolcall.Request{
		Tool: f.name("tool", maxToolName), Args: f.object("args"), Key: f.key(f.fields["idempotency_key"]),
		Tenant: f.text("tenant"), Expires: f.time("expires_at"), Budget: f.amounts("budget"),
	}
	wait, err := x.wait()
	if f.err != nil {
		return f.err
	} else if err != nil {
		return err
	}
	a, replayed, err := x.session.Call(x.r.Context(), r)
	if err != nil {
		return err
	} else if a.Status == store.InFlight { // a repeat gets what the first gets
		wait = maxWait
	}
	return x.show(x.await(x.r.Context(), x.session, a, wait), replayed)
}

func (x *exchange) fetch() error {
	wait, err := x.wait()
	if err != nil {
		return err
	}
	ctx, cancel := until(x.r.Context(), x.stopping, wait)
	defer cancel()
	a, err := x.session.Wait(ctx, x.id)
	if err != nil {
		return err
	}
	return x.show(a, false)
}

func (x *exchange) appeal() error {
	f := x.form("reason")
	reason := f.text("reason")
	if f.err != nil {
		return f.err
	}
	a, err := x.session.Appeal(x.id, reason)
	if err != nil {
		return err
	}
	return x.show(a, false)
}

func (x *exchange) tools() error {
	if err := over(x.session); err != nil {
		return err
	}
	return x.reply(http.StatusOK, object{"tools": x.session.Tools(x.r.Context())})
}
