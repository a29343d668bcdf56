//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// A liveRun is a shell in a sandbox, which a test feeds while it works on the host.
type liveRun struct {
	*user
	*background
	id  string
	in  io.WriteCloser
	out *bufio.Reader
}

func (u *user) live(flags ...string) *liveRun {
	u.Helper()
	l := &liveRun{user: u}
	l.background = u.backgroundWith(func(b *background) {
		b.Stdout = nil
		out, err := b.StdoutPipe()
		must(u, err)
		l.out = bufio.NewReader(out)
		l.in, err = b.StdinPipe()
		must(u, err)
	}, slices.Concat([]string{"cordon", "run"}, flags, []string{"--", "sh"})...)
	l.id = l.does("echo $CORDON_RUN")
	return l
}

// does returns what a script prints inside.
func (l *liveRun) does(script string) (printed string) {
	l.Helper()
	fmt.Fprintf(l.in, "{ %s\n} 2>&1; echo; echo END\n", script)
	for {
		line, err := l.out.ReadString('\n')
		must(l.user, err)
		if line == "END\n" {
			return strings.TrimSpace(printed)
		}
		printed += line
	}
}

func (l *liveRun) sees(script, want string) {
	l.Helper()
	if got := l.does(script); got != want {
		l.Fatalf("inside, %s printed %q, want %q", script, got, want)
	}
}

func (l *liveRun) exits() {
	l.Helper()
	must(l.user, l.in.Close())
	if l.status() != 0 {
		l.Fatalf("the run exited %d", l.status())
	}
}

// eachStaging runs a test by overlay and by copy, and as root too.
func eachStaging(t *testing.T, test func(u *user, flags ...string)) {
	t.Parallel()
	t.Run("overlay", func(t *testing.T) { eachUser(t, func(u *user) { test(u) }) })
	t.Run("copy", func(t *testing.T) { eachUser(t, func(u *user) { test(u, "--copy") }) })
}

const liveRepo = `git init -q; seq 20 >both; echo one >mine; echo one >theirs; echo one >gone; git add .; git commit -qm first`

func TestLiveDiffAndApply(t *testing.T) {
	eachStaging(t, func(u *user, flags ...string) {
		u.need("git")
		u.ok(liveRepo)
		l := u.live(flags...)
		l.does("echo two >theirs; mkdir new; echo a >new/a; rm gone")
		u.cordon("diff", "last").exits(0).says("+two", "new/a")
		u.cordon("discard", "last").exits(1).says("still running")
		u.cordon("apply", "last").exits(0)
		u.sh("cat theirs new/a; test ! -e gone").prints("two\na")
		u.cordon("show", "last").exits(0).says("running")
		u.cordon("undo", "last").exits(0)
		u.sh("cat theirs gone").prints("one\none")
		u.cordon("apply", "last", "theirs").exits(0)

		l.does("echo three >theirs; git commit -qam second")
		u.cordon("diff", "last").exits(0).says("-two\n+three")
		u.cordon("apply", "last").exits(0)
		u.sh("cat theirs; git log --format=%s; git fsck").prints("three\nsecond\nfirst")
		u.ok("echo b >new/b") // the run never sees it, and has not deleted it
		l.does("echo four >theirs; git commit -qam third")
		l.exits()
		u.cordon("apply", "last").exits(0)
		u.sh("cat theirs new/a new/b; git log -1 --format=%s; git status --porcelain; git fsck").prints("four\na\nb\nthird\n?? new/")
		u.proved("last", "").says("while the run went on")
	})
}

func TestLiveApplyIsOneMomentOfTheRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	// The verifier is slow, and the run must not stay frozen for it.
	u.contract(`verify: [{name: pair, run: [sh, -c, "sleep 1; test $(($(wc -l <a) - $(wc -l <b))) -le 1"], profile: build}]`)
	l := u.live()
	l.does(`touch a b; (while :; do echo >>a; echo >>b; done) &`)
	applying := u.background("cordon", "apply", "last")
	u.eventually("the verifier to start", func() bool { return strings.Contains(u.cordon("log", "last").stdout, "challenge") })
	first := l.does("wc -l <a")
	select {
	case <-applying.ended:
		u.Fatalf("the run answered only after the apply")
	default:
	}
	if applying.status() != 0 {
		u.Fatalf("apply exited %d", applying.status())
	}
	u.ok("test $(($(wc -l <a) - $(wc -l <b))) -le 1; test $(wc -l <a) -le " + first)
}

