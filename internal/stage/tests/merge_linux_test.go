package tests

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/preview"
)

const (
	fiveLines = `seq 5 >a; `
	tracked   = fiveLines + `touch -d yesterday a; git init -q; git add .; git commit -qm one; `
	lines     = `paste -sd' ' a`
)

func TestTextMerges(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]string{
		"no git": fiveLines, "clean": tracked, "packed": tracked + "git gc -q",
		"dirty": `echo old >a; git init -q; git add .; git commit -qm one; ` + fiveLines,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachMoment(t, setup, `sed -i s/1/agent/ a`, `sed -i s/5/user/ a; chmod 755 a`, func(f *fixture) {
				users := f.tree()
				if p := f.apply(apply.Selection{}); !slices.Equal(p.Merged, []string{"a"}) {
					f.Fatalf("merged: %v", p.Merged)
				}
				f.want(lines+"; stat -c %a a", "agent 2 3 4 user\n755")
				f.wantPending(false)
				f.undo()
				f.wantTree(users)
				f.apply(apply.Selection{})
				f.again(`sed -i s/agent/later/ a`)
				f.capture()
				f.apply(apply.Selection{})
				f.want(lines, "later 2 3 4 user")
			})
		})
	}
}

func TestConflictsSayWhy(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, setup, user, hide, why string }{
		{"same line", tracked, "sed -i s/1/user/ a", "", "both versions change line 1"},
		{"binary", tracked, `printf '\0' >>a`, "", "not text"},
		{"hidden", tracked, "echo 6 >>a", "a", "hidden"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := parallel(t)
			f.options.Hide = strings.Fields(c.hide)
			f.host(c.setup)
			f.create()
			f.agent(`sed -i s/1/agent/ a`)
			f.host(c.user)
			f.capture()
			if err := f.tryApply(apply.Selection{IncludeHeld: true}); err == nil || !strings.Contains(err.Error(), c.why) {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestBothMakeTheSameFolder(t *testing.T) {
	t.Parallel()
	const folders = `mkdir -p src/new __pycache__; `
	eachMoment(t, `mkdir src old; echo >old/x`,
		folders+`echo >src/new/a; echo 1 >__pycache__/m.pyc; rm -r old; mkdir old`,
		folders+`chmod 700 src/new; echo >src/new/u; echo 2 >__pycache__/m.pyc; echo >old/u`, func(f *fixture) {
			f.apply(apply.Selection{})
			f.want(`echo */*.pyc src/new/* old/*`, "__pycache__/m.pyc src/new/a src/new/u old/u")
		})
}

// The edits of the user and of two runs must add up to what git merge-file makes of them.
func TestRandomParallelEdits(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	const setup = `mkdir d; for f in a b d/c; do seq 20 >$f; done; touch -d yesterday a; git init -q; git add a b; git commit -qm one`
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f := parallel(t)
			r := rand.New(rand.NewPCG(seed, 0))
			edits := func(who string) string {
				script := "mkdir -p new/sub; echo >new/sub/" + who
				for range 4 {
					edit := []string{"s/.*/" + who + "/", "d", "a" + who}[r.IntN(3)]
					script += fmt.Sprintf("; sed -i '/^%d$/%s' %s", 1+r.IntN(20), edit, []string{"a", "b", "d/c"}[r.IntN(3)])
				}
				return script
			}
			f.host(setup + "; cp -r . ../base; cp -r . ../want")
			runs, user := []*fixture{f, f.another()}, edits("user")
			for i, run := range runs {
				script := edits(fmt.Sprint("run", i))
				f.host(fmt.Sprintf("cp -r ../base ../run%d; cd ../run%d; %s", i, i, script))
				run.create()
				run.agent(script)
				if r.IntN(2) == 0 {
					run.capture()
				}
			}
			f.host(user + "; cd ../want; " + user)
			for i, run := range runs {
				conflicts := f.host(fmt.Sprintf(`cd ..; rm -rf try; cp -r want try; cp -r run%d/new try
						for f in a b d/c; do git merge-file -q try/$f base/$f run%d/$f || echo $f; done`, i, i))
				run.capture()
				before := f.tree()
				if err := run.tryApply(apply.Selection{}); conflicts == "" {
					must(f, err)
					f.host(`rm -rf ../want; mv ../try ../want; diff -r -x .git . ../want`)
					continue
				} else if !errors.As(err, new(*apply.ConflictError)) {
					f.Fatalf("got %v, want a conflict", err)
				}
				f.wantTree(before)
				run.apply(apply.Selection{Force: true})
				if kept := fmt.Sprint("run", i); f.host("cat ../"+kept+"/a ../"+kept+"/b ../"+kept+"/d/c | grep -c "+kept+" || :") != f.host("cat a b d/c | grep -c "+kept+" || :") {
					f.Fatal("the run's lines are lost")
				}
				run.undo()
				f.wantTree(before)
			}
		})
	}
}

func TestViewHasTheMergedResult(t *testing.T) {
	t.Parallel()
	const commit = "; git add .; git commit -qm more"
	eachMoment(t, tracked+"seq 5 >b"+commit, `sed -i s/1/agent/ a b; mkdir d; echo n >d/n`+commit, `sed -i s/5/user/ a; sed -i s/1/user/ b`+commit, func(f *fixture) {
		p, err := apply.NewPlan(f.Stage, apply.Selection{})
		must(f, err)
		must(f, os.Mkdir(f.root+"/view", 0o700))
		view, err := preview.Build(f.Stage, p, f.root+"/view")
		must(f, err)
		f.want("cd "+view[0].Dir+"; paste -sd' ' a b d/n", "agent 2 3 4 user\nagent 2 3 4 5\nn")
	})
}

// The base is the file as it was, whatever git has in its index for it.
func TestConvertedLineEndsMerge(t *testing.T) {
	t.Parallel()
	eachMoment(t, `printf '1\r\n2\r\n3\r\n' >a; git init -q; git -c core.autocrlf=true add . 2>/dev/null`, `sed -i s/1/agent/ a`, `echo 6 >>a`, func(f *fixture) {
		f.apply(apply.Selection{})
		f.want("cat a", "agent\r\n2\r\n3\r\n6")
	})
}

func TestMergesAfterACrash(t *testing.T) {
	f := parallel(t)
	f.host(tracked + `mkdir d; for i in $(seq 600); do seq 5 >d/$i; done`)
	f.agent(`sed -i s/1/agent/ a d/99`)
	f.host(`echo 6 | tee -a a d/99`)
	f.reopen()
	f.capture()
	f.equal("merged", strings.Join(f.apply(apply.Selection{}).Merged, " "), "a d/99")
}

func TestAppliesInMidRun(t *testing.T) {
	f := parallel(t)
	f.host(tracked)
	step := func(agent, user string) {
		f.Helper()
		f.agent(agent)
		f.host(user)
		f.pause()
		f.apply(apply.Selection{})
	}
	step(`sed -i s/1/one/ a; mkdir d; seq 5 >d/n; echo >d/gone`, `sed -i s/5/five/ a`)
	step(`sed -i s/one/uno/ a; rm -r d; mkdir d; seq 6 >d/n`, `sed -i s/3/three/ a; sed -i 1d d/n; echo u >d/u`)
	f.want(lines+"; cat d/* | paste -sd' '", "uno 2 three 4 five\n2 3 4 5 6 u")
	must(f, f.tryUndo(true))
	f.want(lines, "one 2 three 4 five")
}
