package monitor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/notify"
	"github.com/cordon-run/cordon/internal/store"
)

// A Gateway is a cordon serve, and a monitor's token for it.
type Gateway struct {
	URL    *url.URL
	Token  string
	Client *http.Client
}

// open returns an answer that succeeded, which the caller closes. The error is a
// *gate.Refusal only if asking again would not help.
func (g Gateway) open(ctx context.Context, method, path, query string, body []byte) (*http.Response, error) {
	address := g.URL.JoinPath(path)
	address.RawQuery = query
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+g.Token)
	response, err := g.Client.Do(request)
	if err != nil {
		return nil, notify.WithoutURL(err)
	} else if response.StatusCode == http.StatusOK {
		return response, nil
	}
	defer response.Body.Close()
	var said struct{ Code, Message string }
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&said) != nil || said.Code == "" {
		return nil, fmt.Errorf("the answer, with HTTP status %d, is not that of a Cordon server", response.StatusCode)
	}
	return nil, refusal(said.Code, said.Message)
}

func refusal(code, message string) error {
	switch policy.Code(code) {
	case policy.Unavailable, policy.RateLimited:
		return fmt.Errorf("%s: %s", code, message)
	case policy.Unauthenticated:
		return gate.Refuse(policy.Unauthenticated, message, "the server's operator makes one with: cordon token create NAME --role monitor")
	}
	return gate.Refuse(policy.Code(code), message, "")
}

// end returns the cursor of the latest event.
func (g Gateway) end(ctx context.Context) (store.Cursor, error) {
	response, err := g.open(ctx, http.MethodGet, "v1/events", "follow=true", nil)
	if err != nil {
		return store.Cursor{}, err
	}
	defer response.Body.Close()
	return store.ParseCursor(response.Header.Get("Cordon-Cursor"))
}

// follow visits each event after a cursor, until the stream breaks or visit fails.
func (g Gateway) follow(ctx context.Context, from store.Cursor, visit func(store.Cursor, *event) error) error {
	response, err := g.open(ctx, http.MethodGet, "v1/events", "follow=true&after="+from.String(), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for lines := json.NewDecoder(response.Body); ; {
		var e event
		if err := lines.Decode(&e); err != nil {
			return fmt.Errorf("the stream of events ended: %w", err)
		} else if e.Cursor == "" {
			return refusal(e.Code, e.Message)
		}
		at, err := store.ParseCursor(e.Cursor)
		if err == nil {
			err = visit(at, &e)
		}
		if err != nil {
			return err
		}
	}
}

// carryOut pauses or revokes. Doing either again changes nothing.
func (g Gateway) carryOut(ctx context.Context, s stop) error {
	path, body := "v1/pause", map[string]string{"reason": s.Subject.Reason}
	switch {
	case s.Act == thenRevoke:
		path = "v1/runs/" + url.PathEscape(s.Subject.Run) + "/revoke"
	case s.Subject.Run != "":
		body["run"] = s.Subject.Run
	case s.Subject.Tenant != "":
		body["tenant"] = s.Subject.Tenant
	}
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	response, err := g.open(ctx, http.MethodPost, path, "", text)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
