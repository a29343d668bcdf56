package landlock

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/landlock/exchange"
	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// calls is the supervisor's end of the exchange.
type calls struct{ conn *exchange.Conn }

func newExchange(fd int) (sandbox.Exchange, error) {
	conn, err := wire.NewConn[exchange.Message, exchange.Message](fd)
	return calls{conn}, err
}

func (c calls) Close() { _ = c.conn.Close() }

func (c calls) Next() (sandbox.Call, bool) {
	for {
		m, fds, err := c.conn.Receive()
		call := sandbox.Call{IP: m.At.IP, Port: m.At.Port}
		switch {
		case err != nil:
			return call, false
		case m.Kind == exchange.Served:
		case len(fds) != 1: // this process has no descriptor free, and so the call is refused
			wire.CloseAll(fds)
			continue
		case m.Kind == exchange.Datagrams:
			_ = unix.SetNonblock(fds[0], true)
			call.Datagrams = os.NewFile(uintptr(fds[0]), "datagrams")
		default:
			call.Answer = func(admit bool) (int, error) { return answer(fds[0], admit) }
		}
		return call, true
	}
}

func answer(fd int, admit bool) (int, error) {
	line, err := wire.NewConn[exchange.Answer, exchange.Answer](fd)
	if err != nil {
		return -1, err
	}
	defer line.Close()
	if !admit {
		return -1, unix.ECONNREFUSED
	} else if err := line.Send(exchange.Answer{}); err != nil {
		return -1, err
	}
	return exchange.Socket(line)
}

func (c calls) ask(m exchange.Message) (int, error) {
	line, err := exchange.Ask(c.conn, m)
	if err != nil {
		return -1, err
	}
	defer line.Close()
	return exchange.Socket(line)
}

func (c calls) Listen() (int, error) { return c.ask(exchange.Message{Kind: exchange.Listen}) }

func (c calls) Dial(ipv6 bool, port uint16) (int, error) {
	at := exchange.Address{IP: [16]byte{10: 0xff, 0xff, 127, 0, 0, 1}, Port: port}
	if ipv6 {
		at.IP = [16]byte{15: 1}
	}
	return c.ask(exchange.Message{Kind: exchange.Dial, At: at})
}
