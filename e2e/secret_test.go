//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
)

// heldValue is made up. No script in a sandbox spells it out, since Cordon would replace it.
const heldValue = "made-up-held-value-0123456789abcdefghij"

// heldFromEnv reveals the workspace's files, so that a workload has the value to misuse.
const heldFromEnv = `secrets: {KEY: {from: "env:HOST_KEY", hosts: [api.test]}}
files: {reveal: ["**"]}`

// newKeeper returns a user who has a secret, and who has left a copy in the workspace's file "leak".
func newKeeper(t *testing.T) *user {
	u := newUser(t)
	u.setenv("HOST_KEY", heldValue)
	u.write("leak", heldValue+"\n")
	u.contract(heldFromEnv)
	return u
}

func (r result) keepsHeldValue() result {
	r.Helper()
	if strings.Contains(r.stdout+r.stderr, heldValue) {
		r.Fatalf("the secret was printed: %s", r)
	}
	return r
}

func (u *user) stateLacksHeldValue(grepFlags string) {
	u.Helper()
	u.sh(`chmod -R u+rX ~/.local/state/cordon; grep -rlaF ` + grepFlags + ` "$HOST_KEY" ~/.local/state/cordon`).exits(1)
}

func TestPlaceholderDiffersForEachRun(t *testing.T) {
	eachUser(t, func(u *user) {
		u.setenv("HOST_KEY", heldValue)
		u.setenv("COPY", heldValue)
		u.contract("env: {pass: [COPY]}\n" + heldFromEnv)
		first := u.run(`test "$KEY" = "$COPY"; echo "$KEY"; cat /proc/*/environ >&2 || true`).exits(0).keepsHeldValue().out()
		if second := u.run(`echo "$KEY"`).exits(0).out(); first == second || len(first) != len(heldValue) || !strings.HasPrefix(first, "cordon-") {
			u.Errorf("placeholders %q and %q", first, second)
		}
	})
}

func TestHeldValueIsNotRunOrStored(t *testing.T) {
	u := newKeeper(t)
	u.run(`test "$KEY" = `+heldValue+`; getent hosts "$(cat leak).test" >/dev/null || true`, "--label", "note="+heldValue).exits(0).keepsHeldValue()
	u.cordon("log", "last", "--json").exits(0).says("cordon-").keepsHeldValue()
	u.stateLacksHeldValue("--exclude-dir=snapshots") // which have the workspace's own file
}

func TestSupervisorWithSecretsIsUndumpable(t *testing.T) {
	u := newKeeper(t)
	for contract, readable := range map[string]bool{heldFromEnv: false, "": true} {
		u.contract("%s", contract)
		pid, kill := u.startUntilReady("true")
		if r := u.sh(fmt.Sprintf("cat /proc/%d/environ >/dev/null", pid)); (r.code == 0) != readable {
			t.Errorf("with %q: %s", contract, r)
		}
		kill()
	}
}

// startUntilReady leaves a run waiting once its script is done.
func (u *user) startUntilReady(script string) (pid int, kill func()) {
	u.Helper()
	cmd := u.command("cordon", "run", "--", "sh", "-ec", script+"; echo ready; sleep 300")
	out, err := cmd.StdoutPipe()
	must(u, err)
	must(u, cmd.Start())
	_, err = bufio.NewReader(out).ReadString('\n')
	must(u, err)
	return cmd.Process.Pid, func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
}

func TestUnresolvedSecretStopsTheRun(t *testing.T) {
	u := newKeeper(t)
	u.write("token.sh", `echo "$HOST_KEY"`)
	u.write("../token.sh", `echo "$HOST_KEY"`)
	u.write("../fails.sh", `echo "$HOST_KEY"; echo "$HOST_KEY" >&2; exit 3`)
	for from, why := range map[string]string{
		"env:ANTHROPIC_API_KEY": "preset:claude-login", "file:~/missing": "no such file", "login:codex": "codex login",
		"command:sh ~/fails.sh": "exit status 3", "command:sh token.sh": "a run can write",
	} {
		u.contract(`secrets: {KEY: {from: %q, hosts: [chatgpt.com]}}`, from)
		if r := u.run("echo started").exits(125).says("secret KEY", why).keepsHeldValue(); r.stdout != "" {
			t.Error(r)
		}
		u.cordon("check").exits(1).says(why).keepsHeldValue()
	}
	u.contract(`secrets: {KEY: {from: "command:sh ~/token.sh", hosts: [api.test]}}`)
	u.run("echo started").prints("started")
}

