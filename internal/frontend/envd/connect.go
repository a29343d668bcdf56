package envd

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

// This file is the Connect protocol with its JSON codec. The library for it would add protobuf's tables to every start.
// A unary call is a JSON body each way. A stream is envelopes: a byte of flags, a length of four bytes, and JSON.
const (
	unaryType    = "application/json"
	streamType   = "application/connect+json"
	envelopeHead = 5
	endOfStream  = 2 // the flag of the last envelope, which holds the error if there is one

	processService    = "/process.Process/"
	filesystemService = "/filesystem.Filesystem/"

	longestSilence = 30 * time.Second
)

// A method reads its request and answers it, unless it returns an error.
type method struct {
	mediaType string
	serve     func(*exchange) error
}

type empty struct{}

func (x *exchange) serveRPC() {
	if err := x.dispatch(); err != nil {
		x.fail(err)
	}
}

func (x *exchange) dispatch() error {
	var m method
	if name, ok := strings.CutPrefix(x.r.URL.Path, processService); ok {
		m = processMethod(name)
	} else {
		m = filesystemMethod(strings.TrimPrefix(name, filesystemService))
	}
	switch encoding := x.r.Header.Get("Content-Encoding"); {
	case m.serve == nil:
		return fromStatus(http.StatusNotImplemented, fmt.Sprintf("there is no method %.100q", x.r.URL.Path))
	case x.r.Method != http.MethodPost:
		x.w.Header().Set("Allow", http.MethodPost)
		return fromStatus(http.StatusMethodNotAllowed, "a method is called with POST")
	case x.mediaType() != m.mediaType || encoding != "" && encoding != "identity":
		return fromStatus(http.StatusUnsupportedMediaType, "this method takes "+m.mediaType+", without compression")
	}
	if _, err := x.timeout(); err != nil {
		return err
	} else if err := x.checkUser(); err != nil {
		return err
	}
	return m.serve(x)
}

func (x *exchange) mediaType() string {
	name, _, _ := mime.ParseMediaType(x.r.Header.Get("Content-Type"))
	return name
}

// timeout returns how long the client allows the call, or zero.
func (x *exchange) timeout() (time.Duration, error) {
	text := x.r.Header.Get("Connect-Timeout-Ms")
	ms, err := strconv.ParseUint(text, 10, 40)
	if err != nil && text != "" {
		return 0, invalid("Connect-Timeout-Ms must be a number of milliseconds")
	}
	return time.Duration(ms) * time.Millisecond, nil
}

// timed serves a request, and ends its ops at the client's time-out.
func (x *exchange) timed(serve func() error) error {
	if timeout, _ := x.timeout(); timeout > 0 {
		ctx, cancel := context.WithTimeout(x.ctx, timeout)
		defer cancel()
		x.ctx = ctx
	}
	return serve()
}

func unary[Request any](serve func(*exchange, Request) (any, error)) method {
	return method{unaryType, func(x *exchange) error {
		var request Request
		if err := decode(x, x.r.ContentLength, &request); err != nil {
			return err
		}
		return x.timed(func() error {
			answer, err := serve(x, request)
			if err == nil {
				x.reply(http.StatusOK, answer)
			}
			return err
		})
	}}
}

// serverStream is a method that takes one message and sends many.
func serverStream[Request any](serve func(*exchange, Request) error) method {
	return method{streamType, func(x *exchange) error {
		var request Request
		if err := x.receive(&request); errors.Is(err, io.EOF) {
			return invalid("the request has no message")
		} else if err != nil {
			return err
		} else if err := x.receive(new(empty)); !errors.Is(err, io.EOF) { // only then does the server notice a client that leaves
			return invalid("this method takes one message")
		} else if err := serve(x, request); err != nil {
			return err
		}
		return x.sendEnvelope(endOfStream, empty{})
	}}
}

// decode reads a message, whose size is negative if it is unknown.
func decode(from io.Reader, size int64, into any) error {
	var body []byte
	var err error
	if size <= maxRequest {
		body, err = io.ReadAll(io.LimitReader(from, maxRequest+1))
	}
	switch {
	case size > maxRequest || len(body) > maxRequest:
		return invalid("the message is over the limit of %d MiB", maxRequest>>20)
	case err != nil || int64(len(body)) < size:
		return invalid("the message did not arrive whole")
	}
	if err := json.Unmarshal(body, into); err != nil {
		return invalid("the message is not what this method takes: %.200s", err)
	}
	return nil
}

// receive reads the next envelope. After the last, its error is io.EOF.
func (x *exchange) receive(into any) error {
	var head [envelopeHead]byte
	if _, err := io.ReadFull(x, head[:]); errors.Is(err, io.EOF) {
		return io.EOF
	} else if err != nil {
		return invalid("the message did not arrive whole")
	} else if head[0] != 0 {
		return invalid("a message must have no flags, and no compression")
	}
	size := int64(binary.BigEndian.Uint32(head[1:]))
	return decode(io.LimitReader(x, size), size, into)
}

func (x *exchange) send(message any) error { return x.sendEnvelope(0, message) }

func (x *exchange) sendEnvelope(flags byte, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return errNonsense
	}
	x.sending.Lock()
	defer x.sending.Unlock()
	x.w.Header().Set("Content-Type", streamType)
	_, _ = x.Write(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(body)))) // the next write has the same error
	if _, err = x.Write(body); err == nil && flags != endOfStream {
		err = x.control.Flush()
	}
	if err != nil {
		return &problem{499, "canceled", "the client takes no more"}
	}
	return nil
}

// relay sends a message for each event of an op. From the first on it also sends ping, so that no proxy takes the stream for dead.
func (x *exchange) relay(op guest.Op, ping any, translate func(ops.Event) (any, error)) error {
	every := longestSilence
	if seconds, err := strconv.ParseUint(x.r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		every = min(every, time.Duration(seconds)*time.Second)
	}
	var pinging sync.WaitGroup
	defer pinging.Wait()
	done := make(chan struct{})
	defer close(done)
	begin := sync.OnceFunc(func() { pinging.Go(func() { x.keepAlive(ping, every, done) }) })
	return x.follow(op, func(e ops.Event) error {
		message, err := translate(e)
		if err != nil {
			return err
		}
		defer begin()
		return x.send(message)
	})
}

func (x *exchange) keepAlive(ping any, every time.Duration, done <-chan struct{}) {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
			_ = x.send(ping) // a client that has gone ends the request
		}
	}
}

// list answers with one item, under the given name, for each event of an op.
func (x *exchange) list(op guest.Op, name string, translate func(ops.Event) (any, error)) (any, error) {
	items := []byte{'['}
	err := x.follow(op, func(e ops.Event) error {
		item, err := translate(e)
		if err != nil {
			return err
		}
		text, err := json.Marshal(item)
		if err != nil {
			return errNonsense
		} else if len(items)+len(text) > maxAnswer {
			return invalid("the list is over the limit of %d MiB; ask for less", maxAnswer>>20)
		} else if len(items) > 1 {
			items = append(items, ',')
		}
		items = append(items, text...)
		return nil
	})
	return map[string]json.RawMessage{name: append(items, ']')}, err
}
