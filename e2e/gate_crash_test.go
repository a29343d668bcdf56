//go:build linux

package e2e

import (
	"crypto/ed25519"
	"net/http"
	"syscall"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// approve signs as a reviewer elsewhere would. The caller tries again if the action still waits.
func (g *gateway) approve(operator grantee, key ed25519.PrivateKey, id string) {
	queue, _ := g.try(operator, "GET", "/v1/approvals", "")
	for _, waiting := range queue.Approvals {
		if statement := waiting.Statement; statement.Action == id {
			statement.Reviewer, statement.Verdict = "reviewer", proof.Approve
			envelope, _ := proof.SignApproval(key, statement)
			_, _ = g.try(operator, "POST", "/v1/approvals", string(envelope))
		}
	}
}

func TestCrashBetweenSendingAndRecording(t *testing.T) {
	t.Parallel()
	for want, edits := range map[string][]string{"200 verified": nil, "200 unknown": {"    expect:", "    #"}} {
		u := newUser(t)
		s := u.shop()
		g, who := u.gateway(s.contract(edits...)), u.grantee()
		s.then(func(*http.Request) { g.end(syscall.SIGKILL) })
		if _, err := g.try(who, "POST", "/v1/actions", refundOf("k", "a", 5)); err == nil {
			u.Fatal("a killed server answered")
		}
		a := u.proposes(u.gateway(""), who, refundOf("k", "a", 5), want)
		if edits != nil {
			u.cordon("settle", a.ID, "--happened").exits(0)
			u.proposes(u.gateway(""), who, refundOf("k", "a", 5), "200 executed")
		}
		u.received(s, "refund a 5")
		u.proved(who.Run, "")
	}
}
