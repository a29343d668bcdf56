package initproc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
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

// ignored would end the sandbox or, as SIGTTOU would, stop init handing over the terminal.
var ignored = []os.Signal{unix.SIGTTOU, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}

func (b *box) startMain(s *wire.Start) error {
	if err := unix.Chdir(s.Dir); err != nil {
		return fmt.Errorf("enter %s: %w", s.Dir, err)
	}
	job := &syscall.SysProcAttr{Setpgid: true}
	if s.Foreground && b.main.terminal >= 0 {
		job.Foreground, job.Ctty = true, b.main.terminal
	}
	if err := b.confined.do(func() error { return b.launchMain(s, job) }); err != nil {
		return err
	}
	wire.CloseAll(b.main.opened)
	if s.Frozen {
		if err := b.freeze(b.main.pid); err != nil {
			return err
		}
	}
	signal.Ignore(ignored...) // only now, or the workload would inherit this
	if !b.setup.Hosts {
		if err := b.keepTime(); err != nil {
			return fmt.Errorf("set the time limit: %w", err)
		}
	}
	if err := b.conn.Send(wire.Reply{Kind: wire.Started, TaskBound: b.taskBound}); err != nil {
		return err
	}
	go b.reap()
	return nil
}

// keepTime uses a timer of the kernel's, which a certification can read from outside and wind forward.
func (b *box) keepTime() error {
	if b.setup.TimeLimit <= 0 {
		return nil
	}
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "timer")
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(b.setup.TimeLimit))}, nil); err != nil {
		return err
	}
	go func() {
		_, _ = timer.Read(make([]byte, 8)) // a run whose time cannot be kept ends too
		b.expire()
	}()
	return nil
}

// launch runs on the confined thread.
func (b *box) launch(p *process, s *wire.Start, sys *syscall.SysProcAttr) error {
	const acrossMounts = "GIT_DISCOVERY_ACROSS_FILESYSTEM" // or git, started in a part, would not find its repository
	if len(b.tree.partSets) > 0 && variable(s.Env, acrossMounts) == "" {
		s.Env = append(s.Env, acrossMounts+"=1")
	}
	sys.Ptrace = s.Frozen || b.setup.Cgroups > 0 || b.setup.Processes > 0 || b.setup.FileSize > 0
	attributes := &syscall.ProcAttr{Env: s.Env, Files: []uintptr{uintptr(p.stdio[0]), uintptr(p.stdio[1]), uintptr(p.stdio[2])}, Sys: sys}
	path, err := commands.LookPath(cmp.Or(s.Path, s.Argv[0]), variable(s.Env, "PATH"))
	if err == nil && b.setup.Strict && !b.setup.Hosts {
		p.pid, err = syscall.ForkExec(wire.StrictPath, append([]string{wire.StrictName, path}, s.Argv...), attributes)
	} else if err == nil {
		p.pid, err = syscall.ForkExec(path, s.Argv, attributes)
	}
	if errors.Is(err, unix.ENOEXEC) && !b.setup.Strict { // a script with no first line, which shells give to sh
		p.pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, s.Argv[1:]...), attributes)
	}
	if err != nil {
		failure := &sandbox.Failure{Step: wire.StepExec, Text: err.Error()}
		errors.As(err, &failure.Errno)
		return failure
	}
	if b.setup.DefaultProcesses > 0 { // it may have ended by now, and the supervisor counts processes as well
		_ = p.lower(unix.RLIMIT_NPROC, uint64(b.setup.DefaultProcesses))
	}
	if sys.Ptrace {
		return b.limit(p, s.Frozen)
	}
	return nil
}

