package server

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// maxSubscriptions is how many resources one client may follow.
const maxSubscriptions = 100

// subscriptions are the resources that one client follows.
type subscriptions struct {
	wake chan struct{} // holds a token while changed may have something

	mu      sync.Mutex
	stops   map[string]context.CancelFunc // by URI
	changed map[string]bool               // and not yet told, so a slow client hears of each once
}

func newSubscriptions() *subscriptions {
	return &subscriptions{wake: make(chan struct{}, 1), stops: map[string]context.CancelFunc{}, changed: map[string]bool{}}
}

// add starts to follow a URI, in place of any earlier subscription to it.
func (s *subscriptions) add(uri string) (*target.Watch, error) {
	s.remove(uri)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stops == nil || len(s.stops) >= maxSubscriptions {
		return nil, invalid("a client may subscribe to at most %d resources, while it is connected", maxSubscriptions)
	}
	until, stop := context.WithCancel(context.Background())
	s.stops[uri] = stop
	return &target.Watch{Until: until, Changed: func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if until.Err() != nil {
			return
		}
		s.changed[uri] = true
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}}, nil
}

func (s *subscriptions) remove(uri string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stop := s.stops[uri]; stop != nil {
		stop()
	}
	delete(s.stops, uri)
	delete(s.changed, uri)
}

func (s *subscriptions) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stop := range s.stops {
		stop()
	}
	s.stops = nil
}

func (s *subscriptions) takeChanged() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.changed)
	return slices.Sorted(maps.Keys(s.changed))
}

// follow subscribes to a resource by reading it, so that the gate decides and the log shows it.
// With no subscriptions, the client has no stream on which to hear of a change, and it is only that read.
func (m *message) follow(ctx context.Context, s *subscriptions, uri string) (err error) {
	r := m.session.ResourceRequest(uri)
	if s != nil {
		if r.Watch, err = s.add(uri); err != nil {
			return err
		}
	}
	if _, err = m.readContent(ctx, r, uri); err != nil && s != nil {
		s.remove(uri)
	}
	return err
}

// subscribe answers resources/subscribe and resources/unsubscribe.
func (m *message) subscribe(ctx context.Context) (object, error) {
	uri, err := m.uri()
	switch {
	case err != nil:
	case m.method == "resources/subscribe":
		err = m.follow(ctx, m.subscriptions, uri)
	case m.subscriptions != nil:
		m.subscriptions.remove(uri)
	}
	return object{}, err
}

// listen tells a sessionless client each time that another contract is loaded, or a resource that it names changes.
func (m *message) listen(ctx context.Context) (object, error) {
	wanted, ok := m.params["notifications"].(object)
	if !ok || m.notify == nil {
		return nil, invalid("listening needs notifications, and a client that accepts text/event-stream")
	} else if err := over(m.session); err != nil {
		return nil, err
	}
	meta, granted := object{metaSubscriptionID: m.id}, object{}
	c, changed := m.session.Contract()
	lists := slices.DeleteFunc(listsOf(c), func(list string) bool { return wanted[list+"ListChanged"] != true })
	for _, list := range lists {
		granted[list+"ListChanged"] = true
	}
	uris, _ := wanted["resourceSubscriptions"].([]any)
	if len(uris) > maxSubscriptions {
		return nil, invalid("a client may subscribe to at most %d resources", maxSubscriptions)
	}
	s := newSubscriptions()
	defer s.close()
	var followed []string
	for _, item := range uris {
		uri, _ := item.(string)
		if err := m.follow(ctx, s, uri); err == nil { // the acknowledgement leaves out what was refused
			followed = append(followed, uri)
			granted["resourceSubscriptions"] = followed
		}
	}
	m.notify("notifications/subscriptions/acknowledged", object{"_meta": meta, "notifications": granted})
	if len(granted) > 0 {
		m.announce(ctx, changed, lists, s, object{"_meta": meta})
	}
	return object{"_meta": meta}, nil
}

// listsOf names the capabilities that a contract gives use to.
func listsOf(c *contract.Contract) []string {
	lists := []string{"tools"}
	for _, t := range c.Content {
		section, _ := contract.SplitName(t.Name)
		lists = contract.AddNew(lists, section)
	}
	return lists
}

// announce sends notifications, each with params, until ctx ends or the server stops.
func (m *message) announce(ctx context.Context, changed <-chan struct{}, lists []string, s *subscriptions, params object) {
	for {
		select {
		case <-changed:
			_, changed = m.gateway.Contract()
			for _, list := range lists {
				m.notify("notifications/"+list+"/list_changed", params)
			}
		case <-s.wake:
			for _, uri := range s.takeChanged() {
				if m.session.MayRead(uri) {
					m.notify("notifications/resources/updated", contract.Overlaid(params, object{"uri": uri}))
				}
			}
		case <-ctx.Done():
			return
		case <-m.parting.Done():
			return
		}
	}
}
