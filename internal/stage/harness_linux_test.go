package stage

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

func TestMain(m *testing.M) {
	var err error
	switch os.Getenv("STAGE_TEST_CHILD") {
	case "":
		unix.Umask(0o022)
		os.Exit(m.Run())
	case "mount":
		err = mountAndRun(os.Args[1], os.Args[2], os.Args[3])
	case "crash":
		err = crashAt(os.Args[1], os.Args[2], os.Args[3], os.Args[4])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// mountAndRun stands in for the sandbox: it mounts the trees and becomes a shell.
func mountAndRun(encoded, dir, script string) error {
	runtime.LockOSThread()
	var trees []Tree
	if err := json.Unmarshal([]byte(encoded), &trees); err != nil {
		return err
	}
	for _, t := range trees {
		var err error
		if t.Method == Copy {
			err = unix.Mount(t.Dir, t.Host, "", unix.MS_BIND, "")
		} else {
			err = unix.Mount("overlay", t.Host, "overlay", 0,
				fmt.Sprintf("userxattr,volatile,lowerdir=%s,upperdir=%s/upper,workdir=%s/work", t.Host, t.Dir, t.Dir))
		}
		if err != nil {
			return fmt.Errorf("mount %s: %w", t.Host, err)
		}
	}
	if err := errors.Join(os.Chdir(dir), unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)); err != nil {
		return err
	}
	return syscall.Exec("/bin/sh", []string{"sh", "-ec", script}, os.Environ())
}

func self(t testing.TB, args ...string) *exec.Cmd {
	path, err := os.Executable()
	must(t, err)
	return exec.Command(path, args...)
}

func inNamespaces(cmd *exec.Cmd, caps ...uintptr) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   unix.CLONE_NEWUSER,
		Unshareflags: unix.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps:  append(caps, unix.CAP_SYS_ADMIN),
	}
	return cmd
}

