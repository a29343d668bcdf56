//go:build !linux

package supervisor

import (
	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/gateway"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/target"
)

func startServer(s *statedir.Dir, c *contract.Contract, t *contract.Target, _ gateway.Owner) (target.Process, error) {
	return nil, reach.CheckServer(s, c, t)
}
