//go:build linux

package e2e

import (
	"crypto/ed25519"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var kills = flag.Int("kills", 200, "how often TestGateUnderKills kills a gateway")

// killsPerStore keeps a long test's logs short enough to be read whole.
const killsPerStore = 500

// A killTrial is two gateways on one store, with clients that repeat each call until they have an answer, and a person who settles.
type killTrial struct {
	*user
	shop     *unrulyShop
	serving  [2]atomic.Pointer[gateway]
	operator grantee
	key      ed25519.PrivateKey
	runs     []grantee // the last has a budget that soon runs out
	budget   int

	round, serial atomic.Int64
	over          atomic.Bool
	told          sync.Map // note to answer
}

// Everything is judged by the shop's own record of what reached it and what it did.
func TestGateUnderKills(t *testing.T) {
	long(t)
	t.Parallel()
	seen := map[string]int{}
	for done := 0; done < *kills && !t.Failed(); done += killsPerStore {
		t.Run(fmt.Sprint(done), func(t *testing.T) {
			k := &killTrial{user: newUser(t), budget: 6000}
			k.serial.Store(int64(done) * 1000)
			k.play(min(*kills-done, killsPerStore))
			k.judge(seen)
		})
	}
	t.Logf("%d kills: %v", *kills, seen)
	for _, want := range []string{"verified", "executed", "failed", "was unknown", "settled by a person", "blocked", "approved", "POLICY_DENIED", overRunBudget, "undo"} {
		if seen[want] == 0 {
			t.Errorf("the test showed too little: nothing was %q", want)
		}
	}
}

func (k *killTrial) play(kills int) {
	k.shop = k.unrulyShop()
	k.write("gate.yaml", "version: 1\n"+k.shop.contract(k.budget)+"\n")
	k.operator, k.key = k.remoteReviewer()
	for range kills/10 + 2 {
		k.runs = append(k.runs, k.grantee())
	}
	for i := range k.serving {
		k.serving[i].Store(k.gateway(""))
	}
	var clients, person sync.WaitGroup
	defer func() {
		k.round.Store(-1)
		clients.Wait()
		k.over.Store(true)
		person.Wait()
	}()
	for w := range 12 {
		clients.Go(func() {
			for round := k.round.Load(); round >= 0; round = k.round.Load() {
				if w == 0 {
					k.call(k.runs[len(k.runs)-1])
				} else {
					k.call(k.runs[round/10])
				}
			}
		})
	}
	person.Go(k.settleAll)
	for random := rand.New(rand.NewPCG(7, 468)); k.round.Load() < int64(kills); k.round.Add(1) {
		select {
		case <-k.shop.arrived:
		case <-time.After(2 * time.Second): // this round's budget may have run out
		}
		time.Sleep(time.Duration(random.IntN(6000)) * time.Microsecond)
		victim := &k.serving[min(1, random.IntN(8))] // one lives long enough to see slow writes to their end
		victim.Load().end(syscall.SIGKILL)
		victim.Store(k.gateway(""))
		select {
		case <-k.shop.arrived:
		default:
		}
	}
}

func (k *killTrial) persist(who grantee, method, path, body string) (a answer) {
	for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		var err error
		a, err = k.serving[rand.IntN(2)].Load().try(who, method, path, body)
		if err == nil && a.HTTP != 429 && (a.HTTP != 503 || a.BlockedBy != "") && a.Status != "running" {
			return a
		}
	}
	k.Errorf("%s %s %s has no answer but %+v", method, path, body, a)
	return a
}

// call has several clients at each order, which is paid for fewer refunds than are asked.
func (k *killTrial) call(who grantee) {
	n := k.serial.Add(1)
	tool, order, cents := []string{"refund", "refund", "credit", "refund", "pay"}[n%5], fmt.Sprint("order", n/24*4+n%4), 80+10*(n%7)
	if tool == "pay" {
		order = fmt.Sprint("payee", n/20)
	}
	a := k.persist(who, "POST", "/v1/actions",
		fmt.Sprintf(`{"tool": %q, "idempotency_key": "%d", "args": {"id": %q, "cents": %d, "note": "%[2]d"}}`, tool, n, order, cents))
	for a.Status == "pending" && !k.Failed() {
		k.serving[rand.IntN(2)].Load().approve(k.operator, k.key, a.ID)
		a = k.persist(who, "GET", "/v1/actions/"+a.ID+"?wait=200ms", "")
	}
	k.told.Store(fmt.Sprint(n), a)
	if a.Status == "rejected" {
		time.Sleep(20 * time.Millisecond)
	}
}

