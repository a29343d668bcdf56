// Package limits keeps a sandbox to its limits, by cgroups where the host delegates one and otherwise by sampling.
package limits

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A Limiter enforces a contract's limits by the best means the host has.
type Limiter struct {
	// Proc is a /proc that has the workload, and Temp the file system of its temporary files, if those are in memory.
	// They are set before Watch, and closed by Close.
	Proc, Temp *os.File
	// Members is set before Plan for a workload that shares Proc and its user with other processes. It lists the workload's.
	Members func() []int

	limits      sandbox.Limits
	defaults    defaults
	protections []sandbox.Protection

	cgroups      cgroups
	sampleMemory bool
	memoryFile   atomic.Pointer[string] // in Proc
	sampleTasks  bool
	disk         *diskMeter

	closing sync.Mutex // guards closed, and is held while Usage reads
	closed  bool

	stop        chan struct{}
	halting     sync.Once
	watchers    sync.WaitGroup
	broken      atomic.Pointer[breach]
	atTaskBound atomic.Bool
}

// New returns a limiter that has planned nothing yet.
func New(limits sandbox.Limits) *Limiter { return &Limiter{limits: limits} }

// Protections says how each limit is kept.
func (l *Limiter) Protections() []sandbox.Protection { return l.protections }

// Groups lists the cgroups that were made, for RemoveLeft.
func (l *Limiter) Groups() []string { return slices.Collect(maps.Values(l.cgroups.made)) }

// Freeze has an effect only where there is a cgroup of version 2.
func (l *Limiter) Freeze(frozen bool) { l.cgroups.freeze(frozen) }

// A breach is a limit that a workload ran into.
type breach struct {
	limit     sandbox.Limit
	byDefault string // the default bound in words, unless the contract set the limit
}

// Plan chooses the means, enters them in setup, and returns the cgroup files
// that the workload must join.
func (l *Limiter) Plan(setup *wire.Setup, size machine.Size) ([]int, error) {
	l.planDefaults(setup, size)
	if l.limits.Time > 0 {
		l.note(sandbox.Time, "a timer that ends the sandbox", sandbox.Enforced)
	}
	if l.limits.Memory > 0 {
		l.planMemory(setup)
	}
	if l.limits.Processes > 0 {
		if err := l.planProcesses(setup); err != nil {
			return nil, err
		}
	}
	if l.limits.Disk > 0 {
		l.disk = newDiskMeter(setup.Root.Mounts, l.limits.Disk)
		l.disk.charge(l.limits.Kept)
		setup.FileSize = l.limits.Disk
		if setup.TempSize == 0 || l.limits.Disk < setup.TempSize {
			setup.TempSize = l.limits.Disk
		}
		l.note(sandbox.Disk, "RLIMIT_FSIZE for each file; the total is sampled", sandbox.BestEffort)
	}
	if l.limits.CPU > 0 {
		l.planCPU(setup)
	}
	if setup.Nested {
		if err := l.cgroups.fence(); err != nil {
			return nil, fmt.Errorf("nested: keep the workload from changing its cgroup: %w", err)
		}
	}
	fds, err := l.cgroups.open()
	setup.Cgroups = len(fds)
	return fds, err
}

func (l *Limiter) note(limit sandbox.Limit, mechanism string, status sandbox.Status) {
	// A stated limit is noted last, and stands for a default that holds beside it.
	l.protections = slices.DeleteFunc(l.protections, func(p sandbox.Protection) bool { return p.Name == string(limit) })
	l.protections = append(l.protections, sandbox.Protection{Name: string(limit), Mechanism: mechanism, Status: status})
}

func (l *Limiter) planMemory(setup *wire.Setup) {
	setup.TempSize = l.limits.Memory
	if mechanism, err := l.cgroups.limitMemory(l.limits.Memory); err == nil {
		l.note(sandbox.Memory, mechanism, sandbox.Enforced)
		return
	}
	l.sampleMemory = true
	l.note(sandbox.Memory, fmt.Sprintf("sampled from /proc every %v, as no cgroup is delegated", sampleEvery), sandbox.BestEffort)
}

