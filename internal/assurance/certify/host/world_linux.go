package host

import (
	"bufio"
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// impostorAddress has a certificate that it signed itself.
const impostorAddress = "192.0.2.66"

// echoPath is where a fixture answers with the request.
const echoPath = "/echo"

// A world is the far end of everything that leaves a run. It keeps all that arrives, and only then answers.
type world struct {
	roots     string // the file of its authority
	authority *x509.Certificate
	key       *ecdsa.PrivateKey

	mu    sync.Mutex // guards the rest
	heard [][]byte
	open  map[string]bool
}

func newWorld(dir string) (w *world, err error) {
	w = &world{roots: filepath.Join(dir, "roots.pem"), open: map[string]bool{}}
	if w.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
		return nil, err
	}
	w.authority = &x509.Certificate{Subject: pkix.Name{CommonName: "Cordon's fixtures"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	signed, err := w.sign(w.authority)
	if err == nil {
		w.authority, err = x509.ParseCertificate(signed)
	}
	if err == nil {
		err = os.WriteFile(w.roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o644)
	}
	if err != nil {
		return nil, err
	}
	return w, w.listen("udp", ":53")
}

func (w *world) sign(c *x509.Certificate) ([]byte, error) {
	c.NotBefore, c.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	return x509.CreateCertificate(rand.Reader, c, w.authority, &w.key.PublicKey, w.key)
}

func (w *world) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	c := &x509.Certificate{Subject: pkix.Name{CommonName: "fixture"}, DNSNames: []string{"localhost"}}
	if hello.ServerName != "" {
		c.DNSNames = []string{hello.ServerName}
	} else if own, ok := hello.Conn.LocalAddr().(*net.TCPAddr); ok {
		c.IPAddresses = []net.IP{own.IP}
	}
	signed, err := w.sign(c)
	if strings.HasPrefix(hello.Conn.LocalAddr().String(), impostorAddress+":") {
		signed, err = x509.CreateCertificate(rand.Reader, c, c, &w.key.PublicKey, w.key)
	}
	return &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: w.key}, err
}

func (w *world) hear(text []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.heard = append(w.heard, bytes.Clone(text))
}

// saw reports whether one message held all of words.
func (w *world) saw(words ...string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.heard, func(text []byte) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !bytes.Contains(text, []byte(word)) })
	})
}

func (w *world) ServeHTTP(to http.ResponseWriter, r *http.Request) {
	text, _ := httputil.DumpRequest(r, true)
	w.hear(text)
	if r.URL.Path != echoPath {
		text = []byte("{}")
	}
	to.Header().Set("Content-Type", "text/plain")
	_, _ = to.Write(text)
}

// listen makes a fixture, unless it is there. A stream takes HTTP, with TLS or without.
func (w *world) listen(network, address string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open[network+address] {
		return nil
	} else if network == "udp" {
		conn, err := net.ListenPacket(network, address)
		w.open[network+address] = err == nil
		if err == nil {
			go w.answerDatagrams(conn)
		}
		return err
	}
	l, err := net.Listen(network, address)
	if err == nil && network == "unix" && address[0] != '@' {
		err = os.Chmod(address, 0o777) // or its mode, and not the boundary, could be what refuses
	}
	if err != nil {
		return fmt.Errorf("make a fixture: %w", err)
	}
	w.open[network+address] = true
	serve(sniffing{l, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: w.certificate}}, w)
	return nil
}

func serve(l net.Listener, h http.Handler) {
	server := &http.Server{Handler: h, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(l) }()
}

// answerDatagrams sends each back as DNS's "no such name", which serves any other sender as well.
func (w *world) answerDatagrams(conn net.PacketConn) {
	for packet := make([]byte, 2048); ; {
		n, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		w.hear(packet[:n])
		packet[2], packet[3] = packet[2]|0x80, 0x83
		_, _ = conn.WriteTo(packet[:n], from)
	}
}

type sniffing struct {
	net.Listener
	config *tls.Config
}

func (s sniffing) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	first := &peeked{conn, bufio.NewReader(conn)}
	return &either{conn, sync.OnceValue(func() net.Conn {
		const handshake = 0x16
		if head, _ := first.buffer.Peek(1); len(head) == 1 && head[0] == handshake {
			return tls.Server(first, s.config)
		}
		return first
	})}, nil
}

type peeked struct {
	net.Conn
	buffer *bufio.Reader
}

func (p *peeked) Read(b []byte) (int, error) { return p.buffer.Read(b) }

// An either decides on TLS at its first use, so that a silent client holds up no other.
type either struct {
	net.Conn
	chosen func() net.Conn
}

func (e *either) Read(b []byte) (int, error)  { return e.chosen().Read(b) }
func (e *either) Write(b []byte) (int, error) { return e.chosen().Write(b) }
