//go:build linux

package e2e

import (
	"crypto/ed25519"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store/pgtest"
)

// onPostgres gives the user a database and a host key that all their machines share.
func (u *user) onPostgres() *pgtest.Server {
	server := pgtest.New(u.T)
	u.ok("cordon key generate ~/shared.key")
	u.setenv("CORDON_STORE", server.URL())
	u.setenv("CORDON_KEY_FILE", u.home+"/shared.key")
	return server
}

// machine is the user with a state folder of another name, which shares no lock or file with the rest.
func (u *user) machine(name string) *user {
	other := *u
	other.env = append(slices.Clone(u.env), "CORDON_HOME="+u.home+"/state-"+name)
	return &other
}

// A cluster is three gateways, each on a machine of its own.
type cluster struct {
	machines [3]*user
	serving  [3]atomic.Pointer[gateway]
}

func (u *user) cluster(contract string) *cluster {
	u.write("gate.yaml", "version: 1\n"+contract+"\n")
	c := &cluster{}
	for i := range c.machines {
		c.machines[i] = u.machine(fmt.Sprint(i))
		c.start(i)
	}
	return c
}

func (c *cluster) start(i int) { c.serving[i].Store(c.machines[i].gateway("")) }

// any is the load balancer.
func (c *cluster) any() *gateway { return c.serving[rand.IntN(len(c.serving))].Load() }

func (u *user) remoteReviewer() (operator grantee, key ed25519.PrivateKey) {
	public, key, _ := ed25519.GenerateKey(nil)
	u.write("reviewer.pem", string(proof.MarshalPublicKey(public)))
	u.ok("cordon reviewer add reviewer --key reviewer.pem")
	return grantee{Token: u.ok("cordon token create test --role operator")}, key
}

func TestAPauseOnOneGatewayStopsAll(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	server, s := u.onPostgres(), u.shop()
	c, who := u.cluster(s.contract("per_run: 100}", "per_run: 1000000}", "per_run: 25000", "per_run: 100000")), u.grantee()
	operator, _ := u.remoteReviewer()
	var serial atomic.Int64
	each := func(want string) {
		t.Helper()
		for i := range c.serving {
			n := fmt.Sprint(serial.Add(1))
			u.eventually(want, func() bool {
				a, _ := c.serving[i].Load().try(who, "POST", "/v1/actions", refundOf(n, n, 1))
				if a.HTTP != 503 && a.String() != want {
					u.Fatalf("gateway %d: got %s (%s), want %s", i, a, a.Message, want)
				}
				return a.String() == want
			})
		}
	}

	forgetful := c.machines[0].machine("0")
	forgetful.setenv("CORDON_STORE", "")
	forgetful.cordon("pause").fails().says("set CORDON_STORE")

	var load sync.WaitGroup
	var over atomic.Bool
	var done [3]atomic.Int64
	for i := range 6 {
		load.Go(func() {
			for !over.Load() && t.Context().Err() == nil {
				n := fmt.Sprint(serial.Add(1))
				if a, _ := c.serving[i%3].Load().try(who, "POST", "/v1/actions", refundOf(n, n, 1)); a.Status == "verified" {
					done[i%3].Add(1)
				} else {
					time.Sleep(20 * time.Millisecond)
				}
			}
		})
	}
	for i := range c.serving {
		for j := range done {
			before := done[j].Load()
			u.eventually("writes through each gateway", func() bool { return done[j].Load() > before+2 })
		}
		u.asks(c.serving[i].Load(), operator, "POST", "/v1/pause", "{}", "200")
		arrived := len(s.all())
		each("423 rejected GLOBAL_KILL_SWITCH")
		if late := len(s.all()) - arrived; late > 0 {
			u.Fatalf("%d effects came after the pause", late)
		}
		u.cordon("resume").exits(0)
	}
	over.Store(true)
	load.Wait()

	server.Stop()
	arrived := len(s.all())
	for i := range c.serving {
		if a, err := c.serving[i].Load().try(who, "POST", "/v1/actions", refundOf("lost", "lost", 1)); a.HTTP != 503 || a.Code != "UNAVAILABLE" || len(s.all()) > arrived {
			u.Fatalf("without its database, gateway %d answered %s, %v", i, a, err)
		}
	}
	u.cordon("pause").fails().says("the database cannot be reached")
	must(t, server.Start())
	each("200 verified")
	for i := range c.serving {
		if strings.Contains(c.serving[i].Load().said(), server.Password) {
			u.Fatalf("gateway %d printed the password", i)
		}
	}
}