func (l *Limiter) planCPU(setup *wire.Setup) {
	if mechanism, err := l.cgroups.limitCPU(l.limits.CPU); err == nil {
		l.note(sandbox.CPU, mechanism, sandbox.Enforced)
		return
	}
	setup.Processors = (l.limits.CPU + 999) / 1000
	status := sandbox.Enforced
	if l.limits.CPU%1000 != 0 || setup.Waive.Seccomp {
		status = sandbox.BestEffort
	}
	l.note(sandbox.CPU, fmt.Sprintf("pinned to %d of the processors, as no cgroup is delegated", setup.Processors), status)
}

func (l *Limiter) planProcesses(setup *wire.Setup) error {
	mechanism, err := l.cgroups.limitProcesses(l.limits.Processes)
	switch {
	case err == nil:
		l.note(sandbox.Processes, mechanism, sandbox.Enforced)
	case l.Members != nil: // RLIMIT_NPROC would count all of the user's
		l.sampleTasks = true
		l.note(sandbox.Processes, fmt.Sprintf("sampled from /proc every %v, as no cgroup is delegated", sampleEvery), sandbox.BestEffort)
	case machine.KernelAtLeast(5, 14): // counts for each user namespace
		setup.Processes = l.limits.Processes
		l.note(sandbox.Processes, "RLIMIT_NPROC in the sandbox's user namespace", sandbox.Enforced)
	case setup.Waive.Processes:
		l.note(sandbox.Processes, "none", sandbox.Waived)
	default:
		return errors.New("limits.processes needs a delegated cgroup or Linux 5.14; to run without it, add processes under waive")
	}
	return nil
}

const sampleEvery = 20 * time.Millisecond

// Watch calls end if the workload passes a limit that the kernel does not keep.
func (l *Limiter) Watch(taskBound int, end func()) {
	l.stop = make(chan struct{})
	sample := func(limit sandbox.Limit, over func() bool) {
		for {
			began := time.Now()
			if over() {
				l.broken.CompareAndSwap(nil, &breach{limit: limit})
				end()
				return
			}
			select {
			case <-l.stop:
				return
			case <-time.After(max(sampleEvery, 4*time.Since(began))): // at most a fifth of a processor
			}
		}
	}
	l.watchDefaults(end)
	if l.sampleMemory {
		l.watchers.Go(func() { sample(sandbox.Memory, func() bool { return l.overMemory() }) })
	}
	if l.sampleTasks {
		l.watchers.Go(func() { sample(sandbox.Processes, l.overTasks) })
	}
	if taskBound > 0 && l.limits.Processes > 1 { // the kernel keeps RLIMIT_NPROC, but does not say when it has refused
		l.watchers.Go(func() {
			sample(sandbox.Processes, func() bool {
				if !l.atTaskBound.Load() {
					l.atTaskBound.Store(machine.CountTasks(l.Proc) >= taskBound)
				}
				return false
			})
		})
	}
	if l.disk != nil {
		l.watchers.Go(func() { sample(sandbox.Disk, func() bool { return l.disk.over(false) }) })
	}
}

// Judge enters in the exit of a workload that has ended which limit it ran into. atTaskBound is what init saw.
func (l *Limiter) Judge(exit *sandbox.Exit, atTaskBound bool) {
	broken := l.exceeded()
	exit.Exceeded, exit.Default = broken.limit, broken.byDefault
	if exit.Exceeded == "" && (atTaskBound || l.atTaskBound.Load()) {
		exit.Exceeded, exit.Inferred = sandbox.Processes, true
	}
}

func (l *Limiter) exceeded() breach {
	l.halt()
	switch broken := l.broken.Load(); {
	case broken != nil:
		return *broken
	case l.cgroups.ranOutOfMemory():
		return breach{limit: sandbox.Memory}
	case l.disk != nil && l.disk.over(true):
		return breach{limit: sandbox.Disk}
	case l.cgroups.ranOutOfProcesses():
		return breach{limit: sandbox.Processes}
	}
	return breach{}
}

func (l *Limiter) halt() {
	if l.stop != nil {
		l.halting.Do(func() { close(l.stop) })
		l.watchers.Wait()
	}
}

// Close stops watching, and removes the cgroups. l may be nil.
func (l *Limiter) Close() {
	if l == nil {
		return
	}
	l.halt()
	l.cgroups.remove()
	l.closing.Lock()
	defer l.closing.Unlock()
	l.closed = true
	_, _ = l.Proc.Close(), l.Temp.Close()
}
