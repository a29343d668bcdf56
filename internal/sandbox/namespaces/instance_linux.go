// Package namespaces is the back end that runs a workload in Linux namespaces of its own,
// under Landlock and seccomp, with no capabilities and no route out.
//
// It trusts the kernel, and needs user namespaces. When the supervisor ends, however it ends,
// the kernel ends the sandbox. The packages below this one are its private parts.
package namespaces

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/limits"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	_ "github.com/cordon-run/cordon/internal/sandbox/namespaces/initproc" // lets this binary be init
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/netns"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/spawn"
	"github.com/cordon-run/cordon/internal/sandbox/remote"
)

// A Backend makes sandboxes. Its zero value is ready for use, and safe for concurrent use.
type Backend struct {
	ahead atomic.Pointer[instance]
	spare atomic.Pointer[spare]
}

// An Init is a sandbox's first process, which has not been given a plan yet.
type Init = spawn.Init

// Ahead returns a back end whose first sandbox has an init that is on its way already.
func Ahead(first *Init) *Backend {
	b := &Backend{}
	b.ahead.Store(adopt(first))
	return b
}

// New implements sandbox.Backend.
func (b *Backend) New() sandbox.Instance {
	if s := b.ahead.Swap(nil); s != nil {
		return s
	} else if s := b.takeSpare(); s != nil {
		return s
	}
	return adopt(spawn.Start())
}

// NewAsRoot implements sandbox.RootBackend. An init that was started ahead has the caller's own user, and so cannot serve.
func (b *Backend) NewAsRoot() sandbox.Instance { return adopt(spawn.StartAsRoot()) }

// Close ends the inits that were started ahead, if no sandbox has used them.
func (b *Backend) Close() {
	if s := b.ahead.Swap(nil); s != nil {
		s.Close()
	}
	if s := b.spare.Swap(nil); s != nil {
		s.discard()
	}
}

// Undumpable keeps this process's memory from core dumps and from the user's other processes, and still lets it make sandboxes.
func Undumpable() error { return spawn.Undumpable() }

// IsolatedNetwork makes every address local in the caller's new network namespace, which has no other link.
func IsolatedNetwork() error { return netns.Isolate() }

// An instance is one init process and all that runs below it.
type instance struct {
	*remote.Instance
	spawned chan struct{} // closed once the fields below, or err, are set
	err     error
	pid     int // init's
	hostID  int // who the workload is on the host, when root starts it
	asRoot  bool

	hosts     bool
	hostFiles HostFiles

	network sandbox.Network
	mounts  *os.File
	size    func() machine.Size
	reaped  chan struct{}
	kill    func()
	end     sync.Once
	freeing sync.WaitGroup
}

func adopt(first *spawn.Init) *instance {
	s := &instance{
		spawned: make(chan struct{}), reaped: first.Reaped, kill: first.Kill, asRoot: first.AsRoot, size: sync.OnceValue(machine.Measure),
	}
	go s.size() // while init starts
	go func() {
		err := s.connect(first)
		if err != nil {
			s.err = diagnose(err)
		}
		close(s.spawned)
	}()
	return s
}

func (s *instance) connect(first *spawn.Init) (err error) {
	<-first.Spawned
	if first.Err != nil {
		return first.Err
	}
	s.pid, s.hostID = first.PID, first.HostID
	if s.Instance, err = remote.Connect(initOf{s}, first.Control, first.Stderr); err != nil {
		_, _ = unix.Close(first.Control), first.Stderr.Close() // init ends with its socket
	}
	return err
}

func (s *instance) Network() sandbox.Network { return s.network }

func (s *instance) Kill() {
	<-s.spawned
	if s.err == nil {
		s.Instance.Kill()
	}
}

// initOf is an instance as a remote.Init.
type initOf struct{ s *instance }

func (i initOf) Reaped() <-chan struct{}                 { return i.s.reaped }
func (i initOf) Adapt(c sandbox.Command) sandbox.Command { return c }

// Kill ends init, and with it all that is left. Whatever init claims, only its
// end shows that nothing inside still runs.
func (i initOf) Kill() {
	i.s.kill()
	<-i.s.reaped
}

// Identity names the sandbox's init for as long as it exists, and never another process.
// Further lines name its cgroups.
func (s *instance) Identity() string {
	return strings.Join(append([]string{identity(strconv.Itoa(s.pid))}, s.Limits.Groups()...), "\n")
}

func identity(pid string) string {
	stat, _ := os.ReadFile("/proc/" + pid + "/stat")
	const state, startTime = 0, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" {
		return ""
	}
	return pid + " " + fields[startTime]
}

// AwaitEnd reports whether the sandbox of a supervisor that was killed has
// gone, and gives the kernel a moment to finish it. It then removes its cgroups.
func AwaitEnd(id string) bool {
	id, groups, _ := strings.Cut(id, "\n")
	pid, _, _ := strings.Cut(id, " ")
	for range 200 {
		if id == "" || identity(pid) != id {
			limits.RemoveLeft(strings.Split(groups, "\n"))
			return true
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

func (s *instance) End() {
	s.end.Do(func() {
		<-s.spawned
		if s.err != nil {
			return
		}
		initOf{s}.Kill()
		s.freeing.Go(func() {
			s.Free()
			s.network.Close()
			_ = s.mounts.Close()
		})
	})
}

func (s *instance) Close() {
	s.End()
	s.freeing.Wait()
}
