package pgtest

import (
	"bytes"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// A Fault is what a Relay does to the network.
type Fault int32

// The faults. Those of a commit happen once.
const (
	None       Fault = iota
	Partition        // nothing passes, and nothing says so
	LoseCommit       // the next commit never arrives
	LoseAnswer       // the next commit arrives, and its answer does not
)

// A Relay stands between one client and a server.
type Relay struct {
	URL   string // the server's, by way of the relay
	fault atomic.Int32
	flow  sync.RWMutex // held through a partition
}

// Relay starts one for the length of a test.
func (s *Server) Relay(t testing.TB) *Relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := "127.0.0.1:" + strconv.Itoa(s.Port)
	r := &Relay{URL: strings.Replace(s.URL(), address, listener.Addr().String(), 1)}
	t.Cleanup(func() {
		r.Set(None)
		_ = listener.Close()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client, address)
		}
	}()
	return r
}

// Set puts a fault in place of the last.
func (r *Relay) Set(f Fault) {
	if Fault(r.fault.Swap(int32(f))) == Partition {
		r.flow.Unlock()
	}
	if f == Partition {
		r.flow.Lock()
	}
}

func (r *Relay) serve(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(client, server)
		_ = client.Close()
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		commits := bytes.HasSuffix(buffer[:n], []byte("COMMIT\x00"))
		if commits && r.fault.CompareAndSwap(int32(LoseCommit), int32(None)) {
			return
		} else if commits && r.fault.CompareAndSwap(int32(LoseAnswer), int32(None)) {
			_ = client.Close()
		}
		r.flow.RLock()
		_, err = server.Write(buffer[:n])
		r.flow.RUnlock()
		if err != nil {
			return
		}
	}
}
