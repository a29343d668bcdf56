package proofdir

import (
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// under has the contract that was last followed chosen by a catalog, whose class has the given text.
func (g *grant) under(signer proof.Seed, class string, lasts time.Duration) *grant {
	digest := proof.Digest([]byte(class))
	catalog := g.attach(must(proof.Sign(signer.Key(), proof.CatalogType, []proof.Subject{{Name: "catalog", Digest: proof.Digest(nil)}}, proof.CatalogHead{
		Organisation: "Acme", Version: 7, Expires: testTime.Add(lasts).UTC(),
		Classes: map[string]proof.CatalogClass{"shop": {ContractDigest: digest, ContractText: class}}})))
	return g.edit(func(e *proof.Event) {
		e.Detail = details{"text": e.ContractDigest, "attachments": []string{e.ContractDigest, catalog},
			"catalog": catalog, "organisation": "Acme", "version": 7, "class": "shop", "class_contract_digest": digest, "uid": 1000}
	})
}

func TestCatalogOfAServedContract(t *testing.T) {
	o := Options{Trust: proof.Trust{{Role: proof.RoleHost, Name: "host", Key: public(testSeed)}, {Role: proof.RoleOrganisation, Name: "Acme", Key: public(orgSeed)}}}
	honest := func() *grant { return newGrant().under(orgSeed, sampleContract, time.Hour) }
	mentions(t, verifies(t, honest().allow().export(false), o).Claims, `the class "shop"`, `"Acme" signed that catalog`)
	for says, g := range map[string]*grant{
		"the log names no catalog":      newGrant(),
		"no catalog on record":          honest().follow("version: 1\n"),
		"only the host checked":         newGrant().under(orgSeed, "version: 1\n", time.Hour),
		"after its catalog had expired": newGrant().under(orgSeed, sampleContract, -time.Hour).allow(),
	} {
		mentions(t, verifies(t, g.export(false), o).NonClaims, says)
	}
	for says, g := range map[string]*grant{
		"signature":               newGrant().under(beaSeed, sampleContract, time.Hour),
		"organisation or version": honest().set("version", 8),
		`no class "other"`:        honest().set("class", "other"),
		`no class "shop"`:         honest().set("class_contract_digest", proof.Digest(nil)),
		"not attached":            honest().set("catalog", proof.Digest(nil)),
	} {
		breaks(t, g.export(false), o, "catalog", says)
	}
}
