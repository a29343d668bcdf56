package target

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// maxWatched is how many resources one session with a server subscribes to.
const maxWatched = 1000

// A Watch asks to hear when a resource that was read changes.
type Watch struct {
	Until   context.Context
	Changed func() // it must not block
}

// watches holds the URI of each Watch that has not ended.
type watches struct {
	mu   sync.Mutex
	uris map[*Watch]string
}

func (ws *watches) add(w *Watch, uri string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.uris == nil {
		ws.uris = map[*Watch]string{}
	}
	ws.uris[w] = uri
	context.AfterFunc(w.Until, func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		delete(ws.uris, w)
	})
}

func (ws *watches) all() map[*Watch]string {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return maps.Clone(ws.uris)
}

// tell passes on a server's notice that a resource has changed.
func (ws *watches) tell(params json.RawMessage) {
	var changed struct{ URI string }
	_ = json.Unmarshal(params, &changed) // without a URI it concerns nobody
	for w, uri := range ws.all() {
		if uri == changed.URI {
			w.Changed()
		}
	}
}

func (t *mcpTarget) watch(ctx context.Context, s *session, uri string, w *Watch) error {
	t.watches.add(w, uri)
	return t.subscribe(ctx, s, uri)
}

// subscribe asks for notices of a resource once in a session. They go on until it ends, as others may share it.
func (t *mcpTarget) subscribe(ctx context.Context, s *session, uri string) (err error) {
	s.subscribing.Lock()
	defer s.subscribing.Unlock()
	var offered struct{ Subscribe bool }
	_ = json.Unmarshal(s.capabilities["resources"], &offered)
	switch {
	case !offered.Subscribe || slices.Contains(s.subscribed, uri): // such a server announces no change
		return nil
	case len(s.subscribed) >= maxWatched:
		return fmt.Errorf("%d of its resources are subscribed to, which is the limit", maxWatched)
	case s.stateless():
		wanted := `"notifications":{"resourceSubscriptions":[` + string(quote(uri)) + `]}`
		err = s.listen(ctx, &request{id: t.ids.Add(1), method: "subscriptions/listen", params: s.params([]string{wanted}, nil)})
	default:
		var m *message
		m, err = s.ask(ctx, request{id: t.ids.Add(1), method: "resources/subscribe", params: s.params([]string{`"uri":` + string(quote(uri))}, nil)})
		if err == nil && (m.Error != nil || m.status != 0) { // its text may quote the URI
			err = errors.New("it refused the subscription")
		}
	}
	if err == nil {
		s.subscribed = append(s.subscribed, uri)
	}
	return err
}

// resubscribe carries the watches over to a new session. Each is told, as a change may have been missed.
func (t *mcpTarget) resubscribe(ctx context.Context, s *session) {
	ctx, cancel := context.WithTimeout(ctx, t.spec.Timeout)
	defer cancel()
	for w, uri := range t.watches.all() {
		_ = t.subscribe(ctx, s, uri) // the next read shows what is wrong with it
		w.Changed()
	}
}
