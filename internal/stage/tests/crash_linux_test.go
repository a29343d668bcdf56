package tests

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/stored"
	"github.com/cordon-run/cordon/internal/stage/swap"
)

// crashAt runs an operation in this child process and kills it at the given step.
func crashAt(op, stageDir, step string) error {
	left, err := strconv.Atoi(step)
	if err != nil {
		return err
	}
	if os.Getenv("STAGE_TEST_NO_EXCHANGE") != "" {
		if err := refuseRenameFlags(); err != nil {
			return err
		}
	}
	swap.StepHook = func() {
		left--
		if left < 0 {
			_ = unix.Kill(os.Getpid(), unix.SIGKILL)
			select {}
		}
	}
	f := fixture{home: stage.HomeOf(stageDir)}
	if op == "recover" {
		return apply.Recover(f.home, func(apply.Recovered) error { return nil })
	}
	if f.Stage, err = stored.Open(stageDir); err != nil {
		return err
	}
	if op == "undo" {
		return f.tryUndo(false)
	}
	return f.tryApply(apply.Selection{})
}

// crash reports whether the operation had that many steps.
func (f *fixture) crash(op string, step int) bool {
	f.Helper()
	must(f, f.Close())
	cmd := self(f, op, f.stageDir, strconv.Itoa(step))
	cmd.Env = []string{"STAGE_TEST_CHILD=crash", "HOME=" + f.root, "GORACE=atexit_sleep_ms=0"}
	if f.noExchange {
		cmd.Env = append(cmd.Env, "STAGE_TEST_NO_EXCHANGE=1")
	}
	out, err := cmd.CombinedOutput()
	if err != nil && cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != unix.SIGKILL {
		f.Fatalf("%v\n%s", err, out)
	}
	return err != nil
}

// crashWhen kills an apply at the first step after which a script prints want.
func (f *fixture) crashWhen(script, want string) {
	f.Helper()
	for step := 0; f.crash("apply", step); step++ {
		if f.host(script) == want {
			return
		}
		f.recoverAll()
	}
	f.Fatalf("%s never printed %q", script, want)
}

func (f *fixture) recoverAll() (all []apply.Recovered) {
	f.Helper()
	must(f, apply.Recover(f.home, func(r apply.Recovered) error {
		all = append(all, r)
		return nil
	}))
	return all
}

const (
	crashSetup = baseTree + `; mkdir -p .git/refs .git/objects; echo 'ref: refs/heads/a' >.git/HEAD`
	crashWork  = `echo more >>a; rm b; mkdir b; echo in >b/in; rm -r d; echo n >n; chmod 500 e; ln -sfn n l
		chmod u+w ro; echo n >ro/n; chmod u-w ro; echo 'ref: refs/heads/b' >.git/HEAD`
)

func TestKillAtEachStep(t *testing.T) {
	longtest.Mark(t)
	t.Parallel()
	for _, op := range []string{"apply", "undo"} {
		t.Run(op, func(t *testing.T) { parallel(t).killAtEachStep(op) })
	}
}

func TestKillAtEachStepWithoutExchange(t *testing.T) {
	f := parallel(t)
	f.noExchange = true
	f.killAtEachStep("apply")
}

func (f *fixture) killAtEachStep(op string) {
	f.host(crashSetup)
	trees := map[bool]listing{false: f.tree(), true: f.native(crashSetup, crashWork)}
	f.run(crashWork)
	outcomes := map[bool]int{}
	for step := 0; ; step++ {
		if op == "undo" {
			f.apply(apply.Selection{})
		}
		if !f.crash(op, step) {
			break
		}
		f.crash("recover", step*7%23) // recovery may die too
		recovered := f.recoverAll()
		f.reopen()
		pending, err := hold.Pending(f.Stage)
		must(f, err)
		f.wantTree(trees[!pending])
		for _, r := range recovered {
			if r.Undo != (op == "undo") || r.Completed != (pending == r.Undo) || len(r.Left) > 0 || r.KeptIn != "" {
				f.Fatalf("at step %d, with pending %v: %+v", step, pending, r)
			}
		}
		f.want("ls ../home/journals; ls "+f.stageDir, "state")
		outcomes[pending]++
		f.undo()
		f.wantTree(trees[false])
	}
	if outcomes[true] < 5 || outcomes[false] < 5 {
		f.Fatalf("too few steps were reached: %v", outcomes)
	}
}

