package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/projectdir"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/sandboxtest"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/preview"
	"github.com/cordon-run/cordon/internal/store"
)

var errInjected = errors.New("injected")

// A fixture is a state folder, a workspace, and a request for each purpose.
type fixture struct {
	state    *statedir.Dir
	requests map[string]Request
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFixture(t *testing.T) fixture {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("CORDON_HOME", t.TempDir()+"/state")
	t.Setenv("PATH", "/usr/bin:/bin")
	s, err := changes.Open(func(string) {})
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/file", []byte("text"), 0o644))
	place, c, command := statedir.Place{Workspace: dir, Dir: dir}, contract.Default(), []string{"true"}
	own := contract.Default()
	own.Files.Workspace = contract.ReadOnly
	f := fixture{s, map[string]Request{
		"command": {Place: place, Contract: c, Command: command, Silent: true},
		"guest":   {Purpose: ForGuest, Place: place, Contract: c, Command: command, Disk: Disk{Dir: t.TempDir()}},
		"doctor":  {Purpose: forDoctor, Place: place, Contract: trialContract(""), Command: command},
		"job":     Job{Args: command, Trees: []preview.ViewTree{{Host: dir, Dir: dir}}}.request(s),
		"target": {
			Purpose: forTarget, Place: statedir.Place{Workspace: reach.ServerWorkspace}, Contract: own, Command: command,
			target: &targetRequest{Target: &contract.Target{Reach: own}},
		},
	}}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // this, and a first run, start what lasts as long as the process
	_, err = f.run(t, f.requests["command"], &Fake{At: failAt("")}, -1)
	must(t, err)
	return f
}

func failAt(failing string) func(string, sandbox.Spec) error {
	return func(method string, _ sandbox.Spec) error {
		if method == failing {
			return errInjected
		}
		return nil
	}
}

// run takes a request as far as it goes, with a failure after so many steps of the start.
func (f fixture) run(t *testing.T, r Request, backend *Fake, failAfter int) (*Run, error) {
	r.Backends.fixed = backend
	x := newRun(f.state, r)
	steps := x.steps()
	if failAfter >= 0 {
		steps = slices.Insert(steps, failAfter, func() error { return errInjected })
	}
	_, err := x.prepare(steps)
	if err == nil {
		_, err = x.Complete()
	}
	if open := backend.Open.Load(); open != 0 {
		t.Errorf("%d sandboxes are left", open)
	}
	return x, err
}

// expectTidy checks that a run has left no claim, scratch folder, stage or lock, and has a sealed log if it is on record.
func (f fixture) expectTidy(t *testing.T, x *Run, state store.State, code int) {
	t.Helper()
	for _, pattern := range []string{"live/*", "scratch/*", "stages/" + x.RunID()} {
		if left, _ := filepath.Glob(filepath.Join(f.state.Home, pattern)); left != nil {
			t.Errorf("left: %s", left)
		}
	}
	projects, _ := filepath.Glob(f.state.Home + "/projects/*")
	for _, dir := range projects {
		if workspace, err := projectdir.CollectProject(dir, true, nil); workspace == "" {
			t.Errorf("%s is still locked: %v", dir, err)
		}
	}
	row, err := f.state.Store.Run(x.RunID())
	if !x.onRecord() {
		if err == nil {
			t.Error("it is on record")
		}
		return
	}
	must(t, err)
	if row.State != state || row.ExitCode == nil || *row.ExitCode != code {
		t.Errorf("on record: %+v", row)
	}
	f.expectSealed(t, x)
}

func (f fixture) expectSealed(t *testing.T, x *Run) {
	t.Helper()
	seal, err := f.state.Store.Checkpoint(x.RunID())
	if err = errors.Join(err, f.state.Store.Verify(x.RunID())); err != nil || len(seal) == 0 {
		t.Errorf("the log is not sealed: %v", err)
	}
}

func TestAFailureAfterEachStepOfTheStartLeavesNothing(t *testing.T) {
	f := newFixture(t)
	for name, r := range f.requests {
		for step := 1; step <= len((&Run{Request: r}).steps()); step++ {
			t.Run(fmt.Sprint(name, " ", step), func(t *testing.T) {
				sandboxtest.NoLeaks(t)
				x, err := f.run(t, r, &Fake{At: failAt("")}, step)
				if !errors.Is(err, errInjected) {
					t.Fatal(err)
				}
				f.expectTidy(t, x, store.Failed, ExitFailure)
			})
		}
	}
}

func TestAFailureOfTheBackEndLeavesNothing(t *testing.T) {
	f := newFixture(t)
	for name, r := range f.requests {
		for method, state := range map[string]store.State{"Build": store.Failed, "Network": store.Failed, "Start": store.Finished, "Wait": store.Finished} {
			t.Run(name+" "+method, func(t *testing.T) {
				sandboxtest.NoLeaks(t)
				x, err := f.run(t, r, &Fake{At: failAt(method)}, -1)
				if served := method != "Network" || x.onRecord(); served != (err != nil) {
					t.Fatal(err)
				}
				f.expectTidy(t, x, state, ExitFailure)
			})
		}
	}
}

func TestARefusedOverlayIsTriedOnceMoreAsACopy(t *testing.T) {
	f := newFixture(t)
	must(t, needOverlay(f.requests["command"].Place.Workspace))
	for _, name := range []string{"command", "job"} {
		t.Run(name, func(t *testing.T) {
			sandboxtest.NoLeaks(t)
			backend := &Fake{At: func(method string, spec sandbox.Spec) error {
				if method == "Build" && slices.ContainsFunc(spec.Root.Mounts, func(m sandbox.Mount) bool { return m.Access == sandbox.Layered && !m.Optional }) {
					return &sandbox.Failure{Step: sandbox.StepOverlay, Text: "refused"}
				}
				return nil
			}}
			x, err := f.run(t, f.requests[name], backend, -1)
			if err != nil || backend.Made.Load() != 2 {
				t.Fatalf("%d sandboxes: %v", backend.Made.Load(), err)
			}
			f.expectTidy(t, x, store.Finished, 0)
		})
	}
}

func TestAFailureInTheTeardownStillReleasesAll(t *testing.T) {
	f := newFixture(t)
	breaking := func(t *testing.T, r Request, damage func() error) *Run {
		sandboxtest.NoLeaks(t)
		x, err := f.run(t, r, &Fake{At: func(method string, _ sandbox.Spec) error {
			if method == "Wait" {
				must(t, damage())
			}
			return nil
		}}, -1)
		if left, _ := filepath.Glob(f.state.Home + "/live/*"); err == nil || left != nil {
			t.Errorf("error %v; left: %s", err, left)
		}
		return x
	}
	r := f.requests["command"]
	t.Run("the changes cannot be captured", func(t *testing.T) {
		r := r
		r.ID = store.NewRunID()
		f.expectSealed(t, breaking(t, r, func() error { return fstree.RemoveTree(f.state.StageDir(r.ID)) }))
	})
	t.Run("a live workspace cannot be searched", func(t *testing.T) {
		r, dir := r, t.TempDir()
		r.Contract, r.Place = contract.Default(), statedir.Place{Workspace: dir, Dir: dir}
		r.Contract.Files.Workspace = contract.Live
		f.expectSealed(t, breaking(t, r, func() error { return os.Remove(dir) }))
	})
	t.Run("the log cannot be sealed", func(t *testing.T) { breaking(t, r, f.state.Store.Close) })
}
