package proofdir

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

type details = map[string]any

var beaSeed, calSeed = proof.Seed{8}, proof.Seed{9}

// A grant is the log of a granted run, written step by step.
type grant struct {
	events []proof.Event
	stored map[string][]byte
	review proof.Review
}

const grantID = "00000000beef"

func newGrant() *grant {
	g := &grant{stored: map[string][]byte{}, review: proof.Review{What: "Refund", Proposal: proof.Proposal{
		Type: proof.ToolAction, Actor: proof.Actor{Name: "bot"}, Resource: "refund", Args: []byte(`{"cents":900,"note":"private <note>"}`)}}}
	g.add(proof.Event{Kind: proof.KindStart, Actor: "bot", Detail: details{"run": grantID, "kind": "grant", "tenant": "acme", "expires": testTime.Add(time.Hour).UTC()}})
	return g.follow(sampleContract)
}

func (g *grant) add(e proof.Event) *grant { g.events = append(g.events, e); return g }

// edit changes the last event.
func (g *grant) edit(f func(*proof.Event)) *grant { f(&g.events[len(g.events)-1]); return g }

func (g *grant) set(key string, value any) *grant {
	return g.edit(func(e *proof.Event) { e.Detail[key] = value })
}

func (g *grant) attach(data []byte) string {
	g.stored[proof.Digest(data)] = data
	return proof.Digest(data)
}

func (g *grant) follow(text string) *grant {
	digest := g.attach([]byte(text))
	return g.add(proof.Event{Kind: proof.KindContract, ContractDigest: digest, Detail: details{"text": digest, "attachments": []string{digest}}})
}

func (g *grant) decide(id, decision, code string) *grant {
	return g.add(proof.Event{Kind: proof.KindAction, Action: id, Type: proof.ToolAction, Actor: "bot", Resource: "refund", Decision: decision, Code: code,
		ContractDigest: proof.Digest([]byte(sampleContract)), Detail: details{"digest": g.review.Proposal.Digest(), "cost": details{"cents": 900}}})
}

func (g *grant) ask(count int) *grant {
	return g.decide("a", "ask", "APPROVAL_REQUIRED").set("approvals", count).set("review", g.attach(g.review.Encode())).set("expires", testTime.Add(time.Hour).UTC())
}

func (g *grant) allow() *grant { return g.decide("a", "allow", "") }

func (g *grant) outcome(id, status string) *grant {
	return g.add(proof.Event{Kind: proof.KindOutcome, Action: id, Outcome: status})
}

func (g *grant) sign(name string, key proof.Seed, change func(*proof.Approval)) *grant {
	a := hook(change, proof.Approval{Run: grantID, Action: "a", Digest: g.review.Proposal.Digest(), Review: proof.Digest(g.review.Encode()),
		Reviewer: name, Verdict: proof.Approve, Time: testTime, Expires: testTime.Add(time.Hour)})
	return g.add(proof.Event{Kind: proof.KindApproval, Action: "a", Actor: name, Outcome: a.Verdict,
		Detail: details{"envelope": string(must(proof.SignApproval(key.Key(), a))), "separation": proof.SeparationOwnKey}})
}

func (g *grant) bea() *grant { return g.sign("bea", beaSeed, nil) }
func (g *grant) cal() *grant { return g.sign("cal", calSeed, nil) }

func (g *grant) calDenies() *grant {
	return g.sign("cal", calSeed, func(a *proof.Approval) { a.Verdict = proof.Deny }).decide("a", "deny", codeDenied)
}

func (g *grant) appeal() *grant { return g.add(proof.Event{Kind: proof.KindAppeal, Action: "a"}) }

func (g *grant) source(disclose bool) RunSource {
	return RunSource{LogSource: sealed(proof.RunOrigin(grantID), g.events), ID: grantID, Reviews: disclose,
		Attachment: func(digest string) ([]byte, error) { return g.stored[digest], nil }}
}

func (g *grant) export(disclose bool) fstest.MapFS {
	dir := fstest.MapFS{}
	return must(dir, exporter(dir).Run(g.source(disclose)))
}

func byHost() Options { return Options{Key: public(testSeed)} }

