//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

// A waitingRefund is a sandboxed agent whose one tool call waits for reviewers.
type waitingRefund struct {
	*user
	ID, Digest, Run string
	sent            atomic.Int32
	end             func() // lets the agent exit, and waits for that
}

// proposeRefund takes the tool's approval terms, and the status with which the target answers.
func proposeRefund(u *user, terms, note string, answer int) *waitingRefund {
	u.need("curl")
	w := &waitingRefund{user: u}
	shop := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		w.sent.Add(1)
		out.WriteHeader(answer)
		fmt.Fprint(out, `{"receipt":"r-1"}`)
	}))
	u.Cleanup(shop.Close)
	u.contract(`targets: {shop: {http: {url: %q}, environment: sandbox}}
tools:
  refund:
    target: shop
    request: POST /refund
    input: {type: object, properties: {cents: {type: integer}, note: {type: string}}}
    cost: {cents: args.cents}
    approval: %s
budgets: {cents: {per_run: 5000}}`, shop.URL, terms)
	u.write("call.json", `{"tool":"refund","idempotency_key":"k","args":{"cents":900,"note":"`+note+`"}}`)
	var output bytes.Buffer
	agent := u.command("cordon", "run", "--", "sh", "-c", `curl -sS -H content-type:application/json -d @call.json "$CORDON_URL/v1/actions"; cat`)
	input, err := agent.StdinPipe()
	must(u, err)
	agent.Stdout, agent.Stderr = &output, &output
	must(u, agent.Start())
	w.end = func() { _, _ = input.Close(), agent.Wait() }
	u.Cleanup(func() {
		w.end()
		if u.Failed() {
			u.Log(output.String())
		}
	})
	u.eventually("the call to wait", func() bool {
		var queue struct {
			Approvals []struct{ ID, Digest, Run string }
		}
		u.cordon("approvals", "--json").exits(0).decode(&queue)
		for _, a := range queue.Approvals {
			w.ID, w.Digest, w.Run = a.ID, a.Digest, a.Run
		}
		return w.ID != ""
	})
	return w
}

func (w *waitingRefund) becomes(status string, sent int32) {
	w.Helper()
	w.eventually("the status "+status, func() bool {
		var action struct{ Status string }
		w.cordon("show", w.ID, "--json").exits(0).decode(&action)
		return action.Status == status
	})
	if w.sent.Load() != sent {
		w.Fatalf("the target got %d calls, not %d", w.sent.Load(), sent)
	}
}

func TestOperatorApprovesWithNoSetUp(t *testing.T) {
	u := newUser(t)
	w := proposeRefund(u, "{}", `private\u001b[2J\u202e\u3164\udb40\udc41`+strings.Repeat("x", 5000)+"TAIL", http.StatusOK)
	card := u.cordon("approvals").exits(0).says(`"cents": 900`, `\u001b[2J\u202e\u3164\udb40\udc41`, "NOT ALL SHOWN", "0 of 5000", "cordon approve "+w.ID)
	if strings.ContainsAny(card.stdout, "\x1b\u202e\u3164\U000e0041") {
		t.Errorf("the card passes an agent's characters on: %q", card.stdout)
	}
	u.cordon("approvals", w.ID).exits(0).says("TAIL")
	u.cordon("approve", "ffff").exits(2)
	u.cordon("approve", w.ID, "--digest", "sha256:"+strings.Repeat("0", 64)).exits(1).says("APPROVAL_STALE")
	w.becomes("pending", 0)
	u.cordon("approve", w.ID[:12], "--digest", w.Digest).exits(0).says("who asks", "approved "+w.ID)
	w.becomes("executed", 1)
	u.cordon("approve", w.ID).exits(1).says("CONFLICT")
	u.cordon("show", w.ID).exits(0).says("r-1", "approved")
	u.cordon("actions", w.Run, "--status", "executed").exits(0).says(w.ID)
	u.cordon("actions", "--status", "done").exits(2)
	u.cordon("show", w.Run).exits(0).says("900 cents")
	u.cordon("log", w.Run).exits(0).says(w.ID + "  approve  by ")
	w.end()
	u.provenPage(w.Run).exits(0).says("approved action "+w.ID, "900 cents", "the host vouches")
	u.sh("grep -rqE 'private[^\"]|TAIL' ~/proof").exits(1)
	u.provenPage(w.Run + " --disclose").exits(0).says("What reviewers were shown")
	u.sh("grep -rqE 'private[^\"]|TAIL' ~/proof").exits(0)
}

func TestOperatorReviewersDenyAppealAndSettle(t *testing.T) {
	u := newUser(t)
	u.ok(`for name in bea cal dee; do cordon key generate ~/$name >~/$name.pub; done; mv ~/dee dee; cordon key generate ~/stranger`)
	u.ok(`for name in bea cal dee; do cordon reviewer add $name --key ~/$name.pub --group finance; done`)
	u.cordon("reviewer", "add", "eve", "--key", u.home+"/stranger").exits(2).says("private key")
	u.cordon("reviewer", "list").exits(0).says("bea", "SHA256:", "finance")
	w := proposeRefund(u, "{count: 2, reviewers: [finance]}", "", http.StatusBadGateway)
	u.setenv("ACTION", w.ID)

	u.sh("cordon approve $ACTION").exits(1).says("POLICY_DENIED")
	u.sh("cordon approve $ACTION --key ~/stranger").exits(1).says("UNAUTHENTICATED")
	u.sh("cordon approve $ACTION --as bea").exits(2).says("SSH_AUTH_SOCK")
	u.sh("CORDON_REVIEWER_KEY=~/cal cordon deny $ACTION --reason 'too much'").exits(0)
	w.becomes("rejected", 0)
	u.sh("cordon appeal $ACTION").exits(2)
	u.sh("cordon appeal $ACTION --reason 'it was promised'; cordon approvals").exits(0).says("by cal: too much", "it was promised")
	u.sh("cordon approve $ACTION --key ~/cal").exits(1)
	u.sh("cordon approve $ACTION --key ~/bea").exits(0).says("needs 1 approval more")
	u.sh("cordon approve $ACTION --key ~/bea").exits(1).says("already approved")
	u.sh("cordon pause; cordon approve $ACTION --key dee").exits(0).says("everything is paused", "nothing separated")
	w.becomes("pending", 0)
	u.cordon("resume").exits(0)
	w.becomes("unknown", 1)
	w.end()

	u.provenPage(w.Run).exits(0).says("no known outcome for "+w.ID, `"cal" denied`, "are in the trust file", "could have signed by itself")
	u.sh("cordon settle $ACTION").exits(2)
	u.sh("cordon settle $ACTION --did-not-happen").exits(0).says("released")
	u.sh("cordon settle $ACTION --happened").exits(1)
	u.provenPage(w.Run).exits(0).says("0 cents", "1 call failed")
	u.sh("grep -v ' bea ' ~/trust >~/fewer; cordon proof verify ~/proof --trust ~/fewer").exits(1).says(`no reviewer "bea"`)
}
