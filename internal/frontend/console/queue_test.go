package console

import (
	"encoding/json"
	"fmt"
	"html"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

func (a answer) all(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(a.body, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

func (a answer) rows() []string { return a.all(`data-row="(\w+)"`) }

// ended stores a write of acme's that no reviewer was asked about.
func (r *rig) ended(a store.Action) *store.Action {
	a.ID, a.Run, a.Type, a.Resource, a.Created = store.NewRunID(), r.run, "tool", "pay", time.Now()
	a.Args = json.RawMessage(`{"note":"confidential"}`)
	if a.Actor.Name == "" {
		a.Actor = proof.Actor{Name: "bot", Tenant: "acme"}
	}
	r.ok(r.store.Atomically(func(tx *store.Tx) error { return tx.Save(&a) }))
	return &a
}

func TestALongQueueIsPagedAndSearched(t *testing.T) {
	r := newRig(t, Options{})
	var asked []*store.Action
	var ids []string
	for i := range pageRows + 3 {
		asked = append(asked, r.ask("pay", fmt.Sprintf(`{"note":"Order-%02d"}`, i)))
		ids = append(ids, asked[i].ID)
	}
	b := r.signIn("")
	lists := func(a answer, want ...string) {
		t.Helper()
		if !slices.Equal(a.is(200).rows(), want) {
			t.Fatalf("the rows are %v, want %v", a.rows(), want)
		}
	}
	first := b.get("/console/").is(200, "53 waiting", "note: &#34;Order-00&#34;", `href="/console/approvals/`+ids[0]).lacks(`name="verdict"`)
	lists(first, ids[:pageRows]...)
	next := first.all(`id="more" href="([^"]+)"`)[0]

	b.say(asked[0], proof.Deny).is(303)
	lists(b.get("/console/"+next).lacks(`id="more"`), ids[pageRows:]...)
	update := b.get("/console/?update=1&rows=" + strings.Join(ids[:pageRows], "+"))
	lists(update.is(200, ">denied<", `id="more"`), ids[:pageRows]...)

	lists(b.get("/console/?q=order-52+ACME"), ids[52])
	lists(b.get("/console/?q="+ids[7][10:]), ids[7])
	lists(b.get("/console/?q="+ids[0]), ids[0])
	lists(b.get("/console/?q=%00%ff%22%3E").is(200, "Nothing in the queue matches"))
	lists(r.hire(store.Reviewer{Name: "eve", Tenants: []string{"globex"}}).get("/console/?rows=" + ids[1]))

	for from, to := range map[int]int{0: 1, 7: 8, 52: 1} {
		if got := b.get(actionPage(ids[from]) + "/next").is(303).header.Get("Location"); got != actionPage(ids[to]) {
			t.Errorf("after %d comes %s, not %d", from, got, to)
		}
	}
}

func TestOnlyWhatWasDoneIsGreen(t *testing.T) {
	r := newRig(t, Options{})
	b := r.signIn("")
	for _, status := range []store.Status{store.Verified, store.Executed, store.NoEffect, store.Mismatch, store.RolledBack, store.RollbackFailed, store.Unknown} {
		a := r.ended(store.Action{Status: status, Message: "the detail", Result: json.RawMessage(`{"said":"<b>no</b>"}`), After: json.RawMessage(`{"balance":17}`)})
		page := b.get(actionPage(a.ID)).is(200, "pay note: &#34;confidential", "the detail", "&lt;b&gt;no", "State afterwards", "balance")
		if green := strings.Contains(page.body, ` good"`); green != (status == store.Verified || status == store.Executed) {
			t.Errorf("%s: green is %v", status, green)
		}
	}
	stale := r.ended(store.Action{Status: store.Rejected, Code: string(policy.ApprovalStale), Before: json.RawMessage(`{"balance":17}`)})
	b.get(actionPage(stale.ID)).is(200, ">stale<", "was not sent", "State by then").lacks(` good"`)
}

func TestAnUnknownOutcomeIsQueuedLinkedAndSettled(t *testing.T) {
	r := newRig(t, Options{})
	waiting, lost := r.ask("pay", `{}`), r.ended(store.Action{Status: store.Unknown})
	foreign := r.ended(store.Action{Status: store.Unknown, Actor: proof.Actor{Name: "bot", Tenant: "globex"}})
	bea := r.hire(store.Reviewer{Name: "bea", Tenants: []string{"acme"}})
	cal := r.hire(store.Reviewer{Name: "cal", Role: store.RankOperator, Tenants: []string{"acme"}})
	if rows := bea.get("/console/").is(200, "1 of unknown outcome").rows(); !slices.Equal(rows, []string{lost.ID, waiting.ID}) {
		t.Errorf("the rows are %v", rows)
	}
	bea.get(actionPage(r.ended(store.Action{Status: store.Rejected, BlockedBy: lost.ID}).ID)).is(200, `href="`+actionPage(lost.ID))
	bea.get(actionPage(r.ended(store.Action{Status: store.Rejected, BlockedBy: foreign.ID}).ID)).is(200, "not of your tenants").lacks(foreign.ID)

	settle := actionPage(lost.ID) + "/settle"
	bea.get(actionPage(lost.ID)).is(200, "needs the role operator").lacks(settle)
	cal.post(actionPage(lost.ID), "verdict", "approve").is(409, "no reviewer was asked")
	cal.post(settle).is(400, "finding")
	cal.post(actionPage(waiting.ID)+"/settle", "finding", "happened").is(409)
	r.becomes(lost, store.Unknown, 0)
	cal.post(settle, "finding", "did-not-happen", "reason", "not in the ledger").is(303)
	cal.post(settle, "finding", "happened").is(409)
	r.becomes(lost, store.NoEffect, 0)
	bea.get(actionPage(lost.ID)).is(200, "cal found that it did not happen: not in the ledger")
}

func TestAnErrorPageLinksBackOnlyIntoTheConsole(t *testing.T) {
	r := newRig(t, Options{})
	b := r.signIn("")
	for from, want := range map[string][]string{
		r.url + "/console/runs?state=staged": {"/console/runs?state=staged"},
		r.url + "/console/?q=pay":            {"/console/?q=pay"},
		r.url + "//example.test/console/":    nil,
		r.url + "/console/link?token=x":      nil,
		"http://example.test/console/runs":   nil,
		"":                                   nil,
	} {
		b.header.Set("Referer", from)
		if got := b.get("/console/runs/none").is(404).all(`id="back"[^>]* href="([^"]+)"`); !slices.Equal(got, want) {
			t.Errorf("from %q it links to %q", from, got)
		}
	}
}
