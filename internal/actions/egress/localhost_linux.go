package egress

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

const (
	// startUp is how long a server inside has to begin listening before a try at its port is recorded.
	startUp = 2 * time.Second
	// maxTries keeps a scan of the sandbox's own ports from crowding out other refusals.
	maxTries = 32
)

// tries are the ports of the sandbox's loopback at which a connection found nothing.
// Outside, it would have reached the host's port of that number.
type tries struct {
	mu     sync.Mutex
	closed []uint16
	open   map[uint16]bool // a server inside has answered there
	tell   func(policy.Endpoint)
}

func localPort(port uint16) policy.Endpoint {
	localhost, _ := contract.ParseHost("localhost") // it is a host
	return policy.Endpoint{Host: localhost, Port: port, Protocol: contract.TCP}
}

func (t *tries) served(port uint16) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open[port] = true
}

func (t *tries) wasServed(port uint16) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open[port]
}

// OnMissedPort has f called in mid-run with a port of localhost that the workload tried, and that only the host serves. Call it before serving.
func (p *Proxy) OnMissedPort(f func(policy.Endpoint)) { p.tries.tell = f }

// noteTry records the first try at a port. Whether the host listens there plays no part, as the workload can read its refusals.
func (p *Proxy) noteTry(port uint16) {
	t := &p.tries
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[port] || len(t.closed) == maxTries || slices.Contains(t.closed, port) || slices.Contains(p.network.Load().Publish, port) {
		return
	}
	t.closed = append(t.closed, port)
	p.work.Go(func() {
		select {
		case <-time.After(startUp):
		case <-p.draining.Done():
			for _, drained := range p.handshakes.allTaps() { // a try by the other IP version may have succeeded
				<-drained
			}
		}
		e := localPort(port)
		if d := p.connection(e).Decide(); !d.Allowed() && !t.wasServed(port) {
			p.recordRefusal(e, nil, d)
			if t.tell != nil && d.Need != nil && p.draining.Err() == nil && hostListens(port) {
				t.tell(e)
			}
		}
	})
}

// Idle reports whether listing an endpoint would have changed nothing: it is a port of
// localhost that a server inside came to use, or on which the host has none either.
func (p *Proxy) Idle(e policy.Endpoint) bool {
	return e == localPort(e.Port) && (p.tries.wasServed(e.Port) || !hostListens(e.Port))
}

// hostListens asks the kernel, so that no server sees a connection.
func hostListens(port uint16) bool {
	const listening = "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); len(fields) > 3 && fields[3] == listening && strings.HasSuffix(fields[1], fmt.Sprintf(":%04X", port)) {
				return true
			}
		}
	}
	return false
}
