package egress

import (
	"encoding/binary"
	"net/netip"
	"sync"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Each name gets a number, and the number is its address in both families:
// within 198.18.0.0/15, which is set aside for tests, and fdc0:4d04::/96.
const (
	base4       = 198<<24 | 18<<16
	firstNumber = 2 // 1 is the sandbox itself
	maxNames    = 1<<17 - firstNumber - 1
)

var base6 = [16]byte{0xfd, 0xc0, 0x4d, 0x04}

// names gives each name an address that tells the proxy the name later.
type names struct {
	mu      sync.Mutex
	numbers map[contract.Host]uint32
	hosts   []contract.Host
}

// assign returns the addresses of a name, which are invalid if none are left.
func (n *names) assign(host contract.Host) (v4, v6 netip.Addr, isNew bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	number, known := n.numbers[host]
	if !known {
		if len(n.hosts) == maxNames {
			return v4, v6, false
		}
		if n.numbers == nil {
			n.numbers = map[contract.Host]uint32{}
		}
		number = uint32(firstNumber + len(n.hosts))
		n.numbers[host], n.hosts = number, append(n.hosts, host)
	}
	four, sixteen := [4]byte{}, base6
	binary.BigEndian.PutUint32(four[:], base4+number)
	binary.BigEndian.PutUint32(sixteen[12:], number)
	return netip.AddrFrom4(four), netip.AddrFrom16(sixteen), !known
}

// host returns the name that was given addr, or else addr itself.
func (n *names) host(addr netip.Addr) contract.Host {
	var number uint32
	switch bytes := addr.Unmap().AsSlice(); {
	case len(bytes) == 4:
		number = binary.BigEndian.Uint32(bytes) - base4
	case [12]byte(bytes) == [12]byte(base6[:]):
		number = binary.BigEndian.Uint32(bytes[12:])
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if index := number - firstNumber; index < uint32(len(n.hosts)) {
		return n.hosts[index]
	}
	return contract.HostOf(addr)
}
