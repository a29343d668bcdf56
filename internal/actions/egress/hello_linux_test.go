package egress

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"
)

func clientHello(t testing.TB, name string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	buffer := make([]byte, 16<<10)
	n, err := server.Read(buffer)
	if err != nil {
		t.Fatal(err)
	}
	return buffer[:n]
}

func TestOpening(t *testing.T) {
	hello := clientHello(t, "api.test")
	var records []byte
	for part := range slices.Chunk(hello[5:], 7) {
		records = slices.Concat(records, hello[:3], []byte{0, byte(len(part))}, part)
	}
	for _, c := range []struct {
		what      string
		data      []byte
		name      string
		malformed bool
	}{
		{"a hello", hello, "api.test", false},
		{"many records", records, "api.test", false},
		{"after a warning", slices.Concat([]byte{21, 3, 1, 0, 2, 1, 90}, hello), "api.test", false},
		{"no name", clientHello(t, "192.0.2.10"), "", false},
		{"cut short", hello[:len(hello)-1], "", true},
		{"one byte", hello[:1], "", true},
		{"data before the hello", slices.Concat([]byte{23, 3, 3, 0, 1, 0}, hello), "", true},
		{"not TLS", []byte("GET / HTTP/1.1\r\n"), "", false},
	} {
		for _, first := range []int{1, 2, 5, len(c.data)} {
			first = min(first, len(c.data))
			o := readOpening(bytes.Clone(c.data[:first]), iotest.OneByteReader(bytes.NewReader(c.data[first:])))
			if o.serverName != c.name || o.malformed != c.malformed {
				t.Errorf("%s, %d bytes first: name %q, malformed %v", c.what, first, o.serverName, o.malformed)
			}
		}
	}
}

func FuzzOpeningLosesNothing(f *testing.F) {
	f.Add(append(clientHello(f, "api.test"), "more"...), uint16(1))
	f.Add([]byte("SSH-2.0-x\r\n"), uint16(4))
	f.Fuzz(func(t *testing.T, data []byte, split uint16) {
		first := min(int(split)+1, len(data))
		rest := bytes.NewReader(data[first:])
		o := readOpening(bytes.Clone(data[:first]), rest)
		unread, _ := io.ReadAll(rest)
		if got := slices.Concat(o.data, unread); !bytes.Equal(got, data) {
			t.Fatalf("%q would be relayed as %q", data, got)
		}
		if whole := readOpening(data, rest); whole.serverName != o.serverName && len(data) <= maxHello {
			t.Fatalf("the name is %q in one piece and %q in two", whole.serverName, o.serverName)
		}
	})
}
