package server

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/store"
)

// A pipe is one client's MCP connection, a message a line.
type pipe struct {
	*server
	subscriptions *subscriptions
	greeted       sync.Once

	writing sync.Mutex // guards out
	out     io.Writer

	mu      sync.Mutex // guards calls, and orders work.Add before work.Wait
	calls   map[any]context.CancelFunc
	work    sync.WaitGroup
	closing bool
}

// Stdio serves MCP for one run until in or ctx ends, and answers the calls that
// it has received before it returns. It may leave a read of in waiting.
func Stdio(ctx context.Context, in io.Reader, out io.Writer, s *toolcall.Session, o Options) (err error) {
	p := &pipe{subscriptions: newSubscriptions(), server: newServer(s.Gateway, s, o), out: out, calls: map[any]context.CancelFunc{}}
	defer p.stop()
	read, answered := make(chan error, 1), make(chan struct{})
	go func() { read <- p.read(bufio.NewReaderSize(in, 64<<10)) }()
	select {
	case err = <-read:
	case <-ctx.Done():
	case <-p.stopping.Done():
	}
	p.part()
	p.mu.Lock()
	p.closing = true
	p.mu.Unlock()
	go func() {
		p.work.Wait()
		close(answered)
	}()
	select {
	case <-answered:
	case <-ctx.Done():
		p.stop()
		select {
		case <-answered:
		case <-time.After(grace):
		}
	}
	return err
}

func (p *pipe) send(line []byte) {
	p.writing.Lock()
	defer p.writing.Unlock()
	if _, err := p.out.Write(line); err != nil {
		p.stop()
	}
}

func (p *pipe) read(in *bufio.Reader) error {
	for {
		var line []byte
		err := bufio.ErrBufferFull
		for errors.Is(err, bufio.ErrBufferFull) {
			var part []byte
			part, err = in.ReadSlice('\n')
			if len(line) <= maxBody { // the rest of a longer one is dropped
				line = append(line, part...)
			}
		}
		line = bytes.TrimSuffix(line, []byte("\n"))
		if len(bytes.TrimSpace(line)) > 0 && !p.receive(line) || errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// receive reports whether more may follow.
func (p *pipe) receive(line []byte) bool {
	p.mu.Lock()
	open := !p.closing
	if open {
		p.work.Add(1)
		defer p.work.Done()
	}
	p.mu.Unlock()
	if !open {
		return false
	}
	m := &message{server: p.server, session: p.only, raw: line, subscriptions: p.subscriptions, notify: func(method string, params object) { p.send(notification(method, params)) }}
	if r := p.take(context.Background(), m); r != nil {
		p.send(encode(r))
	}
	return true
}

// take returns the answer to a message, unless there is none or it comes later.
func (p *pipe) take(ctx context.Context, m *message) *response {
	if len(m.raw) > maxBody {
		return m.refuse(ctx, codeInvalidRequest, tooLarge(maxBody))
	} else if refused := m.parse(ctx); refused != nil {
		return refused
	}
	switch id := m.params["requestId"]; {
	case m.method == "notifications/cancelled" && isID(id):
		p.mu.Lock()
		defer p.mu.Unlock()
		if cancel := p.calls[id]; cancel != nil {
			cancel()
		}
		return nil
	case m.id == nil:
		return nil
	case m.method == "initialize": // such a client hears of changes without asking
		p.greeted.Do(func() {
			c, changed := p.gateway.Contract()
			p.work.Go(func() {
				defer p.subscriptions.close()
				m.announce(ctx, changed, listsOf(c), p.subscriptions, object{})
			})
		})
		return m.answer(ctx)
	}
	if err := p.start(ctx, m); err != nil {
		return m.refuse(ctx, codeInvalidRequest, err)
	}
	return nil
}

func (p *pipe) start(ctx context.Context, m *message) error {
	share, err := p.meter.enter(store.Token{Role: store.Agent, Run: p.only.Run}, "")
	if err != nil {
		return err
	} else if err := share.buffer(len(m.raw)); err != nil {
		share.leave()
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[m.id] = cancel
	p.work.Go(func() {
		defer share.leave()
		defer cancel()
		r := m.answer(ctx)
		p.mu.Lock()
		delete(p.calls, m.id)
		p.mu.Unlock()
		if ctx.Err() == nil {
			p.send(encode(r))
		}
	})
	return nil
}
