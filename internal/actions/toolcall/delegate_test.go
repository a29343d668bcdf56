package toolcall

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

func (r *rig) session(run string) *Session {
	s, release, err := r.Session(run)
	r.must(err)
	r.t.Cleanup(release)
	return s
}

func (r *rig) standing(run string) store.AuthorityState {
	s, err := r.Store.Authority(run)
	r.must(err)
	return s
}

func some(random *rand.Rand, oneIn int, all ...string) []string {
	return slices.DeleteFunc(all, func(string) bool { return random.IntN(oneIn) > 0 })
}

// randomReach names about one in oneIn of a few grants that overlap in many ways.
func randomReach(random *rand.Rand, oneIn int) string {
	rules := some(random, oneIn, `a.test`, `"*.a.test"`, `x.a.test`, `"b.test:80"`, `"udp://b.test:80"`, `"localhost:81"`,
		`{host: a.test, methods: [GET]}`, `{host: "*.a.test", paths: ["/v1/**"]}`, `{host: x.a.test, methods: [GET], paths: [/v1/a]}`,
		`{host: a.test, methods: [POST], approve: true}`, `{host: x.a.test, paths: ["/v1/*"], approve: true}`,
		`{host: a.test, websocket: true}`, `{host: localhost, port: 81, methods: [GET]}`)
	return fmt.Sprintf("version: 1\nnetwork: {allow: [%s], unlisted: %s}\nfiles: {write: [%s]}\nlimits: {processes: %d}\n",
		strings.Join(rules, ", "), append(some(random, oneIn, "ask"), "deny")[0], strings.Join(some(random, oneIn, "/srv/a", "~/b"), ", "), 1+random.IntN(99))
}

func rank(d policy.Decision) int {
	return slices.Index([]policy.Verdict{policy.Deny, policy.Ask, policy.Allow}, d.Verdict)
}

// widening returns something that the policy lets child do more freely than parent.
func widening(parent, child *contract.Contract) string {
	inspects := func(c *contract.Contract, e policy.Endpoint) bool {
		return policy.Inspected(&c.Network, e) || e.Protocol == contract.TCP && slices.ContainsFunc(c.Secrets, func(s contract.Secret) bool { return s.Binds(e.Host, e.Port) })
	}
	for _, spec := range []string{"a.test", "x.a.test", "y.a.test", "b.test:80", "udp://b.test:80", "c.test", "localhost:81"} {
		rule, _ := contract.ParseRule(spec)
		e := policy.Endpoint{Host: rule.Host, Port: rule.Port, Protocol: rule.Protocol}
		if connects := rank(policy.Connect(&child.Network, e)); connects > rank(policy.Connect(&parent.Network, e)) {
			return "connects to " + spec
		} else if connects > 0 && inspects(parent, e) && !inspects(child, e) {
			return "tunnels to " + spec
		}
		for i := range 18 {
			r := policy.Request{Authority: rule.Host.String(), Method: []string{"GET", "POST", "PUT"}[i%3], Path: []string{"/", "/v1/a", "/v1/a/b"}[i/3%3], WebSocket: i >= 9}
			if rank(policy.HTTP(&child.Network, e, r)) > rank(policy.HTTP(&parent.Network, e, r)) {
				return fmt.Sprint("sends ", r, " to ", spec)
			}
		}
	}
	switch most := parent.Limits.Processes; {
	case slices.ContainsFunc(child.Files.Write, func(path string) bool { return !slices.Contains(parent.Files.Write, path) }):
		return "writes to another path"
	case child.Limits.Processes == 0 || child.Limits.Processes > most:
		return "has more processes"
	case len(child.Secrets)+len(child.Tools)+len(child.Targets) > 0:
		return "has secrets or tools"
	case child.Depth() >= parent.Depth():
		return "delegates as deep"
	}
	return ""
}

