package guest_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

type box struct {
	*testing.T
	*ops.Server
	home string
}

func newBox(t *testing.T) box {
	home := t.TempDir()
	t.Setenv("HOME", home)
	s, err := ops.Listen(0, home, map[string]string{"/home/user": home})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return box{t, s, home}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b box) begin(o guest.Op) *guest.Stream {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", b.Port))
	must(b.T, err)
	must(b.T, conn.SetDeadline(time.Now().Add(30*time.Second)))
	s, err := guest.Begin(conn, b.Key, o)
	must(b.T, err)
	b.Cleanup(func() { s.Close() })
	return s
}

type answer struct {
	events []ops.Event
	data   map[ops.Kind]string
	cause  ops.Cause
	err    error
}

func (a answer) exit() ops.Exit { return *a.events[len(a.events)-1].Exit }

func rest(s *guest.Stream) answer {
	defer s.Close()
	a, data := answer{data: map[ops.Kind]string{}}, map[ops.Kind][]byte{}
	e, err := s.Next()
	for ; err == nil; e, err = s.Next() {
		data[e.Kind] = append(data[e.Kind], e.Data...)
		if e.Kind == ops.Message {
			a.events = append(a.events, e)
		}
	}
	for kind := range data {
		a.data[kind] = string(data[kind])
	}
	if f, ok := errors.AsType[*ops.Failure](err); ok {
		a.cause = f.Cause
	}
	if !errors.Is(err, io.EOF) {
		a.err = err
	}
	return a
}

func (b box) try(o guest.Op, data ...string) answer {
	s := b.begin(o)
	for _, piece := range data {
		_, _ = s.Write([]byte(piece))
	}
	if data != nil {
		_ = s.Finish()
	}
	return rest(s)
}

func (b box) do(o guest.Op, data ...string) answer {
	b.Helper()
	a := b.try(o, data...)
	must(b.T, a.err)
	return a
}

func (b box) start(o guest.Op) (*guest.Stream, int) {
	b.Helper()
	s := b.begin(o)
	e, err := s.Next()
	must(b.T, err)
	return s, e.PID
}

func sh(script string) guest.Op {
	return guest.Op{Name: ops.ProcessStart, Argv: []string{"sh", "-c", script}}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("never: " + what)
		}
	}
}

func (b box) has(name string) bool {
	_, err := os.Lstat(filepath.Join(b.home, name))
	return err == nil
}

func TestACallNeedsTheKey(t *testing.T) {
	b := newBox(t)
	stranger := b
	stranger.Server = &ops.Server{Port: b.Port, Key: strings.Repeat("0", ops.KeySize)}
	if a := stranger.try(sh("touch x")); !errors.Is(a.err, guest.ErrBroken) || b.has("x") {
		t.Errorf("without the key: %+v", a)
	}
	b.do(sh("touch x"))
	if !b.has("x") {
		t.Error("with the key, nothing ran")
	}
}

func TestASlowReaderLosesNothingAndADaemonLivesOn(t *testing.T) {
	b := newBox(t)
	s, _ := b.start(sh(`(until [ -e go ]; do sleep 0.02; done; echo late; touch lived) & seq 1500000; echo err >&2; exit 3`))
	time.Sleep(300 * time.Millisecond)
	want, err := exec.Command("seq", "1500000").Output()
	must(t, err)
	if a := rest(s); a.data[ops.Stdout] != string(want) || a.data[ops.Stderr] != "err\n" || a.exit().Code != 3 {
		t.Errorf("got %d of %d bytes, %q, %+v", len(a.data[ops.Stdout]), len(want), a.data[ops.Stderr], a.exit())
	}
	b.do(sh("touch go"))
	eventually(t, "the daemon wrote and lived", func() bool { return b.has("lived") })
}

