package cordon

import (
	"context"
	"net/http"
	"time"
)

// A Delegation narrows a run for a sub-agent. No field can widen it.
type Delegation struct {
	Name     string           `json:"name,omitempty"`
	Contract string           `json:"contract,omitempty"` // YAML text
	Tools    []string         `json:"tools,omitempty"`    // of the parent's; it has only these
	Budgets  map[string]int64 `json:"budgets,omitempty"`  // by unit; they come out of the parent's
	TTL      time.Duration    `json:"-"`
}

// A Child is the client of a delegated run. Closing it ends neither the run nor the server.
type Child struct {
	*Client
	Run     string
	Expires time.Time
}

// Delegate opens a child run. For a sub-agent in another process, pass on its URL and Token.
func (c *Client) Delegate(ctx context.Context, d Delegation) (*Child, error) {
	request := struct {
		Delegation
		TTL string `json:"ttl,omitempty"`
	}{d, lease(d.TTL)}
	var opened struct {
		Run, Token string
		Expires    time.Time `json:"expires_at"`
	}
	if err := c.call(ctx, http.MethodPost, "/v1/delegations", request, &opened); err != nil {
		return nil, err
	}
	return &Child{&Client{url: c.url, token: opened.Token, http: c.http}, opened.Run, opened.Expires}, nil
}
