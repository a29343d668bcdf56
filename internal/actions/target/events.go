package target

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/cordon-run/cordon/internal/secrets/redact"
)

const (
	// usualRetry is the wait before a stream is resumed, unless the server names one. That is at least leastRetry.
	usualRetry = time.Second
	leastRetry = 20 * time.Millisecond
	// maxFailedResumptions is how many times in a row a stream may fail to open again.
	maxFailedResumptions = 3
)

var errStreamEnded = errors.New("the stream ended before the answer")

// A bookmark says where and when a stream of events goes on after its connection has closed.
type bookmark struct {
	id    string // of the last whole event
	retry time.Duration
}

// wait reports whether the time to reconnect came before the end of ctx.
func (b *bookmark) wait(ctx context.Context) bool {
	select {
	case <-time.After(b.retry):
		return true
	case <-ctx.Done():
		return false
	}
}

// after returns r with the header that asks for the events after the bookmark.
func (b *bookmark) after(r request) request {
	if b.id != "" {
		header := http.Header{"Last-Event-Id": {b.id}}
		maps.Copy(header, r.header)
		r.header = header
	}
	return r
}

// readEvents reads a stream until the answer to r, and moves at along.
func (p *httpLink) readEvents(body io.Reader, redactor *redact.Redactor, r request, at *bookmark) (*message, error) {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxAnswer)
	var data []byte
	id := at.id
	for more := true; more; {
		more = lines.Scan()
		if more && len(lines.Bytes()) > 0 {
			field, value, _ := bytes.Cut(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")), []byte(":"))
			value = bytes.TrimPrefix(value, []byte(" "))
			switch string(field) {
			case "data":
				data = append(append(data, value...), '\n')
			case "id":
				id = string(value)
			case "retry":
				if ms, err := strconv.ParseUint(string(value), 10, 31); err == nil {
					at.retry = max(time.Duration(ms)*time.Millisecond, leastRetry)
				}
			}
			if len(data) > maxAnswer {
				return nil, errTooLarge
			}
			continue
		}
		if more { // an event that was cut off must be sent again
			at.id = id
		}
		if m := new(message); json.Unmarshal(redactor.Bytes(data), m) == nil {
			if m.answers(r) {
				return m, nil
			} else if step, ok := m.asProgress(); ok && r.progress != nil {
				r.progress(step.Progress, step.Total, step.Message)
			}
			notice(p, p.target.hear(m))
		}
		data = data[:0]
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, errTooLarge
	}
	return nil, errStreamEnded
}

// follow reads the stream that answers r. If that closes early and its events have ids, follow asks for the rest
// with a GET, which repeats no request. Its error is never *NotSent, since r has arrived.
func (p *httpLink) follow(ctx context.Context, body io.Reader, redactor *redact.Redactor, r request) (*message, error) {
	at := &bookmark{retry: usualRetry}
	m, err := p.readEvents(body, redactor, r, at)
	for failures := 0; errors.Is(err, errStreamEnded) && at.id != "" && !p.session.stateless() && failures < maxFailedResumptions; {
		if !at.wait(ctx) {
			return nil, ctx.Err()
		}
		response, redactor, failure := p.send(ctx, http.MethodGet, at.after(request{header: r.header}), nil)
		if failure != nil {
			failures, err = failures+1, fmt.Errorf("%w, and could not be resumed: %s", errStreamEnded, failure.Error())
			continue
		}
		if isStream(response) {
			failures = 0
			m, err = p.readEvents(response.Body, redactor, r, at)
		} else {
			failures, err = failures+1, fmt.Errorf("%w, and resuming it gave status %d", errStreamEnded, response.StatusCode)
			if response.StatusCode < http.StatusInternalServerError && response.StatusCode != http.StatusConflict { // 409: it has not yet seen the first one close
				failures = maxFailedResumptions
			}
		}
		_ = response.Body.Close()
	}
	return m, err
}
