package catalog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// fragments are the parts of random contracts.
const fragments = `network: {allow: [a.test]}
network: {allow: ["*.a.test"]}
network: {allow: ["*.x.a.test"]}
network: {allow: [x.a.test]}
network: {allow: ["udp://a.test:443"]}
network: {allow: [{host: a.test, methods: [GET]}]}
network: {allow: [{host: a.test, paths: ["/v/**"]}]}
network: {allow: [{host: a.test, methods: [GET, POST], paths: ["/v/*"]}]}
network: {allow: [{host: a.test, paths: ["/v/x"], websocket: true}]}
network: {allow: [{host: "*.a.test", methods: [POST], paths: ["/v/x", "/w"]}]}
network: {allow: [{host: localhost, port: 80, methods: [GET]}]}
network: {allow: [{host: a.test, methods: [POST], paths: ["/v/x"], approve: true}]}
network: {allow: [{host: "*.a.test", approve: true}]}
network: {unlisted: ask}
budgets: {actions: {per_run: 1}}
budgets: {actions: {per_run: 2}}
network: {host_ports: [80]}
network: {publish: [81]}
network: {resolve: {a.test: 10.0.0.1}}
network: {proxy: "http://proxy.test:1"}
files: {workspace: live}
files: {workspace: readonly}
files: {read: [/r]}
files: {write: [/r]}
files: {home: [~/h]}
files: {settings: [~/s]}
files: {hide: [h]}
files: {protect: [p]}
env: {pass: [A]}
env: {set: {B: 1}}
env: {set: {B: 2}}
commands: [git]
commands: [sh]
limits: {time: 1s}
limits: {time: 2s}
waive: [disk]
secrets: {S: {from: "env:S", hosts: [a.test]}}
secrets: {S: {from: "env:T", hosts: ["*.a.test"], plain_http: true}}
verify: [{name: v, run: [a]}]
verify: [{name: v, run: [b]}]
promote: {product: p, to: /t}
promote: {product: p, to: /u}`

func compose(parts []string) (*contract.Contract, error) {
	bundle, names := contractfile.Bundle{}, ""
	for i, part := range parts {
		bundle[fmt.Sprintf("./%d", i)], names = "version: 1\n"+part+"\n", names+fmt.Sprintf("./%d,", i)
	}
	bundle["./main"] = "version: 1\nextends: [" + names + "]\n"
	return bundle.Load("/c/main", "/h")
}

// abilities lists what a contract lets a run do, by asking the policy where there is one to ask.
func abilities(c *contract.Contract) (all []string) {
	can := func(ok bool, what ...any) {
		if ok {
			all = append(all, fmt.Sprintln(what...))
		}
	}
	for _, spec := range []string{"a.test", "x.a.test", "y.x.a.test", "udp://a.test:443", "localhost:80"} {
		r, _ := contract.ParseRule(spec)
		e := policy.Endpoint{Host: r.Host, Port: r.Port, Protocol: r.Protocol}
		open, inspected := policy.Connect(&c.Network, e).Allowed(), policy.Inspected(&c.Network, e)
		bound := r.Protocol == contract.TCP && slices.ContainsFunc(c.Secrets, func(s contract.Secret) bool { return s.Binds(r.Host, r.Port) })
		can(open && !inspected && !bound, "tunnel", spec)
		for i := range 16 {
			request := policy.Request{Authority: e.String(), Method: []string{"GET", "POST"}[i&1], WebSocket: i&2 != 0, Path: []string{"/v/x", "/v/y", "/v/x/z", "/w"}[i/4]}
			can(open && (!inspected || policy.HTTP(&c.Network, e, request).Allowed()), spec, request)
		}
		for _, s := range c.Secrets {
			can(s.Binds(r.Host, r.Port), s.From, spec)
			can(s.Binds(r.Host, r.Port) && s.PlainHTTP, s.From, "without TLS", spec)
		}
	}
	f := c.Files
	can(f.Workspace != contract.ReadOnly, "stage")
	can(f.Workspace == contract.Live, "live")
	can(len(f.Read)+len(f.Write) > 0, "read")
	for i, list := range [][]string{f.Write, f.Home, f.Settings, c.Env.Pass} {
		can(len(list) > 0, "grant", i)
	}
	can(f.Hide == nil, "see h")
	can(f.Protect == nil, "change p")
	calls := c.Budgets[contract.Actions].PerRun
	can(calls == nil || *calls > 1, "two calls")
	can(c.Network.AskUnlisted, "ask")
	can(c.Waive != nil, "waive")
	can(c.Network.Publish != nil, "publish")
	for _, command := range []string{"git", "sh", "cc"} {
		can(c.Commands == nil || slices.Contains(c.Commands, command), command)
	}
	can(c.Limits.Time == 0, "any time")
	can(c.Limits.Time == 0 || c.Limits.Time.Seconds() > 1, "two seconds")
	for _, program := range []string{"a", "b"} {
		can(!slices.ContainsFunc(c.Verify, func(v contract.Verifier) bool { return v.Run[0] == program }), "skip", program)
	}
	can(true, c.Promote, c.Env.Set, c.Network.Resolve, c.Network.Proxy)
	return all
}

func TestNarrowingNeverWidens(t *testing.T) {
	longtest.Mark(t)
	random, parts := rand.New(rand.NewPCG(4, 2)), strings.Split(fragments, "\n")
	some := func(from []string, n int) (picked []string) {
		for range n {
			picked = append(picked, from[random.IntN(len(from))])
		}
		return picked
	}
	accepted, refused := 0, 0
	for range 3000 {
		base := some(parts, 1+random.IntN(10))
		mine := append(some(base, random.IntN(3)), some(parts, random.IntN(3))...)
		class, classErr := compose(base)
		own, err := compose(mine)
		if classErr != nil || err != nil {
			continue
		}
		before, allowed := class.Text(), abilities(class)
		if err := Narrow(class, own); err != nil {
			refused++
			continue
		}
		accepted++
		for _, ability := range abilities(own) {
			if !slices.Contains(allowed, ability) || class.Text() != before {
				t.Fatalf("%q narrowed by %q gains %s", base, mine, ability)
			}
		}
		if twin, _ := compose(base); Narrow(class, twin) != nil {
			t.Fatalf("%q is wider than itself: %v", base, Widenings(class, twin))
		}
	}
	if accepted < 500 || refused < 500 {
		t.Errorf("only %d accepted and %d refused", accepted, refused)
	}
}

func TestNarrowingKeepsWhatRestrictsByBeingThere(t *testing.T) {
	class, err := compose([]string{"name: class\nfiles: {write: [/w], read: [/w/fixed]}", `secrets: {S: {from: "file:/etc/s", hosts: [a.test]}}`})
	must(t, err)
	own, err := compose([]string{"name: other\nfiles: {write: [/w]}"})
	must(t, err)
	must(t, Narrow(class, own))
	if own.Name != "class" || !slices.Equal(own.Files.Read, []string{"/w/fixed"}) || !slices.Equal(own.Files.Hide, []string{"/etc/s"}) {
		t.Errorf("got\n%s", own.Text())
	}
	below, err := compose([]string{"files: {write: [/w/link]}"})
	must(t, err)
	if err := Narrow(class, below); code(err) != Widened {
		t.Errorf("a path below a granted one: %v", err)
	}
}
