package stage

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// start makes the stage and surveys it to the end.
func (f *fixture) start() {
	f.Helper()
	f.create()
	f.Survey(context.Background())
}

// another returns a second run in the same workspace.
func (f *fixture) another() *fixture {
	g := *f
	g.state, g.Stage = f.state+"2", nil
	f.Cleanup(func() { g.Close() })
	return &g
}

func (f *fixture) land(sel Selection) *Plan {
	f.Helper()
	p, err := f.Plan(sel)
	must(f, err)
	must(f, f.Apply(p, f.journals))
	return p
}

// eachMoment has the user act during the run, and after it.
func eachMoment(t *testing.T, setup, agent, user string, test func(f *fixture)) {
	for _, when := range []string{"during", "after"} {
		t.Run(when, func(t *testing.T) {
			eachMethod(t, func(f *fixture) {
				f.host(setup)
				f.start()
				if f.agent(agent); when == "after" {
					f.capture()
				}
				f.host(user)
				f.capture()
				test(f)
			})
		})
	}
}

const (
	fiveLines = `seq 5 >a; `
	tracked   = fiveLines + `touch -d yesterday a; git init -q; git add .; git commit -qm one; `
	lines     = `paste -sd' ' a`
)

func TestTextMerges(t *testing.T) {
	for name, setup := range map[string]string{
		"no git": fiveLines, "clean": tracked, "packed": tracked + "git gc -q",
		"dirty": `echo old >a; git init -q; git add .; git commit -qm one; ` + fiveLines,
	} {
		t.Run(name, func(t *testing.T) {
			eachMoment(t, setup, `sed -i s/1/agent/ a`, `sed -i s/5/user/ a; chmod 755 a`, func(f *fixture) {
				users := snap(f, f.ws)
				if p := f.land(Selection{}); !slices.Equal(p.Merged, []string{"a"}) {
					f.Fatalf("merged: %v", p.Merged)
				}
				f.want(lines+"; stat -c %a a", "agent 2 3 4 user\n755")
				f.wantPending(false)
				must(f, f.tryUndo(false))
				f.wantTree(users)
				f.apply(Selection{})
				f.again(`sed -i s/agent/later/ a`)
				f.capture()
				f.apply(Selection{})
				f.want(lines, "later 2 3 4 user")
			})
		})
	}
}

