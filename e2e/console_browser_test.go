//go:build linux

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"
)

// A tab is one page of headless Chromium, which has a virtual passkey.
type tab struct {
	*user
	ctx context.Context
}

func (u *user) browser() *tab {
	path, err := exec.LookPath("chromium")
	if err != nil {
		u.Skip("needs chromium")
	}
	home, err := os.MkdirTemp(u.top, "chromium-")
	must(u, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.UserDataDir(home), chromedp.DisableGPU,
		chromedp.NoInheritEnv, chromedp.Env("HOME="+home, "PATH="+systemPath), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	ctx, _ = chromedp.NewContext(ctx)
	u.Cleanup(func() {
		_ = chromedp.Cancel(ctx)
		stop()
		cancel()
	})
	b := &tab{u, ctx}
	b.do(chromedp.EmulateViewport(1200, 800))
	_, err = chromedp.Call(ctx, webauthn.Enable, webauthn.EnableParams{})
	must(u, err)
	_, err = chromedp.Call(ctx, webauthn.AddVirtualAuthenticator, webauthn.AddVirtualAuthenticatorParams{Options: &webauthn.VirtualAuthenticatorOptions{
		Protocol: "ctap2", Transport: "internal", HasResidentKey: true, HasUserVerification: true, IsUserVerified: true, AutomaticPresenceSimulation: true}})
	must(u, err)
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	must(b, chromedp.Do(b.ctx, steps...))
}

func (b *tab) open(address string) {
	b.Helper()
	b.do(chromedp.Navigate(address))
}

func (b *tab) click(selector string) { b.Helper(); b.clickAt(b.spot(selector), 1) }

type point struct{ x, y float64 }

// spot waits until an element takes clicks, scrolls to it if need be, and returns its middle.
func (b *tab) spot(selector string) (at point) {
	b.Helper()
	b.shows(selector+":not(:disabled, [data-settling], [aria-busy=true] *)", "")
	text := b.eval(fmt.Sprintf(`(e => (e.scrollIntoView({block: "nearest"}), e = e.getClientRects()[0], [e.x + e.width/2, e.y + e.height/2]))(document.querySelector(%q))`, selector))
	_, err := fmt.Sscanf(text, "%f,%f", &at.x, &at.y)
	must(b, err)
	return at
}

// clickAt clicks whatever is there. count is 2 for the second click of a double click.
func (b *tab) clickAt(at point, count int64) {
	b.Helper()
	for _, step := range []input.DispatchMouseEventParams{{Type: "mousePressed"}, {Type: "mouseReleased"}} {
		step.X, step.Y, step.Button, step.ClickCount = at.x, at.y, "left", count
		_, err := chromedp.Call(b.ctx, input.DispatchMouseEvent, step)
		must(b, err)
	}
}

// press sends a key with its text, as a keyboard does. chromedp.KeyEvent would type it even if the page took the key.
func (b *tab) press(keys string) {
	b.Helper()
	for _, r := range keys {
		key := input.DispatchKeyEventParams{Type: "keyDown", Key: string(r), Text: string(r)}
		switch r {
		case '\n':
			key.Key, key.Text, key.WindowsVirtualKeyCode = "Enter", "\r", 13
		case '\t':
			key.Key, key.Text, key.WindowsVirtualKeyCode = "Tab", "", 9
		case ' ':
			key.WindowsVirtualKeyCode = 32
		}
		b.strike(key)
	}
}

func (b *tab) pressControlEnter() {
	b.Helper()
	const control = 2
	b.strike(input.DispatchKeyEventParams{Type: "keyDown", Key: "Enter", WindowsVirtualKeyCode: 13, Modifiers: control})
}

func (b *tab) strike(key input.DispatchKeyEventParams) {
	b.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, key)
	must(b, err)
	key.Type, key.Text = "keyUp", ""
	_, err = chromedp.Call(b.ctx, input.DispatchKeyEvent, key)
	must(b, err)
}

// eval gives "" while a page is being replaced.
func (b *tab) eval(expression string) string {
	value, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	return value
}

// has reports whether a visible element has a text, on a page that has loaded.
func (b *tab) has(selector, text string) bool {
	return b.eval(fmt.Sprintf(`document.readyState == "complete" && [...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.includes(%q))`, selector, text)) == "true"
}

// inSight reports whether an element is whole, in the window, and covered by nothing.
func (b *tab) inSight(selector string) bool {
	return b.eval(fmt.Sprintf(`(e => {
		const r = e.getBoundingClientRect();
		return e.scrollWidth <= e.clientWidth + 1 && e.scrollHeight <= e.clientHeight + 1 &&
			[[r.left + 6, r.top + 6], [r.right - 6, r.bottom - 6]].every(at => e.contains(document.elementFromPoint(...at)));
	})(document.querySelector(%q))`, selector)) == "true"
}

// shows waits until the page has each text.
func (b *tab) shows(selector string, texts ...string) {
	b.Helper()
	for _, text := range texts {
		for end := time.Now().Add(30 * time.Second); !b.has(selector, text); time.Sleep(30 * time.Millisecond) {
			if time.Now().After(end) {
				b.Fatalf("no %s shows %q on:\n%s", selector, text, b.eval("document.body.innerText"))
			}
		}
	}
}

func (b *tab) signIn(link string) {
	b.Helper()
	b.open(link)
	b.fits("link")
	b.click("#enter")
	b.shows("h1", "Approvals")
}

// fits checks that nothing sticks out of a phone or a desktop. With $CORDON_SCREENSHOTS, it saves pictures there.
func (b *tab) fits(name string) {
	b.Helper()
	for _, width := range []int64{375, 1200} {
		b.do(chromedp.EmulateViewport(width, 700))
		if over := b.eval("document.documentElement.scrollWidth - innerWidth"); over != "0" && !strings.HasPrefix(over, "-") {
			b.Errorf("at %d pixels, the page %s is %s too wide", width, name, over)
		}
		dir := os.Getenv("CORDON_SCREENSHOTS")
		if dir == "" {
			continue
		}
		for _, scheme := range []string{"dark", "light"} {
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
			must(b, err)
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			must(b, err)
			must(b, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), picture, 0o644))
		}
	}
}
