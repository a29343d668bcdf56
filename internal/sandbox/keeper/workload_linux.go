package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/commands"
	"github.com/cordon-run/cordon/internal/sandbox/freezer"
	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A process is one of init's children, from before it starts.
type process struct {
	pid      int
	stdio    [3]int
	terminal int   // its end, or -1
	opened   []int // the rest of stdio, which init closes so that the pipes end with the process
}

// Ignored would end the sandbox or, as SIGTTOU would, stop init handing over the terminal.
var Ignored = []os.Signal{unix.SIGTTOU, unix.SIGTTIN, unix.SIGTSTP, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}

func (k *Keeper) startMain(s *wire.Start) error {
	k.launching.Lock()
	defer k.launching.Unlock()
	if err := unix.Chdir(s.Dir); err != nil {
		return fmt.Errorf("enter %s: %w", s.Dir, err)
	}
	job := &syscall.SysProcAttr{Setpgid: true}
	if s.Foreground && k.main.terminal >= 0 {
		job.Foreground, job.Ctty = true, k.main.terminal
	}
	if err := k.confinedly(func() error { return k.launch(k.main, s, job) }); err != nil {
		return err
	}
	wire.CloseAll(k.main.opened)
	if s.Frozen {
		if err := k.freeze(k.main.pid); err != nil {
			return err
		}
	}
	signal.Ignore(Ignored...) // only now, or the workload would inherit this
	if !k.Setup.Hosts {
		if err := k.keepTime(); err != nil {
			return fmt.Errorf("set the time limit: %w", err)
		}
	}
	if err := k.Conn.Send(wire.Reply{Kind: wire.Started, TaskBound: k.taskBound}); err != nil {
		return err
	}
	go k.reap()
	return nil
}

// keepTime uses a timer of the kernel's, which a certification can read from outside and wind forward.
func (k *Keeper) keepTime() error {
	if k.Setup.TimeLimit <= 0 {
		return nil
	}
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "timer")
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(k.Setup.TimeLimit))}, nil); err != nil {
		return err
	}
	go func() {
		_, _ = timer.Read(make([]byte, 8)) // a run whose time cannot be kept ends too
		k.expire()
	}()
	return nil
}

// confinedly holds off the collection of garbage. Until a child executes, it may make trapped calls while
// the thread that forked it cannot be stopped, and a collection would keep those from ever being answered.
func (k *Keeper) confinedly(start func() error) error {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	return k.Confined.Do(start)
}

// launch runs on the confined thread.
func (k *Keeper) launch(p *process, s *wire.Start, sys *syscall.SysProcAttr) error {
	return k.workload.Launch(s, sys, p == k.main, func() error { return k.fork(p, s, sys) })
}

func (k *Keeper) fork(p *process, s *wire.Start, sys *syscall.SysProcAttr) error {
	sys.Ptrace = s.Frozen || k.Setup.Cgroups > 0 || k.Setup.Processes > 0 || k.Setup.FileSize > 0
	attributes := &syscall.ProcAttr{Env: s.Env, Files: []uintptr{uintptr(p.stdio[0]), uintptr(p.stdio[1]), uintptr(p.stdio[2])}, Sys: sys}
	path, err := commands.LookPath(cmp.Or(s.Path, s.Argv[0]), Variable(s.Env, "PATH"))
	if err == nil && k.Setup.Strict && !k.Setup.Hosts {
		p.pid, err = syscall.ForkExec(k.StrictPath, append([]string{wire.StrictName, path}, s.Argv...), attributes)
	} else if err == nil {
		p.pid, err = syscall.ForkExec(path, s.Argv, attributes)
	}
	if errors.Is(err, unix.ENOEXEC) && !k.Setup.Strict { // a script with no first line, which shells give to sh
		p.pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, s.Argv[1:]...), attributes)
	}
	if err != nil {
		failure := &sandbox.Failure{Step: wire.StepExec, Text: err.Error()}
		errors.As(err, &failure.Errno)
		return failure
	}
	if k.Setup.DefaultProcesses > 0 { // it may have ended by now, and the supervisor counts processes as well
		_ = p.lower(unix.RLIMIT_NPROC, uint64(k.Setup.DefaultProcesses))
	}
	if sys.Ptrace {
		return k.limit(p, s.Frozen)
	}
	return nil
}

// limit binds a process, which is traced and so waits before its first
// instruction. Init stays outside the limits: a workload that reaches them
// must not take init down with it.
func (k *Keeper) limit(p *process, stopped bool) error {
	var status unix.WaitStatus
	if _, err := wait(p.pid, &status, 0); err != nil || !status.Stopped() {
		return fmt.Errorf("the command did not wait for its limits: %w", errors.Join(err, unix.ESRCH))
	}
	for _, procs := range k.cgroups {
		if _, err := unix.Write(procs, []byte(strconv.Itoa(p.pid))); err != nil {
			return fmt.Errorf("join the cgroup: %w", err)
		}
	}
	if k.Setup.Processes > 0 {
		threads, err := os.ReadDir("/proc/self/task") // these count against the same user
		if err == nil && p == k.main {
			k.taskBound = k.Setup.Processes + len(threads)
		}
		if err = errors.Join(err, p.lower(unix.RLIMIT_NPROC, uint64(k.taskBound))); err != nil {
			return fmt.Errorf("limit the processes: %w", err)
		}
	}
	if k.Setup.FileSize > 0 {
		if err := p.lower(unix.RLIMIT_FSIZE, uint64(k.Setup.FileSize)); err != nil {
			return fmt.Errorf("limit the size of files: %w", err)
		}
	}
	if stopped {
		_ = unix.Kill(p.pid, unix.SIGSTOP)
	}
	return unix.PtraceDetach(p.pid)
}

