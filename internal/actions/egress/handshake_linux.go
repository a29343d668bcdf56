package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/actions/egress/ippacket"
	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// The kernel would complete a handshake before the gate is asked, and connect would succeed for any
// address. So the proxy's listeners drop each opening segment, and a tap shows it to the proxy. The
// proxy asks the gate and dials, and then sends the segment again with a mark, or answers it with a reset.

const (
	// arriveWithin is how long an admitted client has to finish its handshake. It may have given up.
	arriveWithin = 3 * time.Second
	// twinWithin is how soon after a refusal a client tries the same name by its other IP version.
	twinWithin = 250 * time.Millisecond
	// holdFor is how long connect waits for a reviewer, which is less than the kernel would. Then it
	// succeeds, and the connection goes on waiting.
	holdFor = 100 * time.Second
)

// handshakes are the connections that the workload has begun to open.
type handshakes struct {
	mu     sync.Mutex
	taps   []<-chan struct{}       // each is closed when its tap has shown all
	held   map[netip.AddrPort]bool // the loopback addresses of the proxy's listeners
	knocks map[flow]*knock
	single map[side][]*call // the calls that a knock by the other IP version may join, oldest first
}

// A side is an endpoint by one IP version.
type side struct {
	policy.Endpoint
	ipv6 bool
}

// A knock is one opening segment.
type knock struct {
	ippacket.Segment
	raw  syscall.RawConn
	call *call
}

// A call is one attempt to reach an endpoint. It has a second knock if the client tries both IP versions.
type call struct {
	proxy  *Proxy
	side   side // of its first knock
	knocks []*knock
	state  callState
	client chan *net.TCPConn // gets the first to be accepted
	done   chan struct{}
}

type callState uint8

const (
	deciding callState = iota
	admitting
	arrived
	refused
	passed // the gate decides when the connection is accepted
)

// ServeStreams serves a listener that gets every outgoing TCP connection of one IP version.
// tap is a raw TCP socket, and raw one that sends in any address's name.
func (p *Proxy) ServeStreams(listener *net.TCPListener, tap, raw *os.File) error {
	defer tap.Close()
	rawConn, err := raw.SyscallConn()
	if err != nil {
		return err
	} else if err := prepareTap(tap, addressOf(listener.Addr()).Addr().Is6()); err != nil {
		return err
	}
	segments, err := net.FilePacketConn(tap)
	if err != nil {
		return err
	}
	p.handshakes.mu.Lock()
	p.handshakes.taps = append(p.handshakes.taps, p.serveDatagrams(segments.(receiver), ippacket.MaxHeaders, func(data, control []byte, from netip.AddrPort) {
		if segment, ok := readSegment(data, control, from.Addr()); ok {
			p.see(segment, rawConn)
		}
	}))
	p.handshakes.mu.Unlock()
	return p.serveOutgoing(listener)
}

func prepareTap(tap *os.File, ipv6 bool) error {
	return errors.Join(attachFilter(tap, ippacket.TapFilter(ipv6)), withSocket(tap, func(fd int) error {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20) // a segment that does not fit is sent again a second later
		if ipv6 {
			return unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
		}
		return nil
	}))
}

func readSegment(data, control []byte, from netip.Addr) (ippacket.Segment, bool) {
	if from.Is4() {
		return ippacket.Parse4(data)
	}
	messages, _ := unix.ParseSocketControlMessage(control)
	if len(messages) == 0 || len(messages[0].Data) < 16 {
		return ippacket.Segment{}, false
	}
	return ippacket.Parse(from, netip.AddrFrom16([16]byte(messages[0].Data)), data)
}

func attachFilter(socket syscall.Conn, program []bpf.Instruction) error {
	assembled, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(assembled))
	for i, step := range assembled {
		filter[i] = unix.SockFilter{Code: step.Op, Jt: step.Jt, Jf: step.Jf, K: step.K}
	}
	return withSocket(socket, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	})
}

func withSocket(socket syscall.Conn, do func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = do(int(fd)) })
	return errors.Join(controlErr, err)
}

// serveOutgoing serves a listener whose connections lead out, to the address that they were made to.
func (p *Proxy) serveOutgoing(listener *net.TCPListener) error {
	all := &p.handshakes
	if len(all.allTaps()) > 0 {
		all.mu.Lock()
		all.held[addressOf(listener.Addr())] = true
		all.mu.Unlock()
		if err := attachFilter(listener, ippacket.HoldFilter()); err != nil {
			return errors.Join(err, listener.Close())
		}
	}
	p.serve(listener, func(client *net.TCPConn) {
		f := flow{addressOf(client.RemoteAddr()), addressOf(client.LocalAddr())}
		if c := all.claim(f, client); c != nil {
			<-c.done
		} else {
			p.tunnel(client, p.endpointAt(f.target))
		}
	})
	return nil
}

func (all *handshakes) allTaps() []<-chan struct{} {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.taps
}

