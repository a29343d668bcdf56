package namespaces

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces/wire"
)

// A limiter enforces a contract's limits by the best means the host has.
type limiter struct {
	limits      sandbox.Limits
	defaults    defaults
	protections []sandbox.Protection

	cgroups      cgroups
	sampleMemory bool
	disk         *diskMeter
	proc, temp   *os.File

	stop        chan struct{}
	halting     sync.Once
	watchers    sync.WaitGroup
	broken      atomic.Pointer[breach]
	atTaskBound atomic.Bool
}

// A breach is a limit that a workload ran into.
type breach struct {
	limit     sandbox.Limit
	byDefault string // the default bound in words, unless the contract set the limit
}

// plan chooses the means, enters them in setup, and returns the cgroup files
// that the workload must join.
func (l *limiter) plan(setup *wire.Setup, size machine.Size) ([]int, error) {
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

func (l *limiter) note(limit sandbox.Limit, mechanism string, status sandbox.Status) {
	// A stated limit is noted last, and stands for a default that holds beside it.
	l.protections = slices.DeleteFunc(l.protections, func(p sandbox.Protection) bool { return p.Name == string(limit) })
	l.protections = append(l.protections, sandbox.Protection{Name: string(limit), Mechanism: mechanism, Status: status})
}

func (l *limiter) planMemory(setup *wire.Setup) {
	setup.TempSize = l.limits.Memory
	if mechanism, err := l.cgroups.limitMemory(l.limits.Memory); err == nil {
		l.note(sandbox.Memory, mechanism, sandbox.Enforced)
		return
	}
	l.sampleMemory = true
	l.note(sandbox.Memory, fmt.Sprintf("sampled from /proc every %v, as no cgroup is delegated", sampleEvery), sandbox.BestEffort)
}

func (l *limiter) planCPU(setup *wire.Setup) {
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

func (l *limiter) planProcesses(setup *wire.Setup) error {
	mechanism, err := l.cgroups.limitProcesses(l.limits.Processes)
	switch {
	case err == nil:
		l.note(sandbox.Processes, mechanism, sandbox.Enforced)
	case kernelAtLeast(5, 14): // counts for each user namespace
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

// watch calls end if the workload passes a limit that the kernel does not keep.
func (l *limiter) watch(taskBound int, end func()) {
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
		l.watchers.Go(func() { sample(sandbox.Memory, func() bool { return overMemory(l.proc, l.temp, l.limits.Memory) }) })
	}
	if taskBound > 0 && l.limits.Processes > 1 { // the kernel keeps RLIMIT_NPROC, but does not say when it has refused
		l.watchers.Go(func() {
			sample(sandbox.Processes, func() bool {
				if !l.atTaskBound.Load() {
					l.atTaskBound.Store(machine.CountTasks(l.proc) >= taskBound)
				}
				return false
			})
		})
	}
	if l.disk != nil {
		l.watchers.Go(func() { sample(sandbox.Disk, func() bool { return l.disk.over(false) }) })
	}
}

// exceeded says, once the workload has ended, which limit it ran into.
func (l *limiter) exceeded() breach {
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

func (l *limiter) halt() {
	if l.stop != nil {
		l.halting.Do(func() { close(l.stop) })
		l.watchers.Wait()
	}
}

func (l *limiter) close() {
	if l == nil {
		return
	}
	l.halt()
	l.cgroups.remove()
	_, _ = l.proc.Close(), l.temp.Close()
}

func kernelAtLeast(major, minor int) bool {
	var gotMajor, gotMinor int
	_, _ = fmt.Sscanf(Kernel(), "%d.%d", &gotMajor, &gotMinor)
	return gotMajor > major || gotMajor == major && gotMinor >= minor
}

// Kernel returns the running kernel's release.
func Kernel() string {
	var name unix.Utsname
	_ = unix.Uname(&name)
	return unix.ByteSliceToString(name.Release[:])
}
