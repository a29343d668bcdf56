package catalog

import (
	"crypto/ed25519"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

// Production says what a class must show before it may reach production. The zero value asks nothing.
type Production struct {
	Require string      // a claim of its packet
	Trust   proof.Trust // the keys by which that is worked out
}

func parseProduction(v contractfile.Value) (p Production) {
	if !v.Given() {
		return p
	}
	v.Keys("require", "trust")
	p.Require = v.Get("require").Text()
	v.Get("require").Require(slices.Contains(proof.Claims(), p.Require), "is not a claim", "use one of: "+strings.Join(proof.Claims(), ", "))
	for _, line := range v.Get("trust").Items() {
		keys, err := proof.ParseTrust([]byte(line.Text()))
		line.Require(err == nil, "is not a line of a trust file", "write ROLE NAME KEY, as cordon key trust prints it")
		p.Trust = append(p.Trust, keys...)
	}
	v.Get("trust").Require(len(p.Trust.Keys(proof.RoleHost)) > 0, "needs the key of a host that exports packets", "add a line that cordon key trust prints")
	return p
}

// Covers reports whether a class must show the claim.
func (p Production) Covers(class *contract.Contract) bool {
	return p.Require != "" && slices.Contains(class.Environments, contract.Production)
}

func (p *plan) production(old, next Production) {
	rank := func(p Production) int { return slices.Index(proof.Claims(), p.Require) }
	p.add(old.Require != next.Require, rank(next) < rank(old), "production: requires %q in place of %q", next.Require, old.Require)
	lines := func(p Production) (all []string) {
		for _, key := range p.Trust {
			all = append(all, key.String())
		}
		return all
	}
	if old.Require != "" { // before that, no key was needed at all
		p.list("production.trust", lines(old), lines(next))
	}
}

// Imitate returns the same catalog under a key of nobody's, to show that such a one is refused.
func (c *Catalog) Imitate() (envelope []byte, key ed25519.PublicKey, err error) {
	key, private, err := ed25519.GenerateKey(nil)
	if err == nil {
		head := c.head
		head.Rotations = nil
		envelope, err = proof.Sign(private, proof.CatalogType, []proof.Subject{{Name: "catalog", Digest: proof.Digest([]byte(c.head.Source))}}, head)
	}
	return envelope, key, err
}