func TestConflictsSayWhy(t *testing.T) {
	for _, c := range []struct{ name, setup, user, hide, why string }{
		{"same line", tracked, "sed -i s/1/user/ a", "", "both versions change line 1"},
		{"binary", tracked, `printf '\0' >>a`, "", "not text"},
		{"hidden", tracked, "echo 6 >>a", "a", "hidden"},
		{"converted", `printf '1\r\n2\r\n3\r\n' >a; touch -d yesterday a; git init -q; git -c core.autocrlf=true add .`, "echo 6 >>a", "", "not known"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, Overlay)
			f.options.Hide = strings.Fields(c.hide)
			f.host(c.setup)
			f.start()
			f.agent(`sed -i s/1/agent/ a`)
			f.host(c.user)
			f.capture()
			if err := f.tryApply(Selection{IncludeHeld: true}); err == nil || !strings.Contains(err.Error(), c.why) {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestSurveyResumesAndSurvivesACrash(t *testing.T) {
	f := newFixture(t, Overlay)
	f.host(tracked + `mkdir node_modules d; seq 5 >node_modules/m; for i in $(seq 600); do seq 5 >d/$i; done`)
	f.create()
	f.agent(`sed -i s/1/agent/ a d/99 node_modules/m`)
	f.host(`echo 6 >>a`) // before its turn, so the index says what it was
	for _, wait := range []time.Duration{0, surveyDelay + time.Millisecond, time.Millisecond, time.Minute} {
		ctx, cancel := context.WithTimeout(context.Background(), wait)
		f.Survey(ctx)
		cancel()
	}
	f.host(`echo 6 | tee -a d/99 node_modules/m`)
	f.reopen() // as after a crash
	f.capture()
	p, err := f.Plan(Selection{})
	if must(t, err); !slices.Equal(p.Merged, []string{"a", "d/99"}) || len(p.Conflicts) != 1 || p.Conflicts[0].Path != "node_modules/m" {
		t.Fatalf("%+v", p)
	}
}

func TestAppliesInMidRun(t *testing.T) {
	eachMethod(t, func(f *fixture) {
		f.host(tracked)
		f.start()
		step := func(agent, user string) {
			f.Helper()
			for _, tree := range f.Trees() { // the harness mounts for each script
				must(f, RemoveTree(tree.Dir+"/work/work"))
			}
			f.agent(agent)
			f.host(user)
			f.mounted = true
			must(f, f.Capture())
			f.apply(Selection{})
		}
		step(`sed -i s/1/one/ a; mkdir d; seq 5 >d/n; echo >d/gone`, `sed -i s/5/five/ a`)
		step(`sed -i s/one/uno/ a; rm -r d; mkdir d; seq 6 >d/n`, `sed -i s/3/three/ a; sed -i 1d d/n; echo u >d/u`)
		f.want(lines+"; cat d/* | paste -sd' '", "uno 2 three 4 five\n2 3 4 5 6 u")
		must(f, f.tryUndo(true))
		f.want(lines, "one 2 three 4 five")
	})
}

func TestBothMakeTheSameFolder(t *testing.T) {
	const folders = `mkdir -p src/new __pycache__; `
	eachMoment(t, `mkdir src old; echo >old/x`,
		folders+`echo >src/new/a; echo 1 >__pycache__/m.pyc; rm -r old; mkdir old`,
		folders+`chmod 700 src/new; echo >src/new/u; echo 2 >__pycache__/m.pyc; echo >old/u`, func(f *fixture) {
			f.apply(Selection{})
			f.want(`echo */*.pyc src/new/* old/*`, "__pycache__/m.pyc src/new/a src/new/u old/u")
		})
}

// The edits of the user and of two runs must add up to what git merge-file makes of them.
func TestRandomParallelEdits(t *testing.T) {
	const setup = `mkdir d; for f in a b d/c; do seq 20 >$f; done; touch -d yesterday a; git init -q; git add a b; git commit -qm one`
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			eachMethod(t, func(f *fixture) {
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
					run.start()
					if run.agent(script); r.IntN(2) == 0 {
						run.capture()
					}
				}
				f.host(user + "; cd ../want; " + user)
				for i, run := range runs {
					conflicts := f.host(fmt.Sprintf(`cd ..; rm -rf try; cp -r want try; cp -r run%d/new try
						for f in a b d/c; do git merge-file -q try/$f base/$f run%d/$f || echo $f; done`, i, i))
					run.capture()
					before := snap(f, f.ws)
					if err := run.tryApply(Selection{}); conflicts == "" {
						must(f, err)
						f.host(`rm -rf ../want; mv ../try ../want; diff -r -x .git . ../want`)
						continue
					} else if !errors.As(err, new(*ConflictError)) {
						f.Fatalf("got %v, want a conflict", err)
					}
					f.wantTree(before)
					run.apply(Selection{Force: true})
					if kept := fmt.Sprint("run", i); f.host("cat ../"+kept+"/a ../"+kept+"/b ../"+kept+"/d/c | grep -c "+kept+" || :") != f.host("cat a b d/c | grep -c "+kept+" || :") {
						f.Fatal("the run's lines are lost")
					}
					must(f, run.tryUndo(false))
					f.wantTree(before)
				}
			})
		})
	}
}

func TestViewHasTheMergedResult(t *testing.T) {
	const commit = "; git add .; git commit -qm more"
	eachMoment(t, tracked+"seq 5 >b"+commit, `sed -i s/1/agent/ a b; mkdir d; echo n >d/n`+commit, `sed -i s/5/user/ a; sed -i s/1/user/ b`+commit, func(f *fixture) {
		p, err := f.Plan(Selection{})
		must(f, err)
		must(f, os.Mkdir(f.root+"/view", 0o700))
		view, err := f.View(p, f.root+"/view")
		must(f, err)
		f.want("cd "+view[0].Dir+"; paste -sd' ' a b d/n", "agent 2 3 4 user\nagent 2 3 4 5\nn")
	})
}
