package egress

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// ServeDNS answers lookups without asking anyone. A denied name gets an address
// too, so that the attempt to use it is recorded with its port.
func (p *Proxy) ServeDNS(datagrams *net.UDPConn, streams *net.TCPListener) {
	p.serveDatagrams(datagrams, maxDatagram, func(query, _ []byte, from netip.AddrPort) {
		if answer := p.answer(query); answer != nil {
			_, _ = datagrams.WriteToUDPAddrPort(answer, from)
		}
	})
	p.serve(streams, p.answerStream)
}

func (p *Proxy) answerStream(conn *net.TCPConn) {
	for size := uint16(0); p.open.Load() <= gate.MaxConnections && binary.Read(conn, binary.BigEndian, &size) == nil; {
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		answer := p.answer(query)
		if answer == nil {
			return
		}
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
	}
}

// answer returns nil for what is not a query.
func (p *Proxy) answer(query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, Response: true, OpCode: header.OpCode, Authoritative: true,
		RecursionDesired: header.RecursionDesired, RecursionAvailable: true, RCode: dnsmessage.RCodeFormatError,
	}}
	if question, err := parser.Question(); err == nil {
		reply.Questions = []dnsmessage.Question{question}
		var body dnsmessage.ResourceBody
		body, reply.RCode = p.lookUp(question)
		if body != nil {
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 300}
			reply.Answers = []dnsmessage.Resource{{Header: header, Body: body}}
		}
	}
	packed, _ := reply.Pack()
	return packed
}

func (p *Proxy) lookUp(question dnsmessage.Question) (dnsmessage.ResourceBody, dnsmessage.RCode) {
	host, err := contract.ParseHost(question.Name.String())
	if err != nil || host.Name() == "" || strings.HasSuffix(host.Name(), ".arpa") {
		return nil, dnsmessage.RCodeNameError
	}
	v4, v6 := netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()
	if !host.IsLocalhost() && !strings.HasSuffix(host.Name(), ".localhost") {
		var isNew bool
		v4, v6, isNew = p.names.assign(host)
		if isNew && !policy.Covers(p.network.Load(), host) {
			p.gate.NoteLookup(host.Name())
		}
	}
	switch {
	case !v4.IsValid():
		return nil, dnsmessage.RCodeServerFailure
	case question.Type == dnsmessage.TypeA:
		return &dnsmessage.AResource{A: v4.As4()}, dnsmessage.RCodeSuccess
	case question.Type == dnsmessage.TypeAAAA && (p.exchange == nil || v6.IsLoopback()): // an exchange would ask the gate for each version
		return &dnsmessage.AAAAResource{AAAA: v6.As16()}, dnsmessage.RCodeSuccess
	}
	return nil, dnsmessage.RCodeSuccess
}

// Each name gets a number, and the number is its address in both families:
// within 198.18.0.0/15, which is set aside for tests, and fdc0:4d04::/96.
const (
	base4       = 198<<24 | 18<<16
	firstNumber = 2 // 1 is the sandbox itself
	maxNames    = 1<<17 - firstNumber - 1
)

var base6 = [16]byte{0xfd, 0xc0, 0x4d, 0x04}

// isSandbox reports whether an address is the sandbox's own.
func isSandbox(addr netip.Addr) bool {
	return addr == netip.AddrFrom4([4]byte{198, 18, 0, 1}) || addr == netip.AddrFrom16(base6).Next()
}

// names gives each name an address that tells the proxy the name later.
type names struct {
	mu      sync.Mutex
	numbers map[contract.Host]uint32
	hosts   []contract.Host
}

// assign returns the addresses of a name, which are invalid if none are left.
func (n *names) assign(host contract.Host) (v4, v6 netip.Addr, isNew bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	number, known := n.numbers[host]
	if !known {
		if len(n.hosts) == maxNames {
			return v4, v6, false
		}
		if n.numbers == nil {
			n.numbers = map[contract.Host]uint32{}
		}
		number = uint32(firstNumber + len(n.hosts))
		n.numbers[host], n.hosts = number, append(n.hosts, host)
	}
	four, sixteen := [4]byte{}, base6
	binary.BigEndian.PutUint32(four[:], base4+number)
	binary.BigEndian.PutUint32(sixteen[12:], number)
	return netip.AddrFrom4(four), netip.AddrFrom16(sixteen), !known
}

// host returns the name that was given addr, or else addr itself.
func (n *names) host(addr netip.Addr) contract.Host {
	var number uint32
	switch bytes := addr.Unmap().AsSlice(); {
	case len(bytes) == 4:
		number = binary.BigEndian.Uint32(bytes) - base4
	case [12]byte(bytes) == [12]byte(base6[:]):
		number = binary.BigEndian.Uint32(bytes[12:])
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if index := number - firstNumber; index < uint32(len(n.hosts)) {
		return n.hosts[index]
	}
	return contract.HostOf(addr)
}
