package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// ordinaryID is who root becomes for the benchmark.
const ordinaryID = 54321

// A lab is the temporary home in which everything is measured.
type lab struct {
	home  string
	chart chart
}

// chartFile is where, in that home, the chart is left for the caller.
const chartFile = "chart.svg"

// enterLab returns only in the last of three processes. The first builds
// Cordon and tidies up, and the second sets up the network and gives up its rights.
func enterLab(chartTo string) *lab {
	switch os.Getenv("BENCH_STEP") {
	case "measure":
		return &lab{home: os.Getenv("HOME")}
	case "isolate":
		isolate()
	}
	os.Exit(prepare(chartTo))
	return nil
}

func prepare(chartTo string) int {
	top, err := os.MkdirTemp("", "cordon-bench-")
	check(err)
	defer func() { _ = fstree.RemoveTree(top) }()
	compile := exec.Command("go", "build", "-o", top+"/tools/", "github.com/cordon-run/cordon/cmd/cordon", "github.com/cordon-run/cordon/bench")
	compile.Env, compile.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	check(compile.Run())
	compile = exec.Command("go", "build", "-o", top+"/tools/"+unrecordedCordon, "-ldflags", unrecordedFlags, "github.com/cordon-run/cordon/cmd/cordon")
	compile.Env, compile.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	check(compile.Run())
	check(errors.Join(os.Chmod(top, 0o755), os.Mkdir(top+"/home", 0o755)))
	goProgram, err := exec.LookPath("go")
	check(err)

	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	linkPeers(top + "/peers")

	next := exec.Command(top+"/tools/bench", os.Args[1:]...)
	next.Dir, next.Stdout, next.Stderr = top, os.Stdout, os.Stderr
	next.Env = []string{"BENCH_STEP=isolate", "HOME=" + top + "/home", linkedSDK(),
		"PATH=" + top + "/tools:" + filepath.Dir(goProgram) + ":/usr/local/bin:/usr/bin:/bin:/usr/sbin:" + strings.Join(append(debian, "/sbin"), ":")}
	next.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Unshareflags: unix.CLONE_NEWNS}
	if uid, gid := os.Geteuid(), os.Getegid(); uid == 0 {
		check(os.Chown(top+"/home", ordinaryID, ordinaryID))
	} else {
		next.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWUSER, AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
		}
	}
	var exit *exec.ExitError
	if err := next.Run(); !errors.As(err, &exit) {
		check(err)
	}
	if drawn, err := os.ReadFile(filepath.Join(top, "home", chartFile)); err == nil && chartTo != "" {
		check(os.WriteFile(chartTo, drawn, 0o644))
	}
	return next.ProcessState.ExitCode()
}

func isolate() {
	runtime.LockOSThread()
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	check(err)
	loopback, err := unix.NewIfreq("lo")
	check(err)
	loopback.SetUint16(unix.IFF_UP)
	check(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
	if os.Geteuid() == 0 {
		addAccount("passwd", fmt.Sprintf("bench:x:%d:%[1]d::%s:/bin/sh\n", ordinaryID, os.Getenv("HOME")))
		addAccount("group", fmt.Sprintf("bench:x:%d:\n", ordinaryID))
		check(errors.Join(syscall.Setgroups(nil), syscall.Setgid(ordinaryID), syscall.Setuid(ordinaryID)))
	}
	check(unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
	check(os.Setenv("BENCH_STEP", "measure"))
	check(syscall.Exec(os.Args[0], os.Args, os.Environ()))
}

// addAccount changes a table of /etc in this mount namespace alone. Firejail refuses a user with no name.
func addAccount(table, line string) {
	known, err := os.ReadFile("/etc/" + table)
	check(errors.Join(err, os.WriteFile(table, append(known, line...), 0o644), os.Chmod(table, 0o644)))
	check(unix.Mount(table, "/etc/"+table, "", unix.MS_BIND, ""))
}

func (l *lab) missing(programs []string) string {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return program
		}
	}
	return ""
}