func TestLiveRunOutlastsAKilledReviewerAndACrash(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.contract(`verify: [{name: slow, run: [sh, -c, "test -e quick || sleep 60"], profile: build}]`)
	l := u.live()
	l.does("echo early >a")
	applying := u.background("cordon", "apply", "last")
	u.eventually("the verifier to start", func() bool { return strings.Contains(u.cordon("log", "last").stdout, "challenge") })
	applying.end(syscall.SIGKILL)
	u.cordon("diff", "last").exits(0).says("+early")
	l.does("echo late >a; touch quick") // after the last capture
	l.end(syscall.SIGKILL)
	u.cordon("diff", "last").exits(0).says("+late", "--continue")
	u.run("cat a", "--continue", "last").prints("late")
	u.sh("cordon apply last 2>/dev/null; cat a").prints("late")
}

func TestSyncBringsTheUsersEdits(t *testing.T) {
	eachStaging(t, func(u *user, flags ...string) {
		u.need("git")
		u.ok(liveRepo + "; echo secret >.env")
		u.contract("files: {hide: [.env]}")
		l := u.live(flags...)
		l.does("cat mine gone added; git status; sed -i 1s/.*/run/ both; echo run >theirs; mkdir made; echo run >made/a; cd made")
		u.cordon("apply", "last", "made").exits(0)
		u.ok(`echo user >mine.new; mv mine.new mine; git rm -q gone; echo user >added; sed -i '$s/.*/user/' both; echo user >theirs
			echo user >made/a; mkdir made/sub; echo user >made/sub/b; echo changed >.env; git add added; git commit -qm second`)
		u.cordon("sync", "last").exits(1).says("merged    both", "conflict  theirs")
		l.sees("cat a sub/b; echo more >>sub/b; cd ..; cat mine added theirs; sed -n '1p;$p' both; ls gone .env; cat .env; git log -1 --format=%s",
			"user\nuser\nuser\nuser\nrun\nrun\nuser\nls: cannot access 'gone': No such file or directory\n.env\ncat: .env: Permission denied\nsecond")
		l.sees("git status --porcelain -uno", "M both\n M mine\n M theirs")
		l.does("echo user >theirs; sed -i '$s/.*/run again/' both")
		u.ok("echo user again >made/a; sed -i 10s/.*/user/ both")
		u.cordon("sync", "last").exits(0)
		l.sees("cat made/a", "user again")
		l.exits()
		u.sh("cordon diff last | grep '^[-+][^-+]'").prints("-1\n+run\n-user\n+run again\n+more")
		u.ok("echo after >mine; sed -i 5s/.*/after/ both; cordon sync last")
		u.sh("cordon apply last; cat mine made/a made/sub/b; grep -v '^[0-9]' both; git log -1 --format=%s; git fsck").
			prints("after\nuser again\nuser\nmore\nrun\nafter\nuser\nrun again\nsecond")
		u.proved("last", "").says("own edits")
	})
}

func TestSyncAndContinueLoseNobodysCommit(t *testing.T) {
	long(t)
	eachStaging(t, func(u *user, flags ...string) {
		u.need("git")
		u.ok(liveRepo)
		l := u.live(flags...)
		u.ok("echo user >mine; git commit -qam user1")
		l.sees("git log --format=%s", "first")

		// What the run has only staged is joined with the user's commit.
		l.does("echo run >theirs; git add theirs")
		u.cordon("sync", "last").exits(0)
		l.sees("git commit -qm run1; git log --format=%s; git show --name-only --format= HEAD", "run1\nuser1\nfirst\ntheirs")

		// With commits on both sides, there is no one state to give it.
		u.ok("echo user2 >mine; git commit -qam user2; git branch side; echo staged >gone; git add gone")
		u.cordon("sync", "last").exits(1).says("different commits", "nothing was changed")
		l.sees("cat mine; git log -1 --format=%s; git branch -f side; git status >/dev/null", "user\nrun1")
		l.exits()
		u.sh("cordon apply last; git log -1 --format=%s side; git log -1 --format=%s; git status --porcelain").prints("user2\nuser2\nM  gone").says("cordon/" + l.id)
		u.ok("git commit -qm user3")
		u.run("echo again >both; git add both").exits(0)
		u.ok("echo user4 >mine; git commit -qam user4")
		u.run("git commit -qm run2; git show --name-only --format= HEAD", "--continue", "last").prints("both")
		u.sh("cordon apply last; git log -2 --format=%s; git status --porcelain; git fsck --no-dangling").prints("run2\nuser4")
	})
}

