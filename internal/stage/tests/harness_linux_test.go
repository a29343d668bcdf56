package tests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/hold"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/revise"
	"github.com/cordon-run/cordon/internal/stage/stored"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a workspace and a state folder, side by side in root, and one stage.
type fixture struct {
	testing.TB
	*stage.Stage
	root, ws, home string
	stageDir       string
	options        stage.Options
	largeObjects   bool   // git's objects are made large enough to be a part
	noExchange     bool   // a process that is to crash finds that rename takes no flags
	programs       string // the PATH of scripts, if not the test's own
}

// Skipped settles the clash between the embedded types.
func (f *fixture) Skipped() bool { return f.TB.Skipped() }

func newFixture(t testing.TB) *fixture {
	root, err := os.MkdirTemp("", "stage")
	must(t, err)
	root, err = filepath.EvalSymlinks(root)
	must(t, err)
	f := &fixture{TB: t, root: root, ws: root + "/ws", home: root + "/home", stageDir: root + "/home/stages/R"}
	t.Cleanup(func() {
		f.close()
		must(t, fstree.RemoveTree(root))
	})
	must(t, os.Mkdir(f.ws, 0o755))
	must(t, os.WriteFile(root+"/.gitconfig", []byte("[user]\nname=Test\nemail=test@example.test\n[init]\ndefaultBranch=main\n"+
		"[protocol \"file\"]\nallow=always\n[gc]\nauto=0\n[maintenance]\nauto=false\n[core]\nfsync=none\n"), 0o644))
	return f
}

// parallel is newFixture for a test that may run beside others.
func parallel(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t)
}

func (f *fixture) close() {
	if f.Stage != nil {
		must(f, f.Close())
	}
}

// another returns a fixture for a further run in the same workspace.
func (f *fixture) another() *fixture {
	g := *f
	must(f, os.MkdirAll(f.home+"/stages", 0o700))
	dir, err := os.MkdirTemp(f.home+"/stages", "R")
	must(f, err)
	g.stageDir, g.Stage = dir, nil
	f.Cleanup(g.close)
	return &g
}

// padding is the name of an empty file that makes its folder large. Listings leave it out.
const padding = ".padding"

// enlarge returns a script that makes a folder too large to be copied.
func enlarge(dir string) string {
	return fmt.Sprintf("mkdir -p %s; truncate -s 17M %[1]s/%s; ", dir, padding)
}

// eachStorage runs a test with git's objects copied, and with them showing through an overlay.
func eachStorage(t *testing.T, test func(f *fixture)) {
	for name, large := range map[string]bool{"copied": false, "linked": true} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			f.largeObjects = large
			test(f)
		})
	}
}

// eachMoment has the user act during the run, with git's objects a part, and after it, with them copied.
func eachMoment(t *testing.T, setup, agent, user string, test func(f *fixture)) {
	for _, when := range []string{"during", "after"} {
		t.Run(when, func(t *testing.T) {
			f := parallel(t)
			f.largeObjects = when == "during"
			f.host(setup)
			f.agent(agent)
			if when == "after" {
				f.capture()
			}
			f.host(user)
			f.capture()
			test(f)
		})
	}
}

func (f *fixture) need(programs ...string) {
	f.Helper()
	for _, name := range programs {
		if _, err := exec.LookPath(name); err != nil {
			f.Skipf("needs %s", name)
		}
	}
}

