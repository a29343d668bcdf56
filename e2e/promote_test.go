//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

// treeListing describes the current folder: kinds, modes, link targets and contents.
const treeListing = `find . -mindepth 1 -printf '%p %y %m %l\n' | sort; find . -type f -exec cksum {} + | sort`

// wantSameAsNative runs a script natively and through stage and apply, each time on a tree that setup makes.
func (u *user) wantSameAsNative(name, setup, script, listing string) {
	u.Helper()
	u.write("../setup", setup)
	u.setenv("SCRIPT", script)
	enter := func(way string) string {
		return "mkdir " + name + way + "; cd " + name + way + "; sh ~/setup 2>/dev/null || true\n"
	}
	want := u.ok(enter("native") + `sh -c "$SCRIPT" 2>/dev/null || true; ` + listing)
	for _, flag := range []string{"", "--copy"} {
		got := u.ok(enter(flag) + `before=$(` + listing + `); cordon run ` + flag + ` -- sh -c "$SCRIPT; true"
			test "$before" = "$(` + listing + `)"; cordon apply last; ` + listing)
		if got != want {
			u.Fatalf("%s %s\nsetup: %s\nscript: %s\nnative:\n%s\napplied:\n%s", name, flag, setup, script, want, got)
		}
	}
}

func TestSameTreeAsNative(t *testing.T) {
	eachUser(t, func(u *user) {
		u.wantSameAsNative("kinds", `mkdir -p again/sub dir; for f in again/sub/old dir/x file mode same gone; do echo $f >$f; done; ln -s file link`,
			`rm -r again; mkdir again; echo new >again/new; rm file; mkdir file; echo in >file/in; rm -r dir; echo flat >dir; chmod 751 mode
			rm same; echo other >same; rm gone; ln -sfn /absent link; echo h >h1; ln h1 h2; mkdir -m 700 empty
			for n in 'a b' -dash '"q' 'é' "$(printf 'new\nline')" "$(printf '\377')"; do echo odd >"./$n"; done`,
			treeListing+"; stat -c %h h1 2>/dev/null || true")
	})
}

func randomOperations(random *rand.Rand, count int) string {
	path := func() string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = string(rune('a' + random.IntN(3)))
		}
		return strings.Join(parts, "/")
	}
	operations := []string{
		"mkdir -p P", "mkdir -p P", "echo N >P", "echo N >P", "echo N >>P", "rm -rf P", "mv -T P Q", "mv -T P Q",
		"ln -sT absent/N P", "cp -RT P copyN", "chmod 750 P", "chmod 705 P", "test -f P && : >P", "rmdir P",
	}
	var lines []string
	for n := range count {
		lines = append(lines, strings.NewReplacer("P", path(), "Q", path(), "N", fmt.Sprint(n)).Replace(operations[random.IntN(len(operations))]))
	}
	return strings.Join(lines, "; ")
}

func TestRandomOperationsGiveTheNativeTree(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		for seed := range uint64(8) {
			random := rand.New(rand.NewPCG(seed, 1))
			u.wantSameAsNative(fmt.Sprint("seed", seed), randomOperations(random, 40), randomOperations(random, 40), treeListing)
		}
	})
}

func TestUndo(t *testing.T) {
	eachUser(t, func(u *user) {
		u.ok("echo old | tee edited removed")
		before := u.ok(treeListing)
		u.run("echo new | tee edited added; rm removed", "--apply").exits(0)
		u.sh("cordon undo last; " + treeListing).prints(before)
		u.ok("cordon apply last; echo mine >edited")
		u.cordon("undo", "last").exits(1).says("conflict: edited")
		u.sh("cat edited added").prints("mine\nnew")
		u.cordon("undo", "last", "--force").exits(0).says("your versions are in")
		u.sh(treeListing).prints(before)
		u.ok("grep -rqx mine ~/.local/state/cordon")
	})
}