func TestApprovalRules(t *testing.T) {
	asked := func(n int) *grant { return newGrant().ask(n) }
	other := func(change func(*proof.Approval)) *grant { return asked(1).sign("bea", beaSeed, change).allow() }
	after := func(d time.Duration) func(*proof.Event) {
		return func(e *proof.Event) { e.Time = testTime.Add(d) }
	}
	brief := func(a *proof.Approval) { a.Expires = testTime.Add(time.Minute) }
	honest := asked(1).bea().allow()
	for _, c := range []struct {
		reason       string
		forged, twin *grant
	}{
		{"with 0 of the 1 approval", asked(1).allow(), honest},
		{"with 1 of the 2", asked(2).bea().allow(), asked(2).bea().cal().allow()},
		{"counted twice", asked(2).bea().sign("BEA", calSeed, nil).allow(), honest},
		{"counted twice", asked(2).bea().sign("cal", beaSeed, nil).allow(), honest},
		{"own actor", asked(1).sign("Bot", beaSeed, nil).allow(), honest},
		{"another run", other(func(a *proof.Approval) { a.Run = "x" }), honest},
		{"another action", other(func(a *proof.Approval) { a.Action = "b" }), honest},
		{"another digest", other(func(a *proof.Approval) { a.Digest = proof.Digest(nil) }), honest},
		{"another review", other(func(a *proof.Approval) { a.Review = proof.Digest(nil) }), honest},
		{"another reviewer", other(func(a *proof.Approval) { a.Reviewer = "cal" }), honest},
		{"another verdict", asked(1).sign("bea", beaSeed, func(a *proof.Approval) { a.Verdict = proof.Deny }).edit(func(e *proof.Event) { e.Outcome = proof.Approve }), honest},
		{"no valid signature", asked(1).bea().edit(func(e *proof.Event) {
			signed := must(proof.ParseEnvelope([]byte(e.Detail["envelope"].(string))))
			signed.Signatures[0].Sig[0] ^= 1
			e.Detail["envelope"] = string(signed.Encode())
		}), honest},
		{"the separation", asked(1).bea().set("separation", ""), asked(1).bea().set("separation", proof.SeparationSandbox)},
		{"not waiting", newGrant().bea(), honest},
		{"asked about twice", asked(2).bea().ask(1), honest},
		{"number of approvals", asked(0).allow(), honest},
		{"after it had been admitted", asked(1).bea().allow().outcome("a", "executed").allow(), honest},
		{"after it had been admitted", asked(1).bea().outcome("a", "expired").allow(), asked(1).bea().outcome("a", "expired")},
		{"after it had been admitted", asked(1).bea().decide("a", "deny", "APPROVAL_STALE").allow(), honest},
		{"another digest", asked(1).bea().allow().set("digest", proof.Digest(nil)), honest},
		{"after it had expired", asked(1).bea().allow().edit(after(2 * time.Hour)), asked(1).bea().allow().edit(after(time.Hour + time.Second))},
		{"approval that had expired", other(brief).edit(after(2 * time.Minute)), other(brief)},
		{"to production", asked(1).set("production", true).bea().set("separation", proof.SeparationNone).allow(), asked(1).set("production", true).bea().allow()},
		{"had denied it", asked(1).bea().calDenies().allow(), asked(1).calDenies().appeal().bea().allow()},
		{"with 0 of", asked(1).bea().calDenies().appeal().allow(), honest},
		{"not waiting", asked(1).calDenies().bea(), honest},
		{"on appeal", asked(1).calDenies().appeal().cal().allow(), honest},
		{"cannot be appealed", asked(1).appeal(), honest},
		{"cannot be appealed", asked(1).calDenies().appeal().calDenies().appeal(), asked(1).calDenies().appeal().calDenies()},
	} {
		t.Run(c.reason, func(t *testing.T) {
			breaks(t, c.forged.export(false), byHost(), "approval", c.reason)
			verifies(t, c.twin.export(true), byHost())
		})
	}
}

func TestReviewersInTrustFile(t *testing.T) {
	dir := newGrant().ask(1).bea().set("separation", proof.SeparationNone).allow().export(false)
	trusting := func(name string, key proof.Seed) Options {
		return Options{Trust: must(proof.ParseTrust(fmt.Appendf(nil, "host ci %s\nreviewer %s %s", proof.EncodeKey(public(testSeed)), name, proof.EncodeKey(public(key)))))}
	}
	mentions(t, verifies(t, dir, trusting("bea", beaSeed)).Claims, "are in the trust file", `"bea" approved action a, tool "refund"`, "nothing separated that key")
	mentions(t, verifies(t, dir, byHost()).NonClaims, "the host vouches for their names", "could have signed by itself", "did not confine it")
	breaks(t, dir, trusting("cal", beaSeed), "approval", "no reviewer")
	breaks(t, dir, trusting("bea", calSeed), "approval", "no reviewer")
}

func TestDisclosedReviews(t *testing.T) {
	g := newGrant().ask(1).bea().allow()
	for name, file := range g.export(false) {
		if strings.Contains(string(file.Data), "private") {
			t.Errorf("%s holds an argument", name)
		}
	}
	dir := g.export(true)
	mentions(t, verifies(t, dir, byHost()).Claims, "What reviewers were shown")

	name := attachmentFile(proof.Digest(g.review.Encode()))
	dir[name].Data = []byte(strings.Replace(string(dir[name].Data), "900", "9", 1))
	resign(dir, testSeed.Key(), nil)
	breaks(t, dir, byHost(), "attachments", "not attached")

	shown := g.review
	shown.Proposal.Args = []byte(`{"cents":9}`)
	for _, lie := range []string{string(shown.Encode()), strings.TrimSuffix(string(shown.Encode()), "}") + `,"proposal":` + string(proof.CompactJSON(g.review.Proposal)) + "}"} {
		g = newGrant().ask(1)
		breaks(t, g.set("review", g.attach([]byte(lie))).export(true), byHost(), "review", "does not have the action's digest")
	}
}

