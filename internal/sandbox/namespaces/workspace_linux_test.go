package namespaces

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/spawn"
	"github.com/cordon-run/cordon/internal/sandbox/sandboxtest"
)

// alsoAsUser runs the calling test once more as an ordinary user, if root runs it.
func alsoAsUser(t *testing.T) {
	if os.Geteuid() != 0 {
		return
	}
	name := t.Name()
	t.Run("as a user", func(t *testing.T) {
		dir := newDir(t)
		self, err := os.Executable()
		check(t, err)
		check(t, exec.Command("install", "-m", "755", self, dir+"/test").Run())
		cmd := exec.Command(dir+"/test", "-test.v", "-test.run", "^"+name+"$")
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "cordon-test-")
	check(t, err)
	check(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() { _ = exec.Command("sh", "-c", `chmod -R u+rwx "$0"; rm -rf "$0"`, dir).Run() })
	return dir
}

var stubTime = time.Unix(1, 234)

var testEnv = []string{
	"PATH=/usr/bin:/bin", "HOME=/tmp", "LC_ALL=C",
	"GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@example.test", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@example.test",
}

// A workspace is a host folder, its copy with stubs, and a shell in a sandbox that shows them at /ws.
type workspace struct {
	*instance
	t      *testing.T
	top    string // holds host, copy and layer
	plan   sandbox.Spec
	report *sandbox.Report
	in     io.Writer
	out    *bufio.Reader
}

// newWorkspace fills the host folder by a script, and copies all of it but the parts.
func newWorkspace(t *testing.T, script string, parts ...string) *workspace {
	t.Helper()
	w := &workspace{t: t, top: newDir(t)}
	w.outside("mkdir -p host layer/upper layer/work; cd host; " + script + "\ncp -a . ../copy")
	for _, part := range parts {
		w.outside(fmt.Sprintf("cd copy; chmod -R u+rwx %[1]s; rm -r %[1]s; if [ -d ../host/%[1]s ]; then mkdir %[1]s; else : >%[1]s; fi", part))
		w.outside(fmt.Sprintf("touch -r host/%[1]s copy/%[1]s", filepath.Dir(part)))
		check(t, os.Chtimes(w.top+"/copy/"+part, stubTime, stubTime))
	}
	w.plan = sandbox.Spec{Root: sandboxtest.SystemRoot(), Streams: [3]sandbox.Stream{sandbox.Pipe, sandbox.Pipe, sandbox.SameAsStdout}}
	w.add(sandbox.Mount{Source: w.top + "/copy", Target: "/ws", Access: sandbox.Writable, Owned: true, Ours: true, Staged: true, GitDir: "/ws/.git"})
	if len(parts) > 0 {
		w.add(sandbox.Mount{Source: w.top + "/host", Target: "/ws", Access: sandbox.Layered, Layer: w.top + "/layer", Owned: true, Parts: parts})
	}
	return w
}

func (w *workspace) add(m sandbox.Mount) { w.plan.Root.Mounts = append(w.plan.Root.Mounts, m) }

func (w *workspace) start() *workspace {
	w.t.Helper()
	w.instance = adopt(spawn.Start())
	w.t.Cleanup(w.Close)
	var err error
	w.report, err = w.Build(w.plan)
	check(w.t, err)
	files := w.Main().Files()
	w.t.Cleanup(files.Close)
	w.in, w.out = files.Stdin, bufio.NewReader(files.Stdout)
	check(w.t, w.Main().Start(sandbox.Command{Argv: []string{"sh"}, Env: testEnv, Dir: "/ws"}))
	return w
}

// outside runs a script on the host, in the top folder.
func (w *workspace) outside(script string) string {
	w.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = w.top, testEnv
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// inside returns what a script prints in the sandbox. It stops at the first command that fails.
func (w *workspace) inside(script string) (printed string) {
	w.t.Helper()
	fmt.Fprintf(w.in, "(set -e; %s\n) </dev/null; s=$?; [ $s = 0 ] || echo status $s; echo; echo END\n", script)
	for {
		line, err := w.out.ReadString('\n')
		check(w.t, err)
		if line == "END\n" {
			return strings.TrimSpace(printed)
		}
		printed += line
	}
}

func (w *workspace) expect(script, want string) {
	w.t.Helper()
	if got := w.inside(script); got != want {
		w.t.Errorf("%s\nprinted %q, want %q", script, got, want)
	}
}

func (w *workspace) hasStub(part string) bool {
	info, err := os.Lstat(w.top + "/copy/" + part)
	return err == nil && info.ModTime().Equal(stubTime)
}

// refreshAfter changes the layers from outside, as a sync does.
func (w *workspace) refreshAfter(script string) {
	w.t.Helper()
	check(w.t, w.Freeze())
	w.outside(script)
	check(w.t, w.Refresh())
	check(w.t, w.Thaw())
}

func need(t *testing.T, programs ...string) {
	for _, program := range programs {
		if _, err := exec.LookPath("/usr/bin/" + program); err != nil {
			t.Skip(err)
		}
	}
}
