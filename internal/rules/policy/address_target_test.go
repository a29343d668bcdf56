package policy

import (
	"net/netip"
	"testing"
)

func TestNoTarget(t *testing.T) {
	for addr, want := range map[string]bool{
		"169.254.169.254": true, "::ffff:169.254.0.1": true, "64:ff9b::a9fe:a9fe": true, "2002:a9fe:a9fe::": true, "fe80::1%eth0": true,
		"fd00:ec2::254": true, "fd20:ce::254": true, "192.0.0.192": true, "0.0.0.0": true, "::": true, "224.0.0.1": true,
		"10.0.0.1": false, "127.0.0.1": false, "::1": false, "fd00::1": false, "192.0.2.1": false,
	} {
		if got := NoTarget(netip.MustParseAddr(addr)); got != want {
			t.Errorf("%s: %v, want %v", addr, got, want)
		}
	}
}
