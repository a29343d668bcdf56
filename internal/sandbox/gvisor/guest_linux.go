package gvisor

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox/gvisor/inner"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// startLimit ends a sandbox that is stuck in starting something, and so could not be frozen. The workload can bring that about.
const startLimit = 30 * time.Second

// A guest is the supervisor's end of a conversation with package inner. gVisor takes a terminal of the host
// only for a process that runsc starts, so beside the first guest there is one for each further process that has a terminal.
type guest struct {
	*wire.Conn[inner.Request, inner.Reply]
	traces bool

	mu        sync.Mutex
	processes map[int]*process // those that have not ended; nil once it is gone
}

// accept waits until the listener has a connection, or is closed.
func accept(listener *os.File) (fd int, err error) {
	raw, errRaw := listener.SyscallConn()
	if errRaw == nil {
		errRaw = raw.Read(func(listening uintptr) bool {
			fd, _, err = unix.Accept4(int(listening), unix.SOCK_CLOEXEC)
			return !errors.Is(err, unix.EAGAIN)
		})
	}
	return fd, errors.Join(errRaw, err)
}

// greet waits for a new guest, and gives it the terms.
func (s *instance) greet(files ...*os.File) (*guest, error) {
	defer time.AfterFunc(startLimit, s.Kill).Stop()
	fd, err := accept(s.Files().Guests)
	if err != nil {
		return nil, err
	}
	conn, err := wire.NewConn[inner.Request, inner.Reply](fd)
	if err != nil {
		return nil, err
	}
	g := &guest{Conn: conn, processes: map[int]*process{}}
	s.own(g)
	if s.terms.Observe {
		files = append([]*os.File{s.executions}, files...)
	}
	if err := g.Send(inner.Request{Terms: &s.terms}, descriptors(files)...); err != nil {
		return nil, err
	}
	reply, err := g.next()
	if err != nil || reply.Kind != inner.Ready {
		return nil, errors.Join(err, errors.New("its first process did not answer"))
	}
	g.traces = reply.Traces
	s.working.Go(g.listen)
	return g, nil
}

func descriptors(files []*os.File) (fds []int) {
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
	}
	return fds
}

func (g *guest) next() (inner.Reply, error) {
	reply, fds, err := g.Receive()
	wire.CloseAll(fds)
	return reply, err
}

// adopt has replies about p reach it. It reports whether the guest is still there.
func (g *guest) adopt(p *process) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.processes != nil {
		g.processes[p.id] = p
	}
	return g.processes != nil
}

func (g *guest) listen() {
	for reply, err := g.next(); err == nil; reply, err = g.next() {
		g.route(reply)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, p := range g.processes {
		close(p.replies)
	}
	g.processes = nil
}

// route never waits, whatever a guest sends. It drops stops that nobody has taken, and keeps room for the end.
func (g *guest) route(reply inner.Reply) {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := g.processes[reply.Process]
	last := reply.Kind == inner.Exited || reply.Kind == inner.Failed
	if p == nil || !last && len(p.replies) == cap(p.replies)-1 {
		return
	}
	p.replies <- reply
	if last {
		delete(g.processes, p.id)
		close(p.replies)
	}
}
