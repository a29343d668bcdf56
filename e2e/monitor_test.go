//go:build linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const monitorRules = `version: 1
rules:
  - {name: probing, count: refusals, over: 5, within: 1h, then: pause}
  - {name: spree, count: spending, unit: cents, over: 150, within: 1h, then: revoke}
`

// watch starts a monitor with a state folder of its own, and returns once it has found the gateway.
func (p *payer) watch() *gatewayProcess {
	m := &gatewayProcess{Cmd: p.command("env", "CORDON_HOME="+p.home+"/watcher", "cordon", "monitor", "../monitor.yaml", "--url", p.api, "--token-file", "../token"), u: p.user}
	said, err := os.Create(p.top + "/monitor")
	must(p, err)
	defer said.Close()
	m.Stderr = said
	must(p, m.Start())
	p.Cleanup(func() { _ = m.Wait() })
	m.await("monitor", "watching from")
	return m
}

func (p *payer) newMonitorToken() {
	var created struct{ Token string }
	p.cordon("token", "create", "warden", "--role", "monitor", "--json").exits(0).decode(&created)
	p.write("../token", created.Token)
	p.write("../monitor.yaml", monitorRules)
}

func (p *payer) isRefused(times int) {
	p.Helper()
	for range times {
		p.pay(5000, "refused", "").says("POLICY_DENIED")
	}
}

func (p *payer) stops(kind string) (n int) {
	for _, e := range p.events(p.grant) {
		if e.Kind == kind && e.Actor == "token:warden" {
			n++
		}
	}
	return n
}

func TestMonitorPausesAndRevokes(t *testing.T) {
	ann := newPayer(t, "sandbox", "")
	ann.newMonitorToken()
	m, bob := ann.watch(), ann.as("bob")
	var child struct{ Token string }
	ann.post("/v1/delegations", `{"tools": ["pay"]}`).decode(&child)
	helper := *ann
	helper.token = child.Token
	bob.isRefused(5)
	ann.isRefused(3)
	helper.isRefused(3)
	m.await("monitor", "paused run "+ann.grant+", for the monitor's rule probing: 6 refusals")
	for range 6 {
		ann.pay(1, "a", "").says("RUN_PAUSED")
	}
	ann.post("/v1/resume", `{"run": "`+ann.grant+`"}`).says("FORBIDDEN")
	ann.rang(0)
	ann.cordon("resume", "--run", ann.grant).exits(0)
	ann.isRefused(1)

	bob.pay(100, "a", "").says("executed")
	bob.pay(50, "b", "").says("executed")
	bob.pay(1, "c", "").says("executed")
	m.await("monitor", "revoked run "+bob.grant+", for the monitor's rule spree: 151 cents")
	bob.pay(1, "d", "").says("REVOKED")
	ann.pay(1, "a", "").says("executed")
	ann.rang(4)
	if got := []int{ann.stops("pause"), ann.stops("revoke"), bob.stops("pause"), bob.stops("revoke")}; !slices.Equal(got, []int{1, 0, 0, 1}) {
		t.Errorf("the logs have these pauses and revocations: %v", got)
	}
	ann.cordon("log", "site").exits(0).says("token:warden", "rule spree")

	ann.cordon("token", "revoke", "warden").exits(0)
	m.await("monitor", "UNAUTHENTICATED")
	if m.Wait() == nil {
		t.Error("it ended well without a token")
	}
	ann.sh(fmt.Sprintf("CORDON_MONITOR_TOKEN=%s cordon monitor ../monitor.yaml --url %s", ann.token, ann.api)).exits(1).says("FORBIDDEN")
}

// The sixth refusal, and no earlier one, must pause the run.
func TestMonitorCountsEachEventOnceAcrossRestarts(t *testing.T) {
	ann := newPayer(t, "sandbox", "")
	ann.newMonitorToken()
	m := ann.watch()
	caughtUp := func() { // events are counted in order, so another run's revocation shows that all before it were
		other := ann.as("marker")
		other.pay(100, other.grant+"a", "")
		other.pay(100, other.grant+"b", "")
		m.await("monitor", "revoked run "+other.grant)
	}
	ann.isRefused(2)
	caughtUp()
	must(t, ann.server.Process.Signal(syscall.SIGTERM))
	must(t, ann.server.Wait())
	m.await("monitor", "nothing is watched")
	ann.serve(strings.TrimPrefix(ann.api, "http://"))
	ann.isRefused(1)
	caughtUp()
	ann.isRefused(1)
	must(t, m.Process.Kill())
	_ = m.Wait()
	ann.isRefused(1)
	m = ann.watch()
	caughtUp()
	if ann.stops("pause") != 0 {
		t.Fatal("a refusal was counted twice")
	}
	ann.isRefused(1)
	m.await("monitor", "paused run "+ann.grant+", for the monitor's rule probing: 6 refusals")
}
