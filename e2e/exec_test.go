//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func (l *liveRun) exec(script string) result {
	l.Helper()
	return l.cordon("exec", l.id, "--", "sh", "-c", script)
}

// sleepers counts the processes inside that sleep for this long.
func (l *liveRun) sleepers(seconds string) string {
	l.Helper()
	return l.does(`cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' ' | grep -o 'slee[p] ` + seconds + ` ' | wc -l`)
}

func TestExecRunsInsideALiveRun(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		const value = "made-up-value-7f3a9c1e5b"
		u.setenv("SOURCE", value)
		u.setenv("ONLY_OUTSIDE", "yes")
		u.contract("network: {allow: [api.test]}\nsecrets: {TOKEN: {from: 'env:SOURCE', hosts: [api.test]}}")
		l := u.live()
		l.does("echo agent >made")
		const surroundings = `echo $TOKEN $CORDON_RUN $ONLY_OUTSIDE $PWD; grep -E '^(Uid|Cap|Seccomp|NoNewPrivs)' /proc/self/status`
		l.exec(surroundings).prints(l.does(surroundings))
		l.exec("test $TOKEN = " + value).exits(0) // as it became the placeholder
		l.exec("cat made; echo person >also; echo aside >&2; exit 7").exits(7).says("agent", "aside")
		l.sees("cat also", "person")
		u.sh("test ! -e also; head -c 3000000 /dev/zero | cordon exec last -- cat | wc -c").prints("3000000")
		u.sh("echo 'echo $((6 * 7))' | cordon exec last").prints("42")
		u.cordon("exec", "last", "--", "no-such-program").exits(127).says("not found")
		u.cordon("exec", "last", "--", "./made").exits(126)

		// From inside, neither the run nor its socket is there.
		socket := u.ok("find $HOME -name '*.socket'")
		l.sees("test -S '"+socket+"' || echo unseen; cordon exec $CORDON_RUN -- touch entered >/dev/null 2>&1; ls entered 2>/dev/null", "unseen")
		u.ok("test -S '" + socket + "'")

		u.cordon("pause", "--run", l.id).exits(0)
		l.exec("touch paused").exits(125).says("is paused", "cordon resume --run "+l.id)
		u.cordon("resume", "--run", l.id).exits(0)
		l.sees("test -e paused || echo never", "never")
		l.exits()
		l.exec("true").exits(125).says("has ended", "cordon run --continue "+l.id)

		if log := u.cordon("log", l.id).says("exec", "exit 7", "(a shell)"); strings.Contains(log.stdout, value) {
			u.Fatalf("the secret is in the log: %s", log)
		}
		u.cordon("log", l.id, "--commands").says("exec$ cat made")
		if !slices.ContainsFunc(u.events("site"), func(e event) bool { return e.Type == "exec" && e.Code == "RUN_PAUSED" }) {
			u.Fatalf("the refusal is not in the site's log")
		}
		u.proved(l.id, "").says("a person started 7 commands inside it")
	})
}

func TestExecEndsWithItsCallerOrItsRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	l := u.live()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		caller := u.background("cordon", "exec", l.id, "--", "sh", "-c", "n=61; sleep $n & sleep $n")
		u.eventually("both to start", func() bool { return l.sleepers("61") == "2" })
		caller.end(signal)
		u.eventually("both to end", func() bool { return l.sleepers("61") == "0" })
	}
	// A daemon keeps the pipe open, and the caller does not wait for it.
	l.exec("n=62; (setsid sh -c 'touch /tmp/left; exec sleep $0' $n &); until test -e /tmp/left; do :; done; echo last").prints("last")
	caller := u.background("cordon", "exec", l.id, "--", "sleep", "63")
	u.eventually("it to start", func() bool { return l.sleepers("63") == "1" })
	u.cordon("revoke", l.id).exits(0)
	if caller.status() != 137 {
		t.Errorf("it exited %d", caller.status())
	}
	l.exec("true").exits(125).says("was revoked", "--commands")
}