func TestAProcessOutlivesItsReader(t *testing.T) {
	b := newBox(t)
	o := sh("head -c 50000000 /dev/zero; touch poured; read x; cat >&2")
	o.Stdin, o.Tag = true, "mine"
	s, pid := b.start(o)
	s.Close()
	eventually(t, "it got past its output", func() bool { return b.has("poured") })
	if a := b.do(guest.Op{Name: ops.ProcessList}); len(a.events) != 1 || a.events[0].Process.PID != pid {
		t.Errorf("listed %+v", a.events)
	}
	s, _ = b.start(guest.Op{Name: ops.ProcessConnect, Tag: "mine"})
	b.do(guest.Op{Name: ops.ProcessInput, PID: pid}, "skipped\n\x00\xff")
	b.do(guest.Op{Name: ops.ProcessClose, PID: pid})
	if a := rest(s); a.data[ops.Stderr] != "\x00\xff" || a.exit().Code != 0 {
		t.Errorf("got %q, %+v", a.data[ops.Stderr], a.exit())
	}
	if a := b.try(guest.Op{Name: ops.ProcessConnect, PID: pid}); a.cause != ops.NotFound {
		t.Errorf("after its end: %v", a.err)
	}
}

func TestSignalsAndDeadlinesReachTheGroup(t *testing.T) {
	b := newBox(t)
	s, pid := b.start(sh(`sh -c 'trap "touch termed; exit" TERM; touch ready; sleep 30 & wait' & wait`))
	eventually(t, "the child started", func() bool { return b.has("ready") })
	b.do(guest.Op{Name: ops.ProcessSignal, PID: pid, Signal: 15})
	if got := rest(s).exit(); got != (ops.Exit{Code: 143, Signal: 15}) {
		t.Errorf("after a signal: %+v", got)
	}
	eventually(t, "the child had the signal", func() bool { return b.has("termed") })
	o := sh("sleep 30")
	o.Timeout = 20 * time.Millisecond
	if got := b.do(o).exit(); got != (ops.Exit{Code: 137, Signal: 9, Late: true}) {
		t.Errorf("after a time-out: %+v", got)
	}
}

func TestALoginShellKeepsPATH(t *testing.T) {
	b := newBox(t)
	b.do(guest.Op{Name: ops.FileWrite, Path: ".profile"}, "PATH=/first:$PATH\n")
	const script = `echo "<$PATH$CORDON_LOGIN"; stty size; exit 4`
	for _, bash := range []string{"/bin/bash", "/missing/bash"} {
		o := guest.Op{Name: ops.ProcessStart, Argv: []string{bash, "-l", "-c", script}, Env: map[string]string{"PATH": "/mine:/usr/bin:/bin"}}
		if a := b.do(o); !strings.HasPrefix(a.data[ops.Stdout], "</first:/mine:/usr/bin:/bin") || strings.Count(a.data[ops.Stdout], "\n") != 1 {
			t.Errorf("%s said %q", bash, a.data)
		}
		o.Argv, o.Terminal = []string{bash, "-i", "-l"}, &ops.Size{Cols: 80, Rows: 24}
		s, pid := b.start(o)
		b.do(guest.Op{Name: ops.ProcessResize, PID: pid, Terminal: &ops.Size{Cols: 100, Rows: 31}})
		b.do(guest.Op{Name: ops.ProcessInput, PID: pid}, script+"\n")
		if a := rest(s); !strings.Contains(a.data[ops.Terminal], "</first:/mine:/usr/bin:/bin") || !strings.Contains(a.data[ops.Terminal], "31 100") || a.exit().Code != 4 {
			t.Errorf("%s on a terminal said %q", bash, a.data)
		}
	}
}

func TestBadOpsNameTheirCause(t *testing.T) {
	b := newBox(t)
	b.do(sh("mkdir d; touch f; mkfifo p"))
	for _, c := range []struct {
		op   guest.Op
		want ops.Cause
	}{
		{guest.Op{Name: "other"}, ops.Invalid},
		{guest.Op{Name: ops.ProcessStart}, ops.Invalid},
		{guest.Op{Name: ops.ProcessStart, Argv: []string{"no-such-program"}}, ops.Invalid},
		{guest.Op{Name: ops.ProcessStart, Argv: []string{"true"}, Dir: "none"}, ops.Invalid},
		{guest.Op{Name: ops.ProcessStart, Argv: []string{"true"}, Env: map[string]string{"A=B": ""}}, ops.Invalid},
		{sh(strings.Repeat(" ", ops.MaxArgument)), ops.Invalid},
		{guest.Op{Name: ops.ProcessSignal, PID: os.Getpid(), Signal: 9}, ops.NotFound},
		{guest.Op{Name: ops.FileRead, Path: "none"}, ops.NotFound},
		{guest.Op{Name: ops.FileStat, Path: "f/below"}, ops.NotFound},
		{guest.Op{Name: ops.FileRead, Path: "d"}, ops.Invalid},
		{guest.Op{Name: ops.FileRead, Path: "p"}, ops.Invalid},
		{guest.Op{Name: ops.FileWrite, Path: "d"}, ops.Invalid},
		{guest.Op{Name: ops.FileList, Path: "f"}, ops.Invalid},
		{guest.Op{Name: ops.FileMakeDir, Path: "d"}, ops.Exists},
		{guest.Op{Name: ops.FileMakeDir, Path: "f"}, ops.Invalid},
		{guest.Op{Name: ops.FileMove, Path: "none", To: "x"}, ops.NotFound},
		{guest.Op{Name: ops.FileRemove}, ops.Invalid},
		{guest.Op{Name: ops.FileWatch, Path: "f"}, ops.Invalid},
	} {
		if a := b.try(c.op); a.cause != c.want || strings.Contains(fmt.Sprint(a.err), b.home) {
			t.Errorf("%.200s: %s (%v), want %s", fmt.Sprintf("%+v", c.op), a.cause, a.err, c.want)
		}
	}
}

