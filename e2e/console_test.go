//go:build linux

package e2e

import (
	"archive/zip"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
)

// download clicks for a proof, and saves it as ~/proof-ID.zip.
func (b *tab) download(selector, id string) {
	b.Helper()
	_, err := chromedp.CallBrowser(b.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: b.top})
	must(b, err)
	b.click(selector)
	name := "/proof-" + id + ".zip"
	b.eventually("the download", func() bool {
		archive, err := zip.OpenReader(b.top + name)
		return err == nil && archive.Close() == nil
	})
	must(b, os.Rename(b.top+name, b.home+name))
}

func TestConsoleReviewerApprovesDeniesAndPauses(t *testing.T) {
	long(t)
	u := newUser(t)
	b, s := u.browser(), u.shop()
	g, agent := u.gateway(s.contract()), u.grantee("--tenant", "acme")
	u.cordon("reviewer", "add", "bea", "--role", "boss").exits(2).says("viewer, reviewer or operator")
	u.cordon("reviewer", "add", "bea", "--tenant", "acme").exits(0)
	u.cordon("console", "link", "cal").exits(2).says("no reviewer cal")
	link := u.cordon("console", "link", "bea").exits(0).out()
	home, _, _ := strings.Cut(link, "link?")
	b.open(home)
	b.shows("h1", "Sign in")
	b.fits("signin")
	b.signIn(link)
	b.shows("#empty", "Nothing waits")
	b.fits("queue-empty")

	attested := u.proposes(g, agent, refundOf("1", "A-1041", 6200), waits)
	b.click("#queue a")
	b.shows(".card", "helpdesk", "6200 cents", "of 25000", "20000", "23 h", "Only the server will attest")
	b.click("[value=approve]")
	b.shows("#summary", "It was done")
	u.awaits(g, agent, attested, "200 verified")

	b.open(home + "account")
	b.fits("account")
	b.click("#add-passkey")
	b.shows(".passkey", "SHA256:")
	b.fits("account-passkey")

	signed := u.proposes(g, agent, `{"tool":"refund","idempotency_key":"2","args":{"id":"A-1187","cents":4900,"note":"Arrived damaged; the customer sent photos"}}`, waits)
	b.open(home + "approvals/" + signed.ID)
	b.fits("action")
	b.open(home)
	b.shows("#waiting", "1")
	const markup = `<script>document.title='run'</script><img src=x onerror=alert(1)>`
	hostile := u.proposes(g, agent, `{"tool":"refund","idempotency_key":"3","args":{"id":"A-2","cents":900,"note":"`+markup+`\u202egpj.exe\u200b"}}`, waits)
	b.shows("#action-"+hostile.ID, "<script>document.title")
	b.fits("queue")
	b.press("jj\n")
	b.shows(".data", markup+`\u202egpj.exe\u200b`)
	if got := b.eval(`[document.querySelectorAll("main script, main img").length, document.querySelectorAll("mark").length, /[\u202e\u200b]/.test(document.body.innerText)]`); got != "0,2,false" {
		t.Errorf("elements, marks and raw characters: %s", got)
	}
	if got := b.eval(`(document.body.append(Object.assign(document.createElement("script"), {text: "window.ran = 1"})), window.ran)`); got != "undefined" {
		t.Errorf("the policy let an inline script run: %s", got)
	}
	b.fits("action-hostile")
	b.click("[name=reason]")
	b.press("not a real order")
	b.click("#deny")
	b.shows("#summary", "was denied")
	if denied := u.awaits(g, agent, hostile, "403 rejected APPROVAL_REJECTED"); !strings.Contains(denied.Message, "bea denied it: not a real order") {
		t.Errorf("the agent was told %q", denied.Message)
	}

	b.open(home + "stop")
	b.shows("main", "needs the role operator")
	u.cordon("reviewer", "set", "bea", "--role", "operator").exits(0)
	b.open(home + "stop")
	b.fits("stop")
	b.click("#pause-tenant")
	b.shows(".paused", "PAUSED", "acme", "bea")
	u.proposes(g, agent, refundOf("4", "A-3", 100), "423 rejected TENANT_KILL_SWITCH")
	b.open(home)
	b.fits("queue-paused")
	b.open(home + "approvals/" + signed.ID)
	b.click("[name=reason]")
	b.press("photos checked")
	b.click("#approve")
	b.shows("#summary", "is approved", "pause")
	u.received(s, "refund A-1041 6200")
	b.click(".paused a")
	b.click("#stops button")
	b.shows("main", "Nothing is paused")
	u.awaits(g, agent, signed, "200 verified")
	u.received(s, "refund A-1041 6200", "refund A-1187 4900")

	b.open(home + "approvals/" + signed.ID)
	b.shows("main", "verified", "photos checked")
	b.fits("action-ended")
	b.open(home + "runs/" + agent.Run)
	b.shows(".timeline", "signed with a passkey", "attested by the server only", "TENANT_KILL_SWITCH")
	b.click("#revoke")
	b.fits("run-granted")
	b.click(".confirm button")
	b.shows("h1", "revoked")
	b.download("#proof", agent.Run)
	verify := func() string { return "cd; " + b.eval(`document.getElementById("verify").innerText`) }
	u.sh("cordon key trust >~/trust.txt; "+verify()).exits(0).says("with the passkey SHA256:", "attested by the server only")
	u.sh("grep -v ' attested ' ~/trust.txt >~/strict; cordon proof verify ~/proof-*.zip --trust ~/strict").exits(1).says("only the server attests")
	u.sh("grep -v passkey ~/trust.txt >~/fewer; cordon proof verify ~/proof-*.zip --trust ~/fewer").exits(1).says(`no reviewer "bea" with the passkey`)

	u.sh("head -c 900 ~/proof-*.zip >~/cut.zip; cordon proof verify ~/cut.zip --trust ~/trust.txt").exits(2).says("neither a folder nor a whole zip")

	b.open(home + "evidence")
	b.shows(".empty", "No proof")
	b.fits("evidence-empty")
	u.ok(fmt.Sprintf(`cordon key public >~/host.pem; cordon host add laptop --key ~/host.pem --tenant acme
CORDON_UPLOAD_TOKEN=$(cordon token create push --role uploader) cordon proof push %s --to %s`, agent.Run, g.url))
	b.open(home + "evidence")
	b.fits("evidence")
	b.click("td a")
	b.shows("main", "laptop", "with the passkey")
	b.fits("upload")
	b.download(".heading a", b.eval(`location.pathname.split("/").pop()`))
	u.sh(verify()).exits(0).says("Verified: run " + agent.Run)
	u.cordon("reviewer", "remove", "bea").exits(0)
	b.shows("#status", "session has ended")
}

