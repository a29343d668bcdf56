package server

import (
	"net/http/httptest"
	"testing"

	"github.com/cordon-run/cordon/internal/store"
)

// rewrite changes a stored action, to bring about a state whatever the gate would make of the target.
func (r *rig) rewrite(id string, change func(*store.Action)) {
	r.Helper()
	r.ok(r.gateway.Store.Atomically(func(tx *store.Tx) error {
		a, err := tx.Action(id)
		if err != nil {
			return err
		}
		change(a)
		return tx.Save(a)
	}))
}

func TestAnOperatorSettlesAnUnknownWrite(t *testing.T) {
	r := newRig(t, Options{})
	id := r.propose(pay(1, "a")).is(200).get("id")
	settle := "POST /v1/actions/" + id + "/settle"
	r.do(r.operator, "GET /v1/approvals", "").is(200, `"unknown":[]`)
	r.do(r.operator, settle, `{"happened":false}`).is(409, "is known")

	r.rewrite(id, func(a *store.Action) { a.Status = store.Unknown })
	r.do(r.operator, "GET /v1/approvals", "").is(200, `"approvals":[]`, `"args":{"n":1}`, `"settle":"/v1/actions/`+id+`/settle"`)
	r.do(r.agent, settle, `{"happened":false}`).is(403)
	r.do(r.monitor, settle, `{"happened":false}`).is(403)
	for _, unclear := range []string{"", `{"reason":"I looked"}`, `{"happened":null}`, `{"happened":"no"}`} {
		r.do(r.operator, settle, unclear).is(400, "happened must be true or false")
	}
	r.do(r.agent, "GET /v1/actions/"+id, "").is(200, `"status":"unknown"`)
	r.do(r.operator, settle, `{"happened":true}`).is(200, `"status":"executed"`)
	r.do(r.operator, "GET /v1/approvals", "").is(200, `"unknown":[]`)
	r.received(`/pay{"n":1}`)
}

func TestAnAgentLearnsWhichWriteIsInItsWay(t *testing.T) {
	r := newRig(t, Options{Hold: -1})
	c := r.connect("http", "2025-11-25")
	unknown := r.propose(pay(1, "a")).is(200).get("id")
	waiting := c.call("pay", object{"n": 200}, true, "APPROVAL_REQUIRED")
	r.rewrite(unknown, func(a *store.Action) { a.Status = store.Unknown })
	r.rewrite(waiting, func(a *store.Action) { a.BlockedBy = unknown })
	blockedBy := `"blocked_by":"` + unknown + `"`
	r.do(r.agent, "GET /v1/actions/"+waiting, "").is(202, blockedBy)
	c.call(waitTool, object{"id": waiting}, true, blockedBy, "once the outcome of action "+unknown+" is known")
	r.do(r.operator, "GET /v1/approvals", "").is(200, `"blocks":["`+waiting+`"]`)
}

func TestPausingATenantThatDoesNotExistIsRefused(t *testing.T) {
	r := newRig(t, Options{})
	_, agent := r.grant("bo", "acme")
	r.do(r.operator, "POST /v1/tenants", `{"name":"zenith"}`).is(200)
	r.do(r.monitor, "POST /v1/pause", `{"tenant":"acne"}`).is(404, "did you mean acme?")
	r.do(r.monitor, "POST /v1/pause", `{"tenant":"Zenith"}`).is(404, "did you mean zenith?")
	r.do(r.monitor, "POST /v1/pause", `{"tenant":"unheard-of"}`).is(404, "none of that name")
	r.do(r.operator, "POST /v1/resume", "").is(200, `"remaining":[]`)
	for _, tenant := range []string{"acme", "zenith", "default"} {
		r.do(r.monitor, "POST /v1/pause", `{"tenant":"`+tenant+`"}`).is(200)
	}
	r.do(agent, "POST /v1/actions", pay(1, "a")).is(423)
}

func TestARouteThatNamesNoTenantIsClosedToALimitedToken(t *testing.T) {
	r := newRig(t, Options{})
	reached := 0
	s := newServer(r.gateway, nil, Options{})
	s.routes = []route{{method: "GET", path: "/new", access: operators, handle: func(*exchange) error { reached++; return nil }}}
	limited := must(r.ops.CreateToken("ours", store.Operator, 0, store.DefaultTenant))
	for token, want := range map[string]int{limited: 403, r.operator: 200} {
		request, recorded := httptest.NewRequest("GET", "http://localhost/new", nil), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+token)
		s.ServeHTTP(recorded, request)
		answer{T: t, status: recorded.Code, body: recorded.Body.Bytes()}.is(want)
	}
	if reached != 1 {
		t.Errorf("the handler ran %d times", reached)
	}
}
