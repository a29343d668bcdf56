// Package envd serves the routes that E2B's SDKs call inside a sandbox: /files, and the Connect services for processes and files.
//
// It assumes that its caller has authenticated the request. It turns each request into ops, and reaches the sandbox only
// through Box.Open. It does not trust the answers, and holds no more of one than the limits below allow.
package envd

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

// Version is the envdVersion that the control routes announce. The SDKs choose their features by it.
const Version = "0.6.4"

// Limits of one request. Those of a sandbox are in package ops.
const (
	maxRequest = 16 << 20 // bytes of one RPC message
	maxAnswer  = 32 << 20 // bytes of a list, as JSON
	maxUploads = 10_000   // files in one multipart body
	// patience is how long a client may send nothing of a body, or take nothing of an answer.
	patience = 5 * time.Minute
)

// A Call is one op that the gate has admitted. *guest.Stream satisfies it.
// One goroutine may be in Next while another writes or closes. Close is called once.
type Call interface {
	Next() (ops.Event, error)
	Write([]byte) (int, error)
	Finish() error
	Close() error
}

// A Box is the sandbox that a request is for.
type Box struct {
	// Open passes the op through the gate and starts it.
	Open func(ctx context.Context, op guest.Op) (Call, error)
	// Root says that the contract has `user: root`. Only then may a request ask for that user.
	Root bool
	// Why turns an error of Open into an HTTP status and a sentence. 404 means that the sandbox is gone
	// or not running, and 409 that it was restored from a checkpoint.
	Why func(error) (status int, message string)
}

const filesPath = "/files"

// Handles reports whether Serve answers a path.
func Handles(path string) bool {
	return path == filesPath || strings.HasPrefix(path, processService) || strings.HasPrefix(path, filesystemService)
}

// Serve answers a request that has been authenticated.
func Serve(w http.ResponseWriter, r *http.Request, box Box) {
	x := newExchange(w, r, box)
	defer x.control.SetWriteDeadline(time.Time{}) //nolint:errcheck // not every writer has deadlines
	if r.URL.Path == filesPath {
		x.serveFiles()
	} else {
		x.serveRPC()
	}
}

// Refuse sends an error in the form that the route's client understands. The status is as for Box.Why.
func Refuse(w http.ResponseWriter, r *http.Request, status int, message string) {
	x := newExchange(w, r, Box{})
	defer x.control.SetWriteDeadline(time.Time{}) //nolint:errcheck // not every writer has deadlines
	x.fail(fromStatus(status, message))
}

// An exchange is one request with its answer. It reads the body and writes the answer with patience.
type exchange struct {
	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController
	box     Box
	ctx     context.Context

	sending sync.Mutex // keeps a keep-alive out of another envelope
}

func newExchange(w http.ResponseWriter, r *http.Request, box Box) *exchange {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	return &exchange{w: w, r: r, control: http.NewResponseController(w), box: box, ctx: r.Context()}
}

func (x *exchange) Read(p []byte) (int, error) {
	_ = x.control.SetReadDeadline(time.Now().Add(patience))
	n, err := x.r.Body.Read(p)
	if errors.Is(err, io.EOF) { // the server now reads to see the client leave, and a deadline would end the call
		_ = x.control.SetReadDeadline(time.Time{})
	}
	return n, err
}

func (x *exchange) Write(p []byte) (int, error) {
	_ = x.control.SetWriteDeadline(time.Now().Add(patience))
	return x.w.Write(p)
}

// checkUser refuses a user that the sandbox cannot be. A sandbox has one user, which the contract chooses.
func (x *exchange) checkUser() error {
	basic, _, _ := x.r.BasicAuth()
	for _, user := range []string{basic, x.r.URL.Query().Get("username")} {
		switch {
		case user == "" || user == "user" || user == "root" && x.box.Root:
		case user == "root":
			return invalid(`this sandbox cannot act as root: its template's contract needs "user: root"`)
		default:
			return invalid(`this sandbox has no user %.64q: leave the user out, or give "user"`, user)
		}
	}
	return nil
}

// An openCall ends when the request does, and may be closed more than once.
type openCall struct {
	Call
	close func()
}

func (x *exchange) open(op guest.Op) (openCall, error) {
	call, err := x.box.Open(x.ctx, op)
	if err != nil {
		return openCall{}, err
	}
	closeOnce := sync.OnceFunc(func() { _ = call.Close() })
	stop := context.AfterFunc(x.ctx, closeOnce)
	return openCall{call, func() {
		stop()
		closeOnce()
	}}, nil
}

// each hands over every event that is left.
func (c openCall) each(take func(ops.Event) error) error {
	for {
		e, err := c.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if err := take(e); err != nil {
			return err
		}
	}
}

// last waits for the end of an answer that has one event at most, and returns that.
func (c openCall) last() (last ops.Event, err error) {
	err = c.each(func(e ops.Event) error {
		if last.Kind != 0 {
			return errNonsense
		}
		last = e
		return nil
	})
	return last, err
}

// follow carries out an op that takes no data, and hands over its events.
func (x *exchange) follow(op guest.Op, take func(ops.Event) error) error {
	call, err := x.open(op)
	if err != nil {
		return err
	}
	defer call.close()
	return call.each(take)
}

// do carries out an op that takes no data and has one event at most.
func (x *exchange) do(op guest.Op) (ops.Event, error) {
	call, err := x.open(op)
	if err != nil {
		return ops.Event{}, err
	}
	defer call.close()
	return call.last()
}

// feed carries out an op that takes data. If the data cannot be read whole, the op is left unfinished.
func (x *exchange) feed(op guest.Op, data io.Reader) (answer ops.Event, err error) {
	call, err := x.open(op)
	if err != nil {
		return answer, err
	}
	var answered sync.WaitGroup
	answered.Go(func() {
		defer call.close() // an early failure ends the writes below
		answer, err = call.last()
	})
	unread := pour(call, data)
	if unread != nil {
		call.close()
	}
	answered.Wait()
	if unread != nil {
		return ops.Event{}, invalid("the data did not arrive whole: %s", unread)
	}
	return answer, err
}

var buffers = sync.Pool{New: func() any { return new([ops.MaxData]byte) }}

// pour sends data in full frames, and returns only an error of reading. The answer says why a write failed.
func pour(to Call, data io.Reader) error {
	buffer := buffers.Get().(*[ops.MaxData]byte)
	defer buffers.Put(buffer)
	for filled, heard := 0, true; heard; {
		n, err := data.Read(buffer[filled:])
		filled += n
		if err != nil && err != io.EOF { // not errors.Is: multipart wraps io.EOF when a body is cut short
			return err
		}
		if filled == len(buffer) || err != nil {
			_, failed := to.Write(buffer[:filled])
			filled, heard = 0, failed == nil
		}
		if err != nil && heard {
			_ = to.Finish()
			break
		}
	}
	return nil
}
