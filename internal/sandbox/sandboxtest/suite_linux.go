// Package sandboxtest has, for tests, the conformance suite that every back end must pass.
//
// The suite checks the promises of package sandbox's interfaces, with the host's /usr as the
// root. Whether a back end withstands a hostile workload is for "cordon certify host" to say.
package sandboxtest

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// Conform runs the suite. No other test may run meanwhile, as it counts descriptors and goroutines.
func Conform(t *testing.T, b sandbox.Backend) {
	for _, c := range []struct {
		name string
		test func(*testing.T, sandbox.Backend)
	}{
		{"streams carry any bytes, and the status arrives", streamsAndStatus},
		{"a missing command is told apart", missingCommand},
		{"only the mounts are shown, with their access", mounts},
		{"the time limit ends it", timeLimit},
		{"closing at any stage leaves nothing", closing},
		{"many processes run at once", manyProcesses},
		{"a further process has its own terminal and signals", terminalAndSignals},
		{"a further process is confined as the main one is", equalConfinement},
		{"a further process is frozen and killed with the rest", furtherProcessesFreezeToo},
		{"a further process takes its session with it", endingASession},
		{"what is executed is reported, or why not", observing},
		{"being observed makes no start fail", observedUnderSignals},
		{"a freeze holds", freezeHolds},
		{"a freeze before the start nests", freezeBeforeStartNests},
		{"a thaw leaves the stopped stopped", thawLeavesTheStoppedStopped},
		{"a shell does not see a freeze", shellDoesNotSeeAFreeze},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, b) })
	}
}

// SystemRoot shows the host's programs and libraries.
func SystemRoot() (root sandbox.Root) {
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if target, err := os.Readlink(dir); err == nil {
			root.Links = append(root.Links, sandbox.Link{Path: dir, Target: target})
		} else if _, err := os.Stat(dir); err == nil {
			root.Mounts = append(root.Mounts, sandbox.Mount{Source: dir, Target: dir})
		}
	}
	return root
}

// NoLeaks fails the test if it ends with more descriptors or goroutines than it has now.
func NoLeaks(t *testing.T) {
	count := func() (descriptors, goroutines int) {
		open, _ := os.ReadDir("/proc/self/fd")
		return len(open), runtime.NumGoroutine()
	}
	collection := debug.SetGCPercent(-1) // a finalizer would close a leaked file
	descriptors, goroutines := count()
	t.Cleanup(func() {
		defer debug.SetGCPercent(collection)
		for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(time.Millisecond) {
			if d, g := count(); d <= descriptors && g <= goroutines {
				return
			} else if time.Now().After(deadline) {
				t.Errorf("%d descriptors and %d goroutines leaked", d-descriptors, g-goroutines)
				return
			}
		}
	})
}

var (
	piped      = [3]sandbox.Stream{sandbox.Null, sandbox.Pipe, sandbox.SameAsStdout}
	threePipes = [3]sandbox.Stream{sandbox.Pipe, sandbox.Pipe, sandbox.Pipe}
	onTerminal = [3]sandbox.Stream{sandbox.Terminal, sandbox.Terminal, sandbox.Terminal}
)

// A subject is a sandbox whose output is collected.
type subject struct {
	sandbox.Instance
	t     *testing.T
	files sandbox.Files // the main process's
	mu    sync.Mutex
	lines []string
	stops atomic.Int32
	exit  chan sandbox.Exit
}

func build(t *testing.T, b sandbox.Backend, spec sandbox.Spec) *subject {
	t.Helper()
	s := &subject{Instance: b.New(), t: t, exit: make(chan sandbox.Exit, 1)}
	t.Cleanup(s.Close)
	system := SystemRoot()
	spec.Root.Mounts, spec.Root.Links = append(system.Mounts, spec.Root.Mounts...), system.Links
	_, err := s.Build(spec)
	s.must(err)
	s.files = s.Main().Files()
	t.Cleanup(s.files.Close)
	return s
}