func (f *fixture) output(cmd *exec.Cmd, env ...string) string {
	f.Helper()
	script := cmd.Args[len(cmd.Args)-1]
	if strings.Contains(script, "git ") {
		f.need("git")
	}
	cmd.Env = append(env, "PATH="+cmp.Or(f.programs, os.Getenv("PATH")), "HOME="+f.root, "GIT_CONFIG_NOSYSTEM=1", "GIT_EDITOR=true", "LC_ALL=C", "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (f *fixture) shellIn(dir, script string) string {
	f.Helper()
	cmd := exec.Command("/bin/sh", "-ec", script)
	cmd.Dir = dir
	return f.output(cmd)
}

// host runs a script as the user.
func (f *fixture) host(script string) string {
	f.Helper()
	return f.shellIn(f.ws, script)
}

// agent runs a script in the staged workspace, creating the stage if need be.
// The view is mounted afresh for each script, and between two the run counts as frozen.
func (f *fixture) agent(script string) string {
	f.Helper()
	if f.Stage == nil {
		f.create()
	}
	encoded, err := json.Marshal(mounts{f.ws, f.Trees(), f.Layers()})
	must(f, err)
	cmd := inNamespaces(self(f, string(encoded), script), unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_CHOWN)
	return f.output(cmd, "STAGE_TEST_CHILD=mount")
}

func (f *fixture) create() {
	f.Helper()
	if layout, _ := workspace.FindGit(f.ws); f.largeObjects && layout.GitDir != "" {
		f.host(enlarge(layout.CommonDir() + "/objects/info"))
	}
	f.options.Workspace = f.ws
	s, err := stage.Create(f.stageDir, f.options)
	must(f, err)
	f.Stage = s
}

// run is agent, then capture.
func (f *fixture) run(script string) {
	f.Helper()
	f.agent(script)
	f.capture()
}

// A tick is long enough for the clock that stamps files to move on. Only in a part does that clock matter.
const tick = 11 * time.Millisecond

// resume readies the stage for a further run, which must get the user's later work.
func (f *fixture) resume() *revise.Synced {
	f.Helper()
	if len(f.Parts()) > 0 {
		time.Sleep(tick)
	}
	synced, notSynced, err := revise.Resume(f.Stage, f.options)
	must(f, err)
	if notSynced != nil {
		f.Fatal(notSynced)
	}
	return synced
}

// again is agent for a further run on the same stage.
func (f *fixture) again(script string) string {
	f.Helper()
	f.resume()
	return f.agent(script)
}

// capture ends the run, and reopens the stage as the next command would.
func (f *fixture) capture() {
	f.Helper()
	must(f, f.Capture())
	f.reopen()
}

// pause captures a run that goes on, and returns the checkpoint, or nil if nothing has changed.
func (f *fixture) pause() *stage.Checkpoint {
	f.Helper()
	made, err := f.AutoCheckpoint(func() (func(), error) { return func() {}, nil })
	must(f, err)
	return made
}

func (f *fixture) reopen() {
	f.Helper()
	must(f, f.Close())
	s, err := stored.Open(f.stageDir)
	must(f, err)
	f.Stage = s
}

// dissolve does what the sandbox does when a workload renames a part, or with no new name removes it.
func (f *fixture) dissolve(part, to string) {
	f.Helper()
	if to != "" {
		f.agent("cp -a " + part + " .moving")
	}
	f.shellIn(f.Trees()[0].Dir, "rm -d "+part)
	if to != "" {
		f.shellIn(f.Trees()[0].Dir, "mv .moving "+to)
	}
	f.pause() // after which it is no longer among the layers' parts
}

func proceed() error { return nil }

// carryOut applies a plan in a turn of its own.
func (f *fixture) carryOut(p *apply.Plan) error {
	turn, err := apply.LockWorkspace(f.home, f.Workspace(), func() {}, func(apply.Recovered) error { return nil })
	if err != nil {
		return err
	}
	err = turn.Begin(f.Stage, p.Planner.Undoing)
	if err == nil {
		err = apply.Carry(f.Stage, p, turn)
	}
	return errors.Join(err, turn.End(true))
}

func (f *fixture) plan(sel apply.Selection) *apply.Plan {
	f.Helper()
	p, err := apply.NewPlan(f.Stage, sel)
	must(f, err)
	return p
}

func (f *fixture) tryApply(sel apply.Selection) error {
	p, err := apply.NewPlan(f.Stage, sel)
	if err != nil {
		return err
	}
	return f.carryOut(p)
}

func (f *fixture) apply(sel apply.Selection) *apply.Plan {
	f.Helper()
	p := f.plan(sel)
	must(f, f.carryOut(p))
	return p
}

func (f *fixture) tryUndo(force bool) error {
	p, err := apply.NewUndoPlan(f.Stage, force, "")
	if err != nil {
		return err
	}
	return f.carryOut(p)
}

func (f *fixture) undo() {
	f.Helper()
	must(f, f.tryUndo(false))
}

func (f *fixture) equal(what, got, want string) {
	f.Helper()
	if got != want {
		f.Fatalf("%s:\n got %q\nwant %q", what, got, want)
	}
}

// want checks what a script prints on the host.
func (f *fixture) want(script, want string) {
	f.Helper()
	f.equal(script, f.host(script), want)
}

// wantInside checks what a script prints in the run.
func (f *fixture) wantInside(script, want string) {
	f.Helper()
	f.equal("in the run, "+script, f.agent(script), want)
}

func (f *fixture) wantError(err error, text string) {
	f.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		f.Fatalf("got %v, want an error with %q", err, text)
	}
}

