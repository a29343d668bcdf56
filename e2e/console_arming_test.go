//go:build linux

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/fetch"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
)

// call sends the browser a command whose answer does not matter.
func call[P, R any](b *tab, command cdp.Command[P, R], params P) {
	b.Helper()
	_, err := chromedp.Call(b.ctx, command, params)
	must(b, err)
}

// mouseAt sends a mouse event no sooner than when, and stamps it with that
// time. So a busy machine may deliver it late, but cannot make it a later event.
func (b *tab) mouseAt(when time.Time, event input.DispatchMouseEventParams, at point) {
	b.Helper()
	time.Sleep(time.Until(when))
	event.X, event.Y, event.Button, event.Timestamp = at.x, at.y, "left", input.TimeSinceEpoch(float64(when.UnixMicro())/1e6)
	call(b, input.DispatchMouseEvent, event)
}

func (b *tab) clickWhen(when time.Time, at point, count int64) {
	b.Helper()
	b.mouseAt(when, input.DispatchMouseEventParams{Type: "mousePressed", ClickCount: count}, at)
	b.mouseAt(when, input.DispatchMouseEventParams{Type: "mouseReleased", ClickCount: count}, at)
}

// A narrowDesk has a window in which Approve lies where the queue has rows.
type narrowDesk struct {
	*reviewDesk
	approve point
	unread  []answer
}

func newNarrowDesk(t *testing.T) *narrowDesk {
	d := &narrowDesk{reviewDesk: newReviewDesk(t)}
	d.do(chromedp.EmulateViewport(683, 900))
	for i := range 10 {
		d.unread = append(d.unread, d.ask("wire", fmt.Sprintf(`{"id": "A-%d", "cents": 900}`, i)))
	}
	d.read(d.unread[0])
	d.approve = d.spot("#approve")
	return d
}

// rowOverApprove opens the queue, and returns a point that is on a row's link here and on Approve there.
func (d *narrowDesk) rowOverApprove() point {
	d.Helper()
	d.open(d.home)
	d.shows("#queue a", "wire")
	at := d.approve
	shift := d.eval(fmt.Sprintf(`[...document.querySelectorAll("#queue a")].map(a => a.getBoundingClientRect()).map(r => Math.round(r.y + r.height/2 - %f)).find(y => y >= 0)`, at.y))
	d.eval(fmt.Sprintf(`(document.body.style.minHeight = "200vh", scrollTo(0, %s))`, shift))
	if d.eval(fmt.Sprintf(`document.elementFromPoint(%f, %f).closest("#queue a") != null`, at.x, at.y)) != "true" {
		d.Fatalf("no row lies at %v", at)
	}
	return at
}

// awaitApproveAt does not wait for the page's scripts.
func (d *narrowDesk) awaitApproveAt(at point) {
	d.Helper()
	d.eventually("Approve under the pointer", func() bool {
		return d.eval(fmt.Sprintf(`document.elementFromPoint(%f, %f).id`, at.x, at.y)) == "approve"
	})
}

// decidedNothing waits until Approve is armed, by when a verdict would have arrived.
func (d *narrowDesk) decidedNothing() {
	d.Helper()
	d.eventually("Approve to be armed, or a verdict", func() bool {
		return d.has("#approve:enabled:not([data-settling], [aria-busy=true] *)", "") || d.has("#outcome", "Approved")
	})
	d.undecided(d.unread...)
	d.received(d.shop)
}

// approvesWhenMeant shows that the same spot does take a click.
func (d *narrowDesk) approvesWhenMeant() {
	d.Helper()
	d.read(d.unread[0])
	d.click("#approve")
	d.shows("#summary", "It was done")
	d.received(d.shop, "wire A-0 900")
}

func TestConsoleClickingARowAgainApprovesNothing(t *testing.T) {
	long(t)
	d := newNarrowDesk(t)
	for _, c := range []struct {
		gapMs int
		drift float64
		count int64 // 2 if the system takes it for a double click
	}{{100, 0, 2}, {200, 30, 1}, {500, -30, 1}, {900, 0, 1}} {
		at := d.rowOverApprove()
		when := time.Now()
		d.clickWhen(when, at, 1)
		at.x += c.drift
		d.awaitApproveAt(at)
		d.shows("#approve", "")
		d.clickWhen(when.Add(time.Duration(c.gapMs)*time.Millisecond), at, c.count)
		d.decidedNothing()
	}
	d.approvesWhenMeant()
}

func TestConsoleApprovesNothingBeforeItsScriptsRun(t *testing.T) {
	long(t)
	d := newNarrowDesk(t)
	call(d.tab, network.SetCacheDisabled, network.SetCacheDisabledParams{CacheDisabled: true})
	openWithSlowScripts := func() point {
		at := d.rowOverApprove()
		call(d.tab, fetch.Enable, fetch.EnableParams{Patterns: []*fetch.RequestPattern{{URLPattern: "*.js"}}}) // holds them back
		d.clickAt(at, 1)
		d.awaitApproveAt(at)
		return at
	}
	at := openWithSlowScripts()
	for _, gap := range []time.Duration{0, 150 * time.Millisecond, 400 * time.Millisecond} {
		d.clickWhen(time.Now().Add(gap), at, 2)
	}
	call(d.tab, fetch.Disable, cdp.Empty{})
	d.decidedNothing()

	// A press that begins before the scripts run, and ends when Approve is armed.
	at = openWithSlowScripts()
	d.mouseAt(time.Now(), input.DispatchMouseEventParams{Type: "mousePressed", ClickCount: 1}, at)
	call(d.tab, fetch.Disable, cdp.Empty{})
	d.spot("#approve")
	d.mouseAt(time.Now(), input.DispatchMouseEventParams{Type: "mouseReleased", ClickCount: 1}, at)
	d.decidedNothing()

	call(d.tab, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	d.read(d.unread[0])
	d.clickAt(at, 1)
	d.shows("#no-script", "Nothing can be decided", "cordon approve "+d.unread[0].ID)
	call(d.tab, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{})
	d.undecided(d.unread...)
	d.approvesWhenMeant()
}

func TestConsoleApprovesNothingOnAPageThatJustCameBack(t *testing.T) {
	long(t)
	d := newNarrowDesk(t)
	d.click(".heading a")
	d.shows("h1", "Approvals")
	when := time.Now().Add(250 * time.Millisecond)
	d.eval("history.back()")
	d.awaitApproveAt(d.approve)
	d.shows("#approve", "")
	d.clickWhen(when, d.approve, 1)
	d.decidedNothing()

	// A headless browser has no window to cover, so these are the events that a real one would send.
	for _, comeBack := range []string{
		`dispatchEvent(new PageTransitionEvent("pageshow", {persisted: true}))`,
		`document.dispatchEvent(new Event("visibilitychange"))`,
		`dispatchEvent(new FocusEvent("focus"))`,
	} {
		when = time.Now().Add(250 * time.Millisecond)
		d.eval(comeBack)
		d.mouseAt(when, input.DispatchMouseEventParams{Type: "mousePressed", ClickCount: 1}, d.approve)
		d.spot("#approve") // the press lasts until the button is armed
		d.mouseAt(time.Now(), input.DispatchMouseEventParams{Type: "mouseReleased", ClickCount: 1}, d.approve)
		d.decidedNothing()
	}
	d.approvesWhenMeant()
}
