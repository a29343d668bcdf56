//go:build linux

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

func TestARunSeesItsStart(t *testing.T) {
	eachStaging(t, func(u *user, flags ...string) {
		u.need("git")
		u.ok(liveRepo + "; git switch -qc other; echo other >mine; git commit -qam other; git switch -q main")
		l := u.live(flags...)
		u.ok("git switch -q other; rm gone; echo later >later; git branch -qD main; git reflog expire --expire=now --all; git gc -q --prune=now")
		l.sees("echo run >gone; git commit -qam run; cat mine; ls; git show --name-only --format=%s", "one\nboth\ngone\nmine\ntheirs\nrun\n\ngone")
		l.exits()
		u.sh("cordon apply last; git branch --show-current; git status -s; git log --format=%s cordon/" + l.id + "; git fsck").
			prints("other\n D gone\n?? later\nrun\nfirst").says("began on main")
	})
}

func TestLargeIgnoredFolderIsChangedRenamedAndRemoved(t *testing.T) {
	long(t)
	t.Parallel()
	eachUser(t, func(u *user) {
		u.ok(largeIgnored + "; echo moved >>.gitignore; echo one >big/1/1")
		u.run("echo new >big/1/new; mv big/2 big/two; mv big moved; cat moved/1/1").prints("one")
		u.sh("cordon apply last --include-held; ls; cat moved/1/1 moved/1/new; ls moved/two | wc -l").prints("moved\none\nnew\n40")
		u.run("rm -r moved; mkdir moved; touch moved/only").exits(0)
		u.sh("cordon apply last --include-held; ls moved").prints("only")
		u.sh("cordon undo last; cat moved/1/1; find moved -type f | wc -l").prints("one\n801")
	})
}

func TestVerifiersJudgeTheTipOfABranch(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.contract(`verify: [{name: clean, run: [sh, -c, "test ! -e bad"]}]`)
	u.seedRepo()
	u.run("echo bad >bad; git add bad; git commit -qm sly; rm bad").exits(0)
	u.cordon("diff", "last").exits(0).says("sly", "+bad")
	u.cordon("apply", "last").exits(1).says("not what the run leaves on main")
	u.run("git commit -qam mended", "--continue", "last", "--apply").exits(0)
	u.sh("git log --format=%s").prints("mended\nsly\nfirst")

	u.run("echo bad >bad; git add bad; rm bad").exits(0).says("staged in a version that is not in the files, such as bad")
	u.cordon("apply", "last").exits(1).says("not what the run leaves on the index")
	u.run("echo bad >bad; git add bad; git commit -qm sly; git tag -a v1 -m v1; git reset -q --hard HEAD~").exits(0)
	u.cordon("apply", "last").exits(1).says("not what the run leaves on ", "v1")
	u.run("echo good >good; git add good; echo more >>good", "--apply").exits(0)
}

func TestWorktreeOfARunArrives(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.seedRepo()
	u.run("git worktree add -q /tmp/away -b away").fails().says("outside the workspace")
	u.run("git worktree add -q .trees/fix -b fix; cd .trees/fix; echo two >src/a; git commit -qam fix; echo loose >loose").exits(0)
	u.cordon("diff", "last").exits(0).says("+two", "+loose")
	u.sh("cordon apply last; git -C .trees/fix status -sb; git log --format=%s fix; git fsck").prints("## fix\n?? loose\nfix\nfirst")
}

func TestSimultaneousAppliesTakeTurns(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.ok("seq 80 >shared")
	script := ""
	for i := 1; i <= 8; i++ {
		id := u.run(fmt.Sprintf("sed -i %ds/.*/run/ shared; touch own%[1]d; echo $CORDON_RUN", i*10)).exits(0).out()
		script += "(cordon apply " + id + " || echo failed) &\n"
	}
	u.sh(script + "wait; grep -c run shared; ls -A | wc -l").prints("8\n9")
}

func TestKilledApplyAgreesWithItsRecord(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.ok("for i in $(seq 300); do echo old >$i; done")
	u.run("for i in $(seq 300); do echo new >$i; done").exits(0)
	for _, moment := range []string{"ls ~/.local/state/cordon/journals | grep -q .", "ls -A | grep -q cordon", "grep -qs new 1 99"} {
		u.ok("cordon apply last 2>/dev/null & pid=$!; until " + moment + " || test ! -d /proc/$pid || grep -q Z /proc/$pid/stat; do :; done; kill -KILL $pid || true; wait")
		var shown struct{ State string }
		u.cordon("show", "last", "--json").exits(0).decode(&shown)
		u.sh("cat * | uniq; ls -A | wc -l").prints(map[string]string{"staged": "old", "applied": "new"}[shown.State] + "\n300")
		u.proved("last", "")
		if shown.State == "applied" {
			u.cordon("undo", "last").exits(0)
		}
	}
}

func TestSmallRunsDoNotPileUp(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	waiting := u.run("echo waits >waiting; echo $CORDON_RUN").exits(0).out()
	const runs, each = 150, 300_000
	u.ok(fmt.Sprintf("for i in $(seq %d); do cordon run -q --apply -- sh -c 'head -c %d /dev/urandom >data'; done", runs, each))
	used, err := strconv.Atoi(strings.Fields(u.ok("du -sb ~/.local/state/cordon/snapshots"))[0])
	must(t, err)
	if used > runs*each*2/3 {
		t.Errorf("%d runs of %d bytes left %d", runs, each, used)
	}
	u.sh("cordon undo last; cordon apply " + waiting + "; cat waiting").prints("waits")
}

func TestSubmoduleFilesWaitWithTheirRepository(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.seedRepo()
	u.ok("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib")
	u.run("git mv lib moved; git commit -qm moved").exits(0)
	u.sh("cordon apply last; git status -s; ls . lib").prints(".:\nlib\nsrc\n\nlib:\nsrc")
	u.sh("cordon apply last --include-held; git status -s; ls; git -C moved log --format=%s").prints("moved\nsrc\nfirst")
}

func TestStagingAnIgnoredFileDoesNotFreeIt(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(".gitignore", "notes\n")
	u.seedRepo()
	u.write("notes", "mine")
	for _, script := range []string{"echo gone >notes; git add -f notes", "echo gone >notes; git add -f notes; git commit -qm notes"} {
		u.run(script).exits(0).says("cannot bring it back")
		u.sh("cordon apply last; cat notes; cordon undo last").prints("mine")
	}
}