func TestMergeBeginsFromTheStart(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("git")
	u.ok("git init -q; for f in reverted twice blind; do seq 20 >$f; done; git add .; git commit -qm first; seq 20 >untracked")
	l := u.live()
	u.ok("echo DEBUG >>reverted; for f in twice blind untracked; do echo U1 >>$f; done")
	l.sees("sed -i 1s/.*/R/ reverted twice untracked; (echo R; seq 2 20) >blind; tail -1 twice", "20")
	u.ok("git checkout -q reverted; sed -i s/U1/U2/ twice")
	l.exits()
	u.sh("cordon diff last | grep '^[-+][^-+]' | sort -u").prints("+R\n-1")
	u.sh("cordon apply last; grep -v '^[0-9]' reverted twice untracked blind").prints("reverted:R\ntwice:R\ntwice:U2\nuntracked:R\nuntracked:U1\nblind:R\nblind:U1")
}

func TestApplyKeepsTheUserOnTheirLine(t *testing.T) {
	long(t)
	eachStaging(t, func(u *user, flags ...string) {
		u.need("git")
		const commit = "echo run >theirs; git commit -qam run"
		for name, c := range map[string]struct{ inside, outside, want, merge string }{
			"reset":         {commit, "git reset -q --hard HEAD~", "main first", "git merge cordon/"},
			"user leaves":   {commit, "git switch -q other; echo user >mine; git commit -qam user", "other user", "git merge main"},
			"run leaves":    {"git switch -qc feature; " + commit, "echo user >mine; git commit -qam user", "main user", "git merge feature"},
			"only the run":  {"git switch -qc feature; " + commit, "true", "main oops", "git merge feature"},
			"run goes back": {"git switch -q other; " + commit, "true", "main oops", "git merge other"},
		} {
			u.ok("rm -rf .git *; " + liveRepo + "; git branch other; echo oops >key; git add key; git commit -qm oops")
			l := u.live(flags...)
			l.does(c.inside)
			u.ok(c.outside)
			l.exits()
			said := u.cordon("apply", l.id).exits(0).says(c.merge, "git: refs/heads/").stderr
			if got := u.ok("echo $(git branch --show-current; git log -1 --format=%s; git status --porcelain)"); got != c.want {
				u.Fatalf("%s: got %q, want %q: %s", name, got, c.want, said)
			}
			if _, command, found := strings.Cut(said, "workspace: "); found {
				u.ok(command)
			}
			u.sh("cat theirs; git status --porcelain").prints("run")
		}
	})
}

func TestSyncKeepsUndoOrSaysThatItCannot(t *testing.T) {
	long(t)
	eachStaging(t, func(u *user, flags ...string) {
		u.need("git")
		u.ok(liveRepo)
		l := u.live(flags...)
		l.does("sed -i 1s/.*/run/ both; echo run >theirs; echo new >added")
		u.ok("sed -i 20s/.*/user/ both; cordon apply last; echo later >theirs")
		u.cordon("sync", "last").exits(0).says("as they are: theirs\n")
		l.does("rm added")
		u.cordon("diff", "last").exits(0).says("-new").omits("ignores")
		u.sh("cordon undo last; sed -n '1p;$p' both; cat theirs").prints("1\nuser\nlater")
		u.sh("cordon apply last; sed -n '1p;$p' both; cat theirs; test ! -e added").prints("run\nuser\nlater")
	})
}

