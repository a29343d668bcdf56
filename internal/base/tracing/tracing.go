// Package tracing sends spans to an OpenTelemetry collector over OTLP/HTTP, and carries W3C trace context.
//
// It stands in for OpenTelemetry's SDK, whose packages and gRPC's would be set up at each start of the program.
// Until Export is called every span is nil, and costs nothing. Its callers must give a span nothing that an agent chose.
package tracing

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// Header is the name of the trace context, in HTTP and in MCP's _meta.
const Header = "traceparent"

// A Kind is a span's kind, as OTLP numbers it.
type Kind int

// The kinds.
const (
	Internal Kind = 1
	Server   Kind = 2
)

// A position is a span's place in a trace. The zero value is none.
type position struct {
	trace   [16]byte
	span    [8]byte
	sampled bool
}

type positionKey struct{}

// parse reads a traceparent, and gives no position for one that is not valid.
func parse(text string) (p position) {
	const size = len("00-") + 32 + len("-") + 16 + len("-00")
	if len(text) > size && text[size] == '-' && !strings.HasPrefix(text, "00") { // later versions may add fields
		text = text[:size]
	}
	if len(text) != size || text[2] != '-' || text[35] != '-' || text[52] != '-' || text != strings.ToLower(text) {
		return p
	}
	raw, err := hex.DecodeString(text[:2] + text[3:35] + text[36:52] + text[53:])
	if err != nil || raw[0] == 0xff || [16]byte(raw[1:]) == p.trace || [8]byte(raw[17:]) == p.span {
		return p
	}
	return position{[16]byte(raw[1:]), [8]byte(raw[17:]), raw[25]&1 == 1}
}

// Join has the spans under ctx belong to the trace that traceparent names, if that is valid.
func Join(ctx context.Context, traceparent string) context.Context {
	if traceparent == "" || active.Load() == nil {
		return ctx
	} else if p := parse(traceparent); p != (position{}) {
		return context.WithValue(ctx, positionKey{}, p)
	}
	return ctx
}

// Parent returns the traceparent to pass on from ctx, or "" if there is none.
func Parent(ctx context.Context) string {
	if active.Load() == nil {
		return ""
	}
	p, found := ctx.Value(positionKey{}).(position)
	if !found {
		return ""
	} else if p.sampled {
		return fmt.Sprintf("00-%x-%x-01", p.trace, p.span)
	}
	return fmt.Sprintf("00-%x-%x-00", p.trace, p.span)
}

// Pass gives a request's headers the traceparent from ctx, if there is one.
func Pass(ctx context.Context, h http.Header) {
	if parent := Parent(ctx); parent != "" {
		h.Set(Header, parent)
	}
}

// A Span is one piece of work, for one goroutine. A nil one records nothing.
type Span struct {
	position
	to         *exporter
	parent     [8]byte
	name       string
	kind       Kind
	start, end time.Time
	attributes []attribute
	failed     bool
}

// An attribute has text, or else a number.
type attribute struct {
	key, text string
	number    int
}

// whole is the span of the command, to which belongs what has no other parent.
var whole atomic.Pointer[position]

// Start begins a span under the one in ctx. The span is nil if it is not sampled.
func Start(ctx context.Context, kind Kind) (context.Context, *Span) {
	e := active.Load()
	if e == nil {
		return ctx, nil
	}
	parent, _ := ctx.Value(positionKey{}).(position)
	if command := whole.Load(); parent == (position{}) && command != nil {
		parent = *command
	}
	own := parent
	if parent == (position{}) {
		rand.Read(own.trace[:])
	}
	rand.Read(own.span[:])
	own.sampled = e.sampler.takes(parent, own.trace)
	ctx = context.WithValue(ctx, positionKey{}, own)
	if !own.sampled {
		return ctx, nil
	}
	return ctx, &Span{position: own, to: e, parent: parent.span, kind: kind, start: time.Now()}
}

// StartCommand begins the span of a process that is one run.
func StartCommand(traceparent string) *Span {
	ctx, span := Start(Join(context.Background(), traceparent), Internal)
	if p, found := ctx.Value(positionKey{}).(position); found {
		whole.Store(&p)
	}
	return span
}

// Set adds an attribute, unless its value is empty.
func (s *Span) Set(key, value string) {
	if s != nil && value != "" {
		s.attributes = append(s.attributes, attribute{key: key, text: bounded(value)})
	}
}

// SetNumber adds an attribute.
func (s *Span) SetNumber(key string, value int) {
	if s != nil {
		s.attributes = append(s.attributes, attribute{key: key, number: value})
	}
}

// bounded returns valid UTF-8, for lack of which a collector would refuse the whole batch.
func bounded(text string) string {
	const most = 256
	return strings.ToValidUTF8(text[:min(len(text), most)], "?")
}

// End names the span and queues it. It never waits: a span that finds the queue full is dropped.
func (s *Span) End(name string, failed bool) {
	if s == nil {
		return
	}
	s.name, s.failed, s.end = bounded(name), failed, time.Now()
	select {
	case s.to.queue <- s:
	default:
		s.to.dropped.Add(1)
	}
}
