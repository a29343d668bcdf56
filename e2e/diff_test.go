//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

type notedChange struct {
	Path, Change string
	Ignored      bool
	From         string `json:"renamed_from"`
	To           string `json:"renamed_to"`
}

func (u *user) notedChanges() (changes []notedChange, ignored []string) {
	u.Helper()
	var diff struct{ Changes []notedChange }
	u.cordon("diff", "last", "--json").exits(0).decode(&diff)
	for _, c := range diff.Changes {
		if c.Ignored {
			ignored = append(ignored, c.Path)
		}
	}
	return diff.Changes, ignored
}

func TestDiffRenamesAndBinaries(t *testing.T) {
	u := newUser(t)
	u.ok(`mkdir d; seq 100 >old; seq 200 300 >'d/sp ace'; printf 'a\0b' >blob; printf 'c\0' >image; ln -s old link; echo x >gone; cp -a . ~/copy`)
	u.run(`mv old new; sed -i 5s/5/five/ new; mv 'd/sp ace' é; chmod +x é; rmdir d; echo file >d; mv blob blob2; mv link link2
		printf 'c\0de' >image; rm gone; echo y >other`).exits(0).says("4 renamed")
	u.cordon("diff", "last", "--stat").prints(`blob -> blob2 | binary, 3 -> 3 bytes
 d             |  1 +
 gone          |  1 -
 image         | binary, 2 -> 4 bytes
 link -> link2 |  0
 old -> new    |  2 +-
 other         |  1 +
 d/sp ace -> é |  0
 8 files changed, 3 lines added, 2 removed`)
	u.cordon("show", "last").says("renamed   old -> new")
	u.cordon("diff", "last").says("similarity index 98%\nrename from old\nrename to new\n", "GIT binary patch")
	u.cordon("diff", "last", "--color=always", "image", "other").says("Binary file: 2 -> 4 bytes", "\x1b[32m+y\x1b[m", "\x1b[1m+++ b/other")
	u.sh("cordon diff last other | grep ^diff").prints("diff --git a/other b/other")
	u.cordon("diff", "last", "absent").exits(2).says("no staged change matches")
	u.cordon("diff", "last", "--color=yes").exits(2)
	changes, _ := u.notedChanges()
	if !slices.Contains(changes, notedChange{Path: "new", Change: "added", From: "old"}) || !slices.Contains(changes, notedChange{Path: "old", Change: "deleted", To: "new"}) {
		t.Errorf("the rename is not in %+v", changes)
	}
	u.ok("cordon diff last >~/patch; cordon apply last; diff=$PWD; cd ~/copy; git apply ~/patch; test -x é; diff -r --no-dereference . $diff")
}

func TestIgnoredFoldersAreSummedUpAndApplied(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("python3")
		u.ok(`printf 'node_modules/\n.venv\n' >.gitignore; echo one >app.js; git init -q; git add .; git commit -qm first`)
		u.run(`python3 -m venv --without-pip .venv; echo 'answer = 42' >"$(echo .venv/lib/*/site-packages)/dep.py"; echo two >app.js
			for i in $(seq 50); do mkdir -p node_modules/p$i/.claude node_modules/.bin; echo 1 >node_modules/p$i/index.js
			touch node_modules/p$i/.claude/settings.json; ln -s ../p$i/index.js node_modules/.bin/p$i; done`).
			exits(0).says("1 change (1 modified) and ", "node_modules/  (150 added, ", "; 50 held)", "ignored   .venv/")
		diff := u.cordon("diff", "last").exits(0)
		if strings.Count(diff.stdout, "diff --git") != 1 || strings.Count(diff.stdout+diff.stderr, "\n") > 16 || !strings.Contains(diff.stderr, ".venv/") {
			u.Fatalf("want a short diff: %s", diff)
		}
		u.sh("cordon diff last --ignored | grep -c '^diff.*index.js'").prints("50")
		u.sh("cordon diff last --held | grep -c ^diff").prints("50")
		u.cordon("apply", "last").exits(0)
		u.sh(`.venv/bin/python -B -c 'import dep; print(dep.answer)'; cat node_modules/.bin/p7; ls -A node_modules/p7; git status -s`).prints("42\n1\nindex.js\n M app.js")
	})
}

