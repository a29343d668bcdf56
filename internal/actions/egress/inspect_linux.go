package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// inspected is the key that marks such a connection in the log.
const inspected = "inspected"

// inspects reports whether a rule or a secret needs the requests to e to be read.
func (p *Proxy) inspects(e policy.Endpoint) bool {
	return policy.Inspected(p.network.Load(), e) || p.secrets.Bound(e) || p.countsAll(e)
}

// An inspector is the HTTP server and client between which requests pass the gate.
type inspector struct {
	arrivals  chan net.Conn
	ended     <-chan struct{}
	transport *http.Transport
	plainH2   *http.Transport // for a client that speaks HTTP/2 without TLS
}

// routeKey finds, in a request's context, the *route that its connection was allowed.
type routeKey struct{}

// visitKey finds the *visit.
type visitKey struct{}

func (p *Proxy) newInspector() *inspector {
	in := &inspector{arrivals: make(chan net.Conn), ended: p.ended.Done(), transport: p.newTransport(), plainH2: p.newTransport()}
	in.transport.Protocols.SetHTTP1(true)
	in.transport.Protocols.SetHTTP2(true)
	in.plainH2.Protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{
		Handler: http.HandlerFunc(serveRequest), Protocols: new(http.Protocols),
		MaxHeaderBytes: maxHead, DisableGeneralOptionsHandler: true, ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if secure, ok := conn.(*tls.Conn); ok {
				conn = secure.NetConn()
			}
			return context.WithValue(ctx, visitKey{}, conn)
		},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() {
		_ = server.Serve(in)
		in.transport.CloseIdleConnections()
		in.plainH2.CloseIdleConnections()
	}()
	return in
}

// newTransport has no time limit on answers: a model may think for minutes.
func (p *Proxy) newTransport() *http.Transport {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return ctx.Value(routeKey{}).(*route).dialPooled(ctx)
	}
	return &http.Transport{
		Protocols: new(http.Protocols), DialContext: dial,
		TLSClientConfig:     &tls.Config{RootCAs: p.roots(), ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		TLSHandshakeTimeout: dialTimeout, ExpectContinueTimeout: time.Second,
		DisableCompression: true, MaxResponseHeaderBytes: maxHead,
		MaxIdleConns: 256, MaxIdleConnsPerHost: 256, IdleConnTimeout: 30 * time.Second,
	}
}

// singleUse is a transport for one request. On a connection that it has used
// before, net/http may send a request a second time.
func (p *Proxy) singleUse(plainH2 bool) *http.Transport {
	t := p.newTransport()
	t.DisableKeepAlives = true
	t.Protocols.SetHTTP1(!plainH2)
	t.Protocols.SetHTTP2(!plainH2)
	t.Protocols.SetUnencryptedHTTP2(plainH2)
	return t
}

func (in *inspector) Accept() (net.Conn, error) {
	select {
	case conn := <-in.arrivals:
		return conn, nil
	case <-in.ended:
		return nil, net.ErrClosed
	}
}

func (in *inspector) Close() error   { return nil }
func (in *inspector) Addr() net.Addr { return &net.TCPAddr{} }

// A visit is an inspected connection from the workload.
type visit struct {
	net.Conn
	stream *stream
	unread []byte // its opening

	closing  sync.Once
	closed   chan struct{}
	requests sync.RWMutex // each holds it for reading, and the end of the visit for good
}

func (v *visit) Read(b []byte) (int, error) {
	if len(v.unread) == 0 {
		return v.Conn.Read(b)
	}
	n := copy(b, v.unread)
	v.unread = v.unread[n:]
	return n, nil
}

func (v *visit) CloseWrite() error { return v.stream.client.CloseWrite() }

func (v *visit) Close() error {
	v.closing.Do(func() { close(v.closed) })
	return v.Conn.Close()
}

// inspect serves a connection's requests. Allowing the connection sends nothing.
func (s *stream) inspect() {
	defer s.dropSpare()
	v := &visit{stream: s, closed: make(chan struct{})}
	var conn net.Conn
	s.detail[inspected], s.address = true, s.endpoint.String()
	_, err := s.ask(func(ctx context.Context, permit gate.Permit) (err error) {
		if err := permit.Check(gate.TypeConnect); err != nil {
			return err
		}
		if s.client == nil {
			err = s.probe(ctx, permit)
		}
		if err != nil || !s.accept() || !s.checkOpening() {
			return err
		}
		v.Conn, v.unread = s.client, s.opening.data
		conn, err = v.greet(ctx)
		return err
	})
	if err != nil || conn == nil {
		s.refuse()
		return
	}
	select {
	case s.proxy.inspector().arrivals <- conn:
		<-v.closed
	case <-s.proxy.ended.Done():
	}
	v.requests.Lock()
}

// greet answers a TLS hello in the server's name.
func (v *visit) greet(ctx context.Context) (net.Conn, error) {
	s := v.stream
	if !s.opening.isTLS {
		return v, nil
	}
	if s.proxy.authority == nil {
		return nil, errors.New("this run has no certificate authority")
	}
	leaf, err := s.proxy.authority.leaf(s.endpoint.Host)
	if err != nil {
		return nil, err
	}
	secure := tls.Server(v, &tls.Config{
		Certificates: []tls.Certificate{*leaf}, NextProtos: []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	})
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, fmt.Errorf("the client did not complete TLS with Cordon; if it has its own roots, give it $SSL_CERT_FILE: %w", err)
	}
	return secure, nil
}
