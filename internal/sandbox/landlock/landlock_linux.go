// Package landlock is the back end for a host that gives no namespace and no capability. It confines a workload by
// Landlock and seccomp, and a process of its own, the warden, carries out the calls that Landlock does not judge.
//
// Nothing can be mounted, so what a Spec would show at another path stays where it is, and commands are given that
// path. The names of the host's other files can be seen. The packages below this one are its private parts.
package landlock

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/members"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/places"
	"github.com/cordon-run/cordon/internal/sandbox/limits"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/remote"
	"github.com/cordon-run/cordon/internal/sandbox/ruleset"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// leastABI is that of Linux 6.7 and 6.8.
const leastABI = 4

// A Backend makes sandboxes. Its zero value is ready for use, and safe for concurrent use.
type Backend struct {
	// MostABI, unless zero, has it use no more of Landlock than a kernel of that version has.
	MostABI int
}

// New implements sandbox.Backend.
func (b Backend) New() sandbox.Instance {
	s := &instance{spawned: make(chan struct{}), size: sync.OnceValue(machine.Measure)}
	s.warden.abi = min(ruleset.ABI(), cmp.Or(b.MostABI, ruleset.Sockets))
	go func() {
		if s.err = s.start(); s.err != nil {
			s.warden.dir.Remove()
		}
		close(s.spawned)
		s.size()
	}()
	return s
}

// Check says why this host cannot have such a sandbox, as far as that is known without making one.
func Check() error { return check(ruleset.ABI()) }

func check(abi int) error {
	if abi < leastABI {
		return &sandbox.HostError{Cause: "isolation: landlock needs Landlock ABI 4", Fix: "use Linux 6.8 or later, with landlock in its lsm= list",
			Err: fmt.Errorf("the kernel, %s, has %d", machine.Kernel(), abi)}
	} else if scope := machine.Setting("/proc/sys/kernel/yama/ptrace_scope"); scope == "2" || scope == "3" {
		return &sandbox.HostError{Cause: "isolation: landlock must read the arguments of the workload's calls", Fix: "as root: sysctl -w kernel.yama.ptrace_scope=1",
			Err: errors.New("Yama's ptrace_scope is " + scope)}
	}
	return nil
}

// An instance is one warden and all that runs below it.
type instance struct {
	*remote.Instance
	spawned chan struct{} // closed once that and the warden, or err, are set
	err     error
	warden  wardenProcess
	network sandbox.Network
	size    func() machine.Size
	end     sync.Once
	freeing sync.WaitGroup
}

func (s *instance) start() error {
	if err := check(s.warden.abi); err != nil {
		return err
	}
	control, calls, stderr, err := s.warden.start()
	if err != nil {
		return fmt.Errorf("start the sandbox's first process: %w", err)
	}
	var errCalls error
	s.network.Exchange, errCalls = newExchange(calls)
	s.Instance, err = remote.Connect(&s.warden, control, stderr)
	if err = errors.Join(err, errCalls); err != nil {
		s.warden.Kill()
	}
	return err
}

func (s *instance) CanOverlay(string) error {
	return &sandbox.Failure{Step: sandbox.StepOverlay, Text: "isolation: landlock has no overlays"}
}

func (s *instance) Network() sandbox.Network { return s.network }

func (s *instance) Socket(bool) (int, error) { return -1, errors.ErrUnsupported }

func (s *instance) Build(p sandbox.Spec) (*sandbox.Report, error) {
	<-s.spawned
	if s.err != nil {
		return nil, s.err
	} else if err := refuseKeys(p); err != nil {
		return nil, err
	}
	v := &s.warden.view
	if err := v.arrange(p, s.warden.dir); err != nil {
		return nil, err
	}
	setup := &wire.Setup{
		Root: v.root, Commands: v.words(p.Commands), Path: v.list(p.Path), Streams: p.Streams, Strict: p.Strict, Observe: p.Observe, TimeLimit: p.Limits.Time,
		Waive: p.Waive,
	}
	s.Limits = limits.New(p.Limits)
	s.Limits.Members = s.warden.members.List
	cgroups, err := s.Limits.Plan(setup, s.size())
	defer wire.CloseAll(cgroups)
	if err == nil {
		s.Limits.Proc, err = os.Open("/proc")
	}
	if err == nil {
		s.network.Notices, err = os.OpenFile(s.warden.dir.File(sandbox.NoticesPath), os.O_WRONLY|os.O_APPEND, 0)
	}
	if err == nil {
		_, _, err = s.Set(setup, cgroups)
	}
	if err != nil {
		return nil, err
	}
	return s.report(p), nil
}

