// Package peer carries a request from one gateway to another.
//
// Both ends prove over TLS that they have the same key, and nobody else is heard. A request keeps its own
// credentials, which the receiving gateway checks again, so the link gives no authority. It never sends a request twice.
package peer

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"sync"
	"time"
)

const (
	hopsHeader = "Cordon-Hops"
	maxHops    = 4
	dialWithin = 2 * time.Second
)

// ErrNotSent is in the error of a request of which the other gateway has seen nothing.
var ErrNotSent = errors.New("the gateway that has the sandbox cannot be reached")

// A Link is one gateway's end. It is safe for concurrent use.
type Link struct {
	config    *tls.Config
	transport *http.Transport
}

// NewLink takes the 32 bytes that all gateways share.
func NewLink(seed []byte) (*Link, error) {
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		InsecureSkipVerify: true, // there is no name or chain to check, only the key
		VerifyConnection: func(s tls.ConnectionState) error {
			if len(s.PeerCertificates) == 0 || !key.Public().(ed25519.PublicKey).Equal(s.PeerCertificates[0].PublicKey) {
				return errors.New("the other gateway has another host key")
			}
			return nil
		},
	}
	dialer := &tls.Dialer{Config: config, NetDialer: &net.Dialer{Timeout: dialWithin}}
	return &Link{config, &http.Transport{
		MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second, DisableCompression: true,
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
			}
			return conn, nil
		},
	}}, nil
}

// Listen lets only other gateways connect to l.
func (k *Link) Listen(l net.Listener) net.Listener { return tls.NewListener(l, k.config) }

// Close ends the connections that are idle.
func (k *Link) Close() { k.transport.CloseIdleConnections() }

// TakeHops removes from a request the count of gateways that it has passed, and returns that. A client that forges one only hinders itself.
func TakeHops(r *http.Request) int {
	hops, _ := strconv.ParseUint(r.Header.Get(hopsHeader), 10, 8)
	r.Header.Del(hopsHeader)
	return int(hops)
}

// Forward has the gateway at an address answer r, which has passed so many. With an error, nothing was written to w.
func (k *Link) Forward(w http.ResponseWriter, r *http.Request, address string, hops int) (err error) {
	if hops >= maxHops {
		return fmt.Errorf("%w: the request was passed on %d times", ErrNotSent, hops)
	}
	proxy := httputil.ReverseProxy{
		Transport: k.transport, FlushInterval: -1, BufferPool: Buffers, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "https", address, p.In.URL.RawQuery
			p.Out.Header.Set(hopsHeader, strconv.Itoa(hops+1))
			for _, name := range [...]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, ok := p.In.Header[name]; ok {
					p.Out.Header[name] = values
				}
			}
		},
	}
	r = r.WithContext(r.Context())
	r.Body = io.NopCloser(r.Body) // it may be wanted for another try
	proxy.ServeHTTP(w, r)
	if err != nil && !errors.Is(err, ErrNotSent) {
		return fmt.Errorf("the gateway that has the sandbox did not answer, so the call may have run: %w", err)
	}
	return err
}

// Buffers lends a proxy the buffers through which it copies.
var Buffers = new(bufferPool)

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put(&buffer) }
