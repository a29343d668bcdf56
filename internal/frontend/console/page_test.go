package console

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// This reads the templates, so that it also covers a button that no other test's page has.
func TestEveryButtonWithAnEffectIsSentInert(t *testing.T) {
	forms, buttons := regexp.MustCompile(`(?s)<form[^>]*method="post".*?</form>`), regexp.MustCompile(`<button[^>]*>`)
	var unguarded []string
	checked := 0
	for _, name := range must(fs.Glob(files, "pages/*.html")) {
		for _, form := range forms.FindAllString(string(must(files.ReadFile(name))), -1) {
			if strings.Contains(form, "data-unguarded") {
				unguarded = append(unguarded, regexp.MustCompile(`action="(.*?)"`).FindStringSubmatch(form)[1])
				continue
			}
			for _, button := range buttons.FindAllString(form, -1) {
				checked++
				if !strings.Contains(button, `{{template "inert"}}`) {
					t.Errorf("%s sends %s live", name, button)
				}
			}
		}
	}
	if got := strings.Join(unguarded, " "); checked == 0 || got != "/console/link /console/signout" {
		t.Errorf("%d buttons are guarded, and these forms are not: %s", checked, got)
	}
}

func TestOnlyStaticFilesOfThisVersionAreCached(t *testing.T) {
	b := newRig(t, Options{}).signIn("")
	b.get("/console/").is(200, assetAddress("guard.js"))
	for address, want := range map[string]string{
		assetAddress("guard.js"): "public, max-age=31536000, immutable", "/console/static/older/guard.js": "no-store", "/console/": "no-store",
	} {
		if got := b.get(address).is(200).header.Get("Cache-Control"); got != want {
			t.Errorf("%s has %q, want %q", address, got, want)
		}
	}
}

func TestABusyRunShowsItsNewestEventsAndPagesBack(t *testing.T) {
	r := newRig(t, Options{})
	const events = 2*pageEvents + 50
	r.ok(r.store.Atomically(func(tx *store.Tx) error {
		for i := range events {
			decision := map[bool]string{true: "deny", false: "allow"}[i == 0]
			if err := tx.Append(r.run, proof.Event{Kind: proof.KindAction, Type: "tool", Action: fmt.Sprint("read", i), Resource: fmt.Sprintf("call-%d.", i), Decision: decision}); err != nil {
				return err
			}
		}
		return nil
	}))
	a := r.ask("pay", `{}`)
	b, address := r.signIn(""), "/console/runs/"+r.run
	b.get(address).is(200, `href="`+actionPage(a.ID)+`">`+a.ID, fmt.Sprint(">read", events-1), "no direct connection").lacks("call-0.")
	b.get(address+"?show=refused").is(200, "call-0.").lacks("call-1.", "Earlier events")

	next := events - 1
	for query := []string{"", ""}; query != nil; {
		page := b.get(address + query[1]).is(200).body
		for _, call := range regexp.MustCompile(`call-\d+\.`).FindAllString(page, -1) {
			if call != fmt.Sprintf("call-%d.", next) {
				t.Fatalf("got %s where call %d belongs", call, next)
			}
			next--
		}
		query = regexp.MustCompile(`id="earlier" href="(.*?)"`).FindStringSubmatch(page)
	}
	if next != -1 {
		t.Errorf("no page has call %d", next)
	}
}

func TestAnEndedRunsPauseLeavesTheStrip(t *testing.T) {
	r := newRig(t, Options{})
	b := r.signIn("")
	r.ok(r.ops.Pause(store.Pause{Run: r.run}))
	b.get("/console/").is(200, "PAUSED")
	r.ok(r.store.Atomically(func(tx *store.Tx) error {
		return tx.UpdateRun(r.run, func(run *store.Run) { run.State = store.Staged }) // as a sandbox ends
	}))
	b.get("/console/").is(200, "Nothing that runs is paused").lacks("PAUSED")
	b.get("/console/stop").is(200, r.run, "Resume")
}

func TestASearchCountsTheEndedActionThatItFinds(t *testing.T) {
	r := newRig(t, Options{})
	b, a := r.signIn(""), r.ask("pay", `{}`)
	b.get("/console/?q="+a.ID).is(200, "The search finds 1.")
	b.say(a, proof.Deny).is(303)
	r.becomes(a, store.Rejected, 0)
	b.get("/console/?q="+a.ID).is(200, "The search finds 1.", "denied")
}

func TestAnApprovedActionSaysThatItNeedsAGateway(t *testing.T) {
	r := newRig(t, Options{})
	b, a := r.signIn(""), r.ask("pay", `{}`)
	a.Service = "one that is not running"
	r.ok(r.store.Atomically(func(tx *store.Tx) error { return tx.Save(a) }))
	b.get(actionPage(a.ID)).is(200).lacks("gateway")
	b.say(a, proof.Approve).is(303)
	b.get(actionPage(a.ID)).is(200, "no gateway has taken it up", "check that one is running")
	r.becomes(a, store.Pending, 0)
}

func TestAnAnswerThatIsTextIsShownAsText(t *testing.T) {
	for raw, want := range map[string]string{`"\u003ch1\u003eBad\ngateway"`: "<h1>Bad\ngateway", `null`: "null", `""`: `""`, `5`: "5"} {
		if got := new(outcome).answer(json.RawMessage(raw)); len(got) != 1 || got[0].JSON != want {
			t.Errorf("%s is shown as %v", raw, got)
		}
	}
}