// Each call is sent by two clients at once, and each repeats it at any gateway until it has an answer.
func TestThreeGatewaysUnderFaults(t *testing.T) {
	long(t)
	t.Parallel()
	const rounds, callers = 9, 8
	u := newUser(t)
	server, s := u.onPostgres(), u.shop()
	c := u.cluster(s.contract("actions: {per_run: 100}", "actions: {per_run: 1000000}", "args.cents > 500", fmt.Sprint("args.cents == ", reviewedCents),
		"per_run: 25000", fmt.Sprint("per_run: ", clusterBudget), "per_day: 100000", "per_day: 100000000", "before.paid - before.refunded", "before.paid"))
	operator, key := u.remoteReviewer()
	runs := make([]grantee, 2*rounds) // each round has one whose budget runs out, and one with plenty
	for i := range runs {
		runs[i] = u.grantee()
	}
	arrived := make(chan struct{}, 1)
	s.then(func(*http.Request) {
		select {
		case arrived <- struct{}{}:
		default:
		}
		time.Sleep(5 * time.Millisecond)
	})

	persist := func(who grantee, body string) (a answer) {
		for end := time.Now().Add(90 * time.Second); time.Now().Before(end) && t.Context().Err() == nil; time.Sleep(30 * time.Millisecond) {
			var err error
			a, err = c.any().try(who, "POST", "/v1/actions", body)
			switch {
			case a.Status == "pending":
				var both sync.WaitGroup // the same approval, at two gateways at once
				both.Go(func() { c.any().approve(operator, key, a.ID) })
				c.any().approve(operator, key, a.ID)
				both.Wait()
			case err == nil && a.Status != "" && a.Status != "running" && a.Code != "UNAVAILABLE", a.BlockedBy != "":
				return a
			}
		}
		return a
	}
	var (
		history       callHistory
		all           sync.WaitGroup
		round, serial atomic.Int64
	)
	call := func(scarce bool) {
		n := serial.Add(1)
		in := refundCall{run: runs[2*min(round.Load(), rounds-1)], note: fmt.Sprint(n), cents: int(reviewedCents - n%4)}
		if scarce {
			in.run, in.cents = runs[2*min(round.Load(), rounds-1)+1], clusterBudget/3-int(n%7)
		}
		order := n / 2
		if in.cents == reviewedCents { // a neighbour's write would make each approval stale
			order = -n
		}
		body := fmt.Sprintf(`{"tool": "refund", "idempotency_key": %q, "args": {"id": "order%d", "cents": %d, "note": %[1]q}}`, in.note, order, in.cents)
		var twins sync.WaitGroup
		for range 2 {
			twins.Go(func() { history.record(in, func() answer { return persist(in.run, body) }) })
		}
		twins.Wait()
	}
	for i := range callers {
		all.Go(func() {
			for round.Load() < rounds && t.Context().Err() == nil {
				finished := make(chan struct{})
				all.Go(func() { defer close(finished); call(i < 2) })
				select {
				case <-finished:
					time.Sleep(20 * time.Millisecond)
				case <-time.After(2 * time.Second): // it waits for a dead gateway's lease
				}
			}
		})
	}
	for ; round.Load() < rounds; round.Add(1) {
		before := len(s.all())
		u.eventually("more writes", func() bool { return len(s.all()) > before+15 })
		<-arrived
		select {
		case <-arrived:
		case <-time.After(time.Minute):
			u.Fatal("no write arrives")
		}
		switch r := int(round.Load()); r {
		case 2, 7:
			server.Crash()
			must(t, server.Start())
		case 4:
			server.Stop()
			must(t, server.Start())
		default:
			victims := []int{r % 3, (r + 1) % 3}
			for _, i := range victims {
				_ = c.serving[i].Load().Process.Signal(syscall.SIGKILL)
			}
			for _, i := range victims {
				c.serving[i].Load().status()
				if r == 1 { // these never come back, so only their leases tell
					c.machines[i] = u.machine(fmt.Sprint("spare", i))
				}
				c.start(i)
			}
		}
	}
	all.Wait()
	u.judge(history.withEffects(s.all()), runs, s.all())
	u.proved(runs[1].Run, "")
}

// judge holds the target's own record against the logs and against what the clients were told.
func (u *user) judge(history checkedHistory, runs []grantee, writes []shopWrite) {
	type record struct {
		run                        grantee
		admitted, approvals, cents int
	}
	records, cutOff, overBudget := map[string]*record{}, 0, 0
	for _, who := range runs {
		for _, e := range u.events(who.Run) {
			if records[e.Action] == nil {
				records[e.Action] = &record{run: who}
			}
			switch r := records[e.Action]; {
			case e.Decision == "allow":
				r.admitted, r.cents = r.admitted+1, int(e.Detail["cost"].(map[string]any)["cents"].(float64))
			case e.Kind == "outcome" && e.Outcome == "rejected" && r.cents > reviewedCents:
				history = history.withReservation(refundCall{r.run, e.Action, r.cents})
			case e.Kind == "approval":
				r.approvals++
			case e.Outcome == "unknown":
				cutOff++
			case e.Code == overRunBudget:
				overBudget++
			}
		}
	}
	notes, spent, approved := map[string]bool{}, map[string]int{}, 0
	for _, w := range writes {
		r := records[w.Key]
		switch {
		case notes[w.Note] || w.Verb != "refund":
			u.Fatalf("a second effect of call %s: %+v", w.Note, w)
		case r == nil || r.admitted != 1:
			u.Fatalf("the effect %+v has the record %+v", w, r)
		case w.Cents == reviewedCents && r.approvals != 1:
			u.Fatalf("the effect %+v has %d approvals", w, r.approvals)
		}
		notes[w.Note], approved = true, approved+r.approvals
		spent[r.run.Run] += w.Cents
		if spent[r.run.Run] > clusterBudget {
			u.Fatalf("run %s spent %d", r.run.Run, spent[r.run.Run])
		}
	}
	if cutOff == 0 || approved == 0 || overBudget == 0 {
		u.Fatalf("the test showed too little: %d cut off, %d approved, %d over budget", cutOff, approved, overBudget)
	}
	u.Logf("%d calls, %d effects, %d approved, %d cut off in flight, %d over budget", len(history), len(writes), approved, cutOff, overBudget)
	history.check(u.T)
}
