package run

import (
	"context"
	"errors"
	"os"

	"github.com/cordon-run/cordon/internal/contract"
	"github.com/cordon-run/cordon/internal/secret"
)

// secretOptions counts the state folder as writable, since it has the private homes.
func (s *Site) secretOptions(c *contract.Contract, place Place) secret.Options {
	return secret.Options{Env: os.Environ(), Home: userHome(), Writable: append([]string{place.Workspace, s.Home}, c.Files.Write...)}
}

// resolveSecrets always returns a Set, which conceals whatever was found.
func resolveSecrets(c *contract.Contract, o secret.Options) (*secret.Set, error) {
	var err error
	if len(secret.Listed(c)) > 0 {
		if err = undumpable(); err != nil {
			c = &contract.Contract{}
		}
	}
	set, openErr := secret.Open(context.Background(), c, o)
	var failed *secret.Error
	if errors.As(openErr, &failed) {
		return set, &StateError{Msg: set.Conceal(openErr.Error()), Hint: failed.Hint}
	}
	return set, errors.Join(err, openErr)
}

// concealError gives up an error's type only if its text has a value in it.
func concealError(set *secret.Set, err error) error {
	if err == nil || set.Conceal(err.Error()) == err.Error() {
		return err
	}
	return errors.New(set.Conceal(err.Error()))
}
