package proofdir

import (
	"testing"
	"testing/fstest"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

func TestRequiredVerifiersComeFromTheContracts(t *testing.T) {
	needs := func(verifier string) string { return sampleContract + "verify:\n  - " + verifier + "\n" }
	review := needs(`{name: review, key: "` + proof.EncodeKey(public(remoteSeed)) + `"}`)
	mentions(t, verifies(t, sample{contract: review}.export(), trusting()).Claims,
		"that the contract requires gave its accept: structure, review", "that the class report requires gave its accept: structure, review")

	only := func(name string) func([]proof.Event) []proof.Event {
		return func(e []proof.Event) []proof.Event { e[atPromote].Detail["verifiers"] = []string{name}; return e }
	}
	unasked := func(e []proof.Event) []proof.Event {
		return append(only("structure")(e)[:atChallenge], e[atPromote:]...)
	}
	asPatch := func(e []proof.Event) []proof.Event {
		detail := e[atPromote].Detail
		detail["accepted"], detail["digest"] = true, proof.Digest([]byte("a patch"))
		return append(e[:atPromote], proof.Event{Kind: proof.KindPatch, Detail: detail})
	}
	verifies(t, sample{events: unasked}.export(), trusting())
	verifies(t, sample{contract: review, events: asPatch}.export(), trusting())
	tests := needs("{name: tests, run: [make], profile: strict}")
	for _, c := range []struct {
		sample          sample
		binding, reason string
	}{
		{sample{contract: review, events: unasked}, "promotion", `the contract requires the verifier "review"`},
		{sample{class: review, events: unasked}, "promotion", `the class report requires the verifier "review"`},
		{sample{events: only("review")}, "promotion", `requires the verifier "structure"`},
		{sample{contract: tests, events: asPatch}, "patch", `requires the verifier "tests"`},
		{sample{contract: needs(`{name: review, key: "` + proof.EncodeKey(public(otherSeed)) + `"}`)}, "promotion", "not signed by the key"},
		{sample{contract: needs(`{name: structure, run: [make], digest: "` + proof.Digest(nil) + `"}`)}, "promotion", "not of the program"},
		{sample{contract: tests + "verify: []\n"}, "contract", "cannot be read"},
		{sample{contract: sampleContract + "<<: {verify: [{name: tests}]}\n"}, "contract", "cannot be read"},
		{sample{class: tests, head: func(h *proof.CatalogHead) {
			h.Classes["report"] = proof.CatalogClass{ContractDigest: h.Classes["report"].ContractDigest, ContractText: sampleContract}
		}}, "catalog", "no class"},
	} {
		breaks(t, c.sample.export(), trusting(), c.binding, c.reason)
	}
}

func TestAConcealedContractProvesNoVerifier(t *testing.T) {
	source, dir := sample{contract: sampleContract + "verify:\n  - {name: tests}\n", class: sampleContract}.source(), fstest.MapFS{}
	source.Contract = sampleContract
	must(0, exporter(dir).Run(source))
	mentions(t, verifies(t, dir, trusting()).NonClaims, "That every verifier which the contract requires was asked")
}
