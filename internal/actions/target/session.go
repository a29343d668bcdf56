package target

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/base/version"
)

const (
	// statelessRevision is the revision of MCP that has no handshake.
	statelessRevision = "2026-07-28"
	// noticeTimeout bounds the sending of a message that has no answer.
	noticeTimeout = 5 * time.Second
)

// handshakeRevisions are the earlier revisions, newest first.
var handshakeRevisions = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

// An mcpLink is a link with what a session needs beyond requests.
type mcpLink interface {
	link
	// tell sends a message that has no answer.
	tell(ctx context.Context, line []byte) error
	// listen starts to receive what the server says unasked. r subscribes to that; it is nil after a handshake.
	listen(ctx context.Context, r *request) error
}

// A session is a link on which an MCP revision has been agreed.
type session struct {
	mcpLink
	version      string
	capabilities map[string]json.RawMessage // the server's

	subscribing sync.Mutex
	subscribed  []string // URIs
}

// stateless reports whether each request must say what a handshake once did.
func (s *session) stateless() bool { return s.version >= statelessRevision }

func (t *mcpTarget) open(ctx context.Context) (link, error) {
	s := new(session)
	if t.web == nil {
		p, err := t.startPipe(ctx, t.hear)
		if err != nil {
			return nil, err
		}
		s.mcpLink = p
	} else if t.web.err != nil {
		return nil, t.web.err
	} else {
		s.mcpLink = newHTTPLink(ctx, t, s)
	}
	err := t.greet(ctx, s)
	if err == nil {
		t.resubscribe(ctx, s)
		return s, nil
	}
	err = fmt.Errorf("open an MCP session: %w", err)
	if p, isPipe := s.mcpLink.(*pipe); isPipe {
		err = p.abandon(err)
		t.skipDiscovery = !t.skipDiscovery // an older server may exit, or say nothing, at the newest greeting
	}
	s.close()
	return nil, err
}

// greet agrees on the stateless revision if the server offers it, and otherwise on one with a handshake.
func (t *mcpTarget) greet(ctx context.Context, s *session) error {
	ctx, cancel := context.WithTimeout(ctx, max(t.spec.Timeout, dialTimeout))
	defer cancel()
	var server struct {
		SupportedVersions []string
		ProtocolVersion   string
		Capabilities      map[string]json.RawMessage
	}
	ask := func(method string, members ...string) error {
		raw, err := result(ctx, s, request{id: t.ids.Add(1), method: method, params: s.params(members, nil)})
		if err != nil {
			return err
		}
		err = json.Unmarshal(raw, &server)
		s.capabilities = server.Capabilities
		return err
	}
	s.version = statelessRevision
	if !t.skipDiscovery && ask("server/discover") == nil && slices.Contains(server.SupportedVersions, s.version) {
		wanted := s.announcedLists()
		if len(wanted) == 0 {
			return nil
		}
		return s.listen(ctx, &request{id: t.ids.Add(1), method: "subscriptions/listen", params: s.params([]string{`"notifications":{` + strings.Join(wanted, ",") + `}`}, nil)})
	}
	s.version = ""
	err := ask("initialize", fmt.Sprintf(`"protocolVersion":%q,"capabilities":{},"clientInfo":{"name":"cordon","version":%s}`, handshakeRevisions[0], quote(version.Name())))
	if err != nil {
		return err
	}
	if server.ProtocolVersion != statelessRevision && !slices.Contains(handshakeRevisions, server.ProtocolVersion) {
		return fmt.Errorf("unsupported protocol version: %.40q", server.ProtocolVersion)
	}
	s.version = server.ProtocolVersion
	if err := s.tell(ctx, []byte(`{"jsonrpc":"2.0","method":"notifications/initialized","params":{}}`+"\n")); err != nil {
		return err
	}
	return s.listen(ctx, nil)
}

// announcedLists returns the members of a subscription to each list whose changes the server announces.
func (s *session) announcedLists() (members []string) {
	for _, list := range []string{"tools", "prompts", "resources"} {
		var offered struct{ ListChanged bool }
		if json.Unmarshal(s.capabilities[list], &offered) == nil && offered.ListChanged {
			members = append(members, `"`+list+`ListChanged":true`)
		}
	}
	return members
}

// hear takes a message that answers no request. If the server asks something, it
// returns the reply, which declines all but a ping.
func (t *mcpTarget) hear(m *message) (reply []byte) {
	switch m.Method {
	case "notifications/tools/list_changed":
		t.changes.Add(1)
	case "notifications/prompts/list_changed":
		t.prompts.changes.Add(1)
	case "notifications/resources/list_changed":
		t.resources.changes.Add(1)
	case "notifications/resources/updated":
		t.watches.tell(m.Params)
	}
	if m.Method == "" || absent(m.ID) {
		return nil
	}
	outcome := `"error":{"code":-32601,"message":"Cordon does not offer this"}`
	if m.Method == "ping" {
		outcome = `"result":{}`
	}
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,%s}`+"\n", []byte(m.ID), outcome)
}

// notice sends a message that has no answer, if line is one. Whether it arrives is the server's concern.
func notice(l mcpLink, line []byte) {
	if line == nil {
		return
	}
	ctx, stop := context.WithTimeout(context.Background(), noticeTimeout)
	defer stop()
	_ = l.tell(ctx, line)
}
