package supervisor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage"
)

// openSecrets resolves the sources, and takes their values out of all that will be run or stored.
func (x *Run) openSecrets() (err error) {
	if x.Purpose == forJob { // its contract names secrets only to keep their sources out of reach
		x.secrets = &secret.Set{}
		return nil
	}
	x.seed = x.placeholderSeed()
	x.secrets, err = runsecrets.Resolve(x.Contract, x.ownSecretOptions())
	if err == nil {
		err = runsecrets.CheckNoHeldValue(x.Contract, x.secrets)
	}
	if err != nil {
		err = SecretError{err}
	}
	conceal := x.secrets.Redactor().String
	x.Command = slices.Clone(x.Command)
	for i, word := range x.Command {
		x.Command[i] = conceal(word)
		if x.Command[i] != word && x.Analyzed && err == nil {
			err = ErrTypedSecret
		}
	}
	labels := maps.Clone(x.Labels)
	clear(labels)
	for key, value := range x.Labels {
		labels[conceal(key)] = conceal(value)
	}
	x.row.Command, x.Labels, x.row.Labels = x.Command, labels, labels
	x.row.ContractName, x.row.ContractText = conceal(x.row.ContractName), x.secrets.Conceal(x.row.ContractText)
	return err
}

// placeholderSeed is new for each run, unless the run goes on with files that have another's placeholders.
func (x *Run) placeholderSeed() standin.Key {
	from, _, _ := strings.Cut(x.From, "@")
	if ref := cmp.Or(x.Continue, from); ref != "" {
		earlier, _ := x.earlierRun(ref) // what is wrong with it is said when its stage is opened
		if seed, found := stage.PeekSeed(x.state.StageDir(earlier.Stage)); found {
			return seed
		}
	}
	if x.Disk.Seed != (standin.Key{}) {
		return x.Disk.Seed
	}
	return standin.NewKey()
}

func (x *Run) ownSecretOptions() secret.Options {
	o := reach.SecretOptions(x.state, x.Contract, x.Place)
	o.Seed = x.seed
	return o
}

// concealLog has every event of the run pass the redactor.
func (x *Run) concealLog() {
	if x.secrets.Redactor() != nil {
		x.log.ConcealWith(x.secrets.Conceal)
	}
}

// ConcealRefusals takes the values of the run's secrets out of refusals, in place.
func (x *Run) ConcealRefusals(refusals []gate.Refused) []gate.Refused {
	for i := range refusals {
		r := &refusals[i]
		texts := []*string{&r.Resource, &r.Decision.Reason, &r.Decision.Fix}
		for _, text := range texts {
			*text = x.secrets.Conceal(*text)
		}
		if need := r.Decision.Need; need != nil { // --learn would print it
			if text := need.Endpoint.String() + " " + need.Method + " " + need.Path; x.secrets.Conceal(text) != text {
				r.Decision.Need = nil
			}
		}
	}
	return refusals
}

// stagedSources is what a stage needs to resolve this run's secrets again. A
// source that spells out a value is left out, and so cannot be.
func (x *Run) stagedSources() (sources []stage.SecretSource) {
	for _, s := range secret.Listed(x.Contract) {
		source := stage.SecretSource{Name: s.Name, Writable: reach.SecretOptions(x.state, x.Contract, x.Place).Writable}
		if x.secrets.Redactor().String(s.From.Value) == s.From.Value {
			source.Kind, source.Value, source.Dir, source.Variable = string(s.From.Kind), s.From.Value, s.From.Dir, s.From.Variable
		}
		sources = append(sources, source)
	}
	return sources
}

// inheritSecrets has a continued stage searched for the secrets of its earlier rounds too.
func (x *Run) inheritSecrets(staged *stage.Stage) (err error) {
	dropped := slices.DeleteFunc(slices.Clone(staged.Rec.Secrets), func(earlier stage.SecretSource) bool {
		return slices.ContainsFunc(secret.Listed(x.Contract), func(s contract.Secret) bool { return s.Name == earlier.Name })
	})
	if x.inherited, err = changes.ResolveAgain(dropped, x.ownSecretOptions()); err != nil {
		return fmt.Errorf("these changes must be searched for a secret of the earlier run: %w", err)
	}
	x.armSearch(staged)
	return nil
}

// armSearch gives a stage every value held so far.
func (x *Run) armSearch(staged *stage.Stage) {
	staged.SearchWith(x.heldValues()...)
}

func (x *Run) heldValues() []*redact.Redactor {
	return slices.DeleteFunc([]*redact.Redactor{x.secrets.Redactor(), x.inherited}, func(r *redact.Redactor) bool { return r == nil })
}