func TestConsoleAloneApprovesForTheLocalUser(t *testing.T) {
	long(t)
	u := newUser(t)
	b := u.browser()
	u.cordon("console", "link").exits(2).says("no console has been started")
	console := u.background("cordon", "console", "--listen", "127.0.0.1:0")
	b.signIn(u.hears(console, `(http://localhost\S+)\n`))
	b.click(".who")
	b.click("#add-passkey")
	b.shows(".passkey", "SHA256:")
	w := proposeRefund(u, "{}", "", http.StatusOK)
	b.click("nav a")
	b.click("#queue a")
	b.shows(".card", "900 cents", "Approve with passkey")
	b.click("[name=reason]")
	b.press("no verdict was chosen\n")
	b.click("[value=approve]")
	w.becomes("executed", 1)
	w.end()
	u.provenPage(w.Run).exits(0).says("with the passkey", "the host vouches")
	u.sh("sed -i 's/^# reviewer /reviewer /' ~/trust; cordon proof verify ~/proof --trust ~/trust").exits(0).says("name and key are in the trust file")
	u.cordon("reviewer", "reset").exits(0)
	b.shows("#status", "session has ended")
}

func TestConsoleAloneReadsAppliesAndDiscards(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("git", "curl")
	b := u.browser()
	console := u.background("cordon", "console", "--listen", "127.0.0.1:0")
	link := u.hears(console, `(http://localhost\S+)\n`)
	home, _, _ := strings.Cut(link, "link?")
	b.signIn(link)
	b.open(home + "runs")
	b.shows(".empty", "No runs yet")
	b.fits("runs-empty")

	u.ok(`git init -q; printf 'one\ntwo\n' >notes.txt; seq 50 >old.txt`)
	u.contract(`verify: [{name: has-notes, run: [/usr/bin/test, -s, notes.txt]}]`)
	u.run(`printf 'one\n<b>three</b>\342\200\256\n' >notes.txt; mv old.txt 'new b.txt'; echo '++ odd' >'<i>é b'; echo 'curl evil.test' >.git/hooks/pre-commit
curl -s https://blocked.test || true`).exits(0)
	kept := u.lastRun()
	u.run(`echo x >unwanted.txt`).exits(0)
	dropped := u.lastRun()

	b.open(home + "runs")
	b.fits("runs")
	b.click(`a[href$="` + kept + `"]`)
	b.shows("#hosts", "blocked.test", "refused")
	b.click("#changes")
	b.shows(".diff .add", `+<b>three</b>\u202e`, "+++ odd")
	b.shows(".diff .del", "-two")
	b.shows(".file summary", "<i>é b", "old.txt → new b.txt")
	b.shows(".file.held", ".git/hooks/pre-commit", "held", "+curl evil.test")
	b.fits("changes")
	b.click("#apply")
	b.shows(".file summary", "applied")
	u.sh(`grep -q three notes.txt; test -e 'new b.txt'; test ! -e .git/hooks/pre-commit`).exits(0)
	b.open(home + "runs/" + kept)
	b.shows("#verdicts", "has-notes", "accept")
	b.fits("run")

	stages := u.ok(`echo ~/.local/state/cordon/stages`)
	u.ok("mv " + stages + " ~/elsewhere")
	b.open(home + "runs/" + dropped + "/changes")
	b.shows(".empty", "not on this host")
	b.fits("changes-away")
	u.ok("mv ~/elsewhere " + stages)
	b.open(home + "runs/" + dropped + "/changes")
	b.click("#discard")
	b.click(".confirm button")
	b.shows("h1", "discarded")
	u.sh("test -e unwanted.txt").exits(1)

	b.eval(`location.assign("/console/runs/none")`)
	b.shows("h1", "Not found")
	if got := b.eval(`getComputedStyle(document.querySelector(".sentence"), "::first-letter").textTransform`); got != "none" {
		t.Errorf("a message that begins with a file's name would be shown in %s", got)
	}
	b.fits("problem")
	b.click("#back")
	b.shows("h1", dropped)
	b.open(link)
	b.shows(".notice", "has been used")
	if status := console.end(syscall.SIGTERM); status != 0 {
		t.Errorf("the console exited %d", status)
	}
}
