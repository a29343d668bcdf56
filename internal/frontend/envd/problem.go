package envd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

// A problem is an error as a client gets it: /files has the status, and Connect has the code.
type problem struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (p *problem) Error() string { return p.Message }

var errNonsense = errors.New("the sandbox gave an answer that makes no sense")

func invalid(format string, args ...any) error {
	return fromStatus(http.StatusBadRequest, fmt.Sprintf(format, args...))
}

func tooLate(message string) *problem {
	return &problem{http.StatusGatewayTimeout, "deadline_exceeded", message}
}

func fromStatus(status int, message string) *problem {
	code := "internal"
	switch status {
	case http.StatusNotFound, http.StatusBadGateway: // the SDKs take 404 to be about a file or a process
		status, code = http.StatusBadGateway, "unavailable"
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		code = "invalid_argument"
	case http.StatusUnauthorized, http.StatusGone: // the latter is a grant's lease
		status, code = http.StatusUnauthorized, "unauthenticated"
	case http.StatusLocked:
		code = "failed_precondition"
	case http.StatusForbidden:
		code = "permission_denied"
	case http.StatusConflict, http.StatusServiceUnavailable: // the SDKs take unavailable for a sandbox that is gone, and a product would then make another
		code = "aborted"
	case http.StatusTooManyRequests, http.StatusInsufficientStorage:
		code = "resource_exhausted"
	case http.StatusMethodNotAllowed, http.StatusUnsupportedMediaType, http.StatusNotImplemented:
		code = "unimplemented"
	}
	return &problem{status, code, message}
}

func fromFailure(f *ops.Failure) *problem {
	switch f.Cause {
	case ops.NotFound:
		return &problem{http.StatusNotFound, "not_found", f.Message}
	case ops.Exists:
		return &problem{http.StatusConflict, "already_exists", f.Message}
	case ops.Invalid:
		return fromStatus(http.StatusBadRequest, f.Message)
	case ops.Denied:
		return fromStatus(http.StatusForbidden, f.Message)
	case ops.Full:
		return fromStatus(http.StatusInsufficientStorage, f.Message)
	case ops.TooMany:
		return fromStatus(http.StatusTooManyRequests, f.Message)
	}
	return fromStatus(http.StatusInternalServerError, f.Message)
}

func (x *exchange) explain(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	} else if f, ok := errors.AsType[*ops.Failure](err); ok {
		return fromFailure(f)
	}
	switch {
	case errors.Is(err, errNonsense):
		return fromStatus(http.StatusInternalServerError, err.Error())
	case errors.Is(x.ctx.Err(), context.DeadlineExceeded):
		return tooLate("the call reached its time-out")
	case errors.Is(err, guest.ErrBroken):
		return fromStatus(http.StatusNotFound, err.Error())
	}
	return fromStatus(x.box.Why(err))
}

// fail answers with an error. Only a stream may have sent something before.
func (x *exchange) fail(err error) {
	p := x.explain(err)
	switch {
	case !Handles(x.r.URL.Path) || x.r.URL.Path == filesPath:
		x.reply(p.status, map[string]any{"code": p.status, "message": p.Message})
	case x.mediaType() == streamType && p.status != http.StatusUnsupportedMediaType:
		_ = x.sendEnvelope(endOfStream, map[string]*problem{"error": p})
	default:
		x.reply(p.status, p)
	}
}

func (x *exchange) reply(status int, value any) {
	body, err := json.Marshal(value)
	if err != nil { // as for a time that JSON cannot hold
		x.fail(errNonsense)
		return
	}
	x.w.Header().Set("Content-Type", unaryType)
	x.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.w.WriteHeader(status)
	_, _ = x.Write(body)
}