// mayMount runs the calling test again where it can mount, and reports whether this is that run.
func mayMount(t *testing.T) bool {
	if os.Getenv("STAGE_TEST_MAY_MOUNT") != "" {
		return true
	}
	cmd := inNamespaces(self(t, "-test.v", "-test.run=^"+t.Name()+"$"))
	cmd.Env = []string{"STAGE_TEST_MAY_MOUNT=1", "PATH=" + os.Getenv("PATH"), "TMPDIR=" + os.TempDir()}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a workspace, a state folder and a home, side by side in root.
type fixture struct {
	testing.TB
	*Stage
	root, ws, state, journals string
	options                   Options
}

// Skipped settles the clash between the embedded types.
func (f *fixture) Skipped() bool { return f.TB.Skipped() }

func newFixture(t testing.TB, method Method) *fixture {
	root, err := os.MkdirTemp("", "stage")
	must(t, err)
	root, err = filepath.EvalSymlinks(root)
	must(t, err)
	f := &fixture{TB: t, root: root, ws: root + "/ws", state: root + "/state", journals: root + "/journals"}
	f.options.Copy = method == Copy
	t.Cleanup(func() {
		if f.Stage != nil {
			f.Close()
		}
		must(t, RemoveTree(root))
	})
	must(t, os.Mkdir(f.ws, 0o755))
	must(t, os.WriteFile(root+"/.gitconfig", []byte("[user]\nname=Test\nemail=test@example.test\n[init]\ndefaultBranch=main\n"+
		"[protocol \"file\"]\nallow=always\n[gc]\nauto=0\n[maintenance]\nauto=false\n"), 0o644))
	return f
}

func eachMethod(t *testing.T, test func(f *fixture)) {
	for _, method := range []Method{Overlay, Copy} {
		t.Run(string(method), func(t *testing.T) { test(newFixture(t, method)) })
	}
}

func (f *fixture) output(cmd *exec.Cmd, env ...string) string {
	f.Helper()
	cmd.Env = append(env, "PATH="+os.Getenv("PATH"), "HOME="+f.root, "GIT_CONFIG_NOSYSTEM=1", "LC_ALL=C")
	out, err := cmd.CombinedOutput()
	if err != nil {
		f.Fatalf("%s: %v\n%s", cmd.Args[len(cmd.Args)-1], err, out)
	}
	return strings.TrimSpace(string(out))
}

func (f *fixture) shellIn(dir, script string) string {
	f.Helper()
	if _, err := exec.LookPath("git"); err != nil && strings.Contains(script, "git ") {
		f.Skipf("needs git")
	}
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
func (f *fixture) agent(script string) string {
	f.Helper()
	if f.Stage == nil {
		f.create()
	}
	trees, err := json.Marshal(f.Trees())
	must(f, err)
	cmd := inNamespaces(self(f, string(trees), f.ws, script), unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_CHOWN)
	return f.output(cmd, "STAGE_TEST_CHILD=mount")
}

func (f *fixture) create() {
	f.Helper()
	f.options.Workspace = f.ws
	s, err := Create(f.state, f.options)
	must(f, err)
	f.Stage = s
}

// run is agent, then capture.
func (f *fixture) run(script string) {
	f.Helper()
	f.agent(script)
	f.capture()
}

// capture reopens the stage afterwards, as the next command would.
func (f *fixture) capture() {
	f.Helper()
	must(f, f.Capture())
	f.reopen()
}

func (f *fixture) reopen() {
	f.Helper()
	must(f, f.Close())
	s, err := Open(f.state)
	must(f, err)
	f.Stage = s
}

func (f *fixture) tryApply(sel Selection) error {
	p, err := f.Plan(sel)
	if err != nil {
		return err
	}
	return f.Apply(p, f.journals)
}

func (f *fixture) apply(sel Selection) {
	f.Helper()
	must(f, f.tryApply(sel))
}

func (f *fixture) tryUndo(force bool) error {
	p, err := f.PlanUndo(force)
	if err != nil {
		return err
	}
	return f.Undo(p, f.journals)
}

func (f *fixture) want(script, want string) {
	f.Helper()
	if got := f.host(script); got != want {
		f.Fatalf("%s: got %q, want %q", script, got, want)
	}
}

func (f *fixture) wantPending(want bool) {
	f.Helper()
	got, err := f.Pending()
	must(f, err)
	if got != want {
		changes, _ := f.Changes()
		f.Fatalf("pending is %v, with %+v", got, changes)
	}
}

func (f *fixture) wantConflict(err error, path string) {
	f.Helper()
	var conflict *ConflictError
	if !errors.As(err, &conflict) || !slices.ContainsFunc(conflict.Conflicts, func(c Conflict) bool { return c.Path == path }) {
		f.Fatalf("got %v, want a conflict at %s", err, path)
	}
}

// paths returns the changed paths that keep accepts, joined by spaces.
func (f *fixture) paths(keep func(Change) bool) string {
	f.Helper()
	changes, err := f.Changes()
	must(f, err)
	var paths []string
	for _, c := range changes {
		if keep(c) {
			paths = append(paths, c.Path)
		}
	}
	return strings.Join(paths, " ")
}

func (f *fixture) wantHeld(want string) {
	f.Helper()
	if got := f.paths(func(c Change) bool { return c.Held && !c.Dir }); got != want {
		f.Fatalf("held:\n got %s\nwant %s", got, want)
	}
}

type snapshot map[string]string

// snap describes each path's type, mode, content and first other name.
func snap(t testing.TB, dir string) snapshot {
	t.Helper()
	r, err := fstree.Open(dir, fstree.Read)
	must(t, err)
	defer r.Close()
	s, first := snapshot{}, map[inode]string{}
	var visit func(string)
	visit = func(rel string) {
		inside, err := names(r, rel)
		must(t, err)
		for _, name := range inside {
			at := fstree.Join(rel, name)
			n, err := statNode(r, at)
			must(t, err)
			s[at] = fmt.Sprintf("%o %s", n.Mode, n.Target)
			if n.Type == typeFile {
				data, err := r.ReadFile(at, 1<<30)
				must(t, err)
				s[at] += fmt.Sprintf("%.6x %s", sha256.Sum256(data), first[n.Inode])
				if first[n.Inode] == "" {
					first[n.Inode] = at
				}
			}
			visit(at)
		}
	}
	visit("")
	return s
}

func (f *fixture) wantTree(want snapshot) {
	f.Helper()
	wantSame(f, snap(f, f.ws), want)
}

func wantSame(t testing.TB, got, want snapshot) {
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
func (f *fixture) native(scripts ...string) snapshot {
	f.Helper()
	dir, err := os.MkdirTemp(f.root, "native")
	must(f, err)
	for _, script := range scripts {
		f.shellIn(dir, script)
	}
	return snap(f, dir)
}
