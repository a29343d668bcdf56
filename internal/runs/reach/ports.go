package reach

import (
	"fmt"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

func RefuseOperatorPorts(c *contract.Contract, serves func(port uint16) bool) error {
	reaches := []*contract.Contract{c}
	for _, t := range c.Targets {
		if t.Reach != nil {
			reaches = append(reaches, t.Reach)
		}
	}
	for _, reach := range reaches {
		for _, rule := range reach.Network.Endpoints() {
			if rule.Protocol == contract.TCP && isLoopback(&reach.Network, rule.Host) && serves(rule.Port) {
				return &statedir.InputError{
					Msg:  fmt.Sprintf("the contract lets a sandbox reach %s, where cordon serve takes operators' requests", rule),
					Hint: "take it out; inside a sandbox, the tools are at $CORDON_URL",
				}
			}
		}
	}
	return nil
}
