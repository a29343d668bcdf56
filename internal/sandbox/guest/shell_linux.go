package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/guest/ops"
)

const (
	maxJobs    = 64              // in the background, until their end has been read
	maxCommand = ops.MaxArgument // the kernel's bound on one argument
)

// A shell starts commands and remembers those in the background.
type shell struct {
	null *os.File

	mu   sync.Mutex // guards the rest
	jobs map[int]*job
	last int
}

// A job is a command, in a process group of its own.
type job struct {
	pid    int
	output clip
	late   atomic.Bool
	ended  chan struct{}
	status syscall.WaitStatus // set before ended is closed
}

func (s *shell) open() (err error) {
	s.jobs = map[int]*job{}
	s.null, err = os.Open(os.DevNull)
	return err
}

func (s *shell) run(ctx context.Context, c Call) (output []byte, exit *int, err error) {
	if c.Job != 0 {
		return s.poll(ctx, c)
	} else if c.Background {
		output, err = s.detach(c)
		return output, nil, err
	}
	j, err := s.start(c)
	if err != nil {
		return nil, nil, err
	}
	select {
	case <-j.ended:
		return j.output.take(), j.exit(), j.failure()
	case <-ctx.Done():
	}
	j.kill()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return j.output.take(), j.exit(), fmt.Errorf("timed out after %s, and was killed", c.Within())
	}
	return j.output.take(), j.exit(), errors.New("cancelled, and was killed")
}

func (s *shell) detach(c Call) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.jobs) >= maxJobs {
		return nil, fmt.Errorf("there are %d jobs already; read or kill one first", maxJobs)
	}
	j, err := s.start(c)
	if err != nil {
		return nil, err
	}
	if c.Timeout > 0 {
		time.AfterFunc(c.Within(), func() {
			j.late.Store(!j.hasEnded())
			j.kill()
		})
	}
	s.last++
	s.jobs[s.last] = j
	return fmt.Appendf(nil, "job %d started\n", s.last), nil
}

func (s *shell) poll(ctx context.Context, c Call) ([]byte, *int, error) {
	s.mu.Lock()
	j := s.jobs[c.Job]
	s.mu.Unlock()
	switch {
	case j == nil:
		return nil, nil, fmt.Errorf("there is no job %d", c.Job)
	case c.Kill:
		j.kill()
	case c.Timeout > 0:
		select {
		case <-j.ended:
		case <-ctx.Done():
		}
	}
	if !j.hasEnded() {
		return note(j.output.take(), "job %d is still running", c.Job), nil, nil
	}
	s.mu.Lock()
	delete(s.jobs, c.Job)
	s.mu.Unlock()
	output := note(j.output.take(), "job %d has ended", c.Job)
	if c.Kill {
		return output, j.exit(), nil
	}
	return output, j.exit(), j.failure()
}

func (s *shell) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, j := range s.jobs {
		if !j.hasEnded() {
			return true
		}
	}
	return false
}

// note adds a line that is the guest's own.
func note(output []byte, format string, args ...any) []byte {
	if len(output) > 0 && output[len(output)-1] != '\n' {
		output = append(output, '\n')
	}
	return fmt.Appendf(output, "["+format+"]\n", args...)
}

func (s *shell) start(c Call) (*job, error) {
	if len(c.Command) >= maxCommand {
		return nil, fmt.Errorf("the command is over the limit of %d KiB; write it to a file", maxCommand>>10)
	}
	env, err := ops.Environ(c.Env)
	if err != nil {
		return nil, err
	}
	from, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer to.Close()
	j := &job{ended: make(chan struct{})}
	attributes := &syscall.ProcAttr{Env: env, Files: []uintptr{s.null.Fd(), to.Fd(), to.Fd()}, Sys: &syscall.SysProcAttr{Setpgid: true}}
	for _, program := range []string{"/bin/bash", "/bin/sh"} {
		if j.pid, err = syscall.ForkExec(program, []string{program, "-c", c.Command}, attributes); err == nil {
			go j.await(from)
			return j, nil
		}
	}
	from.Close()
	if errors.Is(err, unix.EACCES) {
		return nil, errors.New(NoShell)
	}
	return nil, fmt.Errorf("start a shell: %w", err)
}

// await does not wait for the end of the output, which a process left running may hold open.
func (j *job) await(from *os.File) {
	defer close(j.ended)
	read := make(chan struct{})
	go func() {
		defer close(read)
		defer from.Close()
		_, _ = io.CopyBuffer(&j.output, struct{ io.Reader }{from}, make([]byte, 8<<10))
	}()
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		_, err = syscall.Wait4(j.pid, &j.status, 0, nil)
	}
	for tries, quiet := 0, 0; tries < 100 && quiet < 2; tries++ {
		select {
		case <-read:
			return
		case <-time.After(10 * time.Millisecond):
			quiet++
			if hasUnread(from) {
				quiet = 0
			}
		}
	}
}

func hasUnread(pipe *os.File) (has bool) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			waiting, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
			has = waiting > 0
		})
	}
	return has
}

func (j *job) hasEnded() bool {
	select {
	case <-j.ended:
		return true
	default:
		return false
	}
}

func (j *job) kill() {
	if !j.hasEnded() { // or its id could be another's by now
		_, _ = unix.Kill(-j.pid, unix.SIGKILL), unix.Kill(j.pid, unix.SIGKILL)
		<-j.ended
	}
}

// exit is for a job that has ended.
func (j *job) exit() *int {
	if j.status.Signaled() {
		return new(128 + int(j.status.Signal()))
	}
	return new(j.status.ExitStatus())
}

func (j *job) failure() error {
	if j.status.Signaled() && j.late.Load() {
		return errors.New("timed out, and was killed")
	} else if j.status.Signaled() {
		return fmt.Errorf("ended by signal %d (%s)", j.status.Signal(), j.status.Signal())
	} else if code := j.status.ExitStatus(); code != 0 {
		return fmt.Errorf("exit status %d", code)
	}
	return nil
}
