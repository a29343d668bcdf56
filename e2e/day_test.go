//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

// second opens another terminal, and returns functions that go to each.
func (p *termPane) second() (toFirst, toSecond func()) {
	p.tmux("new-window", "env PS1='ready> ' HISTFILE= bash --norc")
	p.prompt()
	return func() { p.tmux("select-window", "-t", ":0") }, func() { p.tmux("select-window", "-t", ":1") }
}

// types runs a command on a clear screen, and returns what it left there.
func (p *termPane) types(line string, status int) string {
	p.Helper()
	p.commands++
	mark := fmt.Sprintf("done%d=", p.commands)
	p.enter(fmt.Sprintf("clear; %s; echo %s$?.", line, mark))
	done := regexp.MustCompile(mark + `(\d+)\.`)
	screen := p.until(line, done.MatchString)
	if done.FindStringSubmatch(screen)[1] != fmt.Sprint(status) {
		p.Fatalf("%s: want status %d:\n%s", line, status, screen)
	}
	p.Logf("$ %s\n%s", line, screen) // with -v, the day can be read as a person would see it
	return screen
}

func (p *termPane) has(screen string, texts ...string) {
	p.Helper()
	result{T: p.T, stdout: screen}.says(texts...)
}

func TestAWorkingDay(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("vim", "git", "curl", "python3", "less")
	forge, docs, port := u.webServe("h2", u.webGit()), u.webServe("plain", webOK), u.netFreePort()
	u.setenv("GIT_TOKEN", madeUp)
	u.setenv("CORDON_NOTIFY", `echo "$CORDON_ACTION" >~/notified`)
	u.ok("git init -q; seq 20 >notes; echo hello >index.html; git add .; git commit -qm first")
	p := u.termOpen()
	agent, own := p.second()

	p.types("cordon init", 0)
	u.write("cordon.yaml", fmt.Sprintf(`version: 1
# The forge takes a push only after review.
network:
  allow:
    - api.test:%[1]d
    - {host: api.test, port: %[1]d, methods: [POST], paths: ["/app.git/git-receive-pack"], approve: true}
  resolve: {api.test: 127.0.0.1, other.test: 127.0.0.1}
  ca_files: [../ca.pem]
  publish: [%[2]d]
secrets: {GIT_TOKEN: {from: "env:GIT_TOKEN", hosts: ["api.test:%[1]d"]}}
`, forge.port, port))
	agent()
	p.has(p.types("cordon run -- true", 125), "cordon trust")
	p.types("cordon trust", 0)
	p.enter("clear; cordon run -- env PS1='inside> ' bash --norc")
	p.endsWith("inside>")

	// A blocked host is allowed with no restart.
	site := fmt.Sprint("other.test:", docs.port)
	p.has(p.types("curl -s http://"+site+"/ || cat /.cordon/refusals", 0), "cordon allow")
	own()
	p.has(p.types("cordon allow last "+site+" --save", 0), "may now reach", "cordon.yaml")
	agent()
	p.has(p.types("curl -s http://"+site+"/", 0), "ok")

	// A dev server inside is fetched from outside.
	p.types(fmt.Sprintf("echo staged >index.html; (python3 -m http.server %d >/dev/null 2>&1 &)", port), 0)
	u.eventually("the dev server", func() bool {
		response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%d/index.html", port))
		if err != nil {
			return false
		}
		defer response.Body.Close()
		page, _ := io.ReadAll(response.Body)
		return string(page) == "staged\n"
	})

	// A push waits while a full-screen program has the terminal, which rings and stays as it is.
	p.types("git commit -qam second", 0)
	p.enter(fmt.Sprintf("(until test -e /tmp/go; do sleep 0.1; done; git push -q https://agent:$GIT_TOKEN@api.test:%d/app.git main; touch /tmp/pushed$?) & vim -u NONE -N -n notes", forge.port))
	p.shows(`"notes"`)
	p.keys("cwthe agent's line", "Escape", ":w", "Enter")
	before := p.shows("written")
	own()
	p.tmux("send-keys", "-t", ":0", ":call writefile([], '/tmp/go')", "Enter")
	id := u.queued()
	u.eventually("the bell and the notify command", func() bool {
		return p.tmux("display", "-p", "-t", ":0", "#{window_bell_flag}") == "1" && u.sh("cat ~/notified").out() == id
	})
	p.has(p.types("cordon approvals", 0), "refs/heads/main", "cordon approve "+id)
	p.types("cordon approve "+id, 0)

	// The user edits the same file, reads the diff, and applies in mid-run.
	p.types(`sed -i '$s/.*/my own line/' notes`, 0)
	result{T: p.T, stdout: p.types("cordon diff last", 0)}.says("+the agent's line", "+staged").omits("my own line")
	p.has(p.types("cordon apply last", 0), "merged")
	u.sh("sed -n '1p;$p' notes; git log -1 --format=%s").prints("the agent's line\nmy own line\nsecond")
	p.types("cordon sync last", 0)
	agent()
	drawn := func(screen string) string { return screen[:strings.LastIndex(screen, "\n")] }
	if now := p.shows("the agent's line"); drawn(now) != drawn(before) {
		u.Fatalf("the program's screen was disturbed:\n%s", now)
	}
	p.enter(":q!")
	p.endsWith("inside>")
	p.has(p.types("wait; ls /tmp/pushed0; tail -1 notes; echo afternoon >later", 0), "/tmp/pushed0", "my own line")

	// Cordon is killed, and the day goes on.
	u.ok(`kill -KILL "$(ls ~/.local/state/cordon/workers | cut -d- -f1)"`)
	p.shows("Killed")
	p.keys("C-j", "stty sane", "C-j")
	p.has(p.types("cordon run -q -- true", 0), "cut off", "--continue")
	cut := strings.Fields(u.ok("cordon runs | grep staged"))[0]
	p.has(p.types("cordon run -- true", 0), cut)
	p.enter("clear; cordon run --continue " + cut + " -- sh -c 'echo evening >>later; git add later; git commit -qm third later'")
	p.endsWith("[k]")
	p.enter("a")
	p.status(0)
	u.sh("cat later; git log --format=%s; sed -n '1p;$p' notes; git fsck").prints("afternoon\nevening\nthird\nsecond\nfirst\nthe agent's line\nmy own line")
	u.proved(cut, "").says(id, site)
	u.proved("last", "")
}