func TestFiles(t *testing.T) {
	b := newBox(t)
	content := make([]byte, 3*ops.MaxData+7)
	_, _ = rand.Read(content)
	if e := b.do(guest.Op{Name: ops.FileWrite, Path: "~/a/b/c"}, string(content)).events[0].Entry; e.Path != "/home/user/a/b/c" || e.Size != int64(len(content)) {
		t.Errorf("wrote %+v", e)
	}
	for span, want := range map[ops.Span][]byte{{}: content, {Offset: 5, Length: 3}: content[5:8], {Offset: -2}: content[len(content)-2:], {Offset: 1 << 40}: nil} {
		if a := b.do(guest.Op{Name: ops.FileRead, Path: "/home/user/a/b/c", Offset: span.Offset, Length: span.Length}); a.data[ops.Data] != string(want) {
			t.Errorf("%+v has %d bytes, want %d", span, len(a.data[ops.Data]), len(want))
		}
	}
	if a := b.do(guest.Op{Name: ops.FileRead, Path: "/proc/self/status"}); !strings.Contains(a.data[ops.Data], "Pid:") {
		t.Errorf("a file of no size held %q", a.data)
	}
	b.do(sh("chmod 750 /home/user/a/b/c; ln -s b/c a/link"))
	if e := b.do(guest.Op{Name: ops.FileWrite, Path: "a/link"}, "new").events[0].Entry; e.Mode != 0o750 || e.Target != "/home/user/a/b/c" {
		t.Errorf("through a link: %+v", e)
	}

	interrupted := b.begin(guest.Op{Name: ops.FileWrite, Path: "a/b/c"})
	_, _ = interrupted.Write(content)
	count := func() int { return len(b.do(guest.Op{Name: ops.FileList, Path: "a/b"}).events) }
	eventually(t, "the upload began", func() bool { return count() == 2 })
	interrupted.Close()
	eventually(t, "the draft went", func() bool { return count() == 1 })

	elsewhere, err := os.MkdirTemp("/dev/shm", "cordon-test-")
	must(t, err)
	defer os.RemoveAll(elsewhere)
	b.do(guest.Op{Name: ops.FileMove, Path: "a", To: elsewhere + "/x/y"})
	b.do(guest.Op{Name: ops.FileMove, Path: elsewhere + "/x/y", To: "z"})
	var listed []string
	for _, e := range b.do(guest.Op{Name: ops.FileList, Depth: 2}).events {
		listed = append(listed, strings.TrimPrefix(e.Entry.Path, "/home/user/"))
	}
	a := b.do(guest.Op{Name: ops.FileRead, Path: "z/link"})
	if !slices.Equal(listed, []string{"z", "z/b", "z/link"}) || a.data[ops.Data] != "new" || a.events[0].Entry.Mode != 0o750 {
		t.Errorf("after two moves: %q, %q, %+v", listed, a.data, a.events[0].Entry)
	}
	b.do(guest.Op{Name: ops.FileRemove, Path: "z"})
	if b.has("z") {
		t.Error("it was not removed")
	}
}

