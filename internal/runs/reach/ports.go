package reach

import (
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/store"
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

// The ports of cordon serve and cordon console, unless they are given others.
const (
	ServePort   = 7468
	ConsolePort = 7469
)

// CheckPublishable refuses a port at which a console answers, even while none runs. A page from
// there has the console's origin, and its open tab or service worker could use the next session.
func CheckPublishable(s *statedir.Dir, port uint16) error {
	last, _, err := store.Consoles.Read(s.Store, store.LastConsole)
	if err != nil {
		return err
	}
	if port == ServePort || port == ConsolePort || strings.HasSuffix(last, fmt.Sprintf(":%d", port)) {
		return &statedir.StateError{
			Msg:  fmt.Sprintf("network.publish: port %d is the console's, and a browser would take the run's page for the console", port),
			Hint: "publish another port",
		}
	}
	return nil
}
