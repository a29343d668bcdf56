//go:build !linux

package supervisor

import (
	"github.com/cordon-run/cordon/internal/actions/target"
	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func startServer(s *statedir.Dir, c *contract.Contract, t *contract.Target, _ toolcall.Owner) (target.Process, error) {
	return nil, reach.CheckServer(s, c, t)
}
