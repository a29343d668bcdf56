package run

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"fmt"

	"github.com/cordon-run/cordon/internal/contract"
)

// databaseRules lists where a shared store answers.
func (s *Site) databaseRules() (rules []contract.Rule) {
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

// refuseDatabase refuses a contract under which a sandbox could connect to the store.
func (s *Site) refuseDatabase(c *contract.Contract) error {
	for _, at := range s.databaseRules() {
		if rule, leads := c.Network.LeadsTo(at); leads {
			return &InputError{Msg: fmt.Sprintf("the contract lets a sandbox reach %s, where Cordon's database is", rule), Hint: "take it out"}
		}
	}
	for _, t := range c.Targets {
		if t.Reach == nil {
			continue
		} else if err := s.refuseDatabase(t.Reach); err != nil {
			return err
		}
	}
	return nil
}
