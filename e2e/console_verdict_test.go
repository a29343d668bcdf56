//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// reviewTools end badly: wire cannot be read back, double expects what the shop never does, and brief soon expires.
const reviewTools = `  wire:
    target: shop
    request: POST /orders/{id}/wire
    input: {type: object, properties: {id: {type: string}, cents: {}}}
    approve: "true"
  double:
    target: shop
    request: POST /orders/{id}/refund
    input: {type: object, properties: {id: {type: string}, cents: {type: integer}}}
    observe: {tool: get_order, args: '{"id": args.id}'}
    approve: "true"
    expect: after.refunded == 2 * args.cents
  brief:
    target: shop
    request: POST /orders/{id}/brief
    input: {type: object, properties: {id: {type: string}}}
    approve: "true"
    approval: {expires: 5s}
budgets:`

// A reviewDesk is a signed-in browser, a gateway, and a shop that takes 300 ms over each write.
type reviewDesk struct {
	*tab
	shop  *shop
	gate  *gateway
	agent grantee
	home  string
	asked int
}

func newReviewDesk(t *testing.T) *reviewDesk {
	u := newUser(t)
	d := &reviewDesk{tab: u.browser(), shop: u.shop()}
	d.shop.then(func(*http.Request) { time.Sleep(300 * time.Millisecond) })
	d.gate, d.agent = u.gateway(d.shop.contract("budgets:", reviewTools)), u.grantee("--tenant", "acme")
	u.cordon("reviewer", "add", "bea", "--role", "operator").exits(0)
	link := u.cordon("console", "link", "bea").exits(0).out()
	d.home, _, _ = strings.Cut(link, "link?")
	d.signIn(link)
	return d
}

func (d *reviewDesk) ask(tool, args string) answer {
	d.Helper()
	d.asked++
	return d.proposes(d.gate, d.agent, fmt.Sprintf(`{"tool": %q, "idempotency_key": "%d", "args": %s}`, tool, d.asked, args), waits)
}

func (d *reviewDesk) askRefund(order string) answer {
	d.Helper()
	return d.ask("refund", fmt.Sprintf(`{"id": %q, "cents": 900}`, order))
}

func (d *reviewDesk) read(a answer) {
	d.Helper()
	d.open(d.home + "approvals/" + a.ID)
	d.shows("h1", a.ID)
}

// undecided wants that no reviewer has given a verdict on any of these.
func (d *reviewDesk) undecided(actions ...answer) {
	d.Helper()
	for _, a := range actions {
		if now := d.asks(d.gate, d.agent, "GET", "/v1/actions/"+a.ID, "", waits); len(now.Approvals) > 0 {
			d.Fatalf("action %s has a verdict", a.ID)
		}
	}
}

func TestConsoleASecondClickDecidesNothing(t *testing.T) {
	long(t)
	d := newReviewDesk(t)
	// A system counts a second click as such only if it comes soon and the pointer has kept still.
	gaps := []struct{ ms, count int64 }{{0, 2}, {30, 1}, {150, 2}, {400, 2}, {900, 1}}
	var queue []answer
	for i := range len(gaps) + 2 {
		queue = append(queue, d.askRefund(fmt.Sprint("A-", i)))
	}
	var want []string
	for i, gap := range gaps {
		d.read(queue[i])
		at := d.spot("#approve")
		d.clickAt(at, 1)
		time.Sleep(time.Duration(gap.ms) * time.Millisecond)
		d.clickAt(at, gap.count)
		d.shows("#summary .good", "It was done")
		want = append(want, fmt.Sprintf("refund A-%d 900", i))
		d.received(d.shop, want...)
		d.undecided(queue[i+1:]...)
	}
	d.fits("action-done")

	next, last := queue[len(gaps)], queue[len(gaps)+1]
	d.read(next)
	d.click("#next")
	d.shows("h1", last.ID)
	d.click("#deny")
	d.shows("#summary .bad", "denied")
	d.undecided(next)
	d.received(d.shop, want...)
}

// stray has every key that was ever a shortcut, and those that press a button.
const stray = "bad idea, ja kd\n"

// typeThrough types a reason before, during and after an update, which has arrived when selector shows text.
// No button may move, and the focus and the draft must stay.
func (d *reviewDesk) typeThrough(update func(), selector, text string) {
	d.Helper()
	const places = `[...document.querySelectorAll(".card button:not([hidden]), .card [name=reason]")].map(e => JSON.stringify(e.getBoundingClientRect()))`
	if d.eval("document.activeElement.name") != "reason" {
		d.click(".card [name=reason]")
		d.eval("document.activeElement.selectionStart = document.activeElement.value.length")
	}
	before, typed := d.eval(places), d.eval("document.activeElement.value")
	keys := func() {
		d.press(stray)
		typed += strings.TrimSpace(stray)
	}
	keys()
	update()
	for end := time.Now().Add(30 * time.Second); !d.has(selector, text); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(end) {
			d.Fatalf("no %s shows %q on:\n%s", selector, text, d.eval("document.body.innerText"))
		}
		d.press("a\n")
		typed += "a"
	}
	keys()
	if got := d.eval(`document.activeElement.matches(".card [name=reason]") && document.activeElement.value`); got != typed {
		d.Fatalf("after %q the focused draft is %q, want %q", text, got, typed)
	} else if after := d.eval(places); after != before {
		d.Fatalf("after %q the controls have moved from\n%s to\n%s", text, before, after)
	}
}

