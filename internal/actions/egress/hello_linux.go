package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
)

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
