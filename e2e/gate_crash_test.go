//go:build linux

package e2e

import (
	"crypto/ed25519"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/proof"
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

// Each call has a note of its own, and its client repeats it until it has an
// answer. The shop's record is then held against the log.
func TestTwoHundredKills(t *testing.T) {
	t.Parallel()
	const kills, writers, perRun = 200, 8, 3000
	u := newUser(t)
	s := u.shop()
	u.write("gate.yaml", "version: 1\n"+s.contract("actions: {per_run: 100}", "actions: {per_run: 1000000}", "args.cents > 500", "args.cents == 9",
		"per_run: 25000", fmt.Sprint("per_run: ", perRun), "per_day: 100000", "per_day: 100000000", "before.paid - before.refunded", "before.paid"))
	public, key, _ := ed25519.GenerateKey(nil)
	u.write("reviewer.pem", string(proof.MarshalPublicKey(public)))
	u.ok("cordon reviewer add reviewer --key reviewer.pem")
	operator := grantee{Token: u.ok("cordon token create test --role operator")}
	scarce, spenders := u.grantee("--tenant", "scarce"), make([]grantee, kills/10)
	for i := range spenders {
		spenders[i] = u.grantee()
	}

	var serving atomic.Pointer[gateway]
	var round, serial atomic.Int64
	serving.Store(u.gateway(""))
	arrived := make(chan struct{}, 1)
	s.then(func(*http.Request) {
		select {
		case arrived <- struct{}{}:
		default:
		}
		time.Sleep(time.Millisecond)
	})
	persist := func(who grantee, method, path, body string) answer {
		for t.Context().Err() == nil {
			if a, err := serving.Load().try(who, method, path, body); err == nil && a.HTTP != 503 && a.Status != "running" {
				return a
			}
			time.Sleep(5 * time.Millisecond)
		}
		return answer{}
	}
	var all sync.WaitGroup
	var answers sync.Map
	for w := range writers {
		all.Go(func() {
			for round.Load() < kills && t.Context().Err() == nil {
				n := serial.Add(1)
				who, cents := spenders[min(round.Load(), kills-1)/10], 1+n%9
				if w < 2 {
					who, cents = scarce, 197
				}
				body := fmt.Sprintf(`{"tool": "refund", "idempotency_key": "%d", "args": {"id": "order%d", "cents": %d, "note": "%[1]d"}}`, n, n/2, cents)
				a := persist(who, "POST", "/v1/actions", body)
				for a.Status == "pending" && t.Context().Err() == nil {
					serving.Load().approve(operator, key, a.ID)
					a = persist(who, "GET", "/v1/actions/"+a.ID+"?wait=200ms", "")
				}
				if answers.Store(fmt.Sprint(n), a); a.Status == "rejected" {
					time.Sleep(20 * time.Millisecond)
				}
			}
		})
	}
	for random := rand.New(rand.NewPCG(7, 468)); round.Load() < kills; round.Add(1) {
		select {
		case <-arrived:
		case <-time.After(30 * time.Second):
			u.Fatal("no write arrives")
		}
		time.Sleep(time.Duration(random.IntN(6000)) * time.Microsecond)
		serving.Load().end(syscall.SIGKILL)
		select {
		case <-arrived:
		default:
		}
		serving.Store(u.gateway(""))
	}
	all.Wait()

	type record struct {
		run                        string
		cents, admitted, approvals int
		outcome                    string
		cutOff                     bool
	}
	records := map[string]*record{}
	for _, who := range append(spenders, scarce) {
		for _, e := range u.events(who.Run) {
			if records[e.Action] == nil {
				records[e.Action] = &record{run: who.Run}
			}
			switch r := records[e.Action]; {
			case e.Decision == "allow":
				r.admitted++
			case e.Kind == "approval":
				r.approvals++
			case e.Kind == "outcome":
				r.outcome, r.cutOff = e.Outcome, r.cutOff || e.Outcome == "unknown"
			}
		}
	}
	notes, spent, cutOff, approved := map[string]bool{}, map[string]int{}, 0, 0
	for _, w := range s.all() {
		r := records[w.Key]
		switch told, _ := answers.Load(w.Note); {
		case notes[w.Note] || w.Verb != "refund":
			u.Fatalf("a second effect of call %s: %+v", w.Note, w)
		case r == nil || r.admitted != 1 || r.outcome != "verified" && r.outcome != "unknown" || told.(answer).ID != w.Key:
			u.Fatalf("the effect %+v has the record %+v, and its client was told %v", w, r, told)
		case w.Cents == 9 && r.approvals != 1:
			u.Fatalf("the effect %+v has %d approvals", w, r.approvals)
		}
		notes[w.Note], r.cents, approved = true, w.Cents, approved+r.approvals
		if spent[r.run] += w.Cents; spent[r.run] > perRun {
			u.Fatalf("run %s spent %d", r.run, spent[r.run])
		}
	}
	for id, r := range records {
		if r.admitted > 1 || r.outcome == "verified" && r.cents == 0 || r.admitted == 1 && r.outcome == "" {
			u.Fatalf("action %s has the record %+v", id, r)
		} else if r.cutOff {
			cutOff++
		}
	}
	overBudget := strings.Count(u.cordon("log", scarce.Run).stdout, "RUN_AMOUNT_LIMIT_EXCEEDED")
	if cutOff < kills/10 || approved == 0 || overBudget == 0 {
		u.Fatalf("the test showed too little: %d cut off, %d approved, %d over budget", cutOff, approved, overBudget)
	}
	t.Logf("%d effects, %d approved, %d actions cut off in flight, %d over budget", len(notes), approved, cutOff, overBudget)
	u.proved(scarce.Run, "")
}
