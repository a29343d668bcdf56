//go:build linux

package e2e

import (
	"strings"
	"testing"
)

// revealingRun runs a script that sees the real value in an ignored .env, and leaves a contract that reveals nothing.
func revealingRun(u *user, script string) (id string) {
	u.need("git")
	u.write(".env", "API_KEY="+plantedKey+"\n")
	u.ok("printf '.env\\ncordon.yaml\\nbig\\n' >.gitignore; " + liveRepo)
	u.contract("files: {reveal: ['**/.env']}")
	id = u.run("grep -q " + plantedKey + " .env; " + script + "; echo $CORDON_RUN").exits(0).out()
	u.contract("name: strict")
	return id
}

// seenKeys counts the files with the real value, and the lines of .env with its stand-in.
const seenKeys = "grep -rl " + plantedKey + " . | wc -l; grep -c API_KEY=cordon .env"

func TestAForkHasTheStandInsOfItsOwnContract(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	id := revealingRun(u, `echo C=1 >>.env; echo "it is $(sed -n s/API_KEY=//p .env)" >note`)
	u.run(seenKeys, "--from", id+"@0").prints("0\n1").says("stand-ins for the credentials in .env")
	u.run(seenKeys+"; grep -c 'it is cordon' note", "--from", id).prints("0\n1\n1")
	u.cordon("apply", "last", "--include-held").exits(0)
	u.sh("cat .env").prints("API_KEY=" + plantedKey + "\nC=1")

	u.ok("rm .env") // so only the earlier run has the value
	u.run(seenKeys, "--from", id).prints("0\n1")
	u.contract("files: {hide: [.env]}")
	u.run("grep -rls "+plantedKey+" . | wc -l", "--from", id).prints("0")
	l := u.live("--from", id)
	u.cordon("discard", l.id, ".env").fails().says("is hidden")
	l.sees("grep -rls "+plantedKey+" . | wc -l", "0")
	l.exits()
	u.contract("files: {reveal: ['**/.env']}")
	u.run("head -1 .env", "--from", id).prints("API_KEY=" + plantedKey)
}

func TestARewindHasTheStandInsOfThePresentContract(t *testing.T) {
	t.Parallel()
	for _, hidden := range []bool{false, true} {
		u, want := newUser(t), "0\n1"
		id := revealingRun(u, "echo C=1 >>.env; cp .env copy")
		if hidden {
			u.contract("files: {hide: [.env]}")
			want = "0\n0"
		}
		u.cordon("checkpoint", id, "--name", "open").exits(0)
		const seen = "grep -rls " + plantedKey + " . | wc -l; cat .env 2>/dev/null | grep -c API_KEY=cordon || true"
		l := u.live("--continue", id)
		l.sees(seen, want)
		for _, to := range [][]string{{"last@0"}, {"last@open", "copy"}, {"last@0"}, {"last@open"}} {
			u.cordon(append([]string{"rewind"}, to...)...).exits(0)
			l.sees(seen, want)
		}
		if !hidden {
			u.sh("cordon rewind last@0; cordon rewind last@open .env").exits(0)
			l.sees(seen, want)
		}
		l.exits()
		if !hidden {
			u.sh("cordon apply last --include-held >&2; cat .env").prints("API_KEY=" + plantedKey + "\nC=1")
		}
	}
}

func TestARunsOwnVersionHasStandIns(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	revealingRun(u, "echo C=run >>.env; echo run >theirs")
	u.ok("echo C=user >>.env")
	u.run(seenKeys+"; tail -1 .env", "--continue", "last").prints("0\n1\nC=run").says("keeps its own version of .env")

	u = newUser(t)
	revealingRun(u, "echo run >theirs")
	u.ok("echo user >theirs; git commit -qam user")
	u.run(seenKeys, "--continue", "last").prints("0\n1").says("goes on without your later work")
}

func TestWhatWasAppliedUnderALaxerContractStaysApplied(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	id := revealingRun(u, "echo C=1 >>.env")
	u.cordon("apply", id, "--include-held").exits(0)
	u.run(seenKeys+"; echo D=1 >>.env", "--continue", id).prints("0\n1")
	u.sh("cordon apply last --include-held >&2; cat .env").prints("API_KEY=" + plantedKey + "\nC=1\nD=1")
	u.sh("cordon undo last >&2; cat .env").prints("API_KEY=" + plantedKey)
}

func TestARunThatCannotHaveStandInsIsRefused(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	id := revealingRun(u, "git add -f .env; git commit -qm leak")
	for _, flag := range []string{"--from", "--continue"} {
		u.run("git show HEAD:.env", flag, id).exits(125).says("cannot be given stand-ins", "gave one to git").omits(plantedKey)
	}
	u.run(seenKeys, "--from", id+"@0").prints("0\n1")

	u = newUser(t)
	u.ok("mkdir big; truncate -s 17M big/large; echo API_KEY=" + plantedKey + " >big/.env")
	id = revealingRun(u, "echo run >theirs")
	if r := u.run(seenKeys, "--from", id); r.out() != "0\n1" { // as where the folder had to be copied
		r.exits(125).says("credentials in big/.env", "saw that folder directly")
	}
	u.run(seenKeys, "--continue", id).prints("0\n1")
}

func TestARecipeThatContinuesHasItsOwnStandIns(t *testing.T) {
	u := newUser(t)
	u.write(".env", "API_KEY="+plantedKey+"\n")
	b := newBuilder(u, allHands+"files: {reveal: [.env]}")
	first := b.provision(nil)
	id := first.do("shell", "grep -q "+plantedKey+" .env && echo C=run >>.env", "").Run
	first.close("")
	u.ok("echo C=user >>.env")
	b.provision(fields{"continue": id, "contract": "version: 1\nsandbox_tools: [shell]\n"}).prints("shell", seenKeys+"; tail -1 .env", "0\n1\nC=run\n")
}

func TestAnOlderRunGetsStandIns(t *testing.T) {
	const goOn = ` last -- sh -c '` + seenKeys + `' 2>../said; grep -c 'own version' ../said || true; `
	for first, want := range map[string]string{
		"": "", "cordon sync last >&2; ": "", "cordon run --continue" + goOn: "0\n1\n0\n", "cordon run --from" + goOn: "0\n1\n0\n",
	} {
		t.Run(strings.Split(first, " last")[0], func(t *testing.T) {
			step := olderCaseIn(t, "credentials.tar.gz", "credentials")
			step(first+"cordon apply last --include-held >&2; cat .env", want+"API_KEY="+plantedKey+"\nB=1")
		})
	}
}
