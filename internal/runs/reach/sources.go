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
