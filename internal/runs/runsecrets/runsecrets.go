// Package runsecrets reads the secrets of a contract for a run or a gateway, and keeps their values out of errors.
//
// It makes the process undumpable before it reads one. It assumes that package reach has put their sources
// out of a sandbox's sight, and it recognises a value only in the spellings that package redact knows.
package runsecrets

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// Resolve always returns a Set, which conceals whatever was found.
func Resolve(c *contract.Contract, o secret.Options) (*secret.Set, error) {
	var err error
	if len(secret.Listed(c)) > 0 {
		if err = statedir.Undumpable(); err != nil {
			c = &contract.Contract{}
		}
	}
	set, openErr := secret.Open(context.Background(), c, o)
	var failed *secret.Error
	if errors.As(openErr, &failed) {
		return set, &statedir.StateError{Msg: set.Conceal(openErr.Error()), Hint: failed.Hint}
	}
	return set, errors.Join(err, openErr)
}

// CheckNoHeldValue refuses a contract that spells out the value of one of its own secrets.
func CheckNoHeldValue(c *contract.Contract, set *secret.Set) error {
	if set.Redactor() == nil {
		return nil
	}
	name, _ := set.Redactor().Find(strings.NewReader(c.Text()))
	if name == "" {
		return nil
	}
	where := "the contract"
	for _, source := range c.AllSources() {
		text, _ := contractfile.ReadText(source.Path) // only to name the line
		if i := slices.IndexFunc(strings.Split(text, "\n"), func(line string) bool { return set.Redactor().String(line) != line }); i >= 0 {
			where = fmt.Sprintf("the contract, at %s:%d", source.Path, i+1)
			break
		}
	}
	return &statedir.InputError{
		Msg:  set.Conceal("the value of the secret " + name + " is also written in " + where),
		Hint: "write ${" + name + "} in its place, or give the secret a value that is no ordinary word",
	}
}

// CheckBeforeTrust is CheckNoHeldValue for the sources that can be read without running anything.
func CheckBeforeTrust(c *contract.Contract) error {
	readable := &contract.Contract{Secrets: slices.DeleteFunc(slices.Clone(secret.Listed(c)), func(s contract.Secret) bool {
		return s.From.Kind == contract.FromCommand || s.From.Kind == contract.FromLogin
	})}
	set, _ := Resolve(readable, secret.Options{Env: os.Environ(), Home: statedir.UserHome()}) // a run reports a missing value
	return CheckNoHeldValue(c, set)
}

// ConcealError gives up an error's type only if its text has a value in it.
func ConcealError(set *secret.Set, err error) error {
	if err == nil || set.Conceal(err.Error()) == err.Error() {
		return err
	}
	return errors.New(set.Conceal(err.Error()))
}
