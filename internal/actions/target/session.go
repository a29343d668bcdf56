package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cordon-run/cordon/internal/base/version"
)

const listChanged = "notifications/tools/list_changed"

// A session is a link on which an MCP revision has been agreed.
type session struct {
	link
	library *mcp.ClientSession
	version string
}

// stateless reports whether each request must say what a handshake once did.
func (s *session) stateless() bool { return s.version >= "2026-07-28" }

func (s *session) close() {
	s.link.close()
	_ = s.library.Close()
}

func (t *mcpTarget) open(ctx context.Context) (link, error) {
	if t.web != nil {
		return t.openURL(ctx)
	}
	side := &sideline{inbox: make(chan jsonrpc.Message, 64), changed: func() { t.changes.Add(1) }}
	side.ctx, side.stop = context.WithCancel(ctx)
	p, err := t.startPipe(ctx, side.take)
	if err != nil {
		side.stop()
		return nil, err
	}
	side.pipe = p
	s, err := t.greet(ctx, side)
	if err != nil {
		if why := p.ended(); why != nil {
			err = why
		}
		p.close()
		side.stop()
		if t.revision == "" { // an older server may exit, or say nothing, at the newest greeting
			t.revision = "2025-11-25"
		} else {
			t.revision = ""
		}
		return nil, err
	}
	s.link = p
	return s, nil
}

func (t *mcpTarget) openURL(ctx context.Context) (link, error) {
	if t.web.err != nil {
		return nil, t.web.err
	}
	s, err := t.greet(ctx, &mcp.StreamableClientTransport{
		Endpoint: t.spec.URL, MaxEventSize: maxAnswer,
		HTTPClient: &http.Client{Transport: t.web, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
	})
	if err != nil {
		return nil, err
	}
	p := &poster{web: t.web, session: s, id: s.library.ID(), changed: func() { t.changes.Add(1) }}
	s.link = p
	go func() {
		_ = s.library.Wait()
		p.lost.Store(true)
	}()
	return s, nil
}

// greet returns by its deadline, which the library does not while it opens a stream.
func (t *mcpTarget) greet(ctx context.Context, transport mcp.Transport) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, max(t.spec.Timeout, dialTimeout))
	defer cancel()
	client := mcp.NewClient(&mcp.Implementation{Name: "cordon", Version: version.Name()}, &mcp.ClientOptions{
		Capabilities:           &mcp.ClientCapabilities{},
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { t.changes.Add(1) },
	})
	options := &mcp.ClientSessionOptions{ProtocolVersion: t.revision}
	made, failed := make(chan *mcp.ClientSession), make(chan error, 1)
	go func() {
		library, err := client.Connect(ctx, transport, options)
		if err != nil {
			failed <- err
			return
		}
		select {
		case made <- library:
		case <-ctx.Done():
			_ = library.Close()
		}
	}()
	select {
	case library := <-made:
		return &session{library: library, version: library.InitializeResult().ProtocolVersion}, nil
	case err := <-failed:
		return nil, fmt.Errorf("open an MCP session: %w", err)
	case <-ctx.Done():
		return nil, fmt.Errorf("open an MCP session: %w", ctx.Err())
	}
}

// A sideline is the library's share of a pipe.
type sideline struct {
	pipe    *pipe
	inbox   chan jsonrpc.Message
	changed func()
	ctx     context.Context
	stop    context.CancelFunc
}

func (s *sideline) take(m *message, line []byte) {
	if m.Method == listChanged { // here, so that it counts before any answer that follows it
		s.changed()
	} else if decoded, err := jsonrpc.DecodeMessage(line); err == nil && len(m.ID) > 0 {
		select {
		case s.inbox <- decoded:
		case <-s.ctx.Done():
		}
	}
}

func (s *sideline) Connect(context.Context) (mcp.Connection, error) { return s, nil }
func (s *sideline) SessionID() string                               { return "" }

func (s *sideline) Read(context.Context) (jsonrpc.Message, error) {
	select {
	case m := <-s.inbox:
		return m, nil
	case <-s.pipe.gone:
	case <-s.ctx.Done():
	}
	return nil, io.EOF
}

func (s *sideline) Write(ctx context.Context, m jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(m)
	if err != nil {
		return errors.New("a message cannot be encoded")
	}
	return s.pipe.send(ctx, append(line, '\n'), nil)
}

func (s *sideline) Close() error {
	s.stop()
	return nil
}
