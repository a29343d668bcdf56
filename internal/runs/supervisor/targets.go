package supervisor

import (
	"context"

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// Connector makes the clients of a contract's targets. A command is started in a sandbox of its own.
func Connector(s *statedir.Dir, c *contract.Contract, secrets *secret.Set) toolcall.Connector {
	return func(t *contract.Target, owner toolcall.Owner) (target.Target, error) {
		o := target.Options{Secrets: secrets, Network: &c.Network, Tenant: owner.Tenant}
		if t.Command != nil {
			if err := reach.CheckServer(s, c, t); err != nil {
				return nil, err
			}
			o.Start = func(context.Context) (target.Process, error) { return startServer(s, c, t, owner) }
		}
		return target.New(t, o), nil
	}
}
