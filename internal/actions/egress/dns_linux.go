package egress

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// ServeDNS answers lookups without asking anyone. A denied name gets an address
// too, so that the attempt to use it is recorded with its port.
func (p *Proxy) ServeDNS(datagrams *net.UDPConn, streams *net.TCPListener) {
	p.serveDatagrams(datagrams, func(query, _ []byte, from netip.AddrPort) {
		if answer := p.answer(query); answer != nil {
			_, _ = datagrams.WriteToUDPAddrPort(answer, from)
		}
	})
	p.serve(streams, func(conn *net.TCPConn) {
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
	})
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
	case question.Type == dnsmessage.TypeAAAA:
		return &dnsmessage.AAAAResource{AAAA: v6.As16()}, dnsmessage.RCodeSuccess
	}
	return nil, dnsmessage.RCodeSuccess
}