// idle returns a sandbox whose main process only waits.
func idle(t *testing.T, b sandbox.Backend, spec sandbox.Spec) *subject {
	t.Helper()
	s := build(t, b, spec)
	s.must(s.Main().Start(command("sleep", "60")))
	return s
}

func command(argv ...string) sandbox.Command {
	return sandbox.Command{Argv: argv, Env: []string{"PATH=/usr/bin:/bin"}, Dir: "/", Foreground: true}
}

func (s *subject) run(argv ...string) {
	s.t.Helper()
	if _, err := exec.LookPath(filepath.Join("/usr/bin", argv[0])); err != nil {
		s.t.Skip(err)
	}
	s.must(s.Main().Start(command(argv...)))
	go s.collect(cmp.Or(s.files.Terminal, s.files.Stdout))
	go func() {
		exit, err := s.Main().Wait(func(syscall.Signal) { s.stops.Add(1) })
		if err != nil {
			exit.Code = -1
		}
		s.exit <- exit
	}()
}

func (s *subject) further(streams [3]sandbox.Stream, script string) (sandbox.Process, sandbox.Files) {
	s.t.Helper()
	p, err := s.NewProcess(streams)
	s.must(err)
	files := p.Files()
	s.t.Cleanup(files.Close)
	s.must(p.Start(command("sh", "-c", script)))
	return p, files
}

func (s *subject) collect(out io.Reader) {
	for lines := bufio.NewScanner(out); lines.Scan(); {
		s.mu.Lock()
		s.lines = append(s.lines, lines.Text())
		s.mu.Unlock()
	}
}

func (s *subject) output() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.lines, "\n")
}

func (s *subject) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *subject) expectExit(p sandbox.Process, code int) {
	s.t.Helper()
	if exit, err := p.Wait(func(syscall.Signal) {}); err != nil || exit.Code != code {
		s.t.Errorf("it ended with %+v, %v; want status %d", exit, err, code)
	}
}

func (s *subject) expectAll(from io.Reader, want string) {
	s.t.Helper()
	if got, _ := io.ReadAll(from); string(got) != want { // a terminal ends with an error
		s.t.Errorf("it wrote %q, want %q", got, want)
	}
}

func streamsAndStatus(t *testing.T, b sandbox.Backend) {
	s := build(t, b, sandbox.Spec{Streams: threePipes})
	s.must(s.Main().Start(command("sh", "-c", "sleep 60 & cat; echo aside >&2; exit 3")))
	_, err := s.files.Stdin.WriteString("\x00\xff\r\n")
	s.must(errors.Join(err, s.files.Stdin.Close()))
	s.expectExit(s.Main(), 3)
	s.expectAll(s.files.Stdout, "\x00\xff\r\n") // which ends only if sleep has
	s.expectAll(s.files.Stderr, "aside\n")
}

func missingCommand(t *testing.T, b sandbox.Backend) {
	s := idle(t, b, sandbox.Spec{})
	further, err := s.NewProcess(piped)
	s.must(err)
	for _, p := range []sandbox.Process{build(t, b, sandbox.Spec{}).Main(), further} {
		err := p.Start(command("no-such-command"))
		if failure, ok := errors.AsType[*sandbox.ExecError](err); !ok || !failure.NotFound() {
			t.Errorf("got %v", err)
		}
	}
	s.Main().Signal(syscall.SIGTERM)
	s.expectExit(s.Main(), 143)
}

func mounts(t *testing.T, b sandbox.Backend) {
	read, write, other := t.TempDir(), t.TempDir(), t.TempDir()
	s := build(t, b, sandbox.Spec{Streams: piped, Root: sandbox.Root{Mounts: []sandbox.Mount{
		{Source: read, Target: read, Owned: true}, {Source: write, Target: write, Access: sandbox.Writable, Owned: true, Ours: true},
	}}})
	s.must(s.Main().Start(command("sh", "-c", `for d; do ls "$d" && echo read; touch "$d/f" && echo wrote; echo; done 2>/dev/null`, "sh", read, write, other)))
	s.expectAll(s.files.Stdout, "read\n\nread\nwrote\n\n\n")
	_, err := os.Stat(write + "/f")
	s.must(err)
}

