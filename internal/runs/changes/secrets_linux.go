package changes

import (
	"fmt"

	"errors"

	"os"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/stored"
)

// ResolveAgain gives the values that a stage's sources have now.
func ResolveAgain(sources []stage.SecretSource, o secret.Options) (*redact.Redactor, error) {
	var c contract.Contract
	for _, s := range sources {
		if s.Kind == "" {
			return nil, fmt.Errorf("the source of secret %s was not kept, as it spells out the value", s.Name)
		}
		o.Writable = append(o.Writable, s.Writable...)
		c.Secrets = append(c.Secrets, contract.Secret{Name: s.Name, From: contract.SecretSource{Kind: contract.SourceKind(s.Kind), Value: s.Value, Dir: s.Dir, Variable: s.Variable}})
	}
	set, err := runsecrets.Resolve(&c, o)
	return set.Redactor(), err
}

// captureLate captures a stage whose run was cut off before the search.
func captureLate(staged *stage.Stage) error {
	if err := staged.Capture(); !errors.Is(err, stage.ErrNotSearched) {
		return err
	} else if err := ArmLate(staged); err != nil {
		return err
	}
	return stored.Capture(staged)
}

// ArmLate gives a stage the values that its secrets have now.
func ArmLate(staged *stage.Stage) error {
	if len(staged.Rec.Secrets) == 0 {
		return nil
	}
	values, err := ResolveAgain(staged.Rec.Secrets, secret.Options{Env: os.Environ(), Home: statedir.UserHome(), Seed: staged.Rec.Seed})
	if err != nil {
		return &statedir.StateError{
			Msg:  "the changes have yet to be searched for secrets: " + err.Error(),
			Hint: "try again where the secret can be resolved, or search under the contract with: cordon run --continue RUN -- true",
		}
	}
	staged.SearchWith(values)
	return nil
}