func TestDiscardAndCollect(t *testing.T) {
	eachUser(t, func(u *user) {
		start := func(script string) string { return u.run(script + "; echo $CORDON_RUN").exits(0).out() }
		waiting, partly, held, applied, dropped := start("touch a"), start("touch b c"), start("touch d .envrc"), start("touch e"), start("touch f")
		u.ok(fmt.Sprintf("cordon apply %s b; cordon apply %s; cordon apply %s; cordon discard %s", partly, held, applied, dropped))
		running := u.pausedRun("touch g")
		u.cordon("gc", "--older-than", "0s", "--homes").exits(0).says("1 applied run", "kept 3 runs")
		running.end()
		u.cordon("apply", dropped).exits(1).says("discarded")
		u.cordon("undo", applied).exits(1).says("no staged changes")
		for _, id := range []string{waiting, partly, held, running.id} {
			u.cordon("apply", id, "--include-held").exits(0)
		}
		u.sh("LC_ALL=C ls -A | xargs").prints(".envrc a b c d e g")
	})
}

func TestApplyFlagAndContinue(t *testing.T) {
	eachUser(t, func(u *user) {
		running := u.pausedRun("echo agent | tee file >other", "--apply")
		u.ok("echo mine >file")
		if code := running.end(); code != 123 {
			u.Fatalf("exit status %d at a conflict", code)
		}
		u.run("touch failed; exit 3", "--apply").exits(3).says("not applied")
		u.sh("ls; cat file").prints("file\nmine")
		for _, flags := range [][]string{nil, {"--copy"}} {
			first := u.run("mkdir d; echo one >d/f; echo $CORDON_RUN", flags...).exits(0).out()
			u.run("mv d e; echo two >>e/f", "--continue", first).exits(0)
			u.cordon("apply", first).exits(1).says("was continued")
			u.sh("cordon apply last; cat e/f; rm -r e; ls").prints("one\ntwo\nfile")
		}
	})
}

func TestDiffNamesAndPaths(t *testing.T) {
	eachUser(t, func(u *user) {
		u.seedRepo()
		u.run(`echo x >"$(printf '\377')"; echo two >>src/a; echo new >src/b`).exits(0)
		u.cordon("diff", "last", "--json").exits(0).says(`"path_base64"`, `"/w=="`)
		u.ok("cordon diff last | git apply --check")
		u.cordon("apply", "last", "absent").fails().says("absent")
		u.sh("cd src; cordon apply last b; git status --porcelain").prints("?? src/b")
	})
}

func TestManyRunsAtOnce(t *testing.T) {
	long(t)
	eachUser(t, func(u *user) {
		u.ok(`mkdir -p ~/.npm/_cacache; for i in $(seq 12); do cordon run --apply -- touch f$i & pids="$pids $!"; done; for p in $pids; do wait $p; done`)
		u.sh("ls | wc -l; cordon runs | grep -c applied").prints("12\n12")
		first := u.pausedRun("touch first")
		u.run("touch second").exits(0)
		first.end()
		u.cordon("apply", "last").fails().says("overlap")
		u.sh("cordon apply " + first.id + "; ls first; test ! -e second").prints("first")
	})
}

func TestNextCommandSettlesAKilledApply(t *testing.T) {
	eachUser(t, func(u *user) {
		u.run("for i in $(seq 250); do echo $i >f$i; done").exits(0)
		apply := u.command("cordon", "apply", "last")
		must(u, apply.Start())
		done := make(chan error, 1)
		go func() { done <- apply.Wait() }()
		for len(done) == 0 {
			if entries, _ := os.ReadDir(u.ws); len(entries) > 0 {
				_ = apply.Process.Kill()
				break
			}
		}
		<-done
		u.cordon("runs").exits(0)
		if files := u.ok("ls -A | wc -l"); files != "0" && files != "250" {
			u.Fatalf("%s files: neither the old tree nor the new", files)
		}
		u.sh("cordon apply last; ls -A | wc -l; cat f250").prints("250\n250")
	})
}