func (f *fixture) wantIs(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got %v, want %v", err, want)
	}
}

func (f *fixture) wantPending(want bool) {
	f.Helper()
	got, err := hold.Pending(f.Stage)
	must(f, err)
	if got != want {
		f.Fatalf("pending is %v, with %+v", got, f.review().Changes)
	}
}

func (f *fixture) wantConflict(err error, path string) {
	f.Helper()
	conflict, ok := errors.AsType[*apply.ConflictError](err)
	if !ok || !slices.ContainsFunc(conflict.Conflicts, func(c apply.Conflict) bool { return c.Path == path }) {
		f.Fatalf("got %v, want a conflict at %s", err, path)
	}
}

func (f *fixture) review() diff.Review {
	f.Helper()
	r, err := diff.Write(f.Stage, diff.DiffOptions{}, nil)
	must(f, err)
	return r
}

func (f *fixture) patch(o diff.DiffOptions) string {
	f.Helper()
	var patch bytes.Buffer
	_, err := diff.Write(f.Stage, o, &patch)
	must(f, err)
	return patch.String()
}

// paths returns the changed paths that keep accepts, joined by spaces.
func (f *fixture) paths(keep func(stage.Change) bool) string {
	f.Helper()
	var paths []string
	for _, c := range f.review().Changes {
		if keep(c) {
			paths = append(paths, c.Path)
		}
	}
	slices.SortFunc(paths, fstree.Compare)
	return strings.Join(paths, " ")
}

func (f *fixture) wantChanged(want string) {
	f.Helper()
	f.equal("changed", f.paths(func(c stage.Change) bool { return !c.Git }), want)
}

func (f *fixture) wantHeld(want string) {
	f.Helper()
	f.equal("held", f.paths(func(c stage.Change) bool { return c.Held && !c.Dir }), want)
}

// A listing describes each path's type, mode and content.
type listing map[string]string

func listTree(t testing.TB, dir string) listing {
	t.Helper()
	r, err := fstree.Open(dir, fstree.Read)
	must(t, err)
	defer r.Close()
	found := listing{}
	var visit func(string)
	visit = func(folder string) {
		names, err := r.Names(folder)
		must(t, err)
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == padding }) {
			path := fstree.Join(folder, name)
			st, err := r.Lstat(path)
			must(t, err)
			e, err := manifest.Stat(r, path)
			must(t, errors.Join(err, e.Read(r, nil)))
			found[path] = fmt.Sprintf("%o %s%.6x", st.Mode, e.Target, e.Digest[:])
			visit(path)
		}
	}
	visit("")
	return found
}

// tree lists the workspace.
func (f *fixture) tree() listing {
	f.Helper()
	return listTree(f, f.ws)
}

// without returns l less the paths that have text in them.
func (l listing) without(text string) listing {
	rest := maps.Clone(l)
	maps.DeleteFunc(rest, func(path, _ string) bool { return strings.Contains(path, text) })
	return rest
}

func (f *fixture) wantTree(want listing) {
	f.Helper()
	wantSame(f, f.tree(), want)
}

func wantSame(t testing.TB, got, want listing) {
	t.Helper()
	all := maps.Clone(got)
	maps.Copy(all, want)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if got[path] != want[path] {
			t.Errorf("%.200q: got %q, want %q", path, got[path], want[path])
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

// native returns the tree that scripts leave when run without staging.
func (f *fixture) native(scripts ...string) listing {
	f.Helper()
	dir, err := os.MkdirTemp(f.root, "native")
	must(f, err)
	for _, script := range scripts {
		f.shellIn(dir, script)
	}
	return listTree(f, dir)
}