func refuseKeys(p sandbox.Spec) error {
	var key string
	switch {
	case p.Nested:
		key = "nested"
	case places.Covering(p.Root.Mounts, "/") != nil:
		key = "image"
	case p.AsRoot:
		key = "user"
	default:
		return nil
	}
	return fmt.Errorf("%s needs namespaces, which isolation: landlock does without; take out one of the two keys", key)
}

func (s *instance) report(p sandbox.Spec) *sandbox.Report {
	v := &s.warden.view
	r := &sandbox.Report{Transparent: true, Notes: v.notes}
	add := func(name, mechanism string, status sandbox.Status) {
		r.Protections = append(r.Protections, sandbox.Protection{Name: name, Mechanism: mechanism, Status: status})
	}
	add(sandbox.Isolation, "landlock, on the host's kernel, with no namespaces", sandbox.Enforced)
	if os.Geteuid() == 0 {
		add("privileges", "no capabilities, no new privileges; as user 0 it reads root's own files in what it is shown, apart from /etc", sandbox.BestEffort)
	} else {
		add("privileges", "no capabilities, no new privileges", sandbox.Enforced)
	}
	add("files", "Landlock rules from an allow list; the names, sizes and times of other files, and the numbers of other processes, can be seen", sandbox.Enforced)
	add("paths", "a staged workspace and the home are at other paths than outside, and temporary files are in $TMPDIR, not /tmp", sandbox.Enforced)
	add("landlock", fmt.Sprintf("Landlock ABI %d", s.warden.abi), sandbox.Enforced)
	add("seccomp", "seccomp filter; Cordon makes the calls on attributes, signals and sockets", sandbox.Enforced)
	add("unix-sockets", "Cordon connects each socket", sandbox.Enforced)
	add("network", "no socket that can choose its peer; Cordon hands connections to the gate", sandbox.Enforced)
	if v.uncovered != "" || p.Waive.Covers && p.Root.LateCovers {
		add("covers", "none: files that are hidden, protected or have credentials are open in folders that the run writes directly", sandbox.Waived)
	}
	if p.Commands != nil {
		add("commands", "Landlock execute rules", sandbox.Enforced)
	}
	r.Protections = append(r.Protections, s.Limits.Protections()...)
	return r
}

func (s *instance) Kill() {
	<-s.spawned
	if s.err == nil {
		s.Instance.Kill()
	}
}

func (s *instance) End() {
	s.end.Do(func() {
		<-s.spawned
		if s.err != nil {
			return
		}
		s.warden.Kill()
		s.freeing.Go(func() {
			s.Free()
			_ = s.network.Notices.Close()
			s.warden.dir.Remove()
		})
	})
}

func (s *instance) Close() {
	s.End()
	s.freeing.Wait()
	if s.err == nil {
		s.network.Close()
	}
}

const identityPrefix = "landlock "

// Identity has the mark of the sandbox's processes. Further lines name its folder and its cgroups.
func (s *instance) Identity() string {
	return strings.Join(append([]string{identityPrefix + strconv.FormatUint(s.warden.members.Mark, 10), string(s.warden.dir)}, s.Limits.Groups()...), "\n")
}

// Names reports whether an identity is that of a sandbox of this back end.
func Names(id string) bool { return strings.HasPrefix(id, identityPrefix) }

// AwaitEnd reports whether the sandbox of a supervisor that was killed has gone. If
// its warden was killed too, that takes ending its processes. It removes what they left.
func AwaitEnd(id string) bool {
	lines := strings.Split(strings.TrimPrefix(id, identityPrefix), "\n")
	mark, err := strconv.ParseUint(lines[0], 10, 64)
	if err != nil || mark < leastMark || mark == unix.RLIM_INFINITY || len(lines) < 2 { // it was cut off before anything ran
		return true
	} else if !(members.Set{Mark: mark}).KillAll() {
		return false
	}
	places.Dir(lines[1]).Remove()
	limits.RemoveLeft(lines[2:])
	return true
}