func TestNoDelegationsWidenReach(t *testing.T) {
	longtest.Mark(t)
	r, random, accepted, refused := newRig(t), rand.New(rand.NewPCG(1, 2)), 0, 0
	for range 150 {
		secret := []string{"a.test", `"*.a.test"`, "y.a.test"}[random.IntN(3)]
		r.load("version: 1\n", randomReach(random, 2)+"delegation: {depth: 4}\nsecrets: {KEY: {from: \"env:KEY\", hosts: ["+secret+"]}}\n")
		root, _ := r.Contract()
		before := root.Text()
		for parent, tries := root, 0; tries < 20; tries++ {
			text := append(some(random, 8, ""), randomReach(random, 3+random.IntN(6)))[0]
			child, err := contractfile.Delegate(parent, text)
			if err != nil {
				refused++
				continue
			}
			if how := widening(parent, child) + widening(root, child); how != "" {
				t.Fatalf("the child %s\nparent:\n%s\nchild:\n%s", how, parent.Text(), child.Text())
			} else {
				accepted++
				if random.IntN(2) == 0 {
					parent = child
				}
			}
		}
		r.equal(root.Text(), before)
	}
	if accepted < 300 || refused < 300 {
		t.Fatalf("%d were accepted and %d refused, which is too few to tell", accepted, refused)
	}
}

func TestNoDelegationsWidenLeaseBudgetOrTools(t *testing.T) {
	type member struct {
		parent string
		most   int64
		may    bool
	}
	r, random, children, stopped := newRig(t, "version: 1\n", "version: 1\ndelegation: {depth: 3}\n"), rand.New(rand.NewPCG(3, 4)), 0, 0
	for round := range 8 {
		root := r.grant("ann", fmt.Sprint("t", round))
		runs, family, spent := []string{root}, map[string]member{root: {most: 90, may: true}}, map[string]int64{}
		for step := range 50 {
			run, ttl := runs[random.IntN(len(runs))], time.Duration(10+random.IntN(200))*time.Minute
			switch random.IntN(5) {
			case 0, 1:
				most := random.Int64N(110)
				share := store.Share{Budgets: map[string]int64{"cents": most}, Tools: []string{[]string{"refund", "refund", "refund", "get"}[random.IntN(4)]}}
				if child, _, err := r.session(run).Delegate(t.Context(), share, ttl); err == nil {
					runs, family[child.ID] = append(runs, child.ID), member{run, most, family[run].may && share.Tools[0] == "refund"}
					children++
				}
			case 2:
				expires, err := r.ops.Renew(run, ttl)
				r.must(err)
				r.equal(expires.UnixNano(), r.standing(run).Expires.UnixNano())
			default:
				cents, key := 1+random.Int64N(20), fmt.Sprint(round, "-", step)
				fits := family[run].may
				for id := run; id != ""; id = family[id].parent {
					fits = fits && spent[id]+cents <= family[id].most
				}
				sent := r.shop.received()
				a := r.call(run, refund(key, key, cents))
				r.equal(r.shop.received() != sent, fits)
				if a.Code == string(policy.RunAmountLimit) {
					stopped++
				}
				for id := run; fits && id != ""; id = family[id].parent {
					spent[id] += cents
				}
			}
		}
		for _, run := range slices.Sorted(maps.Keys(family)) {
			byRun, _ := r.spent(run, "")
			r.equal(byRun, spent[run])
			if run != root && r.standing(run).Expires.After(r.standing(family[run].parent).Expires) {
				t.Fatal("a lease outlasts its parent's")
			}
		}
	}
	if children < 30 || stopped < 10 {
		t.Fatalf("%d children and %d spent budgets are too few to tell", children, stopped)
	}
}