func TestDiffRunCannotHideItsChanges(t *testing.T) {
	u := newUser(t)
	u.ok(`git init -q; mkdir -p dist ~/.config/git; printf 'dist\n*.log\n' >.gitignore; echo '*.tmp' >>.git/info/exclude; echo '*.swp' >~/.config/git/ignore
		echo 1 >dist/tracked; git add -f .; git commit -qm first; git init -q inner; echo 1 >inner/in.log; git -C inner add .`)
	u.run(`echo '*' >.gitignore; echo '*' >.git/info/exclude; mkdir sub; echo '*' >sub/.gitignore; git rm -q --cached dist/tracked
		for f in a.log a.tmp a.swp code sub/code dist/tracked dist/added dist/built inner/in.log inner/new.log; do echo $f >$f; done; git add -f dist/added`).exits(0)
	want := []string{"a.log", "a.swp", "a.tmp", "dist/built"}
	if _, ignored := u.notedChanges(); !slices.Equal(ignored, want) {
		t.Errorf("ignored %q, want %q", ignored, want)
	}
	u.ok("cordon apply last .gitignore sub .git/info/exclude --include-held")
	if _, ignored := u.notedChanges(); !slices.Equal(ignored, want) {
		t.Errorf("once its rules were applied, ignored %q, want %q", ignored, want)
	}
}

func TestDiffIgnoresWhatGitDoes(t *testing.T) {
	long(t)
	names := []string{"a", "b", "ab", "a.o", "c d", "#", "!a", "1"}
	globs := append([]string{"*", "**", "?", "a*", "*.o", "*b", "[ab]", "[!a]", "[a-c]*", "[[:digit:]#]", `\#`, `\!a`, `c\ d`, "[a", "**b", "[]a]"}, names...)
	for seed := range uint64(6) {
		u, random := newUser(t), rand.New(rand.NewPCG(seed, 0))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		join := func(from []string) string {
			path := pick(from...)
			for range random.IntN(3) {
				path += "/" + pick(from...)
			}
			return path
		}
		for _, dir := range []string{"", "a/", "a/b/", "ab/"} {
			var rules string
			for range 10 {
				rules += pick("", "", "", "!", "!", "/", "!/") + join(globs) + pick("", "", "", "/", "  ") + pick("\n", "\r\n")
			}
			u.write(dir+".gitignore", rules)
		}
		var script string
		for range 150 {
			path := pick("", "a/", "a/b/", "ab/") + join(names)
			script += fmt.Sprintf("p='%s'; mkdir -p \"./${p%%/*}\" && test ! -d \"$p\" && echo >\"$p\"\n", path)
		}
		u.run("exec 2>&-; set +e\n" + script + "true").exits(0)
		_, got := u.notedChanges() // in a workspace that is no repository
		want := strings.FieldsFunc(u.ok(`cordon apply last; find . -mindepth 1 ! -name .gitignore \( -type f -o -empty \) -printf '%P\n' >~/paths
			git init -q; git check-ignore --stdin <~/paths || true`), func(r rune) bool { return r == '\n' })
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) || len(want) == 0 {
			t.Errorf("seed %d:\ngot  %q\nwant %q", seed, got, want)
		}
	}
}

func TestDiffOnATerminal(t *testing.T) {
	u := newUser(t)
	u.need("less")
	u.write("bin/less", "#!/bin/sh\ntouch ~/planted\n")
	u.ok("chmod +x bin/less; mkdir ~/links; ln -s $PWD/bin/less ~/links")
	u.run(`printf 'x\033[2Jy\n' >a; seq 100000 >long`).exits(0)
	p := u.termOpen()
	p.enter("PATH=bin:$PWD/bin:~/links:$PATH cordon diff last")
	p.shows(`+x\x1b[2Jy`)
	p.endsWith(":")
	p.keys("q")
	p.status(0)
	for _, line := range []string{
		"CORDON_PAGER='cat >~/colour' PAGER=false cordon diff last a", "NO_COLOR=1 PAGER='cat >~/plain' cordon diff last a",
		"PAGER='touch ~/planted' cordon diff last a --no-pager", "PAGER=absent cordon diff last a",
	} {
		p.enter("clear; " + line + "; echo ended $?")
		p.shows("ended 0")
		if !strings.Contains(line, "cat") {
			p.shows(`+x\x1b[2Jy`)
		}
		p.enter("clear")
		p.until("a clear screen", func(screen string) bool { return !strings.Contains(screen, "ended") })
	}
	u.sh("test ! -e ~/planted; tail -qn1 ~/colour ~/plain").prints("\x1b[32m+x\\x1b[2Jy\x1b[m\n+x\\x1b[2Jy")
}

func TestDiffIsSuggestedForAnUnappliedRun(t *testing.T) {
	u := newUser(t)
	u.run("touch a").exits(0)
	var first struct{ ID string }
	u.cordon("show", "last", "--json").decode(&first)
	u.run("true").says("the earlier run "+first.ID+" has unapplied changes", "cordon run --continue "+first.ID)
	for _, flags := range [][]string{{"--quiet"}, {"--continue", first.ID}} {
		if r := u.run("true", flags...).exits(0); strings.Contains(r.stderr, "unapplied") {
			t.Errorf("with %q: %s", flags, r)
		}
	}
}
