package target

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// An httpLink is a link over MCP's streamable HTTP.
type httpLink struct {
	target  *mcpTarget
	session *session
	id      string // the session's, if the server keeps one; set during the handshake
	lost    atomic.Bool

	listening     context.Context
	stopListening context.CancelFunc
}

func newHTTPLink(ctx context.Context, t *mcpTarget, s *session) *httpLink {
	p := &httpLink{target: t, session: s}
	p.listening, p.stopListening = context.WithCancel(ctx)
	return p
}

var errSessionLost = errors.New("its MCP session has ended")

func (p *httpLink) ended() error {
	if p.lost.Load() {
		return errSessionLost
	}
	return nil
}

// close tells a server that keeps the session that it is over.
func (p *httpLink) close() {
	p.stopListening()
	wasLost := p.lost.Swap(true)
	if wasLost || p.id == "" {
		return
	}
	ctx, stop := context.WithTimeout(context.Background(), noticeTimeout)
	defer stop()
	if response, _, err := p.send(ctx, http.MethodDelete, request{}, nil); err == nil {
		_ = response.Body.Close()
	}
}

func (p *httpLink) send(ctx context.Context, method string, r request, body []byte) (*http.Response, *redact.Redactor, error) {
	out, err := http.NewRequestWithContext(ctx, method, p.target.spec.URL, bytes.NewReader(body))
	if err != nil {
		return nil, nil, &NotSent{err}
	}
	out.Header = http.Header{"Accept": {"text/event-stream"}}
	if method == http.MethodPost {
		out.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	}
	if p.session.version != "" {
		out.Header.Set("Mcp-Protocol-Version", p.session.version)
	}
	if p.id != "" {
		out.Header.Set("Mcp-Session-Id", p.id)
	}
	if p.session.stateless() {
		out.Header.Set("Mcp-Method", r.method)
	}
	maps.Copy(out.Header, r.header)
	return p.target.web.sendSignedIn(out, !r.write, r.proceed)
}

func (p *httpLink) ask(ctx context.Context, r request) (*message, error) {
	// The stream outlives the call for a moment: read to its end, its connection is used again.
	streaming, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	if ctx.Err() != nil {
		hangUp()
	}
	defer context.AfterFunc(ctx, hangUp)()
	response, redactor, err := p.send(streaming, http.MethodPost, r, r.encode()) //nolint:bodyclose // closed below, once drained
	var m *message
	if err == nil {
		m, err = p.read(streaming, response, redactor, r)
		go func() {
			defer time.AfterFunc(time.Second, hangUp).Stop()
			_, _ = io.CopyN(io.Discard, response.Body, 64<<10)
			_ = response.Body.Close()
			hangUp()
		}()
	} else {
		hangUp()
	}
	if unsent := (*NotSent)(nil); err != nil && ctx.Err() != nil && !errors.As(err, &unsent) {
		if !p.session.stateless() { // where hanging up is not enough
			go notice(p, cancellation(r.id))
		}
		return nil, ctx.Err()
	}
	return m, err
}

func (p *httpLink) tell(ctx context.Context, line []byte) error {
	response, _, err := p.send(ctx, http.MethodPost, request{}, line)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered a notification with status %d", response.StatusCode)
	}
	return nil
}

// listen keeps a stream open, if the server offers one. It waits briefly for the stream
// to start, so that no change is missed, but some servers send nothing before an event.
func (p *httpLink) listen(_ context.Context, subscription *request) error {
	method, r, body := http.MethodGet, request{}, []byte(nil)
	if subscription != nil {
		method, r, body = http.MethodPost, *subscription, subscription.encode()
	}
	starting, started := context.WithTimeout(p.listening, time.Second)
	go func() {
		at := &bookmark{retry: usualRetry}
		for again := false; ; again = true {
			response, redactor, err := p.send(p.listening, method, at.after(r), body)
			started()
			if again && p.id != "" && p.listening.Err() == nil && (err != nil || response.StatusCode == http.StatusNotFound) {
				p.lost.Store(true)
			}
			if err != nil {
				return
			}
			if isStream(response) {
				_, err = p.readEvents(response.Body, redactor, r, at)
			}
			_ = response.Body.Close()
			if err == nil || !at.wait(p.listening) { // there is no stream, or the server has ended the subscription
				return
			}
		}
	}()
	<-starting.Done()
	return nil
}

func isStream(response *http.Response) bool {
	return response.StatusCode == http.StatusOK && strings.HasPrefix(strings.ToLower(response.Header.Get("Content-Type")), "text/event-stream")
}

func (p *httpLink) read(ctx context.Context, response *http.Response, redactor *redact.Redactor, r request) (*message, error) {
	status := response.StatusCode
	if status == http.StatusNotFound && p.id != "" {
		p.lost.Store(true)
		return nil, &NotSent{errSessionLost}
	}
	if r.method == "initialize" {
		p.id = response.Header.Get("Mcp-Session-Id")
	}
	if isStream(response) {
		return p.follow(ctx, response.Body, redactor, r)
	}
	body, err := readAnswer(response.Body)
	if err != nil {
		return nil, err
	}
	body = redactor.Bytes(body)
	m := new(message)
	err = json.Unmarshal(body, m)
	if status/100 != 2 {
		if status == http.StatusBadRequest && p.id != "" && (m.Error == nil || absent(m.ID)) { // as many servers refuse an unknown session
			p.lost.Store(true)
		}
		return &message{status: status, Error: m.Error, Result: body, redirect: redirectOf(response, p.target.web.url, redactor)}, nil
	} else if err != nil || !m.answers(r) {
		return nil, fmt.Errorf("it gave status %d and no answer to the request", status)
	}
	return m, nil
}

func (m *message) answers(r request) bool {
	return m.Method == "" && string(m.ID) == strconv.FormatInt(r.id, 10)
}

// callHeader repeats the tool's name, and the arguments that its schema marks, as revision 2026-07-28 asks.
func callHeader(c Call, input json.RawMessage) http.Header {
	header := http.Header{"Mcp-Name": {headerValue(c.Tool.Upstream)}}
	if bytes.Contains(input, []byte(`"x-mcp-header"`)) {
		mirror(header, input, c.Values)
	}
	return header
}

func mirror(header http.Header, schema json.RawMessage, value any) {
	var s struct {
		Header     string `json:"x-mcp-header"`
		Properties map[string]json.RawMessage
	}
	_ = json.Unmarshal(schema, &s) // a schema may be a boolean
	switch value := value.(type) {
	case nil, []any:
	case map[string]any:
		for name, property := range s.Properties {
			mirror(header, property, value[name])
		}
	default:
		if s.Header != "" {
			header.Set("Mcp-Param-"+s.Header, headerValue(word(value)))
		}
	}
}

func headerValue(s string) string {
	if s != strings.TrimSpace(s) || strings.HasPrefix(s, "=?base64?") || strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "=?base64?" + base64.StdEncoding.EncodeToString([]byte(s)) + "?="
	}
	return s
}
