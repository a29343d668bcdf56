package tests

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
)

// Whenever the user saves, either the apply stops or the save comes after it. It is never lost.
func TestASaveAtEachStepIsKept(t *testing.T) {
	longtest.Mark(t)
	for name, save := range map[string]string{
		"in place":            "echo user >>b",
		"by rename":           "echo user >t; mv t b",
		"of a new file":       "echo user >>n",
		"in a deleted folder": "mkdir -p d; echo user >d/u",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.host(`echo a >a; echo b >b; mkdir d; echo x >d/x; cp -a . ../before`)
			f.run(`echo agent | tee a b n; rm -r d`)
			left, stopped := 0, 0
			f.atEachStep(func() {
				left--
				if left == 0 {
					f.host(save)
				}
			})
			for step := 1; left <= 0; step++ {
				left = step
				err := f.tryApply(apply.Selection{Verbatim: true})
				if left > 0 {
					break
				}
				if _, conflict := errors.AsType[*apply.ConflictError](err); conflict {
					stopped++
					f.want("cat a", "a")
				} else {
					must(t, err)
				}
				f.want("grep -rh user .; find . -name '.cordon-*'", "user")
				must(t, f.tryUndo(true))
				f.host("rm -r *; cp -a ../before/. .")
			}
			if stopped < 3 {
				t.Fatalf("only %d applies were stopped", stopped)
			}
		})
	}
}

func TestAFileThatCannotBePutBackIsNamed(t *testing.T) {
	f := newFixture(t)
	f.host(`echo a >a; echo b >b`)
	f.run(`echo agent | tee a b`)
	f.atEachStep(func() {
		f.host(`if test "$(cat a b | xargs)" = "agent b"; then echo user | tee -a a b; fi`)
	})
	stopped, _ := errors.AsType[*apply.ConflictError](f.tryApply(apply.Selection{}))
	if stopped == nil {
		t.Fatal("the apply was not stopped")
	}
	f.equal("left", strings.Join(stopped.Left, " "), "a")
	f.want("cat a b "+stopped.KeptIn+"/a", "agent\nuser\nb\nuser\na")
}

func TestAWriteThroughAnOpenDescriptorIsKept(t *testing.T) {
	outcomes := map[string]int{}
	for step := 1; ; step++ {
		f := newFixture(t)
		f.host(`echo log >log`)
		f.run(`echo agent >log`)
		log, err := os.OpenFile(f.ws+"/log", os.O_WRONLY|os.O_APPEND, 0)
		must(t, err)
		defer log.Close()
		left, written := step, false
		f.atEachStep(func() {
			left--
			if left == 0 && f.host("grep -lx log log .cordon-* 2>/dev/null || :") != "" { // until then it has a name
				_, err := log.WriteString("user\n")
				must(t, err)
				written = true
			}
		})
		p := f.plan(apply.Selection{Verbatim: true})
		err = f.carryOut(p)
		switch {
		case !written && outcomes["stopped"] > 0 && outcomes["kept"] > 0:
			return
		case left > 0:
			t.Fatalf("outcomes: %v", outcomes)
		case !written:
		case err != nil:
			f.wantConflict(err, "log")
			f.want("cat log", "log\nuser")
			outcomes["stopped"]++
		default:
			f.equal("written late", strings.Join(p.Late, " "), "log")
			f.want("cat log "+p.KeptIn+"/log", "agent\nlog\nuser")
			outcomes["kept"]++
		}
	}
}

func TestRecoveryNeedsNoTemporaryFiles(t *testing.T) {
	f := parallel(t)
	f.host(crashSetup)
	before, after := f.tree(), f.native(crashSetup, crashWork)
	f.run(crashWork)
	for step := 0; f.crash("apply", step); step++ {
		f.host(`find . -name '.cordon-*' -prune -exec rm -rf {} +`)
		must(t, stage.Collect(f.home, true))
		r := f.recoverAll()
		if len(r) != 1 || len(r[0].Left) > 0 {
			t.Fatalf("at step %d: %+v", step, r)
		}
		f.reopen()
		if r[0].Completed {
			f.wantTree(after)
			f.undo()
		}
		f.wantTree(before)
	}
}