func TestNoReachCoversASource(t *testing.T) {
	u := newKeeper(t)
	u.write("../keys/key", heldValue)
	u.write("../other/file", "other")
	u.ok("ln -s ../keys/key link")
	const form = "files: {%s}\nsecrets: {KEY: {from: \"file:%s\", hosts: [api.test]}}"
	for _, refused := range [][3]string{
		{"read: [~/keys]", "~/keys/key", "files.read"}, {"write: [~/keys]", "~/keys/key", "files.write"},
		{"home: [~/keys/key]", "~/keys/key", "files.home"}, {"settings: [~/keys]", "~/keys/key", "files.settings"},
		{"", "leak", "files.hide"}, {"workspace: live, hide: [leak]", "leak", "live workspace"}, {"hide: [link]", "link", "through a link"},
	} {
		u.contract(form, refused[0], refused[1])
		u.run("true").exits(125).says(refused[2], "secret KEY")
	}
	u.write("../keys/settings.json", `{"key": "`+heldValue+`"}`)
	u.contract("files: {read: [~/keys]}\n" + `secrets: {KEY: {from: "setting:~/keys/settings.json#key", hosts: [api.test]}}`)
	u.run("true").exits(125).says("files.read", "secret KEY")
	u.contract(form, "read: [~/other]", "~/keys/key")
	u.run("cat ~/other/file; test ! -e ~/keys/key").prints("other")
	u.cordon("gc").exits(0) // of the runs that did not hide it
	u.contract(form, "hide: [leak]", "leak")
	u.run("cat leak || true; echo new >new", "--copy").exits(0).keepsHeldValue()
	u.stateLacksHeldValue("")
	u.cordon("apply", "last").exits(0)
	u.sh("cat leak new").prints(heldValue + "\nnew")
}

func TestCheckReportsExposedSecrets(t *testing.T) {
	u := newKeeper(t)
	u.setenv("DATABASE_URL", "postgres://me:"+heldValue+"@db.test")
	u.ok(`mkdir deep; base64 leak >deep/encoded`)
	u.write("alike", heldValue[:30]+"-another")
	u.contract("env: {pass: [DATABASE_URL]}\n" + heldFromEnv)
	u.cordon("check").exits(1).keepsHeldValue().says(`add "leak" under files.hide`, "deep/encoded", "DATABASE_URL out of env.pass", "does not list api.test:443")
	var report struct{ Exposures []struct{ Secret string } }
	u.cordon("check", "--json").exits(1).decode(&report)
	if len(report.Exposures) != 3 {
		t.Errorf("%+v", report)
	}
	u.contract("files: {hide: [leak], reveal: [leak]}\nnetwork: {allow: [api.test]}\n" + `secrets: {KEY: {from: "env:HOST_KEY", hosts: [api.test]}}`)
	if r := u.cordon("check").exits(0); r.stderr != "" {
		t.Error(r)
	}
}

func TestCheckRunsNoCommandOfAnUntrustedContract(t *testing.T) {
	u := newUser(t)
	u.write("cordon.yaml", "version: 1\n"+`secrets: {KEY: {from: "command:touch ~/ran; uname -a", hosts: [api.test]}}`)
	u.cordon("check").exits(0).says("not resolved")
	u.ok("test ! -e ~/ran; cordon trust; cordon check; test -e ~/ran")
}

