// Package reach holds the rule that no contract can route around the gate.
//
// Whatever a contract says, a sandbox gets no way to a secret's source, the state folder, the host key, ssh-agent,
// the database, a port that serves operators, a target's program or data, or promote.to. LayoutFor applies
// these guards, and every sandbox's file system is made from what it returns.
//
// It judges paths and ports as they are when it is called, and assumes that only the user changes them on the
// host. A name is compared as the contract spells it: package egress checks the address that is dialled.
package reach

import (
	"os"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// SecretOptions counts the state folder as writable, since it has the private homes.
func SecretOptions(s *statedir.Dir, c *contract.Contract, place statedir.Place) secret.Options {
	return secret.Options{Env: os.Environ(), Home: statedir.UserHome(), Writable: append([]string{place.Workspace, s.Home}, c.Files.Write...)}
}
