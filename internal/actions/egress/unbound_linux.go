package egress

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/secrets/redact"
)

// This file keeps the value of a held secret, should a workload have come by
// it, from the hosts that the secret is not bound to.

const (
	// leastWithheld is the shortest start of a value that waits for what follows it. A
	// shorter one is too often just the end of a message whose sender waits for an answer.
	leastWithheld = 6
	// maxReadFirst is the longest body that is searched before any of its request leaves.
	maxReadFirst = 64 << 10
)

func notBound(name string, e policy.Endpoint) policy.Decision {
	return policy.Denying(policy.SecretNotBound,
		fmt.Sprintf("the value of the secret %s was about to go to %s, which it is not bound to", name, e),
		fmt.Sprintf("add %q under secrets.%s.hosts, if it is meant to go there", e.Spec(), name))
}

// A foundError says which secret's value ended a stream.
type foundError struct{ name string }

func (e foundError) Error() string { return "it carries the value of the secret " + e.name }

// A watchedReader fails with a foundError in place of the piece that completes a value.
type watchedReader struct {
	from     io.Reader
	watch    *redact.Watch
	buffer   []byte // read, and not yet given out
	released int    // how much of that may be
	err      error
}

func (r *watchedReader) Read(b []byte) (int, error) {
	for r.released == 0 && r.err == nil && len(b) > 0 {
		n, err := r.from.Read(b)
		name, begun := r.watch.Next(b[:n])
		if name != "" {
			r.err = foundError{name}
			break
		}
		r.err = err
		if begun < leastWithheld || errors.Is(err, io.EOF) {
			begun = 0
		}
		if begun == 0 && len(r.buffer) == 0 { // as nearly always: nothing is copied
			return n, err
		}
		r.buffer = append(r.buffer, b[:n]...)
		r.released = max(len(r.buffer)-begun, 0)
	}
	if r.released == 0 {
		return 0, r.err
	}
	n := copy(b, r.buffer[:r.released])
	r.buffer, r.released = r.buffer[n:], r.released-n
	return n, nil
}

// judgeHead searches all of a request that comes before its body.
func (x *exchange) judgeHead() (name string) {
	for _, text := range [...]string{x.in.Method, x.in.Host, x.in.RequestURI} {
		if name := x.unbound.Holds(text); name != "" {
			return name
		}
	}
	return foundInHeader(x.unbound, x.in.Header)
}

func foundInHeader(r *redact.Redactor, header http.Header) string {
	for key, values := range header {
		if name := r.Holds(key + ": " + strings.Join(values, ", ")); name != "" {
			return name
		}
	}
	return ""
}

// A watchedBody is a request's body that fails with a refusal at a value, or at trailers that have one.
type watchedBody struct {
	watchedReader
	io.Closer
	x *exchange
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.watchedReader.Read(p)
	found, _ := errors.AsType[foundError](err)
	if errors.Is(err, io.EOF) {
		found.name = foundInHeader(b.x.unbound, b.x.in.Trailer)
	}
	if found.name == "" {
		return n, err
	}
	d := notBound(found.name, b.x.endpoint)
	b.x.cutShort(d)
	return 0, refusal{d}
}

// watchBody has everything that reads the body find the values in it.
func (x *exchange) watchBody() {
	x.requestBody = x.in.Body
	if x.unbound != nil && x.in.ContentLength != 0 {
		x.requestBody = &watchedBody{watchedReader{from: x.in.Body, watch: x.unbound.Watch()}, x.in.Body, x}
	}
}

// readShortBody lets the usual request be refused whole. Any other is searched as it streams.
func (x *exchange) readShortBody() error {
	size := x.in.ContentLength
	if x.unbound == nil || x.asked || size <= 0 || size > maxReadFirst || len(x.in.Header["Expect"]) > 0 {
		return nil
	}
	body := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err := body.ReadFrom(x.requestBody)
	x.requestBody = io.NopCloser(body)
	return err
}

// cutShort records the refusal of what a request goes on to carry, once the gate has let its start pass.
func (x *exchange) cutShort(d policy.Decision) {
	if x.sending.Load() && x.cut.CompareAndSwap(nil, &d) {
		x.proxy.gate.Reject(x.proxy.ended, gate.TypeRequest, gate.Action{By: gate.Agent(), Resource: x.resource()}, d)
	}
}

// sendOut passes on what the client says in a tunnel, beginning with its opening.
// Unless that is TLS, it is searched, whatever its protocol.
func (s *stream) sendOut() error {
	var first []byte
	if s.opening != nil {
		first = s.opening.data
	}
	unbound := s.proxy.secrets.Unbound(s.endpoint)
	if unbound == nil || s.opening != nil && s.opening.isTLS {
		if _, err := s.server.Write(first); err != nil {
			return err
		}
		return pump(s.server, s.client)
	}
	err := copyPlainly(s.server, &watchedReader{from: io.MultiReader(bytes.NewReader(first), s.client), watch: unbound.Watch()})
	if found, ok := errors.AsType[foundError](err); ok {
		s.proxy.recordRefusal(s.endpoint, s.detail, notBound(found.name, s.endpoint))
	}
	return err
}
