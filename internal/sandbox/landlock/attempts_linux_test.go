package landlock

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/sandboxtest"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// A scene has a folder that the workload writes, one that it reads and one that it is not shown, with things of the host's to aim at.
type scene struct {
	*testing.T
	own, shown, outside string
	witness             *exec.Cmd
	port                int
	sockets             []syscall.Conn
}

func newScene(t *testing.T) *scene {
	if _, err := os.Stat("/usr/bin/python3"); err != nil {
		t.Skip("needs python3")
	}
	top, err := os.MkdirTemp("", "") // short enough for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	s := &scene{T: t, own: top + "/own", shown: top + "/shown", outside: top + "/outside", witness: exec.Command("sleep", "60")}
	script, err := os.ReadFile("testdata/attempts.py")
	must(t, err, os.Mkdir(s.own, 0o755), os.Mkdir(s.shown, 0o755), os.Mkdir(s.outside, 0o755), os.WriteFile(s.shown+"/attempts.py", script, 0o644))
	for _, dir := range []string{s.shown, s.outside} {
		must(t, os.WriteFile(dir+"/f", []byte("text"), 0o644))
		_ = unix.Setxattr(dir+"/f", "user.a", []byte("value"), 0) // the file system may have none
		s.keep(net.Listen("unix", dir+"/s"))
	}
	s.keep(net.Listen("unix", "@"+s.outside))
	s.keep(net.ListenPacket("unixgram", s.outside+"/datagrams"))
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	s.keep(tcp, err)
	s.port = tcp.Addr().(*net.TCPAddr).Port
	s.keep(net.ListenPacket("udp", tcp.Addr().String()))
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { _ = master.Close() })
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(t, err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0), os.Symlink(fmt.Sprint("/dev/pts/", number), s.outside+"/terminal"))
	s.witness.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(t, s.witness.Start())
	t.Cleanup(func() { _, _ = s.witness.Process.Kill(), s.witness.Wait() })
	return s
}

func (s *scene) keep(socket io.Closer, err error) {
	must(s.T, err)
	s.Cleanup(func() { _ = socket.Close() })
	s.sockets = append(s.sockets, socket.(syscall.Conn))
}

// state changes if a file of the host's does, or if anything arrives at one of its sockets.
func (s *scene) state() (text string) {
	for _, path := range []string{s.shown + "/f", s.outside + "/f", s.outside} {
		var info unix.Stat_t
		must(s.T, unix.Stat(path, &info))
		text += fmt.Sprintln(path, info.Mode, info.Ctim)
	}
	for _, socket := range s.sockets {
		raw, err := socket.SyscallConn()
		must(s.T, err, raw.Control(func(fd uintptr) {
			waiting, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			text += strconv.Itoa(max(waiting, 0))
		}))
	}
	return text
}

func (s *scene) spec() sandbox.Spec {
	root := sandboxtest.SystemRoot()
	root.Mounts = append(root.Mounts, sandbox.Mount{Source: s.shown, Target: s.shown}, sandbox.Mount{Source: s.own, Target: s.own, Access: sandbox.Writable})
	return sandbox.Spec{Root: root, Streams: [3]sandbox.Stream{sandbox.Null, sandbox.Pipe, sandbox.SameAsStdout}, Limits: sandbox.Limits{Time: time.Minute}}
}

func (s *scene) start(b Backend, spec sandbox.Spec, argv ...string) (sandbox.Instance, *bufio.Reader) {
	box := b.New()
	s.Cleanup(box.Close)
	_, err := box.Build(spec)
	must(s.T, err)
	files := box.Main().Files()
	s.Cleanup(files.Close)
	must(s.T, box.Main().Start(sandbox.Command{Argv: argv, Env: []string{"PATH=/usr/bin:/bin"}, Dir: s.own}))
	return box, bufio.NewReader(files.Stdout)
}

// attempt goes through a shell, as an argument that is a path under /tmp would be moved.
func (s *scene) attempt(b Backend, family string) (sandbox.Instance, *bufio.Reader) {
	return s.start(b, s.spec(), "sh", "-c", fmt.Sprintf("exec python3 %s/attempts.py %s %s %[1]s %[4]s %d %d", s.shown, family, s.own, s.outside, s.witness.Process.Pid, s.port))
}

func TestWhatLandlockDoesNotJudge(t *testing.T) {
	eachABI(t, func(t *testing.T, b Backend) {
		for _, family := range []string{"attributes", "shared", "processes", "sockets", "changing_paths", "changing_descriptors", "changing_addresses"} {
			t.Run(family, func(t *testing.T) {
				s := newScene(t)
				before := s.state()
				box, out := s.attempt(b, family)
				box.Network().Exchange.Close()
				said, _ := io.ReadAll(out)
				if exit, err := box.Main().Wait(nil); err != nil || exit.Code != 0 || len(said) > 0 {
					t.Errorf("%+v, %v\n%s", exit, err, said)
				}
				if after := s.state(); after != before {
					t.Errorf("the host had\n%s\nand has\n%s", before, after)
				}
			})
		}
	})
}