func TestWhatStopsAnAncestorStopsASandbox(t *testing.T) {
	for name, stop := range map[string]func(r *rig, root string){
		"revoked": func(r *rig, root string) { r.must(r.ops.Revoke(root, "")) },
		"expired": func(r *rig, root string) {
			r.must(r.Store.UpdateRun(root, func(run *store.Run) error { run.Expires = time.Now(); return nil }))
		},
		"ended": func(r *rig, root string) {
			r.must(r.Store.Log(root).Close(func(run *store.Run) { run.State = store.Finished }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			root := r.grant("ann", "t")
			child, _, err := r.session(root).Delegate(t.Context(), store.Share{}, time.Minute)
			r.must(err)
			box := store.Run{ID: store.NewRunID(), Parent: child.ID, Actor: child.Actor, Expires: time.Now().Add(time.Hour)}
			r.equal(Identity(box).Actor.Name, "ann")
			_, err = r.Store.CreateRun(box)
			r.must(err)
			r.equal(r.standing(box.ID).Expires, child.Expires)
			r.must(r.ops.Pause(store.Pause{Run: root}))
			r.equal(codeOf(gate.Judge(r.standing(box.ID))), policy.RunPaused)
			_, _, err = r.ops.Resume(store.Pause{Run: root}, false)
			r.must(err)
			r.must(gate.Judge(r.standing(box.ID)))

			stop(r, root)
			r.equal(r.standing(box.ID).Revoked, true)
			if _, err = r.Store.CreateRun(store.Run{ID: store.NewRunID(), Parent: child.ID}); err == nil {
				t.Fatal("a run was opened under a parent that is over")
			}
			r.must(operator.Tidy(r.Store))
			r.must(operator.Tidy(r.Store)) // a generation at a time
			r.must(r.Store.Verify(child.ID))
		})
	}
}

func TestAChildFollowsTheContractItCameFrom(t *testing.T) {
	const open = "version: 1\nnetwork: {allow: [a.test]}\n"
	r := newRig(t, "version: 1\n", open)
	share := store.Share{Contract: open, Tools: []string{"refund"}}
	child, _, err := r.session(r.grant("ann", "t")).Delegate(t.Context(), share, time.Hour)
	r.must(err)
	_, err = r.session(child.ID).Reach()
	r.must(err)
	r.load()
	_, err = r.session(child.ID).Reach()
	r.equal(codeOf(err), policy.PolicyDenied)
	r.equal(summary(r.call(child.ID, refund("1", "a", 1))), "verified")
	r.load("version: 1\n", "version: 1\ndelegation: {depth: 0}\n")
	r.equal(r.call(child.ID, refund("2", "a", 2)).Code, policy.UnknownTool)

	r.load("version: 1\n", open)
	elsewhere := store.Run{ID: store.NewRunID()}
	_, err = r.Store.CreateRun(elsewhere)
	r.must(err)
	_, _, err = r.ops.Delegate(gate.Permit{}, elsewhere.ID, r.session(child.ID).Actor, share, time.Hour)
	if err == nil {
		t.Error("a run was delegated with no permit")
	}
	var stray store.Run
	_, err = r.session(child.ID).Do(t.Context(), gate.Action{Kind: gate.Delegate{}, Act: func(_ context.Context, permit gate.Permit) (_ string, err error) {
		stray, _, err = r.ops.Delegate(permit, elsewhere.ID, r.session(child.ID).Actor, share, time.Hour)
		return "", err
	}})
	r.must(err)
	_, err = r.session(stray.ID).Reach()
	r.equal(codeOf(err), policy.Forbidden)
	r.equal(r.call(stray.ID, refund("3", "a", 3)).Code, policy.UnknownTool)
	r.equal(r.shop.received(), "refund a 1")
}

func TestOpenDelegationsAreLimited(t *testing.T) {
	r := newRig(t)
	parent := r.session(r.grant("ann", "t"))
	var last store.Run
	var err error
	for range operator.MaxChildren {
		last, _, err = parent.Delegate(t.Context(), store.Share{}, time.Hour)
		r.must(err)
	}
	_, _, err = parent.Delegate(t.Context(), store.Share{}, time.Hour)
	r.equal(codeOf(err), policy.Conflict)
	r.must(r.ops.Revoke(last.ID, ""))
	_, _, err = parent.Delegate(t.Context(), store.Share{}, time.Hour)
	r.must(err)
}
