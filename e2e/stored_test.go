//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cordon-run/cordon/internal/store/pgtest"
)

func TestWhatEachReleaseStoredOpens(t *testing.T) {
	fixtures, _ := filepath.Glob("testdata/stored/*.tar.gz")
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			const second = "export HOME=/mnt/second; "
			u, server := newUser(t), pgtest.New(t)
			u.need("git", "python3")
			shared := "export HOME=/mnt/shared CORDON_STORE='" + server.URL() + "'; cd ../till; "
			packed, err := os.ReadFile(fixture)
			must(t, err)
			must(t, os.WriteFile(u.top+"/stored.tar.gz", packed, 0o644))
			u.ok(`mkdir ../../mnt; tar -C ../../mnt --xattrs --xattrs-include='user.*' -xzpf ../../stored.tar.gz`)
			for _, step := range [][2]string{
				{`cordon log site --verify >&2; cordon log last --verify >&2; cordon runs --all | grep -c -e staged -e applied`, "2"},
				{`cordon reviewer list | grep -c finance; cordon token list | grep -c monitor; cordon runs --json | grep -c acme`, "1\n1\n1"},
				{`cordon proof verify ../proof --trust ../trust | grep -c '^Verified'`, "1"},
				{`cordon apply last >&2; cat changed folder/added link; ls`, "two\nnew\none\nchanged\nearlier\nfolder\nkept\nlink"},
				{`cordon proof export last -o ../again; cordon proof verify ../again --trust ../trust >&2; cordon undo last >&2; cat changed deleted`, "one\none"},
				{`cordon catalog status >&2; cordon catalog verify ../forum/catalog.dsse.json --key ../org.pub >&2`, ""},
				{`cordon packet verify ../sent --trust ../trust --render ../page.md >../said; grep -c 'no trusted reviewer has signed these' ../said; grep -c 'observation of: .*drill.lost-store' ../said; grep -c "Approver:.* duty-moderator" ../page.md`, "5\n1\n2"},
				{`cordon key generate ../r >../r.pub; cordon reviewer add r --key ../r.pub >&2; cd ../forum; cordon packet check >&2; cordon packet review --key ../r >&2; cordon packet check --require design-reviewed >&2`, ""},
				{`cordon certify verify ../certified --trust ../trust >&2`, ""},
				{`export CORDON_KEY_FILE=$HOME/.local/state/cordon/host.key CORDON_HOME=/mnt/restored; cordon store restore ../backup >&2; cordon log site --verify >&2`, ""},
				{`rm -r ~/.local/state/cordon/catalog; cordon run -- true 2>&1 | grep -c CATALOG_MISSING; cordon catalog uninstall >&2; cordon run -- true`, "1"},
				{second + `cd ../repository; cordon apply last >&2; git log --format=%s; git status --short`, "second\nfirst\n?? loose"},
				{second + `cordon log site --verify >&2; cordon actions --status verified | grep -c pay; cordon actions | grep -c pay; cordon runs --all --json | grep -c north`, "1\n2\n1"},
				{second + `cd ../till; python3 till.py small 300 >&2; python3 till.py small 1 | grep -c IDEMPOTENCY_CONFLICT; cordon actions --status verified | grep -c pay`, "1\n1"},
				{second + `export CORDON_KEY_FILE=$HOME/.local/state/cordon/host.key CORDON_HOME=/mnt/again-till; cordon store restore ../backup-of-till >&2; cordon actions | grep -c pay`, "2"},
				{`export HOME=/mnt/cut; cd ../half; cat * | sort -u; cordon runs >&2; cat * | sort -u; ls -A | wc -l; cordon apply last >&2; cat * | sort -u`, "new\nold\nold\n300\nnew"},
				{shared + server.Program("psql") + ` -Xq -v ON_ERROR_STOP=1 -f ../postgres.sql "$CORDON_STORE" >&2; cordon log site --verify >&2; cordon runs --json | grep -c acme`, "1"},
				{shared + `cordon apply last >&2; cat note; python3 till.py small 1 | grep -c IDEMPOTENCY_CONFLICT; cordon actions --status verified | grep -c pay`, "staged\n1\n1"},
			} {
				u.withMounts("mount --bind "+u.top+"/mnt /mnt", "export HOME=/mnt/home; cd /mnt/project; "+step[0]).exits(0).prints(step[1])
			}
		})
	}
}

// olderCase unpacks one case of testdata/stored/stages, whose script says how each was made.
// The function that it returns runs a script in that workspace, and checks what it prints.
func olderCase(t *testing.T, name string) func(script, want string) {
	return olderCaseIn(t, "format1.tar.gz", name)
}

