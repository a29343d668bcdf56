//go:build linux

package e2e

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
)

func (u *user) lastRun() string {
	u.Helper()
	var r struct{ ID string }
	u.cordon("show", "last", "--json").exits(0).decode(&r)
	return r.ID
}

func TestConsoleSaysWhereEachFileIs(t *testing.T) {
	long(t)
	u := newUser(t)
	u.need("git")
	b := u.browser()
	link := u.hears(u.background("cordon", "console", "--listen", "127.0.0.1:0"), `(http://localhost\S+)\n`)
	home, _, _ := strings.Cut(link, "link?")
	b.signIn(link)
	u.cordon("doctor").says("workspace")
	b.open(home + "runs")
	b.shows(".empty", "No runs yet")

	u.ok(`git init -q -b main; git config user.name t; git config user.email t@example.test; echo 1 >notes.txt; git add .; git commit -qm one`)
	changes := func(script string) (id, page string) {
		u.run(script).exits(0)
		id = u.lastRun()
		return id, home + "runs/" + id + "/changes"
	}
	const hook = "; echo true >.git/hooks/pre-push"

	diverged, page := changes(`echo run >run.txt; git add .; git commit -qm run` + hook)
	u.ok(`echo mine >mine.txt; git add .; git commit -qm mine`)
	b.open(page)
	b.click("#apply")
	b.shows(".merge", "git merge cordon/"+diverged)
	b.open(page)
	b.shows(".merge", "git merge cordon/"+diverged)
	b.shows("#where", "1 on a branch", "1 held")
	if b.has("#where", "applied to the workspace") || b.has("main .bad", "") {
		t.Errorf("the page says:\n%s", b.eval("document.body.innerText"))
	}
	b.fits("changes-diverged")
	b.click("#discard")
	b.click(".confirm button")
	b.shows(".empty", "Nothing is staged")
	u.ok("test ! -e run.txt; test ! -e .git/hooks/pre-push; " + b.eval(`document.querySelector(".merge pre").innerText`) + " --no-edit; test -e run.txt")
	u.provenPage(diverged).exits(0)

	merged, page := changes(`echo more >more.txt; git add .; git commit -qm more` + hook)
	u.ok(`git commit -q --allow-empty -m other; cordon apply ` + merged)
	b.open(page)
	b.shows(".merge", merged)
	u.ok("git merge -q --no-edit cordon/" + merged)
	b.open(page)
	b.shows("#where", "1 held")
	if b.has(".merge", "") || b.has("#where", "on a branch") {
		t.Errorf("after the merge, the page says:\n%s", b.eval("document.body.innerText"))
	}
	b.click("[name=held]")
	b.click("#apply")
	b.shows(".file.held summary .quiet", "applied")
	u.ok("test -e .git/hooks/pre-push")

	_, page = changes(`echo run >notes.txt`)
	u.ok(`echo mine >notes.txt`)
	b.open(page)
	b.click("#apply")
	b.shows(".trouble", "notes.txt: ", "nothing was changed")
	b.fits("changes-conflict")

	sandbox := u.background("cordon", "run", "--", "sh", "-c", "echo x >revoked.txt; echo ready; sleep 60")
	u.hears(sandbox, "ready\n")
	revoked := u.lastRun()
	u.cordon("revoke", revoked).exits(0)
	sandbox.status()
	b.open(home + "runs?state=revoked")
	b.shows("tbody tr:only-child", revoked, "revoked")
	b.open(home + "runs?state=staged")
	if b.has("tbody", revoked) {
		t.Error("the revoked run is listed as staged")
	}
	b.open(home + "runs/" + revoked + "/changes")
	b.shows("main", "revoked.txt", "was revoked", "Discard")
	if b.has("#apply", "") {
		t.Error("a revoked run offers apply")
	}
}

func TestConsoleAppliesAndDiscardsOnlyWhatItShowed(t *testing.T) {
	long(t)
	u := newUser(t)
	b := u.browser()
	link := u.hears(u.background("cordon", "console", "--listen", "127.0.0.1:0"), `(http://localhost\S+)\n`)
	home, _, _ := strings.Cut(link, "link?")
	b.signIn(link)
	// The page switches its buttons off once it notices, so this sends what a click just before that would.
	refused := func(verb string) {
		t.Helper()
		b.shows("#status", "out of date")
		b.shows("#apply[aria-disabled=true]", "")
		b.eval(`document.querySelectorAll(".trouble").forEach(e => e.remove())`)
		b.eval(`document.querySelector("form[action$=` + verb + `]").requestSubmit()`)
		b.shows(".trouble", "no longer those that the page showed")
	}

	u.run(`echo unseen >.envrc; echo unseen >notes.txt`).exits(0)
	u.cordon("checkpoint", u.lastRun(), "--name", "early").exits(0)
	u.cordon("run", "--continue", u.lastRun(), "--", "sh", "-c", "echo harmless >.envrc; echo harmless >notes.txt").exits(0)
	id := u.lastRun()
	b.open(home + "runs/" + id + "/changes")
	b.shows(".file.held", "+harmless")
	b.click("[name=held]")
	u.cordon("rewind", id+"@early").exits(0) // the same paths, with other content
	refused("apply")
	refused("discard")
	u.ok("test ! -e .envrc; test ! -e notes.txt")
	b.open(home + "runs/" + id + "/changes")
	b.shows(".file.held", "+unseen")
	b.click("#apply")
	b.shows("#where", "1 applied")
	u.ok("grep -q unseen notes.txt; test ! -e .envrc")

	u.run(`echo 1 >one.txt; echo 2 >two.txt`).exits(0)
	id = u.lastRun()
	b.open(home + "runs/" + id + "/changes")
	u.cordon("apply", id, "one.txt").exits(0)
	refused("apply")
	u.ok("test ! -e two.txt")

	u.cordon("pause").exits(0)
	b.shows(".paused", "PAUSED")
	for _, width := range []int64{375, 1200} {
		b.do(chromedp.EmulateViewport(width, 700))
		for _, selector := range []string{".paused strong", "#status"} {
			if !b.inSight(selector) {
				t.Errorf("at %d pixels, %s is covered or cut off", width, selector)
			}
		}
	}
	b.fits("changes-outdated")
}