// A workspace is a folder in which commands run.
type workspace string

// workspace makes one, with a trusted contract unless that is empty.
func (l *lab) workspace(name, contract string) workspace {
	w := workspace(filepath.Join(l.home, name))
	check(os.Mkdir(string(w), 0o755))
	if contract != "" {
		w.write("cordon.yaml", "version: 1\n"+contract+"\n")
		w.output("cordon", "trust")
	}
	return w
}

func (w workspace) path(name string) string { return filepath.Join(string(w), name) }

func (w workspace) write(name, text string) {
	check(os.MkdirAll(filepath.Dir(w.path(name)), 0o755))
	check(os.WriteFile(w.path(name), []byte(text), 0o644))
}

// command takes a PATH=... before the program, as a shell does.
func (w workspace) command(argv ...string) *exec.Cmd {
	env := os.Environ()
	if strings.HasPrefix(argv[0], "PATH=") {
		env, argv = append(env, argv[0]), argv[1:]
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = string(w), append(env, "PWD="+string(w))
	return cmd
}

func (w workspace) output(argv ...string) string {
	cmd, complaints := w.command(argv...), &bytes.Buffer{}
	cmd.Stderr = complaints
	out, err := cmd.Output()
	if err != nil {
		check(fmt.Errorf("%q: %w\n%s", argv, err, complaints))
	}
	return string(out)
}

// seconds returns a trial that times a command from its start to its end.
func (w workspace) seconds(argv ...string) func() float64 {
	return func() float64 {
		cmd, began := w.command(argv...), time.Now()
		if err := cmd.Run(); err != nil {
			w.output(argv...) // again, for what it has to say
			check(fmt.Errorf("%q: %w", argv, err))
		}
		return time.Since(began).Seconds()
	}
}

func confined(argv ...string) []string { return append([]string{"cordon", "run", "--"}, argv...) }

// medians runs two trials by turns, so that a change in the machine's load
// falls on both. The first round only warms up.
func medians(rounds int, ours, theirs func() float64) (float64, float64) {
	var results [2][]float64
	for range rounds + 1 {
		results[0], results[1] = append(results[0], ours()), append(results[1], theirs())
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values[1:]))[rounds/2] }
	return median(results[0]), median(results[1])
}

// sandboxPeers each run true with no network, in the cheapest way that they offer.
var sandboxPeers = []struct {
	name string
	argv []string
}{
	{"firejail", []string{"firejail", "--quiet", "--noprofile", "--net=none", "true"}},
	{"codex sandbox", []string{"codex", "sandbox", "--", "true"}},
	{"gVisor runsc", []string{"runsc", "--rootless", "--network=none", "do", "true"}},
	{"sandbox-runtime", []string{"srt", "true"}},
}

// linkPeers gathers the peers on the caller's PATH in a folder. That is on no PATH of Cordon's, whose
// sandboxes would show it.
func linkPeers(dir string) {
	check(os.Mkdir(dir, 0o755))
	for _, program := range []string{"firejail", "codex", "runsc", "srt", "node", "mitmdump"} {
		if path, err := exec.LookPath(program); err == nil {
			check(os.Symlink(path, filepath.Join(dir, program)))
		}
	}
}

// peer returns the command line for a program that linkPeers found.
func peer(argv ...string) ([]string, error) {
	dir, err := filepath.Abs("peers")
	check(err)
	if _, err := os.Stat(filepath.Join(dir, argv[0])); err != nil {
		return nil, errors.New("needs " + argv[0] + ", where an ordinary user can run it")
	}
	return append([]string{"PATH=" + os.Getenv("PATH") + ":" + dir, filepath.Join(dir, argv[0])}, argv[1:]...), nil
}

// try says why a peer does not work here, as a setuid one does not in a user namespace.
func (w workspace) try(argv []string) error {
	if out, err := w.command(argv...).CombinedOutput(); err != nil {
		first, _, _ := bytes.Cut(out, []byte("\n"))
		return fmt.Errorf("%w: %.100s", err, first)
	}
	return nil
}
