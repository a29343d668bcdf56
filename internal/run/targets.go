package run

import (
	"context"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/gateway"
	"github.com/cordon-run/cordon/internal/secret"
	"github.com/cordon-run/cordon/internal/target"
)

func (s *Site) connector(c *contract.Contract, secrets *secret.Set) gateway.Connector {
	return func(t *contract.Target) (target.Target, error) {
		o := target.Options{Secrets: secrets, Network: &c.Network}
		if t.Command != nil {
			if err := s.checkServer(c, t); err != nil {
				return nil, err
			}
			o.Start = func(context.Context) (target.Process, error) { return s.startServer(c, t) }
		}
		return target.New(t, o), nil
	}
}