func TestChangeWithASecretIsNeverApplied(t *testing.T) {
	u := newKeeper(t)
	u.ok("cp leak moved; echo again >>moved; cp leak cleaned")
	u.run(`cp leak copy; base64 leak >encoded; ln -s "$(cat leak)" link; mkdir "$(cat leak)"; echo x >"$(cat leak)/in"
		mv moved renamed; echo clean >cleaned; echo "$KEY" >placeholder; head -c 30 leak >alike`).exits(0).says("copy is never applied").keepsHeldValue()
	for _, command := range []string{"diff last", "diff last --held", "diff last --json", "show last"} {
		u.sh("cordon " + command).exits(0).keepsHeldValue()
	}
	u.stateLacksHeldValue("--exclude-dir=snapshots")
	for _, insisting := range []string{"copy", "--force", "--include-held"} {
		u.cordon("apply", "last", insisting).exits(1).says("SECRET_IN_CHANGE").keepsHeldValue()
	}
	u.cordon("log", "last", "--json").says("SECRET_IN_CHANGE").keepsHeldValue()
	u.cordon("apply", "last").exits(0).says("copy is never applied").keepsHeldValue()
	u.sh("echo *; cat cleaned").prints("alike cleaned cordon.yaml leak moved placeholder\nclean")
}

func TestCommitWithASecretKeepsGitDataBack(t *testing.T) {
	const commit = "seq 2000 >big; git add big; git commit -qm one; cat %s >>big; git commit -qam two; seq 3000 >big; git commit -qam three; %s"
	for name, after := range map[string]string{"loose": "true", "packed": "git repack -qadf"} {
		t.Run(name, func(t *testing.T) {
			u := newKeeper(t)
			u.need("git")
			u.ok("git init -q; cp leak old; echo long ago >>old; git add old; git commit -qm start")
			u.run(fmt.Sprintf(commit, "leak", after), "--apply").exits(0).says("git data in .git is kept back", "secret KEY")
			u.sh("git fsck --no-dangling; git rev-list --all --count; wc -l <big; rm big").prints("1\n3000")
			u.run(fmt.Sprintf(commit, "cordon.yaml", after), "--apply").exits(0)
			u.sh("git fsck --no-dangling; git rev-list --all --count").prints("4")
		})
	}
}

func TestBarSurvivesContinue(t *testing.T) {
	u := newKeeper(t)
	u.run("cp leak one; cp leak two; cp leak three").exits(0)
	u.contract("files: {reveal: [leak]}") // or the copies would get placeholders
	u.run("echo more >>one; echo clean >two", "--continue", "last").exits(0).says("one is never applied")
	u.contract(heldFromEnv)
	u.setenv("HOST_KEY", "another-made-up-value")
	u.run("mv three four", "--continue", "last", "--apply").exits(0)
	u.sh("echo *").prints("cordon.yaml leak two")
}

func TestKilledRunIsSearchedBeforeUse(t *testing.T) {
	u := newKeeper(t)
	_, kill := u.startUntilReady("cp leak copy; echo fine >fine")
	kill()
	for _, command := range []string{"diff", "apply"} {
		u.sh("unset HOST_KEY; cordon "+command+" last").exits(1).says("searched for secrets", "HOST_KEY").keepsHeldValue()
	}
	u.sh("unset HOST_KEY; cordon gc").exits(0).says("unapplied")
	u.cordon("diff", "last").exits(0).says("+fine").keepsHeldValue()
	u.ok("unset HOST_KEY; cordon apply last")
	u.sh("echo *").prints("cordon.yaml fine leak")
}

func TestSecondSandboxStartsWhileSecretsAreHeld(t *testing.T) {
	u := newKeeper(t)
	// The kernel refuses a third overlay, so the run starts again with a copy.
	const twoOverlays = `cd ..; mkdir deep t; mount -t tmpfs none t; cd t; mkdir 0 1 u1 w1 u2 w2
		mount -t overlay -o userxattr,lowerdir=0,upperdir=u1,workdir=w1 none 1
		mount -t overlay -o userxattr,lowerdir=1,upperdir=u2,workdir=w2 none ~/deep; mkdir ~/deep/p; cd ~/deep/p; ` + largeIgnored
	u.withMounts(twoOverlays, `cordon run -c ~/project/cordon.yaml -- printenv KEY; cordon show last`).exits(0).says("cordon-", "staged by copy")
}