func timeLimit(t *testing.T, b sandbox.Backend) {
	s := idle(t, b, sandbox.Spec{Limits: sandbox.Limits{Time: 20 * time.Millisecond}})
	if exit, err := s.Main().Wait(nil); err != nil || exit.Exceeded != sandbox.Time {
		t.Errorf("%+v, %v", exit, err)
	}
}

func closing(t *testing.T, b sandbox.Backend) {
	idle(t, b, sandbox.Spec{}).Close() // for what a process opens once
	NoLeaks(t)
	b.New().Close()
	failed := b.New()
	defer failed.Close()
	if _, err := failed.Build(sandbox.Spec{Root: sandbox.Root{Mounts: []sandbox.Mount{{Source: t.TempDir() + "/none", Target: "/none"}}}}); err == nil {
		t.Error("a mount with no source was built")
	}
	build(t, b, sandbox.Spec{Streams: onTerminal})
	s := idle(t, b, sandbox.Spec{Streams: threePipes})
	_, err := s.NewProcess(threePipes)
	s.must(errors.Join(err, s.Freeze()))
	s.Close()
	if _, err := s.NewProcess(piped); err == nil {
		t.Error("a closed sandbox made a process")
	}
}

func manyProcesses(t *testing.T, b sandbox.Backend) {
	s := idle(t, b, sandbox.Spec{Limits: sandbox.Limits{Disk: 1 << 20}})
	var all sync.WaitGroup
	for i := range 20 {
		p, files := s.further(threePipes, "cat; exit "+strconv.Itoa(i))
		all.Go(func() {
			_, _ = files.Stdin.Write([]byte{0xff, byte(i)})
			_ = files.Stdin.Close()
			s.expectAll(files.Stdout, string([]byte{0xff, byte(i)}))
			s.expectExit(p, i)
		})
	}
	all.Wait()
}

func terminalAndSignals(t *testing.T, b sandbox.Backend) {
	s := idle(t, b, sandbox.Spec{Streams: onTerminal})
	p, files := s.further(onTerminal, "echo own >/dev/tty")
	s.expectAll(files.Terminal, "own\r\n")
	s.expectExit(p, 0)
	p, files = s.further(onTerminal, "exec sleep 60")
	_, _ = files.Terminal.WriteString("\x03")
	s.expectExit(p, 130)
	p, files = s.further(piped, "sleep 60 & sleep 60")
	p.Signal(syscall.SIGTERM)
	s.expectExit(p, 143)
	s.expectAll(files.Stdout, "")
	s.Main().Signal(syscall.SIGHUP)
	s.expectExit(s.Main(), 129)
}

func equalConfinement(t *testing.T, b sandbox.Backend) {
	const script = `grep -E '^(Uid|Cap|Seccomp|NoNewPrivs|SigIgn)' /proc/self/status; echo "blocks $(ulimit -f)"; ulimit -a | grep process
		grep '' /proc/self/cgroup; ls /proc/self/fd; /usr/bin/true 2>/dev/null; echo "unlisted $?"`
	s := build(t, b, sandbox.Spec{
		Streams: threePipes, Commands: []string{"sh", "grep", "ls"}, Path: "/usr/bin:/bin", Limits: sandbox.Limits{Disk: 1 << 20, Processes: 30},
	})
	s.must(s.Main().Start(command("sh", "-c", script+"; exec >&-; read line")))
	main, err := io.ReadAll(s.files.Stdout)
	if err != nil || !strings.Contains(string(main), "unlisted 126") || !strings.Contains(string(main), "blocks 2048") {
		t.Fatalf("the main process is not confined: %s, %v", main, err)
	}
	_, files := s.further(piped, script)
	s.expectAll(files.Stdout, string(main))
}
