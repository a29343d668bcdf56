package reach

import (
	"fmt"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// RefuseOperatorPorts refuses a contract under which a sandbox could connect to a port of this host that serves operators.
func RefuseOperatorPorts(c *contract.Contract, serves func(port uint16) bool) error {
	reaches := []*contract.Contract{c}
	for _, t := range c.Targets {
		if t.Reach != nil {
			reaches = append(reaches, t.Reach)
		}
	}
	for _, reach := range reaches {
		for _, rule := range reach.Network.Endpoints() {
			if rule.Protocol == contract.TCP && IsLoopback(&reach.Network, rule.Host) && serves(rule.Port) {
				return &statedir.InputError{
					Msg:  fmt.Sprintf("the contract lets a sandbox reach %s, where cordon serve takes operators' requests", rule),
					Hint: "take it out; inside a sandbox, the tools are at $CORDON_URL",
				}
			}
		}
	}
	return nil
}

// IsLoopback reports whether a host, as a contract resolves it, is this machine.
func IsLoopback(n *contract.Network, h contract.Host) bool {
	addr, _ := h.Addr()
	return h.IsLocalhost() || addr.IsLoopback() || n.Resolve[h.Name()].IsLoopback()
}