func olderCaseIn(t *testing.T, archive, name string) func(script, want string) {
	u := newUser(t)
	u.need("git")
	packed, err := os.ReadFile("testdata/stored/stages/" + archive)
	must(t, err)
	must(t, os.WriteFile(u.top+"/stored.tar.gz", packed, 0o644))
	u.ok(`mkdir ../../mnt; tar -C ../../mnt -xzpf ../../stored.tar.gz ./` + name) // no case depends on extended attributes
	return func(script, want string) {
		t.Helper()
		u.withMounts("mount --bind "+u.top+"/mnt /mnt", `export HOME=/mnt/`+name+`/home; cd ~/../work; stages=~/.local/state/cordon/stages
			fails() { if "$@" 2>&1; then echo "it did not fail" >&2; exit 1; fi; }
			state() { git log --format=%s; git tag; git stash list | wc -l; git status --short; }
			`+script+"\ngit fsck --no-dangling >&2").prints(want)
	}
}

func TestAnOlderRunsGitWorkIsConverted(t *testing.T) {
	long(t)
	const before, after = "first\n0", "run\nfirst\nv1\n1\nA  staged\n?? loose"
	for _, name := range []string{"staged", "applied", "copied", "packed", "worktree", "cut", "cut-copy"} {
		t.Run(name, func(t *testing.T) {
			step := olderCase(t, name)
			step(`cordon diff last | grep -x -e -1 -e +run -e +loose | sort -u; ls $stages/*`, "+loose\n+run\n-1\nstate")
			if name == "applied" || name == "copied" {
				step(`cordon undo last >&2; state; tr -d '\0' <binary`, before+"\none")
			}
			step(`cordon apply last >&2; state; git branch --list doomed`, after)
			step(`cordon undo last >&2; state`, before)
			step(`cordon run --continue last -- sh -ec 'git fsck --no-dangling; git log --format=%s; git tag; git stash list | wc -l; git status --short; git commit -qm more'`, after)
			step(`cordon apply last >&2; state`, "more\nrun\nfirst\nv1\n1\n?? loose")
		})
	}
}

