package reach

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"fmt"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// DatabaseRules lists where a shared store answers.
func DatabaseRules(s *statedir.Dir) (rules []contract.Rule) {
	for _, e := range s.Store.Address().Endpoints {
		rule, err := contract.ParseRule(net.JoinHostPort(strings.TrimSuffix(e.Host, "."), strconv.Itoa(int(e.Port))))
		if addr, notAddr := netip.ParseAddr(e.Host); notAddr == nil {
			rules = append(rules, contract.Rule{Host: contract.HostOf(addr), Port: e.Port, Protocol: contract.TCP})
		} else if err == nil {
			rules = append(rules, rule)
		} else { // a name that no contract can spell: its addresses can still be listed
			found, _ := net.DefaultResolver.LookupNetIP(context.Background(), "ip", e.Host)
			for _, addr := range found {
				rules = append(rules, contract.Rule{Host: contract.HostOf(addr), Port: e.Port, Protocol: contract.TCP})
			}
		}
	}
	return rules
}

// RefuseDatabase refuses a contract under which a sandbox could connect to the store.
func RefuseDatabase(s *statedir.Dir, c *contract.Contract) error {
	return refuseEndpoints(DatabaseRules(s), c)
}

func refuseEndpoints(database []contract.Rule, c *contract.Contract) error {
	for _, at := range database {
		if rule, leads := c.Network.LeadsTo(at); leads {
			return &statedir.InputError{Msg: fmt.Sprintf("the contract lets a sandbox reach %s, where Cordon's database is", rule), Hint: "take it out"}
		}
	}
	for _, t := range c.Targets {
		if t.Reach == nil {
			continue
		} else if err := refuseEndpoints(database, t.Reach); err != nil {
			return err
		}
	}
	return nil
}
