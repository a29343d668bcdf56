//go:build linux

package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/evidence/signer"
)

func TestEveryRouteJudgesAKeyAlike(t *testing.T) {
	u := newUser(t)
	u.need("curl")
	s := u.shop()
	// Nothing tells Cordon where these lie: each public half is kept apart from its key.
	u.ok(`mkdir -p deep/down ~/shared ~/private ~/public
		for name in inside copied granted moved apart; do
			cordon key generate ~/private/$name >~/public/$name; cordon reviewer add $name --key ~/public/$name
		done
		cp ~/private/inside deep/down/notes.txt; cp ~/private/copied copied; cp ~/private/granted ~/shared/; cp ~/private/moved moved`)
	u.contract("%s\nenvironments: [production]\nfiles: {read: [~/shared]}", s.contract("environment: sandbox", "environment: production"))
	u.write("call.json", refundOf("k", "a", 900))
	u.background("cordon", "run", "--", "sh", "-c", `curl -sS -d @call.json "$CORDON_URL/v1/actions"; sleep 600`)
	id := u.queued()
	g, boss := u.gateway("name: desk"), grantee{Token: u.token("boss", "operator")}
	overHTTP := func(name, want string) {
		t.Helper()
		text, err := os.ReadFile(u.home + "/private/" + name)
		must(t, err)
		key, err := signer.Parse(text, nil)
		must(t, err)
		statement := u.asks(g, boss, "GET", "/v1/approvals", "", "200").Approvals[0].Statement
		statement.Reviewer, statement.Verdict = name, proof.Approve
		envelope, err := proof.SignApproval(key, statement)
		must(t, err)
		u.asks(g, boss, "POST", "/v1/approvals", string(envelope), want)
	}
	refusedEverywhere := func(name string) {
		t.Helper()
		overHTTP(name, "403 rejected PRODUCTION_DENIED")
		u.sh(fmt.Sprintf("cordon approve %s --key ~/private/%s", id, name)).exits(1).says("PRODUCTION_DENIED")
	}
	for _, name := range []string{"inside", "copied", "granted", "moved"} {
		refusedEverywhere(name)
	}
	u.ok("rm moved") // the run's snapshot still has it
	refusedEverywhere("moved")
	u.received(s)

	overHTTP("apart", "200 pending APPROVAL_REQUIRED")
	u.eventually("the refund", func() bool { return len(s.all()) == 1 })
	u.cordon("show", id, "--json").exits(0).says(`"separation": "own-key"`)
}

func TestAKeyIsNotSeparateFromAnAgentWhoseSandboxReadsIt(t *testing.T) {
	u := newUser(t)
	u.ok("cordon key generate bea >~/bea.pem; cordon reviewer add bea --key ~/bea.pem")
	g, who := u.gateway(u.shop().contract()+"\n"+allHands), u.grantee()
	separation := func(key string) string {
		id := u.proposes(g, who, refundOf(key, key, 900), waits).ID
		var approved struct{ Approvals []struct{ Separation string } }
		u.cordon("approve", id, "--key", "bea", "--json").exits(0).decode(&approved)
		return approved.Approvals[0].Separation
	}
	before := separation("a")
	(&builder{user: u, url: g.url, token: who.Token}).provision(nil).do("shell", "test -r bea", "")
	if after := separation("b"); before != "own-key" || after != "none" {
		t.Errorf("the separation was %s with no sandbox, and %s with one", before, after)
	}
}