func TestExecHasATerminal(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	p := u.termOpen()
	l := u.live()
	p.enter("cordon exec last")
	p.enter("PS1='in''side> '; echo $CORDON_RUN; stty size")
	p.shows(l.id)
	p.shows("40 120")
	p.tmux("resize-window", "-x", "100", "-y", "30")
	p.until("the new size", func(screen string) bool {
		p.enter("stty size")
		return strings.Contains(screen, "30 100")
	})
	p.enter("sleep 64")
	u.eventually("it to start", func() bool { return l.sleepers("64") == "1" })
	p.keys("C-c")
	u.eventually("it to end", func() bool { return l.sleepers("64") == "0" })
	p.tmux("set", "-s", "set-clipboard", "on")
	p.enter(`printf '\033]52;c;cGxhbnRlZA==\a%s%s\n' wri tten`)
	p.shows("written")
	if buffers := p.tmux("list-buffers"); buffers != "" {
		t.Errorf("it set the clipboard: %s", buffers)
	}
	p.enter("sleep 65 & exit 9")
	p.status(9)
	l.sees("echo still here", "still here")
	u.eventually("its job to end", func() bool { return l.sleepers("65") == "0" })
}

type published struct {
	Published []struct {
		Port     int
		HostPort int `json:"host_port"`
	}
}

func TestPublishByFlagAndInMidRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("python3", "curl")
	first, later, busy := u.netFreePort(), u.netFreePort(), u.netServe("127.0.0.1", netCount)
	u.write("page", "inside")
	u.run("true", "--publish", "0").exits(125).says("--publish", "not a port")
	l := u.live("--publish", fmt.Sprint(first))
	for _, port := range []int{first, later, busy.port} {
		l.does(fmt.Sprintf("python3 -m http.server -b 127.0.0.1 %d >/dev/null 2>&1 & until curl -s 127.0.0.1:%[1]d >/dev/null; do sleep 0.02; done", port))
	}
	get := func(port int) result { return u.sh(fmt.Sprintf("curl -s localhost:%d/page", port)) }
	get(first).prints("inside")
	get(later).fails()
	for range 2 {
		u.cordon("allow", l.id, "--publish", fmt.Sprint(later), "--save").exits(0).says(fmt.Sprint("http://localhost:", later), "network.publish")
	}
	get(later).prints("inside")
	moved := u.cordon("allow", l.id, "--publish", fmt.Sprint(busy.port)).exits(0)
	var shown published
	u.cordon("show", l.id, "--json").decode(&shown)
	if len(shown.Published) != 3 {
		t.Fatalf("%+v", shown)
	}
	url := fmt.Sprint("http://localhost:", shown.Published[2].HostPort)
	moved.says("taken or reserved", url)
	get(shown.Published[2].HostPort).prints("inside")
	u.cordon("allow", l.id, "--publish", "7469").exits(1).says("the console's")
	u.cordon("allow", l.id, fmt.Sprint("localhost:", later)).exits(2).says("both published and a host port")
	u.cordon("allow", l.id, "a.test", "--publish", "80").exits(2)
	l.exits()
	get(later).fails()
	u.cordon("show", l.id).says(url)
	u.proved(l.id, "").says(fmt.Sprint("to publish port ", later))
	u.run("true").exits(0)
	u.cordon("show", "last").says(fmt.Sprintf("port %d at", later))
}

func TestACatalogBoundsExecAndPublish(t *testing.T) {
	t.Parallel()
	u := newCatalogUser(t)
	listed, other := fmt.Sprint(u.netFreePort()), fmt.Sprint(u.netFreePort())
	u.write("../org/work.yaml", "version: 1\nnetwork: {publish: ["+listed+"]}\n")
	u.catalogInstall(1, `callers: [{uid: any, executable: "%s", classes: [work]}]`, u.catalogDigestOf("sh"))
	u.run("true", "--publish", other).exits(125).says("would widen")
	l := u.live("--publish", listed)
	u.cordon("allow", l.id, "--publish", other).exits(1).says("would widen")
	u.cordon("allow", l.id, "--publish", listed).exits(0)
	l.exec("touch entered").exits(125).says("does not let this caller run any command")
	l.sees("ls", "")
	u.catalogInstall(2, catalogAnyone)
	l.exec("touch entered").exits(0)
	l.sees("ls", "entered")
}

