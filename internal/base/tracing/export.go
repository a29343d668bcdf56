package tracing

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/base/wait"
)

const (
	maxQueued   = 8192
	maxBatch    = 512
	sendEvery   = time.Second
	maxAttempts = 4
	firstRest   = 250 * time.Millisecond
	longestRest = 30 * time.Second
	flushWithin = time.Second
	tellEvery   = time.Minute
)

var active atomic.Pointer[exporter]

type exporter struct {
	*settings
	client  *http.Client
	queue   chan *Span
	dropped atomic.Int64 // since that was last told
	tell    func(string)
	told    time.Time
	fault   error
}

// Export starts to send spans, if the standard variables ask for that. tell hears of spans that were lost.
// stop sends what is left, and waits a second at most. It can be called after an error too.
func Export(tell func(string)) (stop func(), err error) {
	s, err := readSettings()
	if s == nil {
		return func() {}, err
	}
	e := &exporter{settings: s, queue: make(chan *Span, maxQueued), tell: tell, client: &http.Client{
		Timeout:       s.timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: s.tls, IdleConnTimeout: 30 * time.Second},
	}}
	ctx, giveUp := context.WithCancel(context.Background())
	closing, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		e.run(ctx, closing)
	}()
	active.Store(e)
	return func() {
		defer giveUp()
		active.Store(nil)
		whole.Store(nil)
		close(closing)
		defer time.AfterFunc(flushWithin, giveUp).Stop()
		<-ended
		e.client.CloseIdleConnections()
		e.report()
	}, nil
}

func (e *exporter) run(ctx context.Context, closing <-chan struct{}) {
	tick := time.NewTicker(sendEvery)
	defer tick.Stop()
	var batch []*Span
	for last := false; !last || len(e.queue) > 0; {
		select {
		case span := <-e.queue:
			batch = append(batch, span)
			if len(batch) < maxBatch {
				continue
			}
		case <-tick.C:
		case <-closing:
			last = true
		}
		for len(batch) < maxBatch && len(e.queue) > 0 {
			batch = append(batch, <-e.queue)
		}
		e.send(ctx, batch, closing)
		batch = nil
		if !last && time.Since(e.told) > tellEvery {
			e.report()
		}
	}
	e.send(ctx, batch, closing)
}

func (e *exporter) report() {
	n, why := e.dropped.Swap(0), "the collector did not keep up"
	if n == 0 {
		return
	} else if e.fault != nil {
		why = e.fault.Error()
	}
	e.told, e.fault = time.Now(), nil
	e.tell(fmt.Sprintf("%d spans were not exported: %s", n, why))
}

// send tries again after the failures that OTLP calls transient, unless the process is ending.
func (e *exporter) send(ctx context.Context, batch []*Span, closing <-chan struct{}) {
	if len(batch) == 0 {
		return
	}
	body, header := e.encode(batch)
	for attempt, rest := 1, firstRest; ; attempt, rest = attempt+1, 4*rest {
		again, asked, err := e.post(ctx, body, header)
		if err == nil {
			return
		}
		select {
		case <-closing:
			again = false
		default:
		}
		if !again || attempt == maxAttempts || !wait.For(ctx, min(max(rest, asked), longestRest)) {
			e.fault = err
			e.dropped.Add(int64(len(batch)))
			return
		}
	}
}

func (e *exporter) encode(batch []*Span) (body []byte, header http.Header) {
	header = e.header.Clone()
	if e.json {
		header.Set("Content-Type", "application/json")
		body = request(e.resource, batch).json()
	} else {
		header.Set("Content-Type", "application/x-protobuf")
		body = request(e.resource, batch).protobuf()
	}
	if !e.gzip {
		return body, header
	}
	header.Set("Content-Encoding", "gzip")
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(body) // a buffer takes all
	_ = w.Close()
	return packed.Bytes(), header
}

func (e *exporter) post(ctx context.Context, body []byte, header http.Header) (again bool, after time.Duration, err error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return false, 0, errors.New("the collector's URL cannot be used")
	}
	r.Header = header
	response, err := e.client.Do(r)
	if err != nil {
		if ctx.Err() != nil {
			err = errors.New("the collector did not answer in time")
		} else if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err // without the URL
		}
		return true, 0, err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection is kept
	if response.StatusCode/100 == 2 {
		return false, 0, nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	transient := []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}
	return slices.Contains(transient, response.StatusCode), time.Duration(seconds) * time.Second, fmt.Errorf("the collector answered with HTTP status %d", response.StatusCode)
}
