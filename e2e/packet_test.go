//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

type packetResult struct {
	Claims []string
	Gates  []struct{ Record, Design, Runtime string }
}

// gates wants a letter for each gate's design, then one for each one's runtime, then the number of claims.
func (u *user) gates(want string, args ...string) {
	u.Helper()
	var r packetResult
	got := u.cordon(append(append([]string{"packet"}, args...), "--json")...)
	got.decode(&r)
	var design, runtime string
	for _, g := range r.Gates {
		design, runtime = design+g.Design[:1], runtime+g.Runtime[:1]
	}
	if summary := fmt.Sprint(design, " ", runtime, " ", len(r.Claims)); summary != want {
		u.Fatalf("got %s, want %s:\n%s", summary, want, u.cordon(append([]string{"packet"}, args...)...))
	}
}

func (u *user) forumPacket() {
	for _, name := range strings.Fields("cordon.yaml assistant.go packet/boundary.yaml packet/capability.yaml packet/placement.yaml packet/desired-state.yaml packet/recovery.yaml") {
		text, err := os.ReadFile("../examples/forum/" + name)
		must(u, err)
		u.write(name, string(text))
	}
	u.setenv("FORUM_TOKEN", "made-up-for-this-test")
}

func (u *user) installCatalog(version int, more string) {
	u.Helper()
	u.write("../catalog.yaml", fmt.Sprintf("organisation: example\nversion: %d\nexpires: 2099-01-01\nclasses: {assistant: project/cordon.yaml}\n"+
		"callers: [{uid: any, executable: any, classes: [assistant]}]\n%s", version, more))
	u.ok(`cd ..; [ -e org.key ] || cordon key generate org.key >org.pub; cordon catalog sign catalog.yaml --key org.key; cordon catalog install catalog.dsse.json --key org.pub`)
}

func TestTheForumsPacketIsProvenAndThenReopened(t *testing.T) {
	u := newUser(t)
	u.forumPacket()
	u.gates("PPPPP NNNNN 1", "check") // after a change to the forum's contract or assistant, run packet init and packet review there
	u.cordon("packet", "init").exits(0).says("no record")
	if got := u.cordon("check").exits(0); strings.Contains(got.stderr, "nothing is sent") {
		t.Error("the gate does send the target its secret:", got)
	}
	u.cordon("packet", "check", "--require", "design-reviewed").exits(0)
	u.cordon("packet", "check", "--require", "isolation-verified").exits(1).says("boundary is NOT RUN")
	u.cordon("packet", "check", "--require", "safe").exits(2)

	u.installCatalog(1, "")
	u.cordon("packet", "probe").exits(0)
	u.gates("PPPPP PPPPN 2", "check")
	u.cordon("packet", "drill").exits(1).says("--approve duty-moderator")
	u.cordon("packet", "drill", "--approve", "somebody").exits(1)
	u.sh("ls packet/receipts | wc -l").prints("1")
	u.cordon("packet", "drill", "--approve", "duty-moderator").exits(0)
	u.cordon("packet", "check", "--require", "recovery-proven").exits(0)
	u.cordon("packet", "check", "--require", "production-ready").exits(1).says("canary", "fictional")
	u.ok(`cordon packet render; grep -q fictional packet/packet.md; grep -q 'class="phase restore"' packet/packet.html; cordon log site | grep -q drill`)

	u.ok(`cordon packet export -o ../sent; cordon key trust >../trust; cordon key generate ../bea >../bea.pub; cordon reviewer add bea --key ../bea.pub`)
	u.cordon("packet", "declassify").exits(1).says("draft")
	u.ok(`cordon packet declassify --key ../bea -o ../public.md; grep -q 'recovery-proven | yes' ../public.md; cordon packet sign --key ../bea`)
	far := newUser(t)
	far.gates("PPPPP PPPPP 3", "verify", u.home+"/sent", "--trust", u.home+"/trust", "--render", "page.html")
	far.sh(`cordon key trust >own; cordon packet verify ` + u.home + `/sent --trust own`).exits(1).says("does not verify")

	u.ok(`sed -i 's/objective: "2m"/objective: 1ms/' packet/recovery.yaml`)
	u.gates("PPPPP PPPPN 2", "check")
	u.cordon("packet", "drill", "lost-store", "--approve", "duty-moderator").exits(1)
	u.gates("PPPPP PPPPF 2", "check")

	u.ok(`cp ../sent/recovery.yaml packet; rm "$(ls packet/receipts/*lost-store* | tail -1)"`)
	u.gates("PPPPP PPPPP 3", "check")
	u.ok(`echo 'network: {allow: [papers.test]}' >>cordon.yaml`)
	u.gates("FFPFF NNPNN 0", "check")
	u.ok(`cordon packet init; cordon packet review --reviewer bea`)
	u.gates("PPPPP NNPNN 1", "check")
	u.ok(`echo "$FORUM_TOKEN" >notes`)
	if got := u.cordon("packet", "probe").exits(1).stdout; !strings.Contains(got, "FAIL desired.apply") || !strings.Contains(got, "FAIL desired.exposure") {
		t.Error(got) // the catalog still has the narrower contract
	}
	u.gates("PPPPP PPPFN 2", "check")
}

func TestACatalogRequiresAClaimForProduction(t *testing.T) {
	u := newUser(t)
	u.forumPacket()
	u.ok(`echo 'environments: [sandbox, production]' >>cordon.yaml; cordon packet init; cordon packet review --reviewer bea`)
	requiring := func(claim string) string {
		return fmt.Sprintf("production: {require: %s, trust: [%q]}\n", claim, u.ok("cordon key trust | grep ^host"))
	}
	u.installCatalog(1, requiring("design-reviewed"))
	u.ok("mkdir ../empty")
	run := func() result { return u.cordon("run", "--workspace", "../empty", "--", "true") }
	run().exits(125).says("CLAIM_MISSING", "no packet is installed")
	u.cordon("serve", "--workspace", "../empty", "--listen", "127.0.0.1:0").fails().says("CLAIM_MISSING")
	u.ok(`cordon packet export -o ../sent; cordon packet install ../sent`)
	run().exits(0)
	u.installCatalog(2, requiring("isolation-verified"))
	run().exits(125).says("CLAIM_MISSING", "has the claims [design-reviewed]")
	u.write("../catalog.yaml", strings.Replace(u.ok("grep -v ^production ../catalog.yaml"), "version: 2", "version: 3", 1))
	var plan struct{ Changes []struct{ Widening bool } }
	u.sh(`cd ..; cordon catalog sign catalog.yaml --key org.key >&2; cordon catalog plan catalog.dsse.json --json`).decode(&plan)
	if !strings.Contains(fmt.Sprint(plan), "true") {
		t.Error("dropping the requirement is no widening")
	}
}
