package supervisor

import (
	"fmt"
	"net"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
)

// Tools is where a workload's tool calls arrive, and in whose name they are made.
type Tools struct {
	Listener net.Listener // inside the sandbox, at $CORDON_URL
	Session  *toolcall.Session
}

// Tools returns what the caller of Prepare must serve, or nil if the contract has no tools.
func (x *Run) Tools() *Tools { return x.tools }

func (x *Run) openTools() (err error) {
	c := x.Contract
	if len(c.Tools)+len(c.Content)+len(c.SandboxTools) == 0 || !x.WithTools {
		return nil
	}
	if x.gateway, err = NewGateway(x.state, c, false); err != nil {
		return err
	}
	session := x.gateway.Host(x.row, x.gate)
	if err := x.gateway.Load(c, x.row.ContractText, Connector(x.state, c, x.secrets), true); err != nil {
		return AsInput(err)
	}
	x.gateway.Start()
	listener, err := x.proxy.ListenInside(0, x.box.Socket)
	if err != nil {
		return fmt.Errorf("serve the tools: %w", err)
	}
	x.layout.Set("CORDON_URL", "http://"+listener.Addr().String())
	x.tools = &Tools{listener, session}
	return nil
}
