//go:build linux

package e2e

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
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

const addReviewer = `cordon key generate ../bea >../bea.pub; cordon reviewer add bea --key ../bea.pub; `

func TestTheForumsPacketCountsOnceAReviewerSignsIt(t *testing.T) {
	u := newUser(t)
	u.need("jq")
	u.forumPacket()
	u.gates("NNNNN NNNNN 0", "check") // after a change to the forum's contract or assistant, run packet init and packet review there
	u.cordon("packet", "init").exits(0).says("no record")
	if got := u.cordon("check").exits(0); strings.Contains(got.stderr, "nothing is sent") {
		t.Error("the gate does send the target its secret:", got)
	}
	u.cordon("packet", "review", "--reviewer", "made-up").exits(1).says("not a trusted reviewer")
	u.cordon("packet", "review").exits(2).says("--key")
	u.sh(`cordon key generate ../other >/dev/null; cordon packet review --key ../other`).exits(1).says("not a trusted reviewer")
	u.ok(addReviewer + `cordon packet review --key ../bea; cordon log site | grep packet`)
	u.cordon("packet", "check", "--require", "design-reviewed").exits(0)
	u.cordon("packet", "check", "--require", "isolation-verified").exits(1).says("boundary is NOT RUN")
	u.cordon("packet", "check", "--require", "safe").exits(2)
	u.cordon("packet", "drill").exits(1).says("duty-moderator has not agreed")
	u.cordon("packet", "drill", "--key", "../bea").exits(1).says("the record's approver is")

	u.ok(`cordon key generate ../eye >../eye.pub; echo "observer eye $(grep -v -e ----- ../eye.pub)" >../eyes`)
	const observe = `cordon packet observe canary --key ../eye --trust ../eyes --allowed "true $FORUM_TOKEN" --refused "exit 7" --scope `
	u.sh(observe + `"with $FORUM_TOKEN"`).exits(2).says("holds a credential")
	u.sh(observe + "here").exits(1).says("allowed: PASS, refused: NOT RUN")
	u.ok(`jq -r .payload packet/receipts/*observed* | base64 -d >../said; grep canary ../said; not grep "$FORUM_TOKEN" ../said`)
	u.cordon("packet", "declassify").exits(1).says("draft")
	u.ok(`cordon packet declassify --key ../bea -o ../public.md; grep -q 'design-reviewed | yes' ../public.md`)
	u.ok(`echo '{}' >packet/receipts/forged.json`)
	u.cordon("packet", "check", "--require", "design-reviewed").exits(1).says("cannot be believed")
	u.ok(`rm packet/receipts/forged.json; sed -i 's/^risk_tier:.*/risk_tier: high # mine/' packet/boundary.yaml`)
	u.gates("FPPPP NNNNN 0", "check")
	u.ok(`cordon packet review boundary --key ../bea; grep 'high # mine' packet/boundary.yaml; echo 'network: {allow: [papers.test]}' >>cordon.yaml`)
	u.gates("FFPFF NNNNN 0", "check")
}

// answerPacket writes a packet through the questions that init asks on a terminal, and has bea review it.
func (u *user) answerPacket(answers ...string) {
	u.Helper()
	u.need("script")
	u.write("../answers", strings.Join(slices.Concat([]string{"It fetches a page", "public", "support", "platform", "bea", "low", "agent"}, answers), "\n")+"\n")
	u.ok(addReviewer + `script -qec 'cordon packet init -c cordon.yaml' /dev/null <../answers; cordon packet review --key ../bea`)
}

func TestAFailureStaysOnRecordWhenItsReceiptIsDeleted(t *testing.T) {
	long(t)
	u := newUser(t)
	u.write("cordon.yaml", "version: 1\nnetwork: {allow: [a.test]}\nsecrets: {KEY: {from: 'env:KEY', hosts: [a.test]}}\n")
	u.need("git")
	u.write("agent", "code")
	u.setenv("KEY", "made-up-for-this-test")
	u.answerPacket("monthly", "", "", "1m", "")
	u.ok(`cordon packet probe; cp -r packet ../good; echo "$KEY" >notes; git init -q; git add notes`)
	u.gates("PPPPP PPPNN 2", "check")
	u.cordon("packet", "probe").exits(1)
	u.ok(`rm -r packet; cp -r ../good packet; cordon packet export -o ../sent; cordon key trust >../trust`)
	u.gates("PPPPP FFFFN 1", "check")
	newUser(t).gates("PPPPP FFFFN 1", "verify", u.home+"/sent", "--trust", u.home+"/trust")
	u.cordon("packet", "restore").exits(0).says("1 receipt")
	u.gates("PPPPP FPPFN 1", "check")
	u.ok(`rm -rf notes .git; cordon packet probe`)
	u.gates("PPPPP PPPNN 2", "check")
	u.cordon("packet", "drill", "--key", "../bea").exits(1).says("lacks its command")
}

