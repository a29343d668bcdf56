package cordon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"time"
)

// Self names the token's own run to Events.
const Self = "self"

// An Event is what an agent may know of one entry of a run's log.
type Event struct {
	Seq      int64           `json:"seq"` // from 1
	Time     time.Time       `json:"time"`
	Kind     string          `json:"kind"`
	Action   string          `json:"action,omitempty"`
	Type     string          `json:"type,omitempty"`
	Resource string          `json:"resource,omitempty"`
	Decision string          `json:"decision,omitempty"`
	Code     string          `json:"code,omitempty"`
	Outcome  string          `json:"outcome,omitempty"`
	Message  string          `json:"message,omitempty"`
	Fix      string          `json:"fix,omitempty"`
	Detail   json.RawMessage `json:"detail,omitempty"`
}

// Events returns a run's events with Seq from from to to, both included. Zero leaves
// that end open. The run is Self or a descendant, such as a sandbox's. The events of
// a call can be read a moment after its answer.
func (c *Client) Events(ctx context.Context, run string, from, to int64) ([]Event, error) {
	if from < 0 || to < 0 {
		return nil, errors.New("events are numbered from 1")
	}
	var all []Event
	// The server cuts an answer by count and by size, so only an empty one shows the end.
	for from, to = max(from, 1), cmp.Or(to, math.MaxInt64); from <= to; {
		page, err := c.eventPage(ctx, run, from, to)
		if err != nil {
			return nil, err
		} else if len(page) == 0 {
			break
		}
		all, from = append(all, page...), from+int64(len(page))
	}
	return all, nil
}

func (c *Client) eventPage(ctx context.Context, run string, from, to int64) (page []Event, _ error) {
	body, err := c.open(ctx, http.MethodGet, fmt.Sprintf("/v1/runs/%s/events?from=%d&to=%d", url.PathEscape(run), from, to), nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	for decoder, next := json.NewDecoder(body), from; ; next++ {
		var e Event
		switch err := decoder.Decode(&e); {
		case errors.Is(err, io.EOF):
			return page, nil
		case err != nil:
			return nil, fmt.Errorf("read event %d: %w", next, err)
		case e.Seq != next:
			return nil, fmt.Errorf("event %d came in place of event %d", e.Seq, next)
		}
		page = append(page, e)
	}
}