// settleAll leaves the gateways time to see for themselves, and goes on until nothing is unknown.
func (k *killTrial) settleAll() {
	for ; !k.Failed(); time.Sleep(100 * time.Millisecond) {
		last := k.over.Load()
		list := k.persist(k.operator, "GET", "/v1/approvals", "")
		if last && len(list.Unknown) == 0 {
			return
		}
		for _, a := range list.Unknown {
			if time.Since(a.Sent) < 1500*time.Millisecond {
				continue
			} else if happened, sure := k.shop.lookUp(a.ID); sure {
				k.persist(k.operator, "POST", "/v1/actions/"+a.ID+"/settle", fmt.Sprintf(`{"happened": %t}`, happened))
			}
		}
	}
}

// A story is what the log says of one action.
type story struct {
	run, undoneBy       string
	admitted, approvals int
	statuses            []string
}

func (k *killTrial) stories(seen map[string]int) map[string]*story {
	all := map[string]*story{}
	for _, who := range k.runs {
		for _, e := range k.events(who.Run) {
			if all[e.Action] == nil {
				all[e.Action] = &story{run: who.Run}
			}
			switch s := all[e.Action]; {
			case e.Decision == "allow":
				s.admitted++
				if e.Detail["undoes"] != nil {
					all[e.Detail["undoes"].(string)].undoneBy = e.Action
					seen["undo"]++
				}
			case e.Detail["blocked_by"] != nil:
				seen["blocked"]++
			case e.Decision == "deny":
				seen[e.Code]++
			case e.Kind == "approval":
				s.approvals++
				seen["approved"]++
			case e.Kind == "outcome":
				s.statuses = append(s.statuses, e.Outcome)
				if e.Actor != "" {
					seen["settled by a person"]++
				}
			}
		}
	}
	return all
}

// contradicts reports whether a status says something other than what happened. A write that never came is nil.
func contradicts(status string, w, undo *unrulyWrite, final bool) bool {
	landed, undone := w != nil && w.amount != 0, undo != nil && undo.amount != 0
	switch status {
	case "unknown":
		return false
	case "verified":
		return !landed || w.half
	case "executed":
		return !landed
	case "mismatch":
		return !landed || !w.half
	case "rolled_back":
		return !landed || !undone
	case "rollback_failed": // which an undo that is found later corrects
		return !landed || !w.half || final && undone
	}
	return landed
}

func (k *killTrial) judge(seen map[string]int) {
	k.shop.mu.Lock()
	defer k.shop.mu.Unlock()
	for _, fault := range k.shop.faults {
		k.Error(fault)
	}
	stories, writes := k.stories(seen), k.shop.byKey
	notes, spent := map[string]bool{}, map[string]int{}
	for key, w := range writes {
		s := stories[key]
		told, _ := k.told.Load(w.Note)
		seen["writes"]++
		switch {
		case s == nil || s.admitted != 1:
			k.Fatalf("the write %+v has the record %+v", w, s)
		case w.Verb == "charge":
			continue
		case notes[w.Note] || told.(answer).ID != key:
			k.Fatalf("the write %+v is the second of its call, or its client was told %+v", w, told)
		case contradicts(told.(answer).Status, w, writes[s.undoneBy], false):
			k.Fatalf("the client of %+v was told %+v", w, told)
		case w.Verb == "refund" && w.Cents == 90 && s.approvals != 1:
			k.Fatalf("the write %+v has %d approvals", w, s.approvals)
		}
		notes[w.Note], spent[s.run] = true, spent[s.run]+w.amount
		if spent[s.run] > k.budget {
			k.Fatalf("run %s spent %d", s.run, spent[s.run])
		}
	}
	for id, s := range stories {
		if s.admitted == 1 && len(s.statuses) == 0 || s.admitted > 1 {
			k.Fatalf("action %s has the record %+v", id, s)
		}
		for i, status := range s.statuses {
			final := i == len(s.statuses)-1
			if contradicts(status, writes[id], writes[s.undoneBy], final) || final && status == "unknown" {
				k.Fatalf("action %s is %v, and the shop has %+v and its undo %+v", id, s.statuses, writes[id], writes[s.undoneBy])
			} else if final {
				seen[status]++
			}
		}
		if slices.Contains(s.statuses, "unknown") {
			seen["was unknown"]++
		}
	}
	k.proved(k.runs[len(k.runs)-1].Run, "")
}
