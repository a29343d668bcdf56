package run

import (
	"context"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/gateway"
	"github.com/cordon-run/cordon/internal/secret"
	"github.com/cordon-run/cordon/internal/target"
)

// connector makes the clients of a contract's targets. A command is started in a sandbox of its own.
func (s *Site) connector(c *contract.Contract, secrets *secret.Set) gateway.Connector {
	return func(t *contract.Target, owner gateway.Owner) (target.Target, error) {
		o := target.Options{Secrets: secrets, Network: &c.Network, Tenant: owner.Tenant}
		if t.Command != nil {
			if err := s.checkServer(c, t); err != nil {
				return nil, err
			}
			o.Start = func(context.Context) (target.Process, error) { return s.startServer(c, t, owner) }
		}
		return target.New(t, o), nil
	}
}
