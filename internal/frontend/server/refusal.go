package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

// A refusal is the answer to a request that became no action.
type refusal struct {
	Status  store.Status `json:"status"`
	Code    policy.Code  `json:"code"`
	Message string       `json:"message"`
	Fix     string       `json:"fix,omitempty"`
}

// A malformedError is about a request that could not be understood.
type malformedError struct {
	status int
	reason string
}

func (e *malformedError) Error() string { return e.reason }

func malformed(status int, format string, args ...any) error {
	return &malformedError{status, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return malformed(http.StatusBadRequest, format, args...)
}

func tooMuch(format string, args ...any) error {
	return gate.Refuse(policy.RateLimited, fmt.Sprintf(format, args...), "send it again in a second")
}

// record puts a malformed request in its run's log. The gate has recorded its own refusals.
func record(ctx context.Context, s *toolcall.Session, err error) {
	if e, ok := errors.AsType[*malformedError](err); ok {
		s.Reject(ctx, gate.TypeTool, gate.Action{}, policy.Denying(policy.InvalidRequest, e.reason, ""))
	}
}

func refusalOf(err error) (status int, r refusal) {
	r = refusal{Status: store.Rejected, Code: policy.NotFound}
	if e, ok := errors.AsType[*malformedError](err); ok {
		r.Code, r.Message = policy.InvalidRequest, e.reason
		return e.status, r
	}
	switch refused, ok := errors.AsType[*gate.Refusal](err); {
	case errors.Is(err, store.ErrNoAction): // first, and without the id: another's action looks like none
		r.Message = store.ErrNoAction.Error()
	case errors.Is(err, store.ErrNotFound):
		r.Message = store.ErrNotFound.Error()
	case ok:
		r.Code, r.Message, r.Fix = refused.Decision.Code, refused.Decision.Reason, refused.Decision.Fix
	default:
		r.Code, r.Message = policy.Unavailable, err.Error()
	}
	return statusOf(r.Code), r
}

func statusOf(code policy.Code) int {
	switch code {
	case policy.InvalidRequest, policy.IdempotencyRequired:
		return http.StatusBadRequest
	case policy.Unauthenticated:
		return http.StatusUnauthorized
	case policy.NotFound, policy.UnknownTool:
		return http.StatusNotFound
	case policy.Conflict, policy.IdempotencyConflict, policy.ApprovalStale, policy.SchemaChanged:
		return http.StatusConflict
	case policy.Expired:
		return http.StatusGone
	case policy.InvalidArguments, policy.InvalidAmount:
		return http.StatusUnprocessableEntity
	case policy.GlobalKillSwitch, policy.TenantKillSwitch, policy.RunPaused:
		return http.StatusLocked
	case policy.RateLimited:
		return http.StatusTooManyRequests
	case policy.Unavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusForbidden
}

// over returns the refusal of a run that has ended for good. One that is paused may still look.
func over(s *toolcall.Session) error {
	err := s.Live()
	if refused, ok := errors.AsType[*gate.Refusal](err); ok && statusOf(refused.Decision.Code) == http.StatusLocked {
		return nil
	}
	return err
}
