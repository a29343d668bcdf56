// Package gvisor is the back end that runs a workload on gVisor's kernel, so that none of its system calls is the host's.
//
// runsc is itself the workload of a sandbox of package namespaces, which gives it its root, network and limits,
// and freezes and ends it. So whoever breaks out of gVisor is still in that sandbox.
package gvisor

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/gvisor/inner"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/hosting"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A Backend makes sandboxes. Its zero value is ready for use, and safe for concurrent use.
type Backend struct {
	Within *namespaces.Backend // may be nil
}

// New implements sandbox.Backend.
func (b Backend) New() sandbox.Instance {
	if b.Within == nil {
		b.Within = &namespaces.Backend{}
	}
	s := &instance{Host: b.Within.NewHost(), find: sync.OnceValues(Find)}
	s.main = s.newProcess(0)
	s.working.Go(func() { _, _ = s.find() }) // while the caller works out the Spec
	return s
}

// container is the name of the only one that a runsc has.
const container = "cordon"

// An instance is one gVisor kernel. What it does not say otherwise, the sandbox around that does.
type instance struct {
	namespaces.Host
	find       func() (Runsc, error)
	runsc      Runsc
	writesRoot bool // it is an image with a layer
	terms      inner.Terms
	executions *os.File // the guests' end of that pipe, if the terms have Observe
	first      *guest
	main       *process
	last       atomic.Int64 // the number of the newest process

	gone      chan struct{} // closed once runsc has ended, and the fields below are set
	exit      sandbox.Exit
	err       error
	complaint string

	// freezing is held while a process starts, and guards holds and running.
	freezing sync.Mutex
	holds    int
	running  bool

	owning  sync.Mutex
	owned   map[io.Closer]bool // what End closes
	ended   bool
	working sync.WaitGroup
}

var errOverlay = &sandbox.Failure{Step: sandbox.StepOverlay, Text: "gVisor needs a plain folder"}

// CanOverlay always refuses: gVisor holds open what it has seen, so init cannot take an overlay away to rename its folder.
func (*instance) CanOverlay(string) error { return errOverlay }

func (s *instance) Build(p sandbox.Spec) (_ *sandbox.Report, err error) {
	if s.runsc, err = s.find(); err != nil {
		return nil, err
	}
	outer, err := s.outerSpec(p)
	if err != nil {
		return nil, err
	}
	report, err := s.Host.Build(outer)
	if err != nil {
		return nil, err
	}
	files := s.Files()
	for _, file := range []*os.File{files.Config, files.Root, files.Guests, files.Consoles, files.Messages} {
		s.own(file)
	}
	s.terms = inner.Terms{
		UID: os.Geteuid(), GID: os.Getegid(), Umask: umask(), Commands: p.Commands, Path: p.Path,
		Strict: p.Strict, Observe: p.Observe, Processes: p.Limits.Processes, FileSize: p.Limits.Disk,
	}
	if p.AsRoot {
		s.terms.UID, s.terms.GID, s.terms.AsRoot = 0, 0, true
	}
	s.writesRoot = !p.Strict && slices.ContainsFunc(p.Root.Mounts, func(m sandbox.Mount) bool { return m.Target == "/" && m.Access == sandbox.Layered })
	if err := errors.Join(s.openExecutions(), s.main.openPipes(p.Streams)); err != nil {
		return nil, err
	} else if err := writeConfig(files.Config, s.main.hasTerminal(), s.writesRoot, planMounts(p, existsIn(int(files.Root.Fd())))); err != nil {
		return nil, err
	} else if err := s.boot(files); err != nil {
		return nil, err
	}
	return s.report(p, report), nil
}

// outerSpec is that of the sandbox in which runsc runs.
func (s *instance) outerSpec(p sandbox.Spec) (sandbox.Spec, error) {
	if p.Nested {
		return p, errors.New("nested does not work with isolation: gvisor, whose kernel lacks what containers need; keep one of the two keys")
	}
	for _, m := range p.Root.Mounts {
		if len(m.Parts) > 0 {
			return p, errOverlay
		} else if m.Access == sandbox.Writable && s.runsc.isAmong(m.Source) {
			return p, fmt.Errorf("the run could replace %s, as it may write %s", s.runsc.Path, m.Source)
		}
	}
	self, err := os.Executable()
	p.Root.Mounts = append(slices.Clone(p.Root.Mounts), sandbox.Mount{Source: self, Target: inner.Path}, sandbox.Mount{Source: s.runsc.Path, Target: runscPath})
	if s.runsc.Sidecars != "" {
		p.Root.Mounts = append(p.Root.Mounts, sandbox.Mount{Source: s.runsc.Sidecars, Target: filepath.Join(filepath.Dir(runscPath), sidecars)})
	}
	p.Streams = [3]sandbox.Stream{sandbox.Null, sandbox.Pipe, sandbox.SameAsStdout}
	p.Commands, p.Observe, p.Limits.Processes = nil, false, 0 // the host sees none of the workload's programs
	return p, err
}

