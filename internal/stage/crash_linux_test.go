package stage

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// crashAt runs an operation in this child process and kills it at the given step.
func crashAt(op, state, journals, step string) error {
	left, err := strconv.Atoi(step)
	if err != nil {
		return err
	}
	stepHook = func() {
		if left--; left < 0 {
			_ = unix.Kill(os.Getpid(), unix.SIGKILL)
			select {}
		}
	}
	if op == "recover" {
		_, err := Recover(journals)
		return err
	}
	f := fixture{journals: journals}
	if f.Stage, err = Open(state); err != nil {
		return err
	}
	if op == "undo" {
		return f.tryUndo(false)
	}
	return f.tryApply(Selection{})
}

// crash reports whether the operation had that many steps.
func (f *fixture) crash(op string, step int) bool {
	f.Helper()
	must(f, f.Close())
	cmd := self(f, op, f.state, f.journals, strconv.Itoa(step))
	cmd.Env = []string{"STAGE_TEST_CHILD=crash", "GORACE=atexit_sleep_ms=0"}
	out, err := cmd.CombinedOutput()
	if err != nil && cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != unix.SIGKILL {
		f.Fatalf("%v\n%s", err, out)
	}
	return err != nil
}

const (
	crashSetup = baseTree + `; mkdir -p .git/refs .git/objects; echo 'ref: refs/heads/a' >.git/HEAD`
	crashWork  = `echo more >>a; rm b; mkdir b; echo in >b/in; rm -r d; echo n >n; chmod 500 e; ln -sfn n l
		chmod u+w ro; echo n >ro/n; chmod u-w ro; echo 'ref: refs/heads/b' >.git/HEAD`
)

func TestKillAtEachStep(t *testing.T) {
	for _, op := range []string{"apply", "undo"} {
		t.Run(op, func(t *testing.T) {
			f := newFixture(t, Overlay)
			f.host(crashSetup)
			trees := map[bool]snapshot{false: snap(t, f.ws), true: f.native(crashSetup, crashWork)}
			f.run(crashWork)
			outcomes := map[bool]int{}
			for step := 0; ; step++ {
				if op == "undo" {
					f.apply(Selection{})
				}
				if !f.crash(op, step) {
					break
				}
				f.crash("recover", step*7%23) // recovery may die too
				_, err := Recover(f.journals)
				must(t, err)
				f.reopen()
				pending, err := f.Pending()
				must(t, err)
				f.wantTree(trees[!pending])
				f.want("ls ../journals; ls ../state | grep manifest", "manifest")
				outcomes[pending]++
				must(t, f.tryUndo(false))
				f.wantTree(trees[false])
			}
			if outcomes[true] < 5 || outcomes[false] < 5 {
				t.Fatalf("too few steps were reached: %v", outcomes)
			}
		})
	}
}

func TestRecoveryKeepsEditsMadeAfterTheCrash(t *testing.T) {
	f := newFixture(t, Overlay)
	f.host(baseTree)
	f.run(`echo agent >a; echo agent >b`)
	for step := 0; f.crash("apply", step) && f.host("cat a") == "a"; step++ {
		_, err := Recover(f.journals)
		must(t, err)
	}
	f.host("echo user >>a")
	recovered, err := Recover(f.journals)
	must(t, err)
	if len(recovered) != 1 || recovered[0].Completed || recovered[0].StageDir != f.state || len(recovered[0].Kept) != 1 {
		t.Fatalf("%+v", recovered)
	}
	f.want("cat a b "+recovered[0].Kept[0], "a\nb\nagent\nuser")
}

func TestRecoverLeavesALiveApplyAlone(t *testing.T) {
	f := newFixture(t, Overlay)
	f.run(`echo a >a`)
	stepHook = func() {
		if recovered, err := Recover(f.journals); len(recovered) > 0 || err != nil {
			t.Errorf("%+v, %v", recovered, err)
		}
	}
	defer func() { stepHook = nil }()
	f.apply(Selection{})
	f.want("cat a", "a")
}

func (f *fixture) tmpfs(dir, options string) {
	f.Helper()
	must(f, os.MkdirAll(dir, 0o755))
	must(f, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755,"+options))
	f.Cleanup(func() { must(f, unix.Unmount(dir, unix.MNT_DETACH)) })
}

// Each limit is raised a little at a time, so the disk fills at every point of the apply.
func TestFullDisk(t *testing.T) {
	if !mayMount(t) {
		return
	}
	const work = crashWork + "; seq 9000 >big"
	for _, c := range []struct{ dir, option string }{{"/ws", "nr_blocks="}, {"/ws", "nr_inodes="}, {"/state", "nr_blocks="}, {"/journals", "nr_blocks="}} {
		f := newFixture(t, Copy)
		dir := f.root + c.dir
		f.tmpfs(dir, "size=10m,nr_inodes=1000")
		f.host(crashSetup)
		before := snap(t, f.ws)
		f.run(work)
		f.host("echo filler >../journals/filler || :")
		failures := 0
		for limit := 1; ; limit++ {
			if unix.Mount("", dir, "", unix.MS_REMOUNT, c.option+strconv.Itoa(limit)) != nil && limit < 1000 {
				continue // less than is in use
			}
			err := f.tryApply(Selection{})
			if err == nil {
				break
			}
			if failures++; !errors.Is(err, unix.ENOSPC) {
				t.Fatalf("%v: %v", c, err)
			}
			f.wantTree(before)
			f.want("ls ../journals | grep -v filler || :", "")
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
	f := newFixture(t, Overlay)
	f.tmpfs(f.ws+"/z", "size=1m")
	f.host(baseTree + "; echo z >z/z")
	before := snap(t, f.ws)
	f.run(`echo n >a; echo n >z/z`)
	if tree := f.Trees()[0]; tree.Method != Copy || !strings.Contains(tree.Why, "/z") {
		t.Fatalf("a tree with a mount inside is staged as %+v", tree)
	}
	must(t, unix.Mount("", f.ws+"/z", "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	if err := f.tryApply(Selection{}); !errors.Is(err, unix.EROFS) {
		t.Fatalf("got %v", err)
	}
	f.wantTree(before)
	must(t, unix.Mount("", f.ws+"/z", "", unix.MS_REMOUNT, ""))
	if os.Geteuid() != 0 { // modes do not stop root
		f.host("chmod 555 z")
		if err := f.tryApply(Selection{}); !errors.Is(err, unix.EACCES) {
			t.Fatalf("got %v", err)
		}
		f.host("chmod 755 z")
		f.wantTree(before)
	}
	f.apply(Selection{})
	f.want("cat a z/z; ls ../journals", "n\nn")
}
