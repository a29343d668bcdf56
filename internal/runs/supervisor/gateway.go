package supervisor

import (
	"cmp"
	"context"
	"errors"

	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/oauth"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// NewGateway makes the gateway that serves a contract's tools.
func NewGateway(s *statedir.Dir, c *contract.Contract, granted bool) (*toolcall.Gateway, error) {
	gates, err := s.Gates()
	if err != nil {
		return nil, err
	}
	return toolcall.New(toolcall.Options{Store: s.Store, Gates: gates, Service: ServiceName(c), Granted: granted, Notify: s.Notify}), nil
}

// ServiceName is how the store knows a contract across its changes.
func ServiceName(c *contract.Contract) string { return cmp.Or(statedir.MainFile(c), "default") }

// AsInput turns a fault in a contract's tool rules into advice for the user.
func AsInput(err error) error {
	if faulty, ok := errors.AsType[*toolcall.RulesError](err); ok {
		return &statedir.InputError{Msg: faulty.Error(), Hint: "see the target's schemas with: cordon tools --json"}
	}
	return err
}

// Connector makes the clients of a contract's targets. A command is started in a sandbox of its own.
func Connector(s *statedir.Dir, c *contract.Contract, secrets *secret.Set) toolcall.Connector {
	return func(t *contract.Target, owner toolcall.Owner) (target.Target, error) {
		o := target.Options{Secrets: secrets, Network: &c.Network, Tenant: owner.Tenant}
		if t.OAuth != nil {
			o.SignIn = oauth.New(s.Home, statedir.MainFile(c), t, target.Discovered(t, o), secrets.HoldTokens)
		}
		if t.Command != nil {
			if err := reach.CheckServer(s, c, t); err != nil {
				return nil, err
			}
			o.Start = func(context.Context) (target.Process, error) { return startServer(s, c, t, owner) }
		}
		return target.New(t, o), nil
	}
}
