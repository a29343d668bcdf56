//go:build linux

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/base/longtest"
	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// ordinaryID is who root's tests become. It needs no account.
const ordinaryID = 54321

const systemPath = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

// A user has a new home with an empty workspace in it, and a cleared environment.
type user struct {
	*testing.T
	top, home, ws string
	env           []string
	enter         []string            // goes before each command, to put it in other namespaces
	credential    *syscall.Credential // nil: whoever runs the tests
}

var long = longtest.Mark

// eachUser runs a test as an ordinary user and, if the long tests run as root, as root too.
func eachUser(t *testing.T, test func(u *user)) {
	t.Run("user", func(t *testing.T) { test(newUser(t)) })
	if os.Geteuid() == 0 && longtest.On {
		t.Run("root", func(t *testing.T) { test(newUserWith(t, nil)) })
	}
}

// newUser returns an ordinary user.
func newUser(t *testing.T) *user {
	if os.Geteuid() != 0 {
		return newUserWith(t, nil)
	}
	return newUserWith(t, &syscall.Credential{Uid: ordinaryID, Gid: ordinaryID})
}

func newUserWith(t *testing.T, credential *syscall.Credential) *user {
	top, err := os.MkdirTemp("", "cordon-test-")
	must(t, err)
	t.Cleanup(func() { must(t, fstree.RemoveTree(top)) })
	must(t, os.Chmod(top, 0o755))
	if credential != nil {
		must(t, os.Chown(top, int(credential.Uid), int(credential.Gid)))
	}
	u := &user{T: t, top: top, home: top + "/home", ws: top, credential: credential}
	u.env = []string{"HOME=" + u.home, "PATH=" + binDir + ":" + systemPath, "LANG=C.UTF-8", "TERM=xterm", "GORACE=atexit_sleep_ms=0"}
	u.ok(`mkdir -p home/project; printf '[user]\nname = Test User\nemail = user@example.test\n[init]\ndefaultBranch = main\n' >home/.gitconfig`)
	u.ws = u.home + "/project"
	return u
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// need skips a test without the programs, and puts their folders on the user's PATH.
func (u *user) need(names ...string) {
	u.Helper()
	for _, name := range names {
		if u.sh("command -v "+name).code == 0 {
			continue
		}
		path, err := exec.LookPath(name)
		if err == nil {
			u.setenv("PATH", u.getenv("PATH")+":"+filepath.Dir(path))
		}
		if u.sh("command -v "+name).code != 0 {
			u.Skipf("needs %s", name)
		}
	}
}

func (u *user) setenv(name, value string) { u.env = append(u.env, name+"="+value) }

func (u *user) getenv(name string) (value string) {
	for _, entry := range u.env {
		if v, ok := strings.CutPrefix(entry, name+"="); ok {
			value = v
		}
	}
	return value
}

// command prepares a program to run as the user, in the workspace. It is killed when the test ends.
func (u *user) command(argv ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.Context(), 5*time.Minute)
	u.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "/usr/bin/env", slices.Concat(u.enter, argv)...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = u.ws, u.env, 5*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: u.credential, Setsid: true}
	return cmd
}

// A result is a finished command.
type result struct {
	*testing.T
	argv           []string
	stdout, stderr string
	code           int
}

func (u *user) finish(cmd *exec.Cmd) result {
	u.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var exit *exec.ExitError
	if err := cmd.Run(); err != nil && !errors.As(err, &exit) {
		u.Fatalf("%q: %v\n%s", cmd.Args[1:], err, &stderr)
	}
	if strings.Contains(stderr.String(), "WARNING: DATA RACE") {
		u.Errorf("%s", &stderr)
	}
	return result{u.T, cmd.Args[1:], stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// sh runs a script on the host. It stops at the first command that fails.
func (u *user) sh(script string) result { u.Helper(); return u.finish(u.command("sh", "-ec", script)) }

// ok is sh for a script that must succeed, and returns its trimmed output.
func (u *user) ok(script string) string { u.Helper(); return u.sh(script).exits(0).out() }

func (u *user) cordon(args ...string) result {
	u.Helper()
	return u.finish(u.command(append([]string{"cordon"}, args...)...))
}

// run is sh inside a sandbox.
func (u *user) run(script string, flags ...string) result {
	u.Helper()
	return u.cordon(append(append([]string{"run"}, flags...), "--", "sh", "-ec", script)...)
}

// write makes a file as the user. A relative path starts at the workspace.
func (u *user) write(path, text string) {
	u.Helper()
	cmd := u.command("sh", "-ec", `mkdir -p "$(dirname "$1")"; cat >"$1"`, "sh", path)
	cmd.Stdin = strings.NewReader(text)
	u.finish(cmd).exits(0)
}

// contract writes and trusts the workspace's cordon.yaml, given without its version.
func (u *user) contract(format string, args ...any) {
	u.Helper()
	u.write("cordon.yaml", "version: 1\n"+fmt.Sprintf(format, args...)+"\n")
	u.cordon("trust").exits(0)
}

// An event is a line of "cordon log --json".
type event struct {
	Seq                                                               int
	Kind, Type, Action, Actor, Resource, Decision, Code, Outcome, Fix string
	Detail                                                            map[string]any
}

func (u *user) events(run string) (events []event) {
	u.Helper()
	for line := range strings.Lines(u.cordon("log", run, "--json").exits(0).stdout) {
		var e event
		must(u, json.Unmarshal([]byte(line), &e))
		events = append(events, e)
	}
	return events
}

// eventually waits for something that another process brings about.
func (u *user) eventually(what string, holds func() bool) {
	u.Helper()
	for end := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			u.Fatalf("still waiting for %s", what)
		}
	}
}

func (r result) String() string {
	return fmt.Sprintf("%q exited %d\nstdout: %s\nstderr: %s", r.argv, r.code, r.stdout, r.stderr)
}

func (r result) out() string { return strings.TrimSpace(r.stdout) }

func (r result) exits(code int) result {
	r.Helper()
	if r.code != code {
		r.Fatalf("want status %d: %s", code, r)
	}
	return r
}

func (r result) fails() result {
	r.Helper()
	if r.code == 0 || r.code == 125 {
		r.Fatalf("want the command itself to fail: %s", r)
	}
	return r
}

// prints wants success with exactly this output, space around it apart.
func (r result) prints(want string) result {
	r.Helper()
	if r.exits(0).out() != want {
		r.Fatalf("want output %q: %s", want, r)
	}
	return r
}

// says wants each text on standard output or standard error.
func (r result) says(texts ...string) result {
	r.Helper()
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.Fatalf("want %q: %s", text, r)
		}
	}
	return r
}

func (r result) decode(value any) {
	r.Helper()
	if err := json.Unmarshal([]byte(r.stdout), value); err != nil {
		r.Fatalf("%v: %s", err, r)
	}
}