// Without an exchange, a swap is three renames, and a kill may come between them.
func TestRecoveryInTheMiddleOfThreeRenames(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"after the first":  `mv $new ${new%new}old; mv a $new`,
		"after the second": `mv $new ${new%new}old`,
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			f.host("echo a >a")
			before := f.tree()
			f.run("echo agent >a")
			f.crashWhen("cat a", "agent")
			f.host("new=$(echo .cordon-*.new); " + script)
			f.recoverAll()
			f.wantTree(before)
		})
	}
}

func TestRecoveryOutlivesTheStage(t *testing.T) {
	f := parallel(t)
	f.host("echo a >a; echo b >b")
	before := f.tree()
	f.run("echo agent | tee a b")
	f.crashWhen("cat a", "agent")
	f.host("rm .cordon-*; rm -r " + f.stageDir)
	must(t, stage.Collect(f.home, true))
	f.recoverAll()
	f.wantTree(before)
}

func TestAttributesThroughApplyAndUndo(t *testing.T) {
	f := parallel(t)
	f.need("getfattr", "setfattr", "setfacl", "getfacl")
	f.host(baseTree + `; setfacl -m u:4321:r a b d d/x; setfacl -dm u:4321:rx d e; for p in a b d d/x; do setfattr -n user.note -v $p $p; done; chmod 444 b`)
	const ofA, ofAll = "getfattr -d -m - a", "getfattr -d -m - a b d d/x; stat -c %a a b d d/x"
	a, everyOne := f.host(ofA), f.host(ofAll)
	f.run(`echo more >>a; setfattr -n user.planted -v x a; rm -rf b d; echo n >e/n; setfattr -n user.planted -v x e/n`)
	for range 2 {
		f.apply(apply.Selection{})
		f.want(ofA, a)
		f.want("getfattr -d e/n; getfacl -n e/n | grep -c user:4321", "1")
		f.undo()
		f.want(ofAll, everyOne)
	}
}

func TestAppliedAndUndoneFilesAreNew(t *testing.T) {
	f := parallel(t)
	f.host(`echo a >a; touch -d @1000000000 a`)
	f.run(`echo more >>a; echo o >out; touch -d @1000000001 a; touch -d @1000000002 out`)
	f.apply(apply.Selection{})
	f.want("find a -mmin -5; find out -newer a", "a\nout")
	f.undo()
	f.want("find a -mmin -5", "a")
}

func TestAppliesTakeTurnsAndMerge(t *testing.T) {
	f := parallel(t)
	f.host("seq 40 >a")
	results := make(chan error)
	var runs []*fixture
	for _, line := range []string{"5", "15", "25", "35"} {
		run := f.another()
		run.run("sed -i " + line + "s/$/x/ a")
		runs = append(runs, run)
	}
	for _, run := range runs {
		go func() {
			turn, err := apply.LockWorkspace(f.home, f.ws, func() {}, func(apply.Recovered) error { return nil })
			if err != nil {
				results <- err
				return
			}
			p, err := apply.NewPlan(run.Stage, apply.Selection{})
			if err == nil {
				err = turn.Begin(run.Stage, false)
			}
			if err == nil {
				err = apply.Carry(run.Stage, p, turn)
			}
			results <- errors.Join(err, turn.End(true))
		}()
	}
	must(t, errors.Join(<-results, <-results, <-results, <-results))
	f.want("grep x a | xargs", "5x 15x 25x 35x")
}

func TestAttributesFollowARename(t *testing.T) {
	f := parallel(t)
	f.need("getfattr", "setfattr", "setfacl", "getfacl")
	f.host(`mkdir -p d/sub; echo 1 >d/sub/key; echo 2 >d/edited; echo 3 >lone; chmod -R go= d lone
		setfacl -Rm u:4321:rwX d lone; setfacl -dm o::- d; setfattr -n user.note -v k d/sub/key`)
	const show = `; do getfacl -cn $p; getfattr -d $p | tail -n +2; done`
	before := f.host("for p in d d/sub d/sub/key d/edited lone" + show)
	f.run(`mv d e; echo more >>e/edited; mv lone other; echo 4 >new`)
	f.apply(apply.Selection{})
	f.want("for p in e e/sub e/sub/key e/edited other"+show, before)
	f.want("getfacl -n new | grep -c 4321 || true", "0")
	f.undo()
	f.want("for p in d d/sub d/sub/key d/edited lone"+show, before)
}
