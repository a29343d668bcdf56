// Package freezer holds still every process of a PID namespace but the caller, who is process 1,
// or else the processes that a Scope lists.
//
// It needs no cgroup, only the namespace's /proc and the right to trace. A thread
// that sleeps in the kernel counts as held, as it stops before it next runs its own code.
package freezer

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	patience    = 200 * time.Millisecond // before a thread that sleeps in the kernel counts as held, and before SIGSTOP goes to all
	freezeLimit = 5 * time.Second
)

// A Freezer holds the workload still by tracing each thread. SIGCONT does not
// end a tracing stop, and a parent, such as a shell, is not told of one. A
// thread that cannot be traced gets SIGSTOP, again and again.
type Freezer struct {
	scope    Scope
	shared   bool            // others use the same process numbers
	tid      int             // of the tracing thread
	settle   chan chan error // closed to thaw
	seen     map[int]bool    // threads
	stopped  map[int]bool    // processes that were stopped already
	signaled map[int]bool    // processes that were sent SIGSTOP
	everyone bool            // all were
	runtime  bool            // see ForRuntime
}

// A Scope is the processes of a workload.
type Scope interface {
	List() []int
	SignalAll(unix.Signal)
}

// Namespace is the Scope of a PID namespace, for its process 1.
type Namespace struct{}

// List implements Scope.
func (Namespace) List() []int {
	return slices.DeleteFunc(NumbersIn("/proc"), func(pid int) bool { return pid == 1 })
}

// SignalAll implements Scope.
func (Namespace) SignalAll(signal unix.Signal) { _ = unix.Kill(-1, signal) }

// New returns a freezer that takes over the processes that have been sent SIGSTOP already.
func New(scope Scope, signaled ...int) *Freezer {
	f := &Freezer{scope: scope, shared: os.Getpid() != 1, settle: make(chan chan error), seen: map[int]bool{}, stopped: map[int]bool{}, signaled: map[int]bool{}}
	for _, pid := range signaled {
		f.signaled[pid] = true
	}
	go f.hold()
	return f
}

// ForRuntime returns a freezer for gVisor, which stops, traces and continues its own processes, and goes wrong if another sends them SIGSTOP or SIGCONT.
// Once gVisor is held, any signal stops a thread that it traces, and it overlooks one that comes from elsewhere.
func ForRuntime() *Freezer {
	f := New(Namespace{})
	f.runtime = true // before the first StopAll, and so before the first sweep
	return f
}

// StopAll returns once no thread runs.
func (f *Freezer) StopAll() error {
	result := make(chan error)
	f.settle <- result
	return <-result
}

// Thaw lets all go on, and is the freezer's last use. It must follow a StopAll.
func (f *Freezer) Thaw() {
	close(f.settle)
	for unix.Tgkill(os.Getpid(), f.tid, 0) == nil {
		time.Sleep(200 * time.Microsecond)
	}
}

// hold ends its thread when it returns, which frees whatever release could not.
func (f *Freezer) hold() {
	runtime.LockOSThread()
	f.tid = unix.Gettid()
	for {
		every := 500 * time.Millisecond
		if len(f.signaled) > 0 {
			every = 5 * time.Millisecond
		}
		select {
		case result, held := <-f.settle:
			if !held {
				f.release()
				return
			}
			result <- f.stopAll()
		case <-time.After(every):
			f.sweep(true)
		}
	}
}

// stopAll sweeps until two sweeps in a row find nothing new or running.
func (f *Freezer) stopAll() error {
	began := time.Now()
	for quiet := 0; quiet < 2; {
		late, newest := time.Since(began) > patience, NewestPID()
		quiet++
		if f.sweep(late) && (newest == NewestPID() || f.shared && f.everyone) {
			continue
		}
		quiet = 0
		if time.Since(began) > freezeLimit {
			return errors.New("a process did not stop within 5 s")
		} else if late && !f.runtime && newest != NewestPID() { // a chain of short-lived processes outruns a sweep, but not this
			f.everyone = true
			f.scope.SignalAll(unix.SIGSTOP)
		}
		time.Sleep(200 * time.Microsecond)
	}
	return nil
}

func (f *Freezer) sweep(late bool) (quiet bool) {
	quiet = true
	f.eachThread(func(pid, tid int) {
		state := ThreadState(pid, tid)
		if !f.seen[tid] {
			f.seen[tid], quiet = true, false
			if state == 'T' && !f.everyone && !f.signaled[pid] {
				f.stopped[pid] = true
			}
		}
		if state == 't' || state == 'Z' || state == 'X' || state == 0 || state == 'T' && f.runtime {
			return
		}
		_ = ptrace(unix.PTRACE_SEIZE, tid, 0)
		traced := ptrace(unix.PTRACE_INTERRUPT, tid, 0) == nil
		if !traced && f.runtime {
			_ = unix.Tgkill(pid, tid, unix.SIGWINCH)
		} else if !traced && state != 'T' && unix.Tgkill(pid, tid, unix.SIGSTOP) == nil {
			f.signaled[pid] = true
		}
		// One in state D, such as the parent of a vfork, stops before it next runs its own code.
		quiet = quiet && (state == 'T' && !traced || state == 'D' && late)
	})
	return quiet
}

// release continues the young before the old, and all before any parent can look.
func (f *Freezer) release() {
	if f.everyone {
		f.eachThread(func(pid, _ int) { f.signaled[pid] = true })
	}
	for _, pid := range slices.Backward(slices.Sorted(maps.Keys(f.signaled))) {
		if !f.stopped[pid] {
			_ = unix.Kill(pid, unix.SIGCONT)
		}
	}
	var threads []int
	f.eachThread(func(_, tid int) { threads = append(threads, tid) })
	if f.runtime { // it may be about to trace the newest
		slices.Reverse(threads)
	}
	for _, tid := range threads {
		_ = ptrace(unix.PTRACE_DETACH, tid, uintptr(interceptedSignal(tid)))
	}
}

// interceptedSignal returns the signal that a thread was about to get when it stopped, or 0.
func interceptedSignal(tid int) int32 {
	var info unix.Siginfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(tid), 0, uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 || info.Code>>8 == unix.PTRACE_EVENT_STOP {
		return 0
	}
	return info.Signo
}

func ptrace(request, tid int, data uintptr) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func (f *Freezer) eachThread(do func(pid, tid int)) {
	for _, pid := range f.scope.List() {
		for _, tid := range NumbersIn("/proc/" + strconv.Itoa(pid) + "/task") {
			do(pid, tid)
		}
	}
}

// NumbersIn lists, in order, the entries of a folder in /proc that are numbers.
func NumbersIn(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// ThreadState is 0 for a thread that has gone.
func ThreadState(pid, tid int) byte {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/task/" + strconv.Itoa(tid) + "/stat")
	if i := bytes.LastIndexByte(stat, ')'); i >= 0 && i+2 < len(stat) {
		return stat[i+2]
	}
	return 0
}

// NewestPID returns the number that was last given to a process or thread.
func NewestPID() string {
	load, _ := os.ReadFile("/proc/loadavg")
	return string(bytes.TrimSpace(load[bytes.LastIndexByte(load, ' ')+1:]))
}