func TestAWriteThatRunsOutOfRoomKeepsTheOldFile(t *testing.T) {
	b := newBox(t)
	b.do(guest.Op{Name: ops.FileWrite, Path: "f"}, "old")
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: limit.Max}))
	a := b.try(guest.Op{Name: ops.FileWrite, Path: "f"}, strings.Repeat("x", 20<<20))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	if got := b.do(sh("ls -A; cat f")).data[ops.Stdout]; a.cause != ops.Full || got != "f\nold" {
		t.Errorf("%v left %.40q", a.err, got)
	}
}

func TestWatch(t *testing.T) {
	b := newBox(t)
	s, _ := b.start(guest.Op{Name: ops.FileWatch, Recursive: true, Entries: true})
	expect := func(wanted ...string) {
		t.Helper()
		for _, want := range wanted {
			e, err := s.Next()
			must(t, err)
			if got := fmt.Sprint(e.Change.Type, " ", e.Change.Name, " ", e.Change.Entry != nil); got != want {
				t.Fatalf("saw %q, want %q", got, want)
			}
		}
	}
	b.do(sh("mkdir d"))
	expect("create d true")
	b.do(sh("mv d e"))
	expect("rename d false", "create e true")
	b.do(sh("chmod 700 e"))
	expect("chmod e true")
	b.do(guest.Op{Name: ops.FileWrite, Path: "e/f"}, "1")
	expect("create e/f true", "write e/f true")
	b.do(guest.Op{Name: ops.FileWrite, Path: "e/f"}, "2")
	expect("write e/f true")
	b.do(sh("rm e/f"))
	expect("remove e/f false")

	for range ops.MaxWatchers - 1 {
		defer b.do(guest.Op{Name: ops.WatcherRemove, Watcher: b.do(guest.Op{Name: ops.WatcherCreate}).events[0].Watcher})
	}
	if a := b.try(guest.Op{Name: ops.FileWatch}); a.cause != ops.TooMany {
		t.Errorf("past the limit: %v", a.err)
	}
	s.Close()
	eventually(t, "a closed watcher made room", func() bool {
		again := b.begin(guest.Op{Name: ops.FileWatch})
		defer again.Close()
		_, err := again.Next()
		return err == nil
	})
}

type canned struct {
	io.Reader
	io.WriteCloser
}

func TestAStreamDistrustsTheGuest(t *testing.T) {
	for _, said := range []string{"", "m\xff\xff\xff\xff", "d\x00\x10\x00\x00" + strings.Repeat("x", 1<<20), "m\x00\x00\x00\x01{", "?\x00\x00\x00\x00", "d\x00\x00\x00\x09short"} {
		null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		must(t, err)
		s, err := guest.Begin(canned{strings.NewReader(said), null}, "", guest.Op{})
		must(t, err)
		if a := rest(s); !errors.Is(a.err, guest.ErrBroken) || len(a.data) > 0 {
			t.Errorf("%.20q gave %v", said, a.err)
		}
	}
}

func TestTheLogKeepsNoValues(t *testing.T) {
	conceal := strings.NewReplacer("hunter2", "$PLACEHOLDER").Replace
	o := guest.Op{Name: ops.ProcessStart, Argv: []string{"/bin/bash", "-l", "-c", "login hunter2"}, Env: map[string]string{"A": "hunter2", "B": "private"}}
	detail := o.Describe(conceal)
	if len(detail) != 2 || detail["command"] != "login $PLACEHOLDER" || !reflect.DeepEqual(detail, o.Concealed(conceal).Describe(conceal)) {
		t.Errorf("logged %v", detail)
	}
	if hidden := o.Concealed(conceal); strings.Contains(fmt.Sprint(hidden), "hunter2") || o.Env["A"] != "hunter2" || o.Argv[3] != "login hunter2" {
		t.Errorf("%v became %v", o, hidden)
	}
}

// Go initialises these after protobuf, whose tables every idle sandbox would then hold.
func TestOpsImportsNothingLate(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "./ops").Output()
	must(t, err)
	for _, late := range []string{"path/filepath", "regexp", "net/netip", "math/big", "runtime/debug"} {
		if bytes.Contains(out, []byte("\n"+late+"\n")) {
			t.Errorf("ops imports %s", late)
		}
	}
}

func TestAModelCannotSetVariables(t *testing.T) {
	for _, name := range []string{"env", "Env"} {
		if c, err := guest.Tools()[0].Parse(map[string]any{"command": "true", name: map[string]any{"A": "b"}}); err == nil || c.Env != nil {
			t.Errorf("%s gave %+v, %v", name, c, err)
		}
	}
}
