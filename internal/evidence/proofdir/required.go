package proofdir

import (
	"errors"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A demand is a contract whose verifiers must accept whatever the run promotes: its own, or its class's.
type demand struct {
	name, text string
	digest     string // that the log or the catalog gives it
}

// A requirement is what a contract says of one verifier. Package contract is not used for it, as every program with
// the Go client would then link the language of conditions.
type requirement struct{ Name, Key, Digest string }

// structure is the built-in verifier.
const structure = "structure"

// An acceptance is a result that left the run, and the receipts on which it did.
type acceptance struct {
	binding, result     string
	verifiers, receipts []string
}

func (r *reading) acceptances() (all []acceptance) {
	for _, p := range r.Promotions {
		if p.Outcome != outcomeRefused {
			all = append(all, acceptance{"promotion", p.Result, p.Verifiers, p.Receipts})
		}
	}
	if p := r.Patch; p != nil && p.Accepted && len(p.Verifiers) > 0 { // the tally lets only the empty patch name none
		all = append(all, acceptance{"patch", p.Result, p.Verifiers, p.Receipts})
	}
	return all
}

// requiredVerifiers reads the verifiers out of the contracts, and so does not rely on the host's list of them.
func (r *reading) requiredVerifiers() error {
	accepted := r.acceptances()
	if accepted == nil {
		return nil
	} else if !r.hasOwnContract() {
		return broken(accepted[0].binding, "the run has no contract that says which verifiers it needs")
	}
	for _, d := range r.demands {
		required, err := verifiersOf(d.text)
		if err != nil {
			return broken("contract", "the verifiers of %s cannot be read: %v", d.name, err)
		}
		for _, a := range accepted {
			if err := r.checkAcceptance(a, d, required); err != nil {
				return err
			}
		}
		if proof.Digest([]byte(d.text)) == d.digest {
			r.claim("Every verifier that %s requires gave its accept: %s.", d.name, listed(len(required), func(i int) string { return required[i].Name }))
		} else {
			r.disclaim("That every verifier which %s requires was asked: its text is not bound, so only the host says which those are.", d.name)
		}
	}
	return nil
}

func (r *reading) checkAcceptance(a acceptance, d demand, required []requirement) error {
	cited := map[string]bool{}
	for _, digest := range a.receipts {
		cited[digest] = true
	}
	for _, want := range required {
		i := slices.IndexFunc(r.Receipts, func(v Verdict) bool {
			return v.Verifier == want.Name && v.Verdict == proof.Accept && v.Result == a.result && cited[v.Receipt]
		})
		switch {
		case i < 0 || !slices.Contains(a.verifiers, want.Name):
			return broken(a.binding, "%s requires the verifier %.80q, which had not accepted the result", d.name, want.Name)
		case r.Receipts[i].Key != want.Key:
			return broken(a.binding, "the receipt of %.80q is not signed by the key that %s requires", want.Name, d.name)
		case want.Digest != "" && r.opened[r.Receipts[i].Receipt].ExecutableDigest != want.Digest:
			return broken(a.binding, "the receipt of %.80q is not of the program that %s pins", want.Name, d.name)
		}
	}
	return nil
}

// verifiersOf returns the built-in check, and the name, key and digest of each verifier in a resolved contract.
func verifiersOf(text string) ([]requirement, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	} else if len(document.Content) != 1 {
		return nil, errNotResolved
	}
	root, err := fieldsOf(document.Content[0])
	if err != nil {
		return nil, err
	}
	required := []requirement{{Name: structure}}
	if list := root["verify"]; list.Kind != 0 && list.Kind != yaml.SequenceNode {
		return nil, errNotResolved
	}
	for _, item := range root["verify"].Content {
		v, err := fieldsOf(item)
		if err != nil {
			return nil, err
		}
		required = append(required, requirement{Name: v["name"].Value, Key: v["key"].Value, Digest: v["digest"].Value})
	}
	return required, nil
}

var errNotResolved = errors.New("it is not a resolved contract as Cordon writes one")

// fieldsOf refuses aliases, merges and repeated keys, by which two readers could see different values.
func fieldsOf(mapping *yaml.Node) (map[string]yaml.Node, error) {
	if mapping.Kind != yaml.MappingNode {
		return nil, errNotResolved
	}
	fields := map[string]yaml.Node{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		if _, repeated := fields[key.Value]; repeated || key.Kind != yaml.ScalarNode || key.Tag != "!!str" || value.Kind == yaml.AliasNode {
			return nil, errNotResolved
		}
		fields[key.Value] = *value
	}
	return fields, nil
}
