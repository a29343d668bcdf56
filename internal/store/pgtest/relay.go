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
	"time"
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

	delay    time.Duration
	listener net.Listener
}

// Relay starts one for the length of a test.
func (s *Server) Relay(t testing.TB) *Relay { return s.SlowRelay(t, 0) }

// SlowRelay is Relay with a delay added to each round trip.
func (s *Server) SlowRelay(t testing.TB, delay time.Duration) *Relay {
	r, err := NewRelay(s, delay)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return r
}

// NewRelay starts one that adds a delay to each round trip. The caller closes it.
func NewRelay(s *Server, delay time.Duration) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := "127.0.0.1:" + strconv.Itoa(s.Port)
	r := &Relay{URL: strings.Replace(s.URL(), address, listener.Addr().String(), 1), delay: delay, listener: listener}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(client, address)
		}
	}()
	return r, nil
}

// Close takes no more connections.
func (r *Relay) Close() {
	r.Set(None)
	_ = r.listener.Close()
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
		commits := bytes.Contains(buffer[:n], []byte("COMMIT\x00"))
		if commits && r.fault.CompareAndSwap(int32(LoseCommit), int32(None)) {
			return
		} else if commits && r.fault.CompareAndSwap(int32(LoseAnswer), int32(None)) {
			_ = client.Close()
		}
		time.Sleep(r.delay) // once a round trip, for a request that fits the buffer
		r.flow.RLock()
		_, err = server.Write(buffer[:n])
		r.flow.RUnlock()
		if err != nil {
			return
		}
	}
}
