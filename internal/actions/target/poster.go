package target

import (
	"bufio"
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

// A poster is a link over MCP's streamable HTTP. It resumes no broken stream.
type poster struct {
	web     *web
	session *session
	id      string // the session's, if the server keeps one
	changed func()
	lost    atomic.Bool
}

var errSessionLost = errors.New("its MCP session has ended")

func (p *poster) ended() error {
	if p.lost.Load() {
		return errSessionLost
	}
	return nil
}

func (p *poster) close() { p.lost.Store(true) }

func (p *poster) post(ctx context.Context, r request, body []byte) (*http.Response, *redact.Redactor, error) {
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, p.web.spec.URL, bytes.NewReader(body))
	if err != nil {
		return nil, nil, &NotSent{err}
	}
	out.Header = http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		"Mcp-Protocol-Version": {p.session.version},
	}
	if p.id != "" {
		out.Header.Set("Mcp-Session-Id", p.id)
	}
	if p.session.stateless() {
		out.Header.Set("Mcp-Method", r.method)
	}
	maps.Copy(out.Header, r.header)
	return p.web.send(out, !r.write, r.proceed)
}

func (p *poster) ask(ctx context.Context, r request) (*message, error) {
	// The stream outlives the call for a moment: read to its end, its connection is used again.
	streaming, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	if ctx.Err() != nil {
		hangUp()
	}
	defer context.AfterFunc(ctx, hangUp)()
	response, redactor, err := p.post(streaming, r, r.encode()) //nolint:bodyclose // closed below, once drained
	var m *message
	if err == nil {
		m, err = p.read(response, redactor, r)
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
			go p.cancel(context.WithoutCancel(ctx), r.id)
		}
		return nil, ctx.Err()
	}
	return m, err
}

func (p *poster) cancel(ctx context.Context, id int64) {
	ctx, stop := context.WithTimeout(ctx, 5*time.Second)
	defer stop()
	if response, _, err := p.post(ctx, request{}, cancellation(id)); err == nil {
		_ = response.Body.Close()
	}
}

func (p *poster) read(response *http.Response, redactor *redact.Redactor, r request) (*message, error) {
	status := response.StatusCode
	if status == http.StatusNotFound && p.id != "" {
		p.lost.Store(true)
		return nil, &NotSent{errSessionLost}
	}
	if status == http.StatusOK && strings.HasPrefix(strings.ToLower(response.Header.Get("Content-Type")), "text/event-stream") {
		return p.readEvents(response.Body, redactor, r)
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
		return &message{status: status, Error: m.Error, Result: body}, nil
	} else if err != nil || !m.answers(r) {
		return nil, fmt.Errorf("it gave status %d and no answer to the request", status)
	}
	return m, nil
}

func (m *message) answers(r request) bool {
	return m.Method == "" && string(m.ID) == strconv.FormatInt(r.id, 10)
}

func (p *poster) readEvents(body io.Reader, redactor *redact.Redactor, r request) (*message, error) {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxAnswer)
	var data []byte
	for more := true; more; {
		more = lines.Scan()
		if more && len(lines.Bytes()) > 0 {
			if part, ok := bytes.CutPrefix(lines.Bytes(), []byte("data:")); ok {
				data = append(append(data, part...), '\n')
			}
			if len(data) > maxAnswer {
				return nil, errTooLarge
			}
			continue
		}
		if m := new(message); json.Unmarshal(redactor.Bytes(data), m) == nil {
			if m.answers(r) {
				return m, nil
			}
			p.hear(m, r)
		}
		data = data[:0]
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, errTooLarge
	}
	return nil, errors.New("the stream ended before the answer")
}

// hear takes what a server says while it works, and declines what it asks.
func (p *poster) hear(m *message, r request) {
	switch step, isProgress := m.asProgress(); {
	case isProgress && r.progress != nil:
		r.progress(step.Progress, step.Total, step.Message)
	case m.Method == listChanged:
		p.changed()
	case m.Method != "" && !absent(m.ID):
		outcome := `"error":{"code":-32601,"message":"Cordon does not offer this"}`
		if m.Method == "ping" {
			outcome = `"result":{}`
		}
		ctx, stop := context.WithTimeout(context.Background(), 5*time.Second)
		defer stop()
		if response, _, err := p.post(ctx, request{}, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,%s}`, []byte(m.ID), outcome)); err == nil {
			_ = response.Body.Close()
		}
	}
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