type executed struct {
	Time time.Time
	Argv []string
	Cwd  string
	Cut  bool
}

func (u *user) executed(run string) (all []executed) {
	u.Helper()
	for line := range strings.Lines(u.cordon("log", run, "--commands", "--json").exits(0).stdout) {
		var e executed
		must(u, json.Unmarshal([]byte(line), &e))
		all = append(all, e)
	}
	return all
}

func TestCommandsAreOnRecord(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		const value, password = "made-up-value-7f3a9c1e5b", "Zq8vT2mXw9LpR4"
		u.setenv("SOURCE", value)
		u.contract("network: {allow: [api.test]}\nsecrets: {TOKEN: {from: 'env:SOURCE', hosts: [api.test]}}")
		l := u.live()
		l.does(`mkdir sub; cd sub; env PATH=/none:/usr/bin:/bin touch private-word`)
		u.eventually("the record", func() bool { return len(u.executed(l.id)) == 4 })
		u.cordon("checkpoint", l.id, "--name", "middle").exits(0)
		l.does(`/bin/true ` + value + ` --password ` + password + ` "$(printf '\033]0;title\a')"; /bin/true $(seq 5000)`)
		l.exits()
		all := u.executed(l.id)
		if touch, last := all[3], all[len(all)-1]; len(all) != 7 || !slices.Equal(touch.Argv, []string{"touch", "private-word"}) ||
			!strings.HasSuffix(touch.Cwd, "/sub") || touch.Time.IsZero() || touch.Cut || !last.Cut {
			u.Fatalf("%.2000s", fmt.Sprint(all))
		}
		text := u.cordon("log", l.id, "--commands").says("[masked]", "(cut)").stdout
		if at := strings.Index(text, "(middle)"); at < strings.Index(text, "$ touch") || at > strings.Index(text, "$ /bin/true") || strings.Contains(text, "\x1b") {
			u.Fatalf("%.2000q", text)
		}
		u.ok(fmt.Sprintf(`cordon log last --verify; cordon proof export last -o ../plain; cordon proof export last -o ../whole --disclose
			not grep -r -e --password ../plain; grep -q -e --password ../whole/private.jsonl; not grep -r -e %s -e %s ../whole
			cordon key public >../key; cordon proof verify ../whole --key ../key
			sed -i s/private-word/other-word/ ../whole/private.jsonl; not cordon proof verify ../whole --key ../key`, value, password))
	})
}

func TestCommandsCanBeFollowedAndOutlastACrash(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	l := u.live()
	follower := u.background("sh", "-c", "cordon log last --commands --follow >../followed")
	l.does("ls /usr")
	u.eventually("the command", func() bool { return u.sh("grep 'ls /usr' ../followed").code == 0 })
	l.end(syscall.SIGKILL)
	if follower.status() != 0 {
		t.Errorf("the follower exited %d", follower.status())
	}
	u.cordon("log", l.id, "--commands").exits(0).says("ls /usr", "after a crash")
}

func TestAStaticProgramWithThreadsIsOnRecordOnce(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.run("cordon version; cordon version").exits(0)
	if all := u.executed("last"); len(all) != 3 || !slices.Equal(all[2].Argv, []string{"cordon", "version"}) {
		t.Errorf("%v", all)
	}
}

func TestWithNoListenerThereIsNoRecordOfCommands(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.sh("without listener cordon run -- env echo ran").prints("ran")
	u.wantProtection("seccomp", "enforced", "seccomp")
	u.cordon("log", "last", "--commands", "--json").exits(1).says("has no record of commands", "no seccomp listener")
}