func TestAllowWidensALiveRun(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("curl")
	named, local := u.webServe("plain", webOK), u.webServe("plain", webOK)
	const text = "version: 1 # mine\nnetwork:\n  # pinned\n  resolve: {api.test: 127.0.0.1}\n"
	u.write("cordon.yaml", text)
	u.cordon("trust").exits(0)
	l := u.live()
	for host, m := range map[string]*webMock{"api.test": named, "localhost": local} {
		spec := fmt.Sprint(host, ":", m.port)
		fetch := "curl -s http://" + spec + "/ || echo refused"
		l.sees(fetch, "refused")
		u.cordon("allow", "last", spec).exits(0)
		l.sees(fetch, "ok")
		if len(m.requests()) != 1 {
			u.Fatalf("%s had %d requests", spec, len(m.requests()))
		}
	}
	spec := fmt.Sprint("api.test:", named.port)
	l.sees("grep -c 'cordon allow "+l.id+" "+spec+"' /.cordon/refusals", "1")
	u.cordon("allow", "last", "not a host").exits(2)
	l.exits()
	u.proved("last", "").says("widened", spec)
	u.cordon("allow", "last", spec).exits(1).says("--save")
	u.run("curl -s http://" + spec).fails()
	u.cordon("allow", "last", spec, "--save").exits(0)
	u.sh("cat cordon.yaml").says("# mine", "# pinned", spec)
	u.run("curl -s http://" + spec).prints("ok")

	// Saving does not bless another change to the file.
	u.ok("echo 'env: {pass: [TOKEN]}' >>cordon.yaml; cordon allow last other.test --save")
	u.run("true").exits(125).says("TOKEN")
}

func TestLiveWorkspace(t *testing.T) {
	t.Parallel()
	eachUser(t, func(u *user) {
		u.need("git")
		u.ok(liveRepo + "; mkdir -p sub node_modules/p/.vscode; echo safe | tee .envrc sub/.envrc node_modules/p/.vscode/tasks.json")
		l := u.live("--live")
		l.does("echo two >theirs")
		u.sh("cat theirs").prints("two")
		l.sees("for f in .envrc sub/.envrc .git/config .git/hooks/pre-commit; do (echo x >>$f) 2>/dev/null && echo wrote $f; done; rm -r node_modules", "")
		l.does("mkdir -p new/.vscode; touch new/.vscode/tasks.json .mcp.json; git init -q nested; git commit -qam second")
		u.cordon("diff", "last").exits(1).says("stages nothing")
		l.exits()
		result{u.T, nil, l.said(), "", 0}.says("new/.vscode/tasks.json", ".mcp.json", "nested/.git/config").omits(".envrc")
		u.sh("cat .envrc sub/.envrc; git log -1 --format=%s").prints("safe\nsafe\nsecond")
		u.proved("last", "").says("written directly", ".mcp.json")
		u.contract("verify: [{name: v, run: [true]}]")
		u.run("touch made", "--live").exits(125).says("verify")
		u.ok("test ! -e made")
	})
}

func TestNotifyCommandGetsTextAsData(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("curl")
	m := u.webServe("plain", webOK)
	u.webContract(m, `{host: api.test, port: PORT, approve: true}`, "")
	u.setenv("CORDON_NOTIFY", u.ws+"/notify.sh")
	u.run("true").exits(125).says("CORDON_NOTIFY", "can write")
	u.setenv("CORDON_NOTIFY", `printf '%s\n%s\n' "$CORDON_ACTION" "$1" >~/told; echo noise; echo noise >&2`)
	agent := u.background("cordon", "run", "--", "sh", "-c", `curl -s "$URL"'/$(touch$IFS$HOME/pwned)'`)
	id := u.queued()
	u.eventually("the command to run", func() bool { return strings.HasPrefix(u.sh("cat ~/told").stdout, id+"\n") })
	u.cordon("approve", id).exits(0)
	if agent.status() != 0 || strings.Contains(agent.said(), "noise") {
		u.Fatalf("the run exited %d", agent.status())
	}
	u.sh("cat ~/told; test ! -e ~/pwned").exits(0).says("/$(touch$IFS$HOME/pwned)")
}

func TestAllowStaysWithinTheCatalog(t *testing.T) {
	t.Parallel()
	u := newCatalogUser(t)
	u.catalogInstall(1, catalogAnyone)
	u.contract("network: {allow: [a.test]}")
	u.run("touch made", "--live").exits(125).says("--live")
	l := u.live()
	u.cordon("allow", "last", "c.test", "--save").exits(1).says("c.test", "catalog")
	u.cordon("allow", "last", "b.test", "--save").exits(0)
	l.exits()
	var allowed []string
	for _, e := range u.events("last") {
		if e.Kind == "allow" {
			allowed = append(allowed, e.Resource)
		}
	}
	u.sh("cat cordon.yaml").says("b.test").omits("c.test")
	if fmt.Sprint(allowed) != "[b.test:443]" {
		u.Fatalf("the log has %v", allowed)
	}
}