func TestRecoveryKeepsEditsMadeAfterTheCrash(t *testing.T) {
	f := parallel(t)
	f.host(baseTree)
	f.run(`echo agent >a; echo agent >b`)
	f.crashWhen("cat a", "agent")
	f.host("echo user >>a")
	r := f.recoverAll()
	if len(r) != 1 || r[0].Completed || r[0].StageDir != f.stageDir || strings.Join(r[0].Left, " ") != "a" {
		t.Fatalf("%+v", r)
	}
	f.want("cat a b "+r[0].KeptIn+"/a", "agent\nuser\nb\na")
}

func TestRecoverLeavesALiveApplyAlone(t *testing.T) {
	f := newFixture(t)
	f.run(`echo a >a`)
	f.atEachStep(func() {
		if recovered := f.recoverAll(); len(recovered) > 0 {
			t.Errorf("%+v", recovered)
		}
	})
	f.apply(apply.Selection{})
	f.want("cat a", "a")
}

// atEachStep has every apply call hook between its steps. The test must not be parallel.
func (f *fixture) atEachStep(hook func()) {
	swap.StepHook = hook
	f.Cleanup(func() { swap.StepHook = nil })
}

// Each limit is raised a little at a time, so the disk fills at every point of the apply.
func TestFullDisk(t *testing.T) {
	if !mayMount(t) {
		return
	}
	const work = crashWork + "; seq 9000 >big"
	for _, c := range []struct{ dir, option string }{{"/ws", "nr_blocks="}, {"/ws", "nr_inodes="}, {"/home", "nr_blocks="}, {"/home/journals", "nr_blocks="}} {
		f := newFixture(t)
		dir := f.root + c.dir
		f.tmpfs(dir, "size=10m,nr_inodes=1000")
		f.host(crashSetup)
		before := f.tree()
		f.run(work)
		f.host("echo filler >../home/journals/filler || :")
		failures := 0
		for limit := 1; ; limit++ {
			if unix.Mount("", dir, "", unix.MS_REMOUNT, c.option+strconv.Itoa(limit)) != nil && limit < 1000 {
				continue // less than is in use
			}
			err := f.tryApply(apply.Selection{})
			if err == nil {
				break
			}
			failures++
			if !errors.Is(err, unix.ENOSPC) || failures > 200 {
				t.Fatalf("%v, at %d: %v", c, limit, err)
			}
			if c.dir == "/home" { // each try leaves a block in the store, until that is collected
				limit++
			}
			f.reopen()
			f.wantTree(before)
			f.want("ls ../home/journals | grep -v filler || :", "")
		}
		if failures == 0 {
			t.Fatalf("%v never filled up", c)
		}
		f.wantTree(f.native(crashSetup, work))
	}
}

func TestReadOnlyDestination(t *testing.T) {
	if !mayMount(t) {
		return
	}
	f := newFixture(t)
	f.tmpfs(f.ws+"/z", "size=1m")
	f.host(baseTree + "; echo z >z/z")
	before := f.tree()
	f.run(`echo n >a; echo n >z/z`)
	if !strings.Contains(f.Rec.WhyCopy, "/z") {
		t.Fatalf("a tree with a mount inside is copied because %q", f.Rec.WhyCopy)
	}
	must(t, unix.Mount("", f.ws+"/z", "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	if err := f.tryApply(apply.Selection{}); !errors.Is(err, unix.EROFS) {
		t.Fatalf("got %v", err)
	}
	f.wantTree(before)
	must(t, unix.Mount("", f.ws+"/z", "", unix.MS_REMOUNT, ""))
	if os.Geteuid() != 0 { // modes do not stop root
		f.host("chmod 555 z")
		if err := f.tryApply(apply.Selection{}); !errors.Is(err, unix.EACCES) {
			t.Fatalf("got %v", err)
		}
		f.host("chmod 755 z")
		f.wantTree(before)
	}
	f.apply(apply.Selection{})
	f.want("cat a z/z; ls ../home/journals", "n\nn")
}