func TestConsoleTypingThroughUpdatesDecidesNothing(t *testing.T) {
	long(t)
	d := newReviewDesk(t)
	first, second := d.askRefund("A-1"), d.askRefund("A-2")
	var third answer
	d.read(first)
	d.typeThrough(func() { third = d.askRefund("A-3") }, "#waiting", "3")
	d.typeThrough(func() { d.cordon("pause", "--tenant", "acme").exits(0) }, ".paused", "acme")
	d.fits("action-paused")
	d.cordon("resume", "--tenant", "acme").exits(0)
	d.typeThrough(func() { d.gate.end(syscall.SIGKILL) }, "#status", "server does not answer")
	d.click("#deny")
	d.shows(".trouble", "The server did not answer")
	d.fits("action-away")
	d.gate.background = d.background("cordon", "serve", "-c", "gate.yaml", "--listen", strings.TrimPrefix(d.gate.url, "http://"))
	d.hears(d.gate.background, "listening on")
	d.press("\t " + stray) // on Approve, to which the click on Deny has led
	d.undecided(first, second, third)

	d.typeThrough(func() { d.cordon("deny", first.ID, "--reason", "mine").exits(0) }, "#summary", "was denied")
	d.read(second)
	d.typeThrough(func() { d.cordon("approve", second.ID).exits(0) }, "#summary", "It was done")
	for tries := 0; tries < 5 && !d.has("#approve:not([aria-disabled=true])", ""); tries++ { // one may expire before its page has loaded
		d.read(d.ask("brief", `{"id": "A-4"}`))
	}
	d.typeThrough(func() {}, "#summary", "expired")

	// With the focus nowhere, and then on each control in turn.
	d.open(d.home)
	d.press("ad jk\n")
	d.shows("h1", third.ID)
	d.press(stray)
	d.click("[name=reason]")
	d.pressControlEnter()
	d.press("\t " + stray + "\t " + stray)
	d.shows("#approve:focus", "")
	d.shows("#hint", "Ctrl+Enter")
	d.undecided(third)
	d.received(d.shop, "refund A-2 900")
	d.spot("#approve")
	d.pressControlEnter()
	d.shows("#summary", "It was done")
	d.received(d.shop, "refund A-2 900", "refund A-3 900")
}

func TestConsoleQueueKeepsItsRowsInPlace(t *testing.T) {
	long(t)
	d := newReviewDesk(t)
	first, second := d.askRefund("A-1"), d.askRefund("A-2")
	link := "#action-" + second.ID + " a"
	d.shows(link, `id: "A-2"`)
	before := d.spot(link)
	d.press("/A-3")
	d.cordon("deny", first.ID, "--reason", "mine").exits(0)
	d.cordon("pause", "--tenant", "acme", "--reason", "drill").exits(0)
	d.cordon("resume", "--tenant", "acme").exits(0)
	third := d.askRefund("A-3")
	d.shows("#action-"+third.ID, third.ID)
	d.shows("#action-"+first.ID, "denied")
	if after := d.spot(link); after != before {
		t.Errorf("a row has moved from %v to %v", before, after)
	}
	d.fits("queue-updated")
	d.press("\n")
	d.shows("#tally", "The search finds 1")
	d.shows("#queue li:only-child", third.ID)

	d.open(d.home + "runs/" + d.agent.Run)
	d.click("#revoke")
	d.click("#revoking [name=reason]")
	d.press("not sure")
	before = d.spot("#revoking button")
	d.cordon("approve", second.ID).exits(0)
	d.shows(".timeline", "verified")
	d.cordon("pause", "--run", d.agent.Run).exits(0)
	d.shows("#state", "paused")
	if draft, after := d.eval("document.activeElement.value"), d.spot("#revoking button"); draft != "not sure" || after != before {
		t.Errorf("the draft is %q, and the button went from %v to %v", draft, before, after)
	}

	d.open(d.home + "stop")
	d.cordon("pause", "--tenant", "acme").exits(0)
	d.shows("#stops li", "The tenant acme")
	resume := d.spot("#stops li:first-child button")
	d.clickAt(resume, 1)
	d.shows("#stops .gone", "ended")
	d.clickAt(resume, 1)
	d.fits("stop-paused")
	d.proposes(d.gate, d.agent, refundOf("paused", "A-4", 100), "423 rejected TENANT_KILL_SWITCH")
	d.received(d.shop, "refund A-2 900")
}

