package inside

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

	"github.com/cordon-run/cordon/internal/sandbox/machine"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

func (b *box) start(s *wire.Start) error {
	if err := unix.Chdir(s.Dir); err != nil {
		return fmt.Errorf("enter %s: %w", s.Dir, err)
	}
	const acrossMounts = "GIT_DISCOVERY_ACROSS_FILESYSTEM" // or git, started in a part, would not find its repository
	if len(b.tree.partSets) > 0 && variable(s.Env, acrossMounts) == "" {
		s.Env = append(s.Env, acrossMounts+"=1")
	}
	if err := b.confined.do(func() error { return b.launch(s) }); err != nil {
		return err
	}
	b.closeStreams()
	if s.Frozen {
		if err := b.freeze(b.workload); err != nil {
			return err
		}
	}
	// Only now, or the workload would inherit this. SIGTTOU would stop init
	// handing over the terminal, and the others would end the sandbox.
	signal.Ignore(unix.SIGTTOU, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	if err := b.conn.Send(wire.Reply{Kind: wire.Started, TaskBound: b.taskBound}); err != nil {
		return err
	}
	if s.TimeLimit > 0 {
		time.AfterFunc(s.TimeLimit, b.expire)
	}
	go b.reap()
	return nil
}

// launch runs on the confined thread.
func (b *box) launch(s *wire.Start) error {
	limited := s.Frozen || b.setup.Cgroups > 0 || b.setup.Processes > 0 || b.setup.FileSize > 0
	attributes := &syscall.ProcAttr{
		Env:   s.Env,
		Files: []uintptr{uintptr(b.stdio[0]), uintptr(b.stdio[1]), uintptr(b.stdio[2])},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Ptrace: limited},
	}
	if s.Foreground && b.terminal >= 0 {
		attributes.Sys.Foreground, attributes.Sys.Ctty = true, b.terminal
	}
	path, err := lookPath(cmp.Or(s.Path, s.Argv[0]), variable(s.Env, "PATH"))
	if err == nil && b.setup.Strict {
		b.workload, err = syscall.ForkExec(wire.StrictPath, append([]string{wire.StrictName, path}, s.Argv...), attributes)
	} else if err == nil {
		b.workload, err = syscall.ForkExec(path, s.Argv, attributes)
	}
	if errors.Is(err, unix.ENOEXEC) && !b.setup.Strict { // a script with no first line, which shells give to sh
		b.workload, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, s.Argv[1:]...), attributes)
	}
	if err != nil {
		failure := &wire.Failure{Step: wire.StepExec, Text: err.Error()}
		errors.As(err, &failure.Errno)
		return failure
	}
	if b.setup.DefaultProcesses > 0 { // it may have ended by now, and the supervisor counts processes as well
		_ = b.lower(unix.RLIMIT_NPROC, uint64(b.setup.DefaultProcesses))
	}
	if limited {
		return b.limit(s.Frozen)
	}
	return nil
}

// limit binds the workload, which is traced and so waits before its first
// instruction. Init stays outside the limits: a workload that reaches them
// must not take init down with it.
func (b *box) limit(stopped bool) error {
	var status unix.WaitStatus
	if _, err := wait(b.workload, &status, 0); err != nil || !status.Stopped() {
		return fmt.Errorf("the command did not wait for its limits: %w", errors.Join(err, unix.ESRCH))
	}
	for range b.setup.Cgroups {
		procs := b.take()
		_, err := unix.Write(procs, []byte(strconv.Itoa(b.workload)))
		_ = unix.Close(procs)
		if err != nil {
			return fmt.Errorf("join the cgroup: %w", err)
		}
	}
	if b.setup.Processes > 0 {
		threads, err := os.ReadDir("/proc/1/task") // these count against the same user
		if err == nil {
			b.taskBound = b.setup.Processes + len(threads)
			err = b.lower(unix.RLIMIT_NPROC, uint64(b.taskBound))
		}
		if err != nil {
			return fmt.Errorf("limit the processes: %w", err)
		}
	}
	if b.setup.FileSize > 0 {
		if err := b.lower(unix.RLIMIT_FSIZE, uint64(b.setup.FileSize)); err != nil {
			return fmt.Errorf("limit the size of files: %w", err)
		}
	}
	if stopped {
		_ = unix.Kill(b.workload, unix.SIGSTOP)
	}
	return unix.PtraceDetach(b.workload)
}

func (b *box) lower(resource int, to uint64) error {
	var limit unix.Rlimit
	if err := unix.Prlimit(b.workload, resource, nil, &limit); err != nil {
		return err
	}
	return unix.Prlimit(b.workload, resource, &unix.Rlimit{Cur: min(limit.Cur, to), Max: min(limit.Max, to)}, nil)
}

func (b *box) signal(s *wire.Signal) {
	if s.Foreground && b.terminal >= 0 {
		// A shell inside may have given the terminal to a job of its own, which keeps it.
		if group, err := unix.IoctlGetUint32(b.terminal, unix.TIOCGPGRP); err == nil && group == 1 {
			_ = unix.IoctlSetPointerInt(b.terminal, unix.TIOCSPGRP, b.workload)
		}
	}
	if s.All {
		_ = unix.Kill(-1, s.Signal)
	} else if unix.Kill(-b.workload, s.Signal) != nil { // it has left its group
		_ = unix.Kill(b.workload, s.Signal)
	}
}

// grace is how long processes get to tidy up once their time is over.
const grace = time.Second

// expire keeps the time limit in init, because the supervisor can be stopped.
func (b *box) expire() {
	b.timedOut.Store(true)
	_ = unix.Kill(-1, unix.SIGTERM)
	time.Sleep(grace)
	_ = unix.Kill(-1, unix.SIGKILL)
}

// reap collects orphans until the workload ends, then ends the rest.
func (b *box) reap() {
	var status unix.WaitStatus
	for {
		pid, err := wait(-1, &status, unix.WUNTRACED)
		if err != nil {
			os.Exit(b.fail("wait for the command", err))
		}
		if pid != b.workload {
			continue
		}
		if !status.Stopped() {
			break
		}
		if b.stoppedItself(status) {
			_ = b.conn.Send(wire.Reply{Kind: wire.Stopped, Code: int(status.StopSignal())})
		}
	}
	code := status.ExitStatus()
	if status.Signaled() {
		code = 128 + int(status.Signal())
	}
	atBound := code != 0 && b.endedAtTaskBound()
	for err := error(nil); err == nil; _, err = wait(-1, &status, unix.WALL) {
		_ = unix.Kill(-1, unix.SIGKILL)
	}
	b.helping.Lock() // lets a move whose caller has gone remove its half-made copy
	_ = b.conn.Send(wire.Reply{Kind: wire.Exited, Code: code, TimedOut: b.timedOut.Load(), AtTaskBound: atBound})
	os.Exit(0)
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