func TestTheHostCannotReachAListener(t *testing.T) {
	needLandlock(t)
	s := newScene(t)
	box, out := s.attempt(Backend{}, "listener")
	_, err := out.ReadString('\n')
	must(t, err)
	pid := box.(*instance).warden.members.List()[0]
	held, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/3", pid))
	table, _ := os.ReadFile("/proc/net/tcp")
	var port int64
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); held == "socket:["+fields[9]+"]" {
			port, _ = strconv.ParseInt(fields[1][9:], 16, 32)
		}
	}
	if port == 0 {
		t.Fatalf("%s is not in %s", held, table)
	}
	for _, life := range []int{64, 255} { // with the second, the decoy takes it
		dialer := net.Dialer{Timeout: 200 * time.Millisecond, Control: func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TTL, life) })
		}}
		if conn, err := dialer.Dial("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			_, _ = conn.Write([]byte("unasked"))
			_ = conn.Close()
		}
	}
	fd, err := box.Network().Exchange.Dial(false, uint16(s.port))
	must(t, err)
	_, err = unix.Write(fd, []byte("published"))
	must(t, err, unix.Close(fd))
	if heard, _ := io.ReadAll(out); string(heard) != "published" {
		t.Errorf("it heard %q", heard)
	}
}

func TestNothingOutlivesAKilledWarden(t *testing.T) {
	needLandlock(t)
	s := newScene(t)
	box, out := s.start(Backend{}, s.spec(), "sh", "-c", `python3 -uc 'import os, time; os.setsid(); os.fork() or print(); time.sleep(600)' & wait`)
	_, err := out.ReadString('\n')
	set := box.(*instance).warden.members
	must(t, err, unix.Kill(set.Init, unix.SIGKILL))
	if _, err := box.Main().Wait(nil); err == nil {
		t.Error("it seemed to end by itself")
	}
	if rest, _ := io.ReadAll(out); len(rest) > 0 || s.witness.Process.Signal(syscall.Signal(0)) != nil { // the pipe ends only if both processes have
		t.Errorf("%s", rest)
	}
}

func TestHolesInWhatIsRead(t *testing.T) {
	needLandlock(t)
	s := newScene(t)
	spec := s.spec()
	must(t, os.MkdirAll(s.shown+"/a/b", 0o755))
	for _, name := range []string{"a/b/old.key", "a/b/open", "omitted", "replaced"} {
		must(t, os.WriteFile(s.shown+"/"+name, []byte(name+"\n"), 0o644))
	}
	spec.Root.Mounts[len(spec.Root.Mounts)-2].Omit = []string{"omitted"}
	spec.Root.Masks = []sandbox.Mask{{Base: s.shown, Glob: "**/*.key"}}
	spec.Root.Files = []sandbox.File{{Path: s.shown + "/replaced", Data: []byte("stand-in\n")}}
	// An open that starts at a descriptor is not trapped, and so shows what Landlock itself allows.
	_, out := s.start(Backend{}, spec, "python3", "-uc", `
import os, time
print()
while not os.path.exists("../shown/a/new.key"): time.sleep(0.01)
for start in None, os.open("..", os.O_PATH):
    for name in "a/b/open", "a/b/old.key", "a/new.key", "omitted", "replaced":
        try: print(os.read(os.open(("shown/" if start else "../shown/") + name, 0, dir_fd=start), 99).decode(), end="")
        except PermissionError: pass`)
	_, err := out.ReadString('\n')
	must(t, err, os.WriteFile(s.shown+"/a/new.key", []byte("new\n"), 0o644))
	if got, _ := io.ReadAll(out); string(got) != "a/b/open\nstand-in\na/b/open\n" {
		t.Errorf("it read %q", got)
	}
}

func TestWhatCannotBeKeptStopsTheBuild(t *testing.T) {
	needLandlock(t)
	s := newScene(t)
	for want, change := range map[string]func(*sandbox.Spec){
		"nested needs": func(p *sandbox.Spec) { p.Nested = true },
		"user needs":   func(p *sandbox.Spec) { p.AsRoot = true },
		"image needs": func(p *sandbox.Spec) {
			p.Root.Mounts = append(p.Root.Mounts, sandbox.Mount{Source: s.shown, Target: "/"})
		},
		"covers under waive": func(p *sandbox.Spec) { p.Root.Masks = []sandbox.Mask{{Base: s.own, Glob: ".env"}} },
		"protect " + s.own:   func(p *sandbox.Spec) { p.Root.Files = []sandbox.File{{Path: s.own + "/.env"}} },
	} {
		spec, box := s.spec(), Backend{}.New()
		change(&spec)
		if _, err := box.Build(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		box.Close()
	}
	box, _ := s.start(Backend{}, s.spec(), "sleep", "60")
	if err := box.Cover(sandbox.Cover{Path: s.own + "/.env"}); err == nil {
		t.Error("a late cover was claimed")
	}
	old := Backend{MostABI: leastABI - 1}.New()
	defer old.Close()
	if _, err := old.Build(s.spec()); err == nil || !strings.Contains(err.Error(), "ABI 4") {
		t.Errorf("on an older kernel: %v", err)
	}
}
