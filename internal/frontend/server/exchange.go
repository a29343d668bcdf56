package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

type object = map[string]any

// An exchange is one HTTP request and its answer.
type exchange struct {
	*server
	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController

	pattern string // its route
	refused policy.Code
	id      string // from the path
	token   store.Token
	session *toolcall.Session // on an agent's route
	release func()            // of the session
	share   *share
	body    []byte
	unread  bool // some of the body is still to come
}

func tooLarge(limit int) error {
	return malformed(http.StatusRequestEntityTooLarge, "the request is over the limit of %d MiB", limit>>20)
}

// read takes memory as the bytes arrive, so that a promised length costs nothing.
func (x *exchange) read(s *share, limit int) error {
	if x.r.ContentLength > int64(limit) {
		return tooLarge(limit)
	}
	most := limit + 1
	if x.r.ContentLength >= 0 {
		most = int(x.r.ContentLength) + 1
	}
	for room := 0; x.unread; {
		if len(x.body) == room {
			more := min(max(room, 16<<10), most-room)
			if err := s.buffer(more); err != nil {
				return err
			}
			x.body, room = slices.Grow(x.body, more), room+more
		}
		n, err := x.r.Body.Read(x.body[len(x.body):room])
		x.body = x.body[:len(x.body)+n]
		switch {
		case len(x.body) > limit:
			return tooLarge(limit)
		case errors.Is(err, io.EOF):
			x.unread = false
			_ = x.control.SetReadDeadline(time.Time{}) // or it would cut a long wait
		case errors.Is(err, os.ErrDeadlineExceeded):
			return malformed(http.StatusRequestTimeout, "the body did not arrive in time")
		case err != nil:
			return invalid("the body is cut short")
		}
	}
	return nil
}

// encode returns one line. What is already JSON keeps its spelling.
func encode(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		_, r := refusalOf(err)
		return encode(r)
	}
	return text.Bytes()
}

func (x *exchange) begin(status int, contentType string) {
	h := x.w.Header()
	h.Set("Content-Type", contentType)
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	if x.unread {
		h.Set("Connection", "close") // or net/http would wait for the body before it answered
	}
	switch status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		h.Set("Retry-After", "1")
	case http.StatusUnauthorized:
		h.Set("WWW-Authenticate", x.challenge())
	}
	x.w.WriteHeader(status)
}

// send gives a client that does not read only so long.
func (x *exchange) send(data []byte) bool {
	_ = x.control.SetWriteDeadline(time.Now().Add(writeWithin))
	_, err := x.w.Write(data)
	return err == nil && x.control.Flush() == nil && x.control.SetWriteDeadline(time.Time{}) == nil
}

// reply returns nil, as a client that has gone can be told nothing more.
func (x *exchange) reply(status int, value any) error {
	body := encode(value)
	x.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.begin(status, "application/json")
	x.send(body)
	return nil
}

func (x *exchange) refuse(err error) {
	status, r := refusalOf(err)
	x.refused = r.Code
	_ = x.reply(status, r)
}