func (p *process) lower(resource int, to uint64) error {
	var limit unix.Rlimit
	if err := unix.Prlimit(p.pid, resource, nil, &limit); err != nil {
		return err
	}
	return unix.Prlimit(p.pid, resource, &unix.Rlimit{Cur: min(limit.Cur, to), Max: min(limit.Max, to)}, nil)
}

func (k *Keeper) signal(p *process, s *wire.Signal) {
	if p.pid == 0 {
		return
	}
	if s.Foreground && p.terminal >= 0 {
		// A shell inside may have given the terminal to a job of its own, which keeps it.
		if group, err := unix.IoctlGetUint32(p.terminal, unix.TIOCGPGRP); err == nil && int(group) == os.Getpid() {
			_ = unix.IoctlSetPointerInt(p.terminal, unix.TIOCSPGRP, p.pid)
		}
	}
	if s.All {
		k.workload.SignalAll(s.Signal)
	} else if unix.Kill(-p.pid, s.Signal) != nil { // it has left its group
		_ = unix.Kill(p.pid, s.Signal)
	}
}

// grace is how long processes get to tidy up once their time is over.
const grace = time.Second

// expire keeps the time limit in init, because the supervisor can be stopped.
func (k *Keeper) expire() {
	k.timedOut.Store(true)
	k.workload.SignalAll(unix.SIGTERM)
	time.Sleep(grace)
	k.workload.SignalAll(unix.SIGKILL)
}

// reap collects further processes and orphans until the main one ends, then ends the rest.
func (k *Keeper) reap() {
	var status unix.WaitStatus
	for {
		pid, err := k.reapOne(&status)
		if k.ending.Load() {
			return
		} else if err != nil {
			os.Exit(k.Fail("wait for the command", err))
		}
		if pid != k.main.pid {
			continue
		}
		if !status.Stopped() {
			break
		}
		if k.stoppedItself(status) {
			_ = k.Conn.Send(wire.Reply{Kind: wire.Stopped, Code: int(status.StopSignal())})
		}
	}
	k.launching.Lock() // nothing more starts
	code := exitCode(status)
	atBound := code != 0 && k.endedAtTaskBound()
	k.killAll()
	k.Helping.Lock() // lets a move whose caller has gone remove its half-made copy
	_ = k.Conn.Send(wire.Reply{Kind: wire.Exited, Code: code, TimedOut: k.timedOut.Load(), AtTaskBound: atBound})
	os.Exit(0)
}

// EndAll returns once no process is left, and tells the supervisor of none of those ends.
func (k *Keeper) EndAll() {
	k.ending.Store(true)
	for !k.launching.TryLock() { // a child that is being started may have been stopped
		k.workload.SignalAll(unix.SIGKILL)
		time.Sleep(time.Millisecond)
	}
	k.killAll()
}

// killAll relies on init being the parent of every orphan.
func (k *Keeper) killAll() {
	for {
		pid, err := wait(-1, nil, unix.WALL|unix.WNOHANG)
		if err != nil {
			return
		} else if pid == 0 {
			k.workload.SignalAll(unix.SIGKILL)
			time.Sleep(200 * time.Microsecond)
		}
	}
}

// reapOne waits for a child to end or stop, and leaves to launch the one that it is starting. It may return zero.
func (k *Keeper) reapOne(status *unix.WaitStatus) (int, error) {
	_ = unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil)
	k.launching.Lock()
	defer k.launching.Unlock()
	pid, err := wait(-1, status, unix.WUNTRACED|unix.WNOHANG)
	for id, p := range k.further {
		if pid > 0 && p.pid == pid && !status.Stopped() && !k.ending.Load() {
			delete(k.further, id)
			k.noteLeader(pid, false, false)
			freezer.EndSessionIn(k.workload, pid)
			_ = k.Conn.Send(wire.Reply{Kind: wire.Exited, Process: id, Code: exitCode(*status)})
		}
	}
	return pid, err
}

func exitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// endedAtTaskBound reports whether the workload and what it has left filled RLIMIT_NPROC.
// A shell ends as soon as it cannot fork, which is too soon for the supervisor's samples.
func (k *Keeper) endedAtTaskBound() bool {
	if k.taskBound == 0 || k.Setup.Processes == 1 { // any command fills that
		return false
	}
	proc, err := os.Open("/proc")
	if err != nil {
		return false
	}
	defer proc.Close()
	return machine.CountTasks(proc)+1 >= k.taskBound
}

func wait(pid int, status *unix.WaitStatus, options int) (int, error) {
	for {
		got, err := unix.Wait4(pid, status, options, nil)
		if !errors.Is(err, unix.EINTR) {
			return got, err
		}
	}
}

// Variable returns one of env, or nothing.
func Variable(env []string, name string) string {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