func TestAnOlderRunIsConverted(t *testing.T) {
	long(t)
	const (
		ends    = `sed -n '1p;$p' lines`
		numbers = `cat [12]?? | sort -u; ls -A | grep -c cordon || true`
		token   = `export TOKEN=made-up-for-a-fixture; `
	)
	barred := [][2]string{
		{token + `cordon diff last 2>&1 | grep -c made-up || true; fails cordon apply last --include-held >&2; cordon apply last file >&2; ls; cat file; git log --all --format=%s`, "0\nbinary\ncordon.yaml\nfile\ngone\nlines\nrun\nfirst"},
		{`cordon undo last >&2; cat file`, "one"},
		{token + `cordon run --continue last -- git log --format=%s; cordon apply last >&2 || true; test ! -e leak; git log --all --format=%s`, "leak\nfirst\nfirst"},
	}
	for _, c := range []struct {
		name, fixture string
		steps         [][2]string
	}{
		{"a branch that landed", "landed", [][2]string{
			{`cordon diff last >&2; cordon undo last >&2; git branch --list 'cordon/*'; state`, "user\nfirst\n0"},
			{`cordon apply last >&2; git merge -q --no-edit $(git branch --list 'cordon/*'); cat file gone loose`, "run\nuser\nloose"},
			{`cordon run --continue last -- sh -c 'cat file gone; git status --short'`, "run\nuser\n?? loose"},
		}},
		{"commits on both sides", "diverged", [][2]string{
			{`cordon diff last | grep -c user || true`, "0"},
			{`cordon run --continue last -- sh -ec 'git status --short; git log --format=%s; echo more >more; git add -A; git commit -qm more'`, "run\nfirst"},
			{`cordon apply last >&2; state; git diff --name-only main~ $(git branch --list 'cordon/*')`, "user\nfirst\n0\nfile\nmore"},
			{`cordon undo last >&2; git branch --list 'cordon/*'`, ""},
		}},
		{"the user has changed branch since", "staged", [][2]string{
			{`git switch -qc other; echo user >file; git commit -qam user; cordon apply last >&2; git log --format=%s other; git log --format=%s main; head -n 1 lines`, "user\nfirst\nrun\nfirst\n1"},
		}},
		{"a file that apply merged", "merged", [][2]string{
			{`cordon diff last >&2; cordon undo last >&2; ` + ends, "1\nuser"},
			{`cordon run --continue last -- ` + ends + `; cordon apply last >&2; ` + ends, "run\nuser\nrun\nuser"},
		}},
		{"edits during the run", "edited", [][2]string{
			{`cordon diff last | grep -c user || true; fails cordon apply last >../said; grep -q binary ../said; cordon apply last lines >&2; ` + ends, "0\nrun\nuser"},
			{`cordon undo last >&2; cordon run --continue last -- true; fails cordon apply last >&2; tr -d '\0' <binary`, "user"},
		}},
		{"applied and continued", "continued", [][2]string{
			{`cordon diff last | grep -x -e +again -e +run | sort -u; cordon apply last >&2; state`, "+again\nagain\nrun\nfirst\n0"},
			{`cordon undo last >&2; state; cordon run --continue last -- git log --format=%s`, "first\n0\nagain\nrun\nfirst"},
		}},
		{"synced", "synced", [][2]string{
			{`cordon diff last | grep -x -e +user -e +run; cordon apply last >&2; ` + ends, "+run\nrun\nuser"},
			{`cordon undo last >&2; ` + ends + `; cordon run --continue last -- ` + ends, "1\nuser\nrun\nuser"},
		}},
		{"a repository that the run made", "nested", [][2]string{
			{`cordon diff last >&2; cordon undo last >&2; test ! -e inner; cordon run --continue last -- git -C inner log --format=%s`, "inner"},
			{`cordon apply last --include-held >&2; git -C inner fsck; git -C inner log --format=%s`, "inner"},
		}},
		{"a large ignored folder", "large", [][2]string{
			{`cordon diff last >&2; cordon apply last --include-held >&2; test ! -e deps/2; cat deps/1 deps/added`, "new\nnew"},
			{`cordon undo last >&2; cat deps/1 deps/2; cordon run --continue last -- sh -ec 'test ! -e deps/2; cat deps/1 deps/3'`, "old\nold\nnew\nold"},
		}},
		{"a secret", "secret", barred},
		{"cut off before the search for a secret", "cut-secret", append([][2]string{
			{`fails cordon diff last >&2; fails cordon apply last >&2; cordon gc >&2; ls $stages/*/setup | wc -l; cat file`, "1\none"},
		}, barred...)},
		{"an apply that was preparing", "preparing", [][2]string{
			{`cordon runs 2>&1 | grep -c 'rolled back$'; ` + numbers + `; cordon apply last >&2; ` + numbers, "1\nold\n0\nnew\n0"},
		}},
		{"an apply that was swapping", "swapping", [][2]string{
			{`echo user >100; cordon runs 2>&1 | grep -c -e 'rolled back$' -e 100.kept; ` + numbers + `; cat 100.kept-*; cordon apply last >&2; ` + numbers, "2\nold\n0\nuser\nnew\n0"},
		}},
		{"an apply whose temporary files have gone", "swapping", [][2]string{
			{`rm .cordon-*; cordon runs 2>&1 | grep -c -e 'rolled back, except' -e 'left as you have them: 100'; cat 100 ~/.local/state/cordon/kept/*/*/*-100`, "2\nnew\nold"},
			{`cordon apply last >&2; ` + numbers, "new\n0"},
		}},
		{"an apply that was committed", "committed", [][2]string{
			{`cordon runs 2>&1 | grep -c -e 'was completed' -e ' applied '; ` + numbers + `; cordon undo last >&2; ` + numbers, "2\nnew\n0\nold\n0"},
		}},
		{"a workspace that is away", "staged", [][2]string{
			{`run=$(ls $stages); cd ..; mv work away; cordon diff $run | grep -x -e -1 -e +run | sort -u; fails cordon apply $run | grep -c 'move it back'
				cordon gc --older-than 0s >&2 || true; ls $stages/*/setup | wc -l; mv away work; cd work`, "+run\n-1\n1\n1"},
			{`cordon gc --older-than 0s >&2; cordon apply last >&2; git log --format=%s`, "run\nfirst"},
		}},
		{"discarded while the workspace is away", "staged", [][2]string{
			{`run=$(ls $stages); cd ..; mv work away; cordon discard $run >&2; ls $stages; cd away`, ""},
		}},
		{"a conversion that cannot write", "applied", [][2]string{
			{`mkdir $stages/$(ls $stages)/state.tmp; touch $stages/$(ls $stages)/state.tmp/file; fails cordon undo last | grep -c 'could not be converted'; rm -r $stages/*/state.tmp`, "1"},
			{`cordon undo last >&2; state`, "first\n0"},
		}},
		{"a supervisor that has lent its stage", "staged", [][2]string{
			{`claim=$stages/../live/other; echo 1 >$claim; sleep 60 3<$stages/$(ls $stages) 4<$claim >/dev/null 2>&1 &
				until [ -e /proc/$!/fd/4 ]; do sleep 0.01; done
				fails cordon diff last | grep -c 'still running it'; ls $stages/*/setup | wc -l; kill $!; rm $claim`, "1\n1"},
			{`cordon apply last >&2; git log --format=%s`, "run\nfirst"},
		}},
		{"forks of its start and its end", "staged", [][2]string{
			{`run=$(ls $stages); cordon run --from $run -- git log --format=%s; cordon run --from $run@0 -- sh -c 'git log --format=%s; git status --short'`, "run\nfirst\nfirst"},
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			step := olderCase(t, c.fixture)
			for _, s := range c.steps {
				step(s[0], s[1])
			}
		})
	}
}