// limit binds a process, which is traced and so waits before its first
// instruction. Init stays outside the limits: a workload that reaches them
// must not take init down with it.
func (b *box) limit(p *process, stopped bool) error {
	var status unix.WaitStatus
	if _, err := wait(p.pid, &status, 0); err != nil || !status.Stopped() {
		return fmt.Errorf("the command did not wait for its limits: %w", errors.Join(err, unix.ESRCH))
	}
	for _, procs := range b.cgroups {
		if _, err := unix.Write(procs, []byte(strconv.Itoa(p.pid))); err != nil {
			return fmt.Errorf("join the cgroup: %w", err)
		}
	}
	if b.setup.Processes > 0 {
		threads, err := os.ReadDir("/proc/1/task") // these count against the same user
		if err == nil && p == b.main {
			b.taskBound = b.setup.Processes + len(threads)
		}
		if err = errors.Join(err, p.lower(unix.RLIMIT_NPROC, uint64(b.taskBound))); err != nil {
			return fmt.Errorf("limit the processes: %w", err)
		}
	}
	if b.setup.FileSize > 0 {
		if err := p.lower(unix.RLIMIT_FSIZE, uint64(b.setup.FileSize)); err != nil {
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

func (p *process) signal(s *wire.Signal) {
	if p.pid == 0 {
		return
	}
	if s.Foreground && p.terminal >= 0 {
		// A shell inside may have given the terminal to a job of its own, which keeps it.
		if group, err := unix.IoctlGetUint32(p.terminal, unix.TIOCGPGRP); err == nil && group == 1 {
			_ = unix.IoctlSetPointerInt(p.terminal, unix.TIOCSPGRP, p.pid)
		}
	}
	if s.All {
		_ = unix.Kill(-1, s.Signal)
	} else if unix.Kill(-p.pid, s.Signal) != nil { // it has left its group
		_ = unix.Kill(p.pid, s.Signal)
	}
}

// grace is how long processes get to tidy up once their time is over.
const grace = time.Second

// expire keeps the time limit in init, because the supervisor can be stopped.
func (b *box) expire() {
	b.timedOut.Store(true)
	if b.setup.Hosts {
		_ = b.messages.Close() // the guest sends the signal
	} else {
		_ = unix.Kill(-1, unix.SIGTERM)
	}
	time.Sleep(grace)
	_ = unix.Kill(-1, unix.SIGKILL)
}

// reap collects further processes and orphans until the main one ends, then ends the rest.
func (b *box) reap() {
	var status unix.WaitStatus
	for {
		pid, err := b.reapOne(&status)
		if err != nil {
			os.Exit(b.fail("wait for the command", err))
		}
		if pid != b.main.pid {
			continue
		}
		if !status.Stopped() {
			break
		}
		if b.stoppedItself(status) {
			_ = b.conn.Send(wire.Reply{Kind: wire.Stopped, Code: int(status.StopSignal())})
		}
	}
	b.launching.Lock() // nothing more starts
	code := exitCode(status)
	atBound := code != 0 && b.endedAtTaskBound()
	for err := error(nil); err == nil; _, err = wait(-1, &status, unix.WALL) {
		_ = unix.Kill(-1, unix.SIGKILL)
	}
	b.helping.Lock() // lets a move whose caller has gone remove its half-made copy
	_ = b.conn.Send(wire.Reply{Kind: wire.Exited, Code: code, TimedOut: b.timedOut.Load(), AtTaskBound: atBound})
	os.Exit(0)
}

// reapOne waits for a child to end or stop, and leaves to launch the one that it is starting. It may return zero.
func (b *box) reapOne(status *unix.WaitStatus) (int, error) {
	_ = unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil)
	b.launching.Lock()
	defer b.launching.Unlock()
	pid, err := wait(-1, status, unix.WUNTRACED|unix.WNOHANG)
	for id, p := range b.further {
		if pid > 0 && p.pid == pid && !status.Stopped() {
			delete(b.further, id)
			freezer.EndSession(pid)
			_ = b.conn.Send(wire.Reply{Kind: wire.Exited, Process: id, Code: exitCode(*status)})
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
func (b *box) endedAtTaskBound() bool {
	if b.taskBound == 0 || b.setup.Processes == 1 { // any command fills that
		return false
	}
	proc, err := os.Open("/proc")
	if err != nil {
		return false
	}
	defer proc.Close()
	return machine.CountTasks(proc)+1 >= b.taskBound
}

func wait(pid int, status *unix.WaitStatus, options int) (int, error) {
	for {
		got, err := unix.Wait4(pid, status, options, nil)
		if !errors.Is(err, unix.EINTR) {
			return got, err
		}
	}
}

func variable(env []string, name string) string {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
