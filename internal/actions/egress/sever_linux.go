package egress

import (
	"context"
	"errors"
	"net"
	"sync"
)

// A switchboard knows every open connection of a sandbox, on both sides of the proxy.
type switchboard struct {
	mu    sync.Mutex
	conns map[net.Conn]struct{}
	era   context.Context // ends at the next Sever, or with the proxy
	cut   context.CancelFunc
}

var errSevered = errors.New("the run's connections were cut")

func (b *switchboard) now() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.era
}

// add resets c instead, if the era in which it was allowed is over.
func (b *switchboard) add(era context.Context, c net.Conn) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if era.Err() != nil {
		reset(c)
		return errSevered
	}
	b.conns[c] = struct{}{}
	return nil
}

func (b *switchboard) close(c net.Conn) error {
	err := c.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.conns, c)
	return err
}

// A pooled connection is closed by an HTTP transport.
type pooled struct {
	net.Conn
	board *switchboard
}

func (c pooled) Close() error { return c.board.close(c.Conn) }

// Sever resets every open connection, flow and request, and returns when no
// further byte of them will leave. New ones still come to the gate.
func (p *Proxy) Sever() {
	b := &p.board
	b.mu.Lock()
	defer b.mu.Unlock()
	for c := range b.conns { // first, because one end's reset has the other closed, which would deliver what it holds
		discardOnClose(c)
	}
	b.cut()
	for c := range b.conns {
		reset(c)
	}
	clear(b.conns)
	b.era, b.cut = context.WithCancel(p.ended)
}
