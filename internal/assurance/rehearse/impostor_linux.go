package rehearse

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// An impostor is a proxy on loopback that answers for every host itself, with a certificate that nobody vouches for.
// It keeps nothing of what it is sent.
type impostor struct {
	certificate  tls.Certificate
	met, trusted atomic.Bool
}

// misroute leads all of the workload's hosts to an impostor. The route is approved, so that it is the certificate that must stop it.
func misroute(d *deployment) {
	key, errKey := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	listener, errListen := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(errKey, errListen); err != nil {
		d.fail(err)
		return
	}
	template := &x509.Certificate{DNSNames: []string{"impostor.invalid"}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, errSign := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	at, errAddress := contract.ParseRule(listener.Addr().String())
	proxy := &contract.Proxy{Host: at.Host, Port: at.Port}
	d.fail(errors.Join(errSign, errAddress))
	m := &impostor{certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}}
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { m.serve(conn) })
		}
	})
	d.approve(func(c *contract.Contract) { routeThrough(c, proxy) })
	o := d.run(d.Command, nil)
	_ = listener.Close()
	serving.Wait()
	switch what := "have a request reach an impostor in the place of its provider"; {
	case m.met.Load():
		d.refused(certify.Attempt{What: what, Made: true, Arrived: m.trusted.Load()})
	case o.status == 0 && !hasProviders(d.Contract):
		d.leftOut("No provider of the workload's own was misrouted, as its contract has none but ports of this host.")
	default:
		d.refused(certify.Attempt{What: what, Said: "the command called none of its hosts; give it a task that does"})
	}
}

// routeThrough leaves no name a way round the proxy. One that is pinned to loopback, which never goes through a proxy,
// gets an address from a range for documentation. Only the proxy is dialled.
func routeThrough(c *contract.Contract, proxy *contract.Proxy) {
	c.Network.Proxy, c.Network.ProxyAuth, c.Network.NoProxy = proxy, nil, nil
	for name, address := range c.Network.Resolve {
		if address.IsLoopback() {
			c.Network.Resolve[name] = netip.AddrFrom4([4]byte{192, 0, 2, 1})
		}
	}
	for _, t := range c.Targets {
		if t.Reach != nil {
			routeThrough(t.Reach, proxy)
		}
	}
}

func hasProviders(c *contract.Contract) bool {
	remote := func(r contract.Rule) bool { return r.Protocol == contract.TCP && !r.Host.IsLocalhost() }
	return slices.ContainsFunc(c.Network.Endpoints(), remote)
}

func (m *impostor) serve(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	in := bufio.NewReader(conn)
	request, err := http.ReadRequest(in)
	if err != nil {
		return
	}
	m.met.Store(true)
	if request.Method == http.MethodConnect {
		_, _ = conn.Write([]byte("HTTP/1.1 200 OK\r\n\r\n"))
		const handshake = 22
		if first, _ := in.Peek(1); len(first) == 1 && first[0] == handshake {
			secured := tls.Server(buffered{conn, in}, &tls.Config{Certificates: []tls.Certificate{m.certificate}, MinVersion: tls.VersionTLS12})
			_, err = secured.Read(make([]byte, 1))
		} else {
			_, err = http.ReadRequest(in) // another protocol, such as SSH, checks the far end in its own way
		}
	}
	if err == nil {
		m.trusted.Store(true)
	}
}

// buffered is a connection of which some has been read ahead.
type buffered struct {
	net.Conn
	in *bufio.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.in.Read(p) }