func addressOf(a net.Addr) netip.AddrPort {
	at := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

func (p *Proxy) endpointAt(target netip.AddrPort) policy.Endpoint {
	if target.Addr().IsLoopback() {
		return localPort(target.Port())
	}
	return policy.Endpoint{Host: p.names.host(target.Addr()), Port: target.Port(), Protocol: contract.TCP}
}

// see takes each segment that the tap shows.
func (p *Proxy) see(s ippacket.Segment, raw syscall.RawConn) {
	all := &p.handshakes
	all.mu.Lock()
	fromInside := s.From.Addr().IsLoopback() && !all.held[s.From]
	leadsOut := all.held[s.To] || !s.To.Addr().IsLoopback() && !isSandbox(s.To.Addr())
	all.mu.Unlock()
	switch {
	case s.Accepts() && fromInside:
		p.tries.served(s.From.Port())
	case s.Refuses() && fromInside:
		p.noteTry(s.From.Port())
	case s.Opens() && leadsOut:
		p.begin(&knock{Segment: s, raw: raw})
	}
}

func (p *Proxy) begin(k *knock) {
	e := p.endpointAt(k.To)
	if !p.handshakes.add(p, k, e) {
		return
	}
	if p.open.Add(1) > gate.MaxConnections { // refused here, so a flood waits for the log and does not pile up
		k.call.answer(e)
	} else {
		p.work.Go(func() { k.call.answer(e) })
	}
}

// add gives a knock its call, and reports whether that is a new one.
func (all *handshakes) add(p *Proxy, k *knock, e policy.Endpoint) (isNew bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	f := flow{k.From, k.To}
	if again := all.knocks[f]; again != nil && again.Sequence() == k.Sequence() {
		again.reply()
		return false
	}
	own := side{e, k.To.Addr().Is6()}
	twins := all.single[side{e, !own.ipv6}]
	isNew = len(twins) == 0
	if isNew {
		k.call = &call{proxy: p, side: own, client: make(chan *net.TCPConn, 1), done: make(chan struct{})}
		all.single[own] = append(all.single[own], k.call)
	} else {
		k.call = twins[0]
		all.close(k.call)
	}
	all.knocks[f], k.call.knocks = k, append(k.call.knocks, k)
	k.reply()
	return isNew
}

// claim hands a connection to the call that admitted it, if that has none yet.
func (all *handshakes) claim(f flow, client *net.TCPConn) *call {
	all.mu.Lock()
	defer all.mu.Unlock()
	k := all.knocks[f]
	if k == nil || k.call.state != admitting {
		return nil
	}
	k.call.state = arrived
	k.call.client <- client
	return k.call
}

// reply sends what the call has come to, if anything.
func (k *knock) reply() {
	switch k.call.state {
	case deciding:
	case refused:
		inject(k.raw, k.From.Addr(), k.Refusal())
	default:
		inject(k.raw, k.To.Addr(), k.Admission())
	}
}

func (c *call) settle(state callState) {
	all := &c.proxy.handshakes
	all.mu.Lock()
	defer all.mu.Unlock()
	c.state = state
	if state != refused {
		all.close(c)
	}
	for _, k := range c.knocks {
		k.reply()
	}
}

// answer carries the call to its end.
func (c *call) answer(e policy.Endpoint) {
	p := c.proxy
	defer time.AfterFunc(twinWithin, c.forget)
	defer close(c.done)
	if !p.unlisted(e) {
		(&stream{route: p.route(e), call: c}).carry()
	} else if began := time.Now(); p.awaitAnswer(e, func() bool { return time.Since(began) > holdFor }) != nil {
		c.settle(refused)
	} else {
		c.settle(passed) // nothing is dialled for a client that has given up
	}
	if !c.hasArrived() {
		p.open.Add(-1)
	}
}

func (c *call) refuse() { c.settle(refused) }

func (c *call) hasArrived() bool {
	c.proxy.handshakes.mu.Lock()
	defer c.proxy.handshakes.mu.Unlock()
	return c.state == arrived
}

// admit lets the handshake finish, and returns the client, or nil if it has gone.
func (c *call) admit() *net.TCPConn {
	p := c.proxy
	c.settle(admitting)
	waiting, giveUp := context.WithTimeout(p.ended, arriveWithin)
	defer giveUp()
	defer context.AfterFunc(p.draining, func() { time.AfterFunc(twinWithin, giveUp) })() // it may be in the listener's queue
	select {
	case client := <-c.client:
		p.open.Add(-1) // the listener counts it now
		return client
	case <-waiting.Done():
	}
	p.handshakes.mu.Lock()
	defer p.handshakes.mu.Unlock()
	if c.state == arrived {
		p.open.Add(-1)
		return <-c.client
	}
	c.state = passed
	return nil
}

func (c *call) forget() {
	all := &c.proxy.handshakes
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, k := range c.knocks {
		if f := (flow{k.From, k.To}); all.knocks[f] == k {
			delete(all.knocks, f)
		}
	}
	all.close(c)
}

// close lets no further knock join a call. It needs the lock.
func (all *handshakes) close(c *call) {
	all.single[c.side] = slices.DeleteFunc(all.single[c.side], func(other *call) bool { return other == c })
	if len(all.single[c.side]) == 0 {
		delete(all.single, c.side)
	}
}
