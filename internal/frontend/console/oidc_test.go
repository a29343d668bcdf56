package console

import (
	"errors"
	"net/http"
	"testing"

	"github.com/oauth2-proxy/mockoidc"

	"github.com/cordon-run/cordon/internal/store"
)

// A terseUser has no address in the ID token, and gives this answer at UserInfo, or fails if it is empty.
type terseUser struct {
	*mockoidc.MockUser
	info string
}

func (u terseUser) Userinfo([]string) ([]byte, error) {
	if u.info == "" {
		return nil, errors.New("out of order")
	}
	return []byte(u.info), nil
}

func TestOIDCAsksUserInfoForAMissingAddress(t *testing.T) {
	provider, o := newProviderMock(t)
	r := newRig(t, Options{OIDC: o})
	r.ok(r.ops.AddReviewer(store.Reviewer{Name: "kim", Email: "kim@example.test"}))
	r.ok(r.ops.AddReviewer(store.Reviewer{Name: "cal", Subject: "c-1"}))
	for _, c := range []struct{ subject, info, enters string }{
		{"k-1", `{"sub":"k-1","email":"kim@example.test","email_verified":true}`, "kim"},
		{"k-1", `{"sub":"k-1","email":"kim@example.test","email_verified":"true"}`, "kim"},
		{"k-1", `{"sub":"k-1","email":"kim@example.test"}`, ""},
		{"k-1", `{"sub":"another","email":"kim@example.test","email_verified":true}`, ""},
		{"k-1", "", ""},
		{"c-1", "", "cal"},
	} {
		provider.QueueUser(terseUser{&mockoidc.MockUser{Subject: c.subject}, c.info})
		b := r.stranger()
		if back := b.do(http.MethodGet, "/console/oidc/callback", b.visitProvider()...); c.enters == "" {
			back.is(403, "vouches for no address")
			b.get("/console/account").is(401)
		} else {
			b.get("/console/account").is(200, c.enters)
		}
	}
}