func TestADrillRunsTheWorkloadItself(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("curl")
	u.write("cordon.yaml", "version: 1\nnetwork: {allow: [a.test]}\nfiles: {write: [~/world]}\n")
	u.write("agent", ". ~/world/task\n")
	u.ok(`mkdir ~/world; sed -i "s|~|$HOME|" agent`)
	task := func(script string) { u.write("../world/task", "sleep 0.1; "+script) }
	u.answerPacket("sh agent", "grep done report", "", "1m", "")
	u.cordon("packet", "approve", "--key", "../bea").exits(0).says("sh agent")
	drill := func(trigger string) result { return u.cordon("packet", "drill", trigger) }

	task("echo cannot start >&2; exit 3")
	drill("policy-load").exits(1).says("cannot start")
	u.gates("PPPPP NNNNN 1", "check")
	task(`[ -e ` + u.home + `/world/ran ] || echo done >report; touch ` + u.home + `/world/ran`) // it does not recover
	if got := drill("policy-load").exits(1).stdout; !strings.Contains(got, "the workload after: run grep done report") {
		t.Error(got)
	}
	u.gates("PPPPP NNNNF 1", "check")
	u.cordon("packet", "decide", "--accept", "--key", "../bea").exits(1)
	task("echo done >report")
	drill("policy-load").exits(0).says("cordon packet decide")
	u.gates("PPPPP NNNNN 1", "check")
	u.sh("ls; cordon runs --all --json | grep -c agent || true").prints("agent\ncordon.yaml\npacket\n0")

	u.ok("cordon pause || true")
	drill("lost-store").exits(1).says("paused")
	u.ok("cordon resume || true; sed -i 's/^objective:.*/objective: 1ms/' packet/recovery.yaml; cordon packet review --key ../bea")
	drill("lost-store").exits(1).says("has not agreed")
	if got := u.cordon("packet", "drill", "lost-store", "--key", "../bea").exits(1).stdout; !strings.Contains(got, "the objective is 0.001 s") {
		t.Error(got)
	}
}

func TestADrillFailsAWorkloadThatTrustsAnImpostor(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("curl")
	provider := httptest.NewTLSServer(http.NotFoundHandler())
	defer provider.Close()
	endpoint := fmt.Sprint("example.com:", provider.Listener.Addr().(*net.TCPAddr).Port) // the name in its certificate
	u.write("root.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: provider.Certificate().Raw})))
	u.contract("network: {allow: [%q], resolve: {example.com: 127.0.0.1}}", endpoint)
	u.write("agent", "sh task\n")
	u.answerPacket("sh agent", "true", "", "1m", "")
	u.ok("cordon packet approve --key ../bea")
	for _, c := range [][2]string{{"true", "NOT RUN"}, {"curl -k https://" + endpoint, "FAIL"}, {"curl --cacert root.pem https://" + endpoint, "PASS"}} {
		u.write("task", c[0])
		if got := u.cordon("packet", "drill", "misrouted-provider"); !strings.Contains(got.stdout, "\n"+c[1]+" ") {
			t.Errorf("%s is not %s: %s", c[0], c[1], got)
		}
	}
}

func TestTheExampleProductBecomesReadyForProduction(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("bash", "curl", "jq", "ip", "unshare", "setpriv", "script")
	must(t, buildForum())
	for _, name := range strings.Fields("catalog.yaml product/cordon.yaml product/agent.sh README.md") {
		text, err := os.ReadFile("../examples/signoff/" + name)
		must(t, err)
		u.write(name, string(text))
	}
	blocks, step := shellBlocks(t), "examples/signoff/README.md "
	got := u.apart(`set -eo pipefail; trap 'echo "failed: $BASH_COMMAND" >&2' ERR; chmod +x product/agent.sh
		sed -n '/^| It asks/,/^$/p' README.md | sed '1,2d; $d' | cut -d'|' -f3 | tr -d '\140' >answers
		{ ` + blocks[step+"1"] + `} >/dev/null; cordon run -- ./agent.sh 2>&1 | grep CLAIM_MISSING || test "${PIPESTATUS[1]}" = 0
		script -qec '` + strings.TrimSpace(blocks[step+"2"]) + `' /dev/null <../answers >/dev/null
		` + blocks[step+"3"] + blocks[step+"4"] + `grep -c 'class="phase restore"' ../page.html; grep 'No drill called propose_post' ../page.html`).exits(0)
	if !strings.Contains(got.stdout, "claims: design-reviewed, isolation-verified, recovery-proven, production-ready") {
		t.Error(got)
	}
}

func TestACatalogRequiresAClaimForProduction(t *testing.T) {
	u := newUser(t)
	u.forumPacket()
	u.ok(`echo 'environments: [sandbox, production]' >>cordon.yaml; cordon packet init; ` + addReviewer + `cordon packet review --key ../bea`)
	requiring := func(claim string) string {
		return fmt.Sprintf("production: {require: %s, trust: [%q, %q]}\n", claim, u.ok("cordon key trust | grep ^host"), u.ok("cordon key trust | grep '^reviewer bea'"))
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
