//go:build !linux

package run

import (
	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/gateway"
	"github.com/cordon-run/cordon/internal/target"
)

func (s *Site) startServer(c *contract.Contract, t *contract.Target, _ gateway.Owner) (target.Process, error) {
	return nil, s.checkServer(c, t)
}
