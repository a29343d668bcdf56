package console

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
)

func invalid(reason string) error { return gate.Refuse(policy.InvalidRequest, reason, "") }

func notFound(what string) error {
	return gate.Refuse(policy.NotFound, "there is no such "+what+", or it is not of your tenants", "")
}

func isMissing(err error) bool {
	return errors.Is(err, store.ErrNoAction) || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrNoUpload)
}

// A problem is an error as a page shows it.
type problem struct {
	Status  int    `json:"-"`
	Title   string `json:"-"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Sentence is the message with a full stop, unless it ends as a sentence already.
func (p *problem) Sentence() string {
	if strings.TrimRight(p.Message, ".?!") != p.Message {
		return p.Message
	}
	return p.Message + "."
}

func problemOf(err error) *problem {
	if err == nil {
		return nil
	} else if e, ok := errors.AsType[*statedir.StateError](err); ok {
		return &problem{http.StatusConflict, "That did not go through", e.Msg, e.Hint}
	} else if e, ok := errors.AsType[*statedir.InputError](err); ok {
		return &problem{http.StatusBadRequest, "That cannot be done", e.Msg, e.Hint}
	} else if e, ok := errors.AsType[*operator.LateError](err); ok {
		return &problem{http.StatusAccepted, "Not confirmed everywhere", e.Error(), ""}
	}
	refusal, ok := errors.AsType[*gate.Refusal](err)
	if !ok {
		return &problem{http.StatusServiceUnavailable, "Something failed", err.Error(), "try again in a moment"}
	}
	p := &problem{http.StatusForbidden, "Not allowed", refusal.Decision.Reason, refusal.Decision.Fix}
	switch refusal.Decision.Code {
	case policy.Unauthenticated:
		p.Status = http.StatusUnauthorized
	case policy.NotFound:
		p.Status, p.Title = http.StatusNotFound, "Not found"
	case policy.InvalidRequest:
		p.Status, p.Title = http.StatusBadRequest, "That cannot be done"
	case policy.Conflict, policy.Expired, policy.ApprovalStale:
		p.Status, p.Title = http.StatusConflict, "That did not go through"
	case policy.RateLimited:
		p.Status, p.Title = http.StatusTooManyRequests, "Too many requests"
	case policy.Unavailable:
		p.Status, p.Title = http.StatusServiceUnavailable, "Something failed"
	}
	return p
}

func (v *visit) refuse(err error) {
	p := problemOf(err)
	if _, told := errors.AsType[*gate.Refusal](err); v.person == nil && !told { // it may name the database
		v.site.Notify("console: " + err.Error())
		p.Message = "the server cannot use its store, and its log says why"
	}
	switch {
	case v.wantsJSON():
		err = v.sendJSON(p.Status, p)
	case p.Status == http.StatusUnauthorized && v.person == nil:
		err = v.askToSignIn(p)
	default:
		f, _ := v.frame(p.Title, "") // the refusal matters more than the banner
		err = v.send(p.Status, "problem", struct {
			frame
			Problem *problem
			Back    string
		}{f, p, v.cameFrom()})
	}
	if err != nil {
		http.Error(v.w, p.Message, p.Status)
	}
}

// cameFrom returns the console's page from which the request was made, or "".
func (v *visit) cameFrom() string {
	from, err := url.Parse(v.r.Referer())
	if err != nil || from.Scheme+"://"+from.Host != v.origin || ownPage(from.Path) != from.Path || from.Path == "/console/link" {
		return ""
	}
	return from.RequestURI()
}