func TestConsoleFollowsAnActionToAnyEnd(t *testing.T) {
	long(t)
	d := newReviewDesk(t)
	approve := func(a answer, tone, sentence string) {
		t.Helper()
		d.read(a)
		d.click("#approve")
		d.shows("#summary ."+tone, sentence)
		if d.has(".good", "") {
			t.Errorf("something is green on:\n%s", d.eval("document.body.innerText"))
		}
	}
	approve(d.ask("wire", `{"id": "A-1", "cents": "many"}`), "bad", "It failed")
	d.shows("#outcome", `wire cents: "many"`, "bad body")
	d.fits("action-failed")

	stale := d.askRefund("A-2")
	d.proposes(d.gate, d.agent, refundOf("small", "A-2", 123), "200 verified")
	approve(stale, "warn", "no longer fitted")
	d.shows("#state", "123")
	d.fits("action-stale")

	approve(d.ask("double", `{"id": "A-4", "cents": 321}`), "bad", "not what was expected")
	d.shows("#answer", "ok")
	d.shows("#state", "321")

	d.shop.then(func(*http.Request) { panic(http.ErrAbortHandler) })
	lost, blocked := d.ask("wire", `{"id": "A-3", "cents": 700}`), d.ask("wire", `{"id": "A-3", "cents": 800}`)
	approve(lost, "warn", "may or may not")
	d.shows("#happened", "")
	d.fits("action-unknown")
	d.open(d.home)
	d.shows("#action-"+lost.ID, "unknown")

	d.shop.then(nil)
	d.read(d.proposes(d.gate, d.agent, `{"tool": "wire", "idempotency_key": "refused", "args": {"id": "A-3", "cents": 900}}`, "503 rejected UNAVAILABLE"))
	d.shows("#obstacle", lost.ID)
	approve(blocked, "warn", "waits for a write of unknown outcome")
	d.fits("action-blocked")
	d.received(d.shop, "refund A-2 123", "refund A-4 321", "wire A-3 700")
	d.click("#obstacle")
	d.shows("h1", lost.ID)
	d.click("#settle [name=reason]")
	d.press("in the ledger\n")
	d.click("#happened")
	d.shows("#outcome", "bea found that it happened: in the ledger")
	d.awaits(d.gate, d.agent, lost, "200 executed")
	d.awaits(d.gate, d.agent, blocked, "200 executed")
	d.received(d.shop, "refund A-2 123", "refund A-4 321", "wire A-3 700", "wire A-3 800")
}

func TestConsoleKeepsAReviewersPlace(t *testing.T) {
	long(t)
	d := newReviewDesk(t)
	d.shop.then(func(*http.Request) { panic(http.ErrAbortHandler) })
	lost := d.askRefund("B-1")
	d.askRefund("A-2")
	last := d.ask("wire", `{"id": "B-3", "cents": 700}`)
	d.do(chromedp.EmulateViewport(375, 700))
	d.open(d.home + "?q=B-")
	d.shows("#tally", "The search finds 2")
	if !d.inSight("#tally") {
		t.Error("on a phone, the count is cut off")
	}

	d.do(chromedp.EmulateViewport(1366, 768))
	d.click("#action-" + lost.ID + " a")
	d.shows("h1", lost.ID)
	d.click("#next")
	d.shows("h1", last.ID)
	d.click(".card [name=reason]")
	d.press("checked")
	d.click(".asker a")
	d.shows(".timeline", last.ID)
	d.eval("history.back()")
	d.spot("#approve")
	if draft := d.eval(`document.querySelector(".card [name=reason]").value`); draft != "checked" {
		t.Errorf("after Back, the reason is %q", draft)
	}

	d.click("#approve")
	d.shows("#summary", "may or may not")
	d.shows("#verdict:not([aria-busy=true])", "")
	for _, selector := range []string{"#summary", "#answer", "#state", "#did-not-happen"} {
		if !d.inSight(selector) {
			t.Errorf("after the verdict, %s is out of sight", selector)
		}
	}
	if d.has("main", "cordon settle") {
		t.Error("the page sends an operator to the terminal")
	}
	d.click("#did-not-happen")
	d.shows("#summary", "it did not happen")

	d.open(d.home + "stop")
	d.click("[name=tenant]")
	d.press("acmee")
	d.click("#pause-tenant")
	d.shows(".trouble", "did you mean acme? See")

	d.read(lost)
	d.gate.end(syscall.SIGKILL)
	d.click("#next")
	d.shows("#hint", "The server did not answer")
	d.received(d.shop, "wire B-3 700")
}
