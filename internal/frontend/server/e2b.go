package server

import (
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/frontend/e2b"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/fleet"
)

// serveE2B answers a request of E2B's protocol.
func (x *exchange) serveE2B(r *e2b.Request) {
	var err error
	x.pattern = r.Pattern
	if r.IsControl() {
		err = x.screen()
	} else {
		_ = x.control.SetReadDeadline(time.Time{})
	}
	if err == nil {
		err = x.hereOrThere(r.Serve)
	}
	if err != nil {
		_, refused := refusalOf(err)
		x.refused = refused.Code
		if x.unread {
			x.w.Header().Set("Connection", "close") // or net/http would wait for the body before it answered
			_ = x.control.SetReadDeadline(time.Now().Add(bodyWithin))
		}
		r.Refuse(err)
	}
}

// e2bHost implements e2b.Host.
type e2bHost struct{ *exchange }

func (x e2bHost) TokenName(key string) (string, error) { return x.tokenName(key) }

func (x e2bHost) Admit(tokenName, sandbox string) (by fleet.Caller, err error) {
	if x.share != nil { // the request is being tried again
		return x.caller(), nil
	} else if x.token, err = x.authenticateName(tokenName); err != nil {
		return by, err
	} else if !harnesses.admits(x.token.Role) {
		return by, gate.Refuse(policy.Forbidden, "sandboxes are not for a token with the role "+string(x.token.Role), "")
	} else if err := x.enter(sandbox); err != nil {
		return by, err
	}
	return x.caller(), nil
}

func (x e2bHost) Body() ([]byte, error) {
	err := x.read(x.share, maxBody)
	return x.body, err
}

func (e2bHost) Explain(err error) (status int, message string) {
	status, r := refusalOf(err)
	if r.Fix == "" {
		return status, r.Message
	}
	return status, r.Message + "; " + r.Fix
}
