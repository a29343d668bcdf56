package egress

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// wholeWord is how long a client may take to finish its opening.
const wholeWord = 10 * time.Second

// A stream is one TCP connection on its way through the gate.
type stream struct {
	*route
	call    caller       // if its handshake waits for the gate
	client  *net.TCPConn // nil until then
	server  duplex
	opening *opening // nil until the client has spoken
	address string   // the endpoint as text, if it is inspected
}

// A caller is a client whose connect waits for the gate.
type caller interface {
	admit() *net.TCPConn // nil if it has gone
	refuse()
}

// tunnel carries a connection that was accepted before the gate was asked.
func (p *Proxy) tunnel(client *net.TCPConn, e policy.Endpoint) {
	if _, refused := p.awaitListing(client, e); refused {
		reset(client)
		return
	}
	(&stream{route: p.route(e), client: client}).carry()
}

func (s *stream) carry() {
	if s.proxy.inspects(s.endpoint) {
		s.inspect()
	} else if _, err := s.connect(); err != nil {
		s.refuse()
	} else if s.accept() {
		s.relay()
	} else {
		_ = s.proxy.board.close(s.server)
		s.refuse()
	}
}

// accept reports whether the client is there, and was not cut off meanwhile.
func (s *stream) accept() bool {
	if s.client == nil {
		s.client = s.call.admit()
	}
	return s.client != nil && s.era.Err() == nil
}

func (s *stream) refuse() {
	if s.client == nil {
		s.call.refuse()
	} else {
		reset(s.client) // so that the client does not take it for an empty answer
	}
}

// connect asks the gate, and dials if it agrees.
func (s *stream) connect() (policy.Decision, error) {
	return s.ask(func(ctx context.Context, permit gate.Permit) error {
		conn, err := s.route.connect(ctx, permit)
		if err == nil {
			s.server = conn.(duplex)
		}
		return err
	})
}

// ask takes the connection through the gate.
func (s *stream) ask(act func(context.Context, gate.Permit) error) (policy.Decision, error) {
	return s.proxy.attempt(s.proxy.ended, gate.Action{
		Kind: s.proxy.connection(s.endpoint), Resource: s.endpoint.String(), Detail: s.detail,
		Observe: func(ctx context.Context) error {
			if !s.judgeOpening().Allowed() {
				return nil // no lookup leaves for a connection that will be refused
			}
			return s.observe(ctx)
		},
		Conditions: func() policy.Decision {
			if d := s.judgeOpening(); !d.Allowed() {
				return d
			}
			return s.judge()
		},
		Act: func(ctx context.Context, permit gate.Permit) (string, error) { return "", act(ctx, permit) },
	})
}

// checkOpening waits for the client to speak, unless it had when the gate decided. A refusal is on record.
func (s *stream) checkOpening() bool {
	if s.opening != nil {
		return true
	}
	s.hear()
	d := s.judgeOpening()
	if !d.Allowed() {
		s.proxy.recordRefusal(s.endpoint, s.detail, d)
	}
	return d.Allowed()
}

// hear reads the client's opening.
func (s *stream) hear() {
	first := make([]byte, 4096)
	n, _ := s.client.Read(first)
	defer func() { _ = s.client.SetReadDeadline(time.Time{}) }()
	_ = s.client.SetReadDeadline(time.Now().Add(wholeWord))
	o := readOpening(first[:n], s.client)
	s.opening = &o
	if o.serverName != "" {
		s.detail["server_name"] = o.serverName
	}
}

func (s *stream) judgeOpening() policy.Decision {
	switch {
	case s.opening == nil:
		return policy.ServerName(s.proxy.network.Load(), s.endpoint, "")
	case s.detail[inspected] != nil && !s.opening.isTLS && !s.opening.mayBeHTTP():
		return policy.Denying(policy.InvalidRequest, "requests to "+s.endpoint.String()+" are inspected, and this connection is not HTTP", "")
	case s.opening.malformed:
		return policy.Denying(policy.NameMismatch, "the connection to "+s.endpoint.String()+" began like TLS, but its server name could not be read", "")
	}
	return policy.ServerName(s.proxy.network.Load(), s.endpoint, s.opening.serverName)
}

// relay carries the connection to its end. What the client says first is judged before a byte of it goes out.
func (s *stream) relay() {
	defer s.proxy.closeAtEnd(s.server)()
	s.proxy.join(s.client, s.server, func() error { return pump(s.client, s.server) }, func() error {
		if !s.endpoint.Host.IsLocalhost() && !s.checkOpening() {
			return errRefusedOpening
		}
		return s.sendOut()
	})
}

// join carries both ways between a socket inside and one outside until both have
// finished. sendIn and sendOut each copy one way, until their source has no more.
func (p *Proxy) join(inside, outside duplex, sendIn, sendOut func() error) {
	abort := func() {
		reset(inside)
		reset(outside)
	}
	inward := make(chan struct{})
	go func() {
		defer close(inward)
		switch err := sendIn(); {
		case err == nil:
			_ = inside.CloseWrite()
		case !errors.Is(err, errNobodyReads): // otherwise what it had sent may still be on its way out
			abort()
		}
	}()
	if err := sendOut(); err == nil {
		_ = outside.CloseWrite()
	} else if !errors.Is(err, errNobodyReads) { // otherwise the answer may still be on its way in
		abort()
	}
	select {
	case <-inward:
	case <-p.draining.Done(): // nobody is left to read an answer
		_, _ = inside.Close(), outside.Close()
		<-inward
	}
}

var errRefusedOpening = errors.New("what the client said first was refused")

// errNobodyReads means that a copy ended at its destination, not its source.
var errNobodyReads = errors.New("the other end has closed")

// maxHello is above the largest first message that TLS libraries accept.
const maxHello = 128 << 10

// An opening is the first thing that a client said.
type opening struct {
	data       []byte
	serverName string
	isTLS      bool
	malformed  bool // it began like TLS, and no server name could be learned from it
}

// readOpening reads what follows first, one read's worth, for as long as it
// may be a TLS ClientHello.
func readOpening(first []byte, rest io.Reader) opening {
	isRecord := func(b byte) bool { return b >= 20 && b <= 24 }
	if len(first) == 1 && isRecord(first[0]) {
		second := make([]byte, 1)
		n, _ := io.ReadFull(rest, second)
		first = append(first, second[:n]...)
		if n == 0 {
			return opening{data: first, isTLS: true, malformed: true}
		}
	}
	if len(first) < 2 || !isRecord(first[0]) || first[1] != 3 {
		return opening{data: first}
	}
	o, seen := opening{isTLS: true, malformed: true}, bytes.NewBuffer(bytes.Clone(first))
	source := io.MultiReader(bytes.NewReader(first), io.TeeReader(io.LimitReader(rest, maxHello), seen))
	_ = tls.Server(deaf{Reader: source}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			o.serverName, o.malformed = hello.ServerName, false
			return nil, errors.New("only the hello was wanted")
		},
	}).Handshake()
	o.data = seen.Bytes()
	return o
}

// mayBeHTTP is true of what starts like a method.
func (o *opening) mayBeHTTP() bool {
	method, _, _ := bytes.Cut(bytes.TrimLeft(o.data, "\r\n"), []byte(" "))
	return !bytes.ContainsFunc(method, func(r rune) bool { return r < '!' || r > '~' })
}

// deaf lets crypto/tls parse a hello without its answer reaching anyone.
type deaf struct {
	io.Reader
	net.Conn
}

func (d deaf) Read(b []byte) (int, error)  { return d.Reader.Read(b) }
func (d deaf) Write(b []byte) (int, error) { return len(b), nil }
