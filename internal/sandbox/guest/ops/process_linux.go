package ops

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// lingering is how long output is awaited after a process has ended, if something else holds its pipes.
	lingering = 100 * time.Millisecond
	// maxPipe is the most that a pipe can hold.
	maxPipe = 1 << 20
	// inputPatience is how long a process may leave a piece of input unread.
	inputPatience = time.Minute
)

// processes are those that have not ended, oldest first.
type processes struct {
	mu      sync.Mutex
	running []*process
}

func (t *processes) add(p *process, start func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.running) >= MaxProcesses {
		return Fail(TooMany, "%d processes are running already; end one first", MaxProcesses)
	} else if err := start(); err != nil {
		return err
	}
	t.running = append(t.running, p)
	return nil
}

func (t *processes) drop(p *process) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = slices.DeleteFunc(t.running, func(other *process) bool { return other == p })
}

func (t *processes) all() []*process {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.running)
}

func (t *processes) find(pid int, tag string) (*process, error) {
	for _, p := range t.all() {
		if p.PID == pid || pid == 0 && tag != "" && p.Tag == tag {
			return p, nil
		}
	}
	if pid == 0 {
		return nil, Fail(NotFound, "process with tag %.200q not found", tag)
	}
	return nil, Fail(NotFound, "process with pid %d not found", pid)
}

func (t *processes) list(c *call) error {
	for _, p := range t.all() {
		if err := c.send(Event{Process: &p.Process}); err != nil {
			return err
		}
	}
	return nil
}

// A process leads a session and a group of its own.
type process struct {
	Process
	input   *os.File // nil if it has none
	outputs map[Kind]*os.File
	writing sync.Mutex // keeps one call's input together
	late    atomic.Bool
	ended   chan struct{} // closed once all its output has been sent
	exit    Exit          // set before that

	mu      sync.Mutex // guards the rest
	readers []*call    // replaced, never changed
	reaped  bool       // its number may be another's
}

func (p *process) do(c *call) error {
	terminal := p.outputs[Terminal]
	switch {
	case c.Name == ProcessConnect:
		p.mu.Lock() // so that the caller misses nothing that comes after its first event
		err := c.send(Event{PID: p.PID})
		p.readers = append(slices.Clone(p.readers), c)
		p.mu.Unlock()
		return errors.Join(err, p.follow(c))
	case c.Name == ProcessSignal && (c.Signal < 1 || c.Signal > 64):
		return Fail(Invalid, "there is no signal %d", c.Signal)
	case c.Name == ProcessSignal:
		return p.signal(syscall.Signal(c.Signal))
	case c.Name == ProcessResize && (terminal == nil || c.Terminal == nil):
		return Fail(Invalid, "process %d has no terminal, or no size was given", p.PID)
	case c.Name == ProcessResize:
		return resize(terminal, *c.Terminal)
	case p.input == nil:
		return Fail(Invalid, "process %d was started without stdin", p.PID)
	case c.Name == ProcessInput:
		p.writing.Lock()
		defer p.writing.Unlock()
		return c.receive(p.write)
	case terminal != nil:
		return Fail(Invalid, "a terminal's input cannot be closed; send Ctrl+D (0x04)")
	}
	p.input.Close() // a second time does no harm
	return nil
}

func (p *process) write(data []byte) error {
	_ = p.input.SetWriteDeadline(time.Now().Add(inputPatience))
	_, err := p.input.Write(data)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return Fail(Other, "process %d has left its input unread for %s", p.PID, inputPatience)
	} else if err != nil {
		return Fail(Invalid, "the input of process %d is closed", p.PID)
	}
	return nil
}

func (p *process) signal(signal syscall.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reaped {
		return Fail(NotFound, "process with pid %d not found", p.PID)
	} else if err := unix.Kill(-p.PID, signal); !errors.Is(err, unix.ESRCH) { // it has only just ended
		return err
	}
	return nil
}

// follow waits while one of the readers is sent the output, and then tells it the end.
func (p *process) follow(c *call) error {
	gone := make(chan struct{})
	defer c.onHangUp(func() {
		c.conn.Close() // which ends a write that waits for it
		close(gone)
	})()
	select {
	case <-p.ended:
		return c.send(Event{Exit: &p.exit})
	case <-gone:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readers = slices.DeleteFunc(slices.Clone(p.readers), func(other *call) bool { return other == c })
	return nil
}

func (p *process) supervise(timeout time.Duration, table *processes) {
	var sent sync.WaitGroup
	for kind, from := range p.outputs {
		sent.Add(1)
		go p.pump(kind, from, sent.Done)
	}
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() {
			p.late.Store(true)
			_ = p.signal(unix.SIGKILL)
		}).Stop()
	}
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		err = unix.Waitid(unix.P_PID, p.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}
	table.drop(p)
	var status syscall.WaitStatus
	p.mu.Lock()
	_, _ = syscall.Wait4(p.PID, &status, 0, nil)
	p.reaped = true
	p.mu.Unlock()
	p.exit = Exit{Code: status.ExitStatus()}
	if status.Signaled() {
		p.exit = Exit{Code: 128 + int(status.Signal()), Signal: int(status.Signal()), Late: p.late.Load()}
	}
	for _, from := range p.outputs {
		_ = from.SetReadDeadline(time.Now().Add(lingering))
	}
	sent.Wait()
	p.input.Close() // a terminal hangs up
	close(p.ended)
}

// pump sends one output to the readers, at the pace of the slowest. With none, it is dropped.
func (p *process) pump(kind Kind, from *os.File, sent func()) {
	defer from.Close()
	buffer, free := newBuffer()
	defer free()
	body := buffer[HeadSize:]
	send := func(n int) {
		p.mu.Lock()
		readers := p.readers
		p.mu.Unlock()
		for _, c := range readers {
			_, _ = c.conn.Write(Frame(kind, buffer[:HeadSize+n])) // follow sees to one that has gone
		}
	}
	n, err := from.Read(body)
	for ; err == nil; n, err = from.Read(body) {
		send(n)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		sent()
		if kind == Terminal { // it may open /dev/tty again, and must not be hung up on
			<-p.ended
		}
		return
	}
	// The process has ended. What it wrote may still be waiting, if the readers are slow.
	for left := maxPipe; left > 0; left -= n {
		err := control(from, func(fd int) (err error) {
			n, err = unix.Read(fd, body)
			return err
		})
		if err != nil || n == 0 {
			break
		}
		send(n)
	}
	sent()
	// A daemon that it left would die of a closed pipe.
	for err = from.SetReadDeadline(time.Time{}); err == nil; {
		_, err = from.Read(body)
	}
}