func TestFollowedContracts(t *testing.T) {
	const second = "version: 1\n"
	under := func(e *proof.Event) { e.ContractDigest = proof.Digest([]byte(second)) }
	dir := newGrant().follow(second).follow(sampleContract).allow().edit(under).export(false)
	if r := verifies(t, dir, byHost()); len(r.Contracts) != 2 || dir[contractFile] != nil {
		t.Errorf("contracts: %v", r.Contracts)
	}
	only := Options{Key: public(testSeed), Contract: proof.Digest([]byte(sampleContract))}
	breaks(t, dir, only, "contract", "not under")
	verifies(t, newGrant().allow().export(false), only)
	breaks(t, newGrant().allow().edit(under).follow(second).export(false), byHost(), "contract", "another contract")
	breaks(t, newGrant().allow().edit(func(e *proof.Event) { e.ContractDigest = "" }).export(false), byHost(), "contract", "no contract")
	breaks(t, newGrant().set("text", proof.Digest(nil)).export(false), byHost(), "contract", "no attached text")

	dir = newGrant().edit(under).export(false)
	mentions(t, verifies(t, dir, byHost()).NonClaims, "a secret's value was taken out")
	resign(dir, testSeed.Key(), func(p *runPredicate) { p.ContractConcealed = false })
	breaks(t, dir, byHost(), attachmentFile(proof.Digest([]byte(sampleContract))), "not the contract")
}

func TestCallsAddUp(t *testing.T) {
	g := newGrant().ask(1).outcome("a", "expired").decide("b", "deny", "POLICY_DENIED")
	for i, statuses := range []string{"verified", "verified rolled_back", "failed", "shadowed", "unknown", "unknown failed", ""} {
		g.decide(fmt.Sprint(i), "allow", "")
		for status := range strings.FieldsSeq(statuses) {
			g.outcome(fmt.Sprint(i), status)
		}
	}
	g.add(proof.Event{Kind: proof.KindRetry, Action: "0"}).add(proof.Event{Kind: proof.KindPause, Actor: "ann", Resource: "everything"})
	r := verifies(t, g.export(false), byHost())
	counts := map[string]int64{}
	for _, n := range r.Calls.List {
		counts[n.Status] = n.Count
	}
	if !maps.Equal(counts, map[string]int64{"expired": 1, "rejected": 1, "verified": 2, "failed": 2, "shadowed": 1, "unknown": 1, "running": 1}) ||
		r.Calls.Spent["cents"] != 4*900 || !slices.Equal(r.Calls.Unknown, []string{"4", "6"}) || r.Calls.Undone != 1 || r.Calls.Retries != 1 {
		t.Errorf("calls: %+v", r.Calls)
	}
	if r.Refused.List[0].Count != 1 || r.Allowed.List[0].Count != 7 || !r.Open || r.Incomplete {
		t.Errorf("facts: %+v", r.Facts)
	}
	mentions(t, r.NonClaims, "still open", "no known outcome for 4, 6", "can be guessed", "asks that same target")

	dir := g.add(proof.Event{Kind: proof.KindRevoke, Actor: "ann", Resource: "run x"}).add(proof.Event{Kind: proof.KindEnd, Detail: details{"why": "revoked"}}).export(false)
	r = verifies(t, dir, byHost())
	if r.Open || r.Incomplete {
		t.Errorf("facts: %+v", r.Facts)
	}
	mentions(t, r.Claims, `"ann" paused everything`, "was revoked", "3600 cents")
	resign(dir, testSeed.Key(), func(p *runPredicate) { p.Calls.Spent["cents"] = 1 })
	breaks(t, dir, byHost(), "calls", "says one thing")
}

func TestOnlyACommandNeedsAnExitCode(t *testing.T) {
	dir := sample{events: func(events []proof.Event) []proof.Event {
		events[atEnd].Detail = details{"why": "lease"}
		return events
	}}.export()
	if !verifies(t, dir, byHost()).Incomplete {
		t.Error("a command that has no exit code passed for complete")
	}
}

func TestEndedCallsAreForgotten(t *testing.T) {
	g := newGrant()
	for i := range 3 * maxListed {
		id := fmt.Sprint(i)
		g.decide("r"+id, "deny", "UNKNOWN_TOOL").edit(func(e *proof.Event) { e.Resource = id })
	}
	g.allow().outcome("a", "executed")
	tally := newTally()
	if err := g.source(false).Events(tally.add); err != nil || tally.held != 0 || len(tally.calls) != 0 ||
		tally.Calls.More != 2*maxListed || tally.Calls.List[maxListed].Status != "executed" {
		t.Errorf("%v; holds %d bytes, and %d more", err, tally.held, tally.Calls.More)
	}
}
