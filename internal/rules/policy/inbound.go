package policy

import (
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Inbound decides whether the host may connect to a port of the sandbox.
func Inbound(n *contract.Network, port uint16) Decision {
	if slices.Contains(n.Publish, port) {
		return Allowing(fmt.Sprintf("network.publish: %d", port))
	}
	return Denying(NetworkDenied, fmt.Sprintf("port %d is not published", port), fmt.Sprintf("add %d under network.publish", port))
}