func (s *instance) openExecutions() error {
	if !s.terms.Observe {
		return nil
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, wire.ExecutionsPipeSize) // a smaller one only fills sooner
	s.ObserveFrom(os.NewFile(uintptr(ends[0]), "executions"))
	s.executions = os.NewFile(uintptr(ends[1]), "executions")
	s.own(s.executions)
	return nil
}

func umask() int {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "\nUmask:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	mask, err := strconv.ParseInt(digits, 8, 32)
	if err != nil {
		return 0o022
	}
	return int(mask)
}

// boot starts runsc, and returns once the guest runs on it.
func (s *instance) boot(files namespaces.HostFiles) (err error) {
	words := []string{"run", "--bundle=" + hosting.Dir}
	if s.main.hasTerminal() {
		words = append(words, "--console-socket="+hosting.ConsoleSocket)
	}
	runsc := s.Host.Main()
	output := runsc.Files().Stdout
	if err := runsc.Start(s.command(append(words, container)...)); err != nil {
		_ = output.Close()
		return fmt.Errorf("start runsc: %v", err) //nolint:errorlint // it is not the workload's ExecError
	}
	s.gone = make(chan struct{})
	s.working.Go(func() { s.watch(runsc, output) })
	if s.main.hasTerminal() {
		err = s.main.receiveTerminal(files.Consoles)
	}
	if err == nil {
		s.first, err = s.greet(files.Messages)
	}
	if err == nil && !s.CountMemoryFile("runsc-memory") { // which has all that the workload keeps, its /tmp too
		err = errors.New("its memory cannot be measured")
	}
	if err != nil {
		s.Kill()
		<-s.gone
		return fmt.Errorf("runsc %s did not start: %s", s.runsc.Version, s.orComplaint(err))
	}
	return nil
}

// watch waits for runsc, and keeps the start of what it says.
func (s *instance) watch(runsc sandbox.Process, output *os.File) {
	var reading sync.WaitGroup
	reading.Go(func() {
		defer output.Close()
		text, _ := io.ReadAll(io.LimitReader(output, 400))
		s.complaint = strings.Join(strings.Fields(string(text)), " ")
		_, _ = io.Copy(io.Discard, output)
	})
	s.exit, s.err = runsc.Wait(func(syscall.Signal) {})
	reading.Wait()
	close(s.gone)
	_ = s.executions.Close()
	s.Files().Close() // which ends a wait for a guest
}

func (s *instance) orComplaint(err error) string {
	if s.complaint != "" {
		return strconv.Quote(s.complaint)
	}
	return err.Error()
}

func (s *instance) report(p sandbox.Spec, outer *sandbox.Report) *sandbox.Report {
	r := &sandbox.Report{Transparent: outer.Transparent, Notes: outer.Notes}
	if p.Observe && !s.first.traces {
		r.Unobserved = "on gVisor's kernel, programs are seen only if they are traced, as they are for commands in the contract"
	}
	add := func(name, mechanism string) {
		r.Protections = slices.DeleteFunc(r.Protections, func(p sandbox.Protection) bool { return p.Name == name })
		r.Protections = append(r.Protections, sandbox.Protection{Name: name, Mechanism: mechanism, Status: sandbox.Enforced})
	}
	add(sandbox.Isolation, "gvisor, a kernel of its own: runsc "+s.runsc.Version+", which is confined by the namespaces and seccomp, and not by Landlock")
	for _, held := range outer.Protections {
		if held.Name != sandbox.Isolation && held.Name != "landlock" {
			r.Protections = append(r.Protections, held)
		}
	}
	if i := slices.IndexFunc(r.Protections, func(p sandbox.Protection) bool { return p.Name == "privileges" }); i >= 0 {
		r.Protections[i].Mechanism += "; runsc has some in a user namespace of its own"
	}
	if p.Commands != nil {
		add("commands", "a tracer on gVisor's kernel")
	}
	if p.Limits.Processes > 0 {
		add(string(sandbox.Processes), "RLIMIT_NPROC in gVisor's kernel")
	}
	return r
}

func (s *instance) Main() sandbox.Process { return s.main }

// Freeze holds gVisor itself, which has nothing of the workload to run before the main process starts.
func (s *instance) Freeze() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	s.holds++
	if !s.running {
		return nil
	}
	return s.Host.Freeze()
}

func (s *instance) Thaw() error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	s.holds = max(s.holds-1, 0)
	return s.Host.Thaw()
}

// own has End close something, unless disown takes it back first.
func (s *instance) own(c io.Closer) {
	s.owning.Lock()
	defer s.owning.Unlock()
	if s.ended {
		_ = c.Close()
	} else if s.owned == nil {
		s.owned = map[io.Closer]bool{c: true}
	} else {
		s.owned[c] = true
	}
}

func (s *instance) disown(c io.Closer) {
	s.owning.Lock()
	defer s.owning.Unlock()
	delete(s.owned, c)
}

func (s *instance) release(c io.Closer) {
	s.disown(c)
	_ = c.Close()
}

func (s *instance) End() {
	s.Host.End()
	s.owning.Lock()
	defer s.owning.Unlock()
	for c := range s.owned {
		_ = c.Close()
	}
	s.owned, s.ended = nil, true
}

func (s *instance) Close() {
	s.End()
	s.Host.Close()
	s.working.Wait()
}
