package cordon

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// A Proposal is a call of one of the contract's tools.
type Proposal struct {
	Tool string `json:"tool"`
	Args any    `json:"args,omitempty"` // anything that encodes as a JSON object
	// Key is required for a write. Proposing again with the same one returns the same action.
	Key string `json:"idempotency_key,omitempty"`
	// Expires is when it may no longer start. The default is in 15 minutes or, if it is put
	// to a reviewer, after the tool's approval.expires.
	Expires time.Time `json:"expires_at,omitzero"`
	// Budget is the most that it may cost, by unit. The contract's budgets hold as well.
	Budget map[string]int64 `json:"budget,omitempty"`
}

// An Action is a proposal that the gate has recorded.
type Action struct {
	ID       string          `json:"id"`
	Digest   string          `json:"digest"`
	Status   Status          `json:"status"`
	Tool     string          `json:"tool"`
	Code     string          `json:"code,omitempty"`
	Message  string          `json:"message,omitempty"`
	Fix      string          `json:"fix,omitempty"`
	Result   json.RawMessage `json:"result,omitempty"`
	Replayed bool            `json:"replayed,omitempty"`
	Expires  time.Time       `json:"expires_at,omitzero"`
	// BlockedBy is the id of the write of unknown outcome for which this one was refused, or waits.
	BlockedBy string `json:"blocked_by,omitempty"`
}

// A Status says what has come of an action.
type Status string

// The statuses of an action.
const (
	StatusPending        Status = "pending" // it waits for a reviewer
	StatusRunning        Status = "running"
	StatusRejected       Status = "rejected"
	StatusExpired        Status = "expired"
	StatusShadowed       Status = "shadowed" // recorded, and not sent
	StatusExecuted       Status = "executed"
	StatusVerified       Status = "verified" // executed, and read back as expected
	StatusFailed         Status = "failed"
	StatusMismatch       Status = "mismatch"
	StatusRolledBack     Status = "rolled_back"
	StatusRollbackFailed Status = "rollback_failed"
	StatusUnknown        Status = "unknown" // it may have taken effect, and gets another status once that is known
)

// Final reports whether there is nothing left to wait for.
func (s Status) Final() bool { return s != StatusPending && s != StatusRunning }

// Succeeded reports whether the target carried the action out, and nothing spoke against the result.
func (s Status) Succeeded() bool { return s == StatusExecuted || s == StatusVerified }

// Tools lists what Propose takes.
func (c *Client) Tools(ctx context.Context) ([]Tool, error) { return c.tools(ctx, "/v1/tools") }

// Propose puts a call to the gate, and does not wait for a reviewer. An action that
// is rejected or fails is no error: read its Status. A request that became no action
// is a *Refusal. After any other error it may have run, and its Key will find it.
func (c *Client) Propose(ctx context.Context, p Proposal) (Action, error) {
	return c.action(ctx, http.MethodPost, "/v1/actions", p)
}

// Wait returns an action once it is final, or an error when ctx ends.
func (c *Client) Wait(ctx context.Context, id string) (Action, error) {
	for {
		// A server that is stopping answers at once, so the questions are spaced.
		pause := time.After(100 * time.Millisecond)
		a, err := c.action(ctx, http.MethodGet, "/v1/actions/"+url.PathEscape(id)+"?wait=30s", nil)
		if err != nil || a.Status.Final() {
			return a, err
		}
		select {
		case <-pause:
		case <-ctx.Done():
			return Action{}, ctx.Err()
		}
	}
}

func (c *Client) action(ctx context.Context, method, path string, in any) (a Action, err error) {
	err = c.call(ctx, method, path, in, &a)
	if r, ok := errors.AsType[*Refusal](err); ok && json.Unmarshal(r.body, &a) == nil && a.ID != "" {
		return a, nil
	} else if err != nil {
		return Action{}, err
	}
	return a, nil
}
