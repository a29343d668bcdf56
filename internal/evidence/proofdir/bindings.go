package proofdir

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// trusted returns the keys that may sign as name in a role: those of that
// name, or if it has none, all of the role.
func (r *reading) trusted(role, name string) []ed25519.PublicKey {
	if keys := r.Trust.Named(role, name); len(keys) > 0 {
		return keys
	}
	return r.Trust.Keys(role)
}

// openByHost opens what this host signed, perhaps before its key was rotated.
func (r *reading) openByHost(raw []byte, predicateType string, predicate any) error {
	keys := r.hosts
	if len(r.Trust) == 0 {
		keys = slices.Concat(keys, r.retired)
	}
	signer, err := proof.Open(raw, predicateType, predicate, keys...)
	if err == nil && len(r.Trust) == 0 && !signer.Equal(r.Key) {
		r.disclaim("That the retired key %s was this host's: it signed a receipt or an inference, and only the host's current key vouches for it.", proof.KeyID(signer))
	}
	return err
}

func (r *reading) contracts(concealed bool) error {
	if r.hasOwnContract() {
		text, err := r.read(contractFile, proof.MaxEnvelopeSize)
		if err == nil {
			err = r.contract("The contract was", r.ContractDigest, contractFile, proof.Digest(text), concealed)
		}
		if err != nil {
			return err
		}
		r.demands = append(r.demands, demand{"the contract", string(text), r.ContractDigest})
	} else if len(r.Contracts) == 0 {
		r.claim("No contract was served to it, so it did nothing through Cordon.")
	}
	described := map[[2]string]bool{} // one may have been followed under several catalogs
	for _, c := range r.Contracts {   // their texts were read with the other attachments
		if described[[2]string{c.Digest, c.Text}] {
			continue
		}
		described[[2]string{c.Digest, c.Text}] = true
		if err := r.contract("It followed the contract", c.Digest, attachmentFile(c.Text), c.Text, concealed); err != nil {
			return err
		}
	}
	return nil
}

func (r *reading) contract(lead, digest, file, textDigest string, concealed bool) error {
	switch {
	case r.Contract != "" && r.Contract != digest:
		return broken("contract", "the run was under %s, not under %s", digest, r.Contract)
	case textDigest == digest:
		r.claim("%s %s, whose text is %s.", lead, digest, file)
	case concealed:
		r.claim("%s %s.", lead, digest)
		r.disclaim("That %s is the contract's text: it has another digest, as when a secret's value was taken out of it.", file)
	default:
		return broken(file, "it is not the contract that the log names")
	}
	return nil
}

func (r *reading) reviews(all map[shown]bool, disclosed bool) error {
	if len(all) == 0 {
		return nil
	} else if !disclosed {
		r.disclaim("What the reviewers were shown: the proof has only digests, as it was exported without --disclose.")
		return nil
	}
	for _, s := range slices.SortedFunc(maps.Keys(all), func(a, b shown) int { return cmp.Compare(a.review+a.digest, b.review+b.digest) }) {
		raw, err := r.attachment("review", s.review, proof.MaxManifestSize)
		if err != nil {
			return err
		} else if _, err := proof.ParseReview(raw, s.digest); err != nil {
			return broken("review", "%s: %v", attachmentFile(s.review), err)
		}
	}
	r.claim("What reviewers were shown is under attachments/, in %s, and each holds the very proposal that its action names.", plural(len(all), "file"))
	return nil
}

// catalog checks the one that admitted a command or a sandbox.
func (r *reading) catalog() error {
	s := r.Catalog
	if s == nil {
		if r.Kind == "" {
			r.disclaim("That an organisation approved the contract: no catalog selected it.")
		}
		return nil
	}
	c, err := r.readCatalog(s.Catalog, s.Organisation)
	if err != nil {
		return err
	}
	class, err := c.classOf(*s)
	if err != nil {
		return err
	} else if !r.Started.Before(c.Expires) {
		return broken("catalog", "it had expired when the run started, since %s", c.Expires.Format(time.RFC3339))
	}
	r.demands = append(r.demands, demand{"the class " + s.Class, class.ContractText, class.ContractDigest})
	caller := "the executable " + s.ExecutableDigest
	if s.Sandbox && proof.IsDigest(s.ExecutableDigest) {
		caller = "this disposable sandbox, which a run of " + caller + " opened,"
	} else if s.Sandbox {
		caller = "this disposable sandbox"
	}
	r.claim("Version %d of a catalog, unexpired at the start, gave uid %d and %s the class %q, whose contract is %s.",
		s.Version, s.UID, caller, s.Class, s.ClassContractDigest)
	r.describeCatalogSigner(c)
	if s.ClassContractDigest != r.ContractDigest {
		r.disclaim("That the run's contract is within its class's: the two differ, and only the host checked that the run's is narrower.")
	}
	return r.inference(s)
}

// openCatalog checks no signature, and returns no lineage, if there are no keys.
func openCatalog(raw []byte, keys []ed25519.PublicKey) (head proof.CatalogHead, lineage []ed25519.PublicKey, err error) {
	if len(keys) > 0 {
		return proof.OpenCatalog(raw, keys...)
	}
	e, err := proof.ParseEnvelope(raw)
	if err == nil {
		_, err = e.Read(proof.CatalogType, &head)
	}
	return head, nil, err
}

// describeCatalogSigner names the newest key of a catalog's lineage that is trusted.
func (r *reading) describeCatalogSigner(c *attachedCatalog) {
	lineage, trusted, organisation := c.lineage, c.trusted, c.Organisation
	if lineage == nil {
		r.disclaim("That %q signed the catalog: no organisation key was passed in.", organisation)
		return
	}
	signer := lineage[len(lineage)-1]
	for _, key := range slices.Backward(lineage) {
		name := r.Trust.Name(proof.RoleOrganisation, key)
		if !proof.HasKey(trusted, key) {
			continue
		} else if key.Equal(signer) {
			r.claim("The organisation key %q signed that catalog, as %q.", name, organisation)
		} else {
			r.claim("The organisation key %q was rotated to %s, which signed that catalog, as %q.", name, proof.KeyID(signer), organisation)
		}
		return
	}
}

func (r *reading) inference(s *Selection) error {
	if s.Inference == "" {
		return nil
	}
	raw, err := r.attachment("inference", s.Inference, proof.MaxEnvelopeSize)
	if err != nil {
		return err
	}
	var i proof.Inference
	if err := r.openByHost(raw, proof.InferenceType, &i); err != nil {
		return broken("inference", "%v", err)
	}
	if field := differs([][3]string{{"run", i.Run, r.Run}, {"catalog", i.CatalogDigest, s.Catalog},
		{"command", i.CommandDigest, r.CommandDigest}, {"executable", i.ExecutableDigest, s.ExecutableDigest}}); field != "" {
		return broken("inference", "it is for another %s", field)
	}
	at := slices.IndexFunc(i.Candidates, func(c proof.Candidate) bool { return c.Class == s.Class })
	if at < 0 {
		return broken("inference", "it does not name the class %.80q", s.Class)
	}
	r.claim("The analyzer %q (%s) inferred that class with confidence %g.", i.Analyzer, i.AnalyzerDigest, i.Candidates[at].Confidence)
	r.disclaim("That the analyzer was right.")
	return nil
}

// differs returns the name of the first pair whose two values are not equal.
func differs(pairs [][3]string) string {
	for _, pair := range pairs {
		if pair[1] != pair[2] {
			return pair[0]
		}
	}
	return ""
}

func (r *reading) receipts() error {
	for _, v := range r.Receipts {
		raw, err := r.attachment("receipt", v.Receipt, proof.MaxEnvelopeSize)
		if err != nil {
			return err
		}
		receipt, by, err := r.openReceipt(raw, v)
		if err != nil {
			return broken("receipt", "that of %.80q: %v", v.Verifier, err)
		}
		if field := differs([][3]string{{"run", receipt.Run, r.Run}, {"contract", receipt.ContractDigest, r.ContractDigest},
			{"result", receipt.Result, v.Result}, {"verifier", receipt.Verifier, v.Verifier},
			{"nonce", receipt.Nonce, v.Nonce}, {"verdict", receipt.Verdict, v.Verdict}}); field != "" {
			return broken("receipt", "that of %.80q is for another %s", v.Verifier, field)
		}
		if len(receipt.Reasons) == 0 {
			receipt.Reasons = r.disclosed.reasons[v.Receipt]
		}
		r.opened[v.Receipt] = receipt
		r.describeReceipt(receipt, by)
		if by == "" {
			r.unchecked = append(r.unchecked, v.Verifier)
		}
	}
	if len(r.Receipts) > 0 {
		r.disclaim("That the result is correct or safe, beyond what the verifiers check.")
	}
	return nil
}

// openReceipt also says who signed, or "" if nothing that was passed in can tell.
func (r *reading) openReceipt(raw []byte, v Verdict) (receipt proof.Receipt, by string, err error) {
	if v.Key == "" {
		err = r.openByHost(raw, proof.ReceiptType, &receipt)
		return receipt, "the host", cmp.Or(err, receipt.Check())
	}
	key, err := proof.DecodeKey(v.Key)
	if err == nil {
		receipt, err = proof.OpenReceipt(raw, key)
	}
	keys := r.trusted(proof.RoleVerifier, v.Verifier)
	if err != nil || len(keys) == 0 {
		return receipt, "", err
	}
	if !proof.HasKey(keys, key) {
		return receipt, "", fmt.Errorf("its signer, %s, is not that verifier's key in the trust file", proof.KeyID(key))
	}
	return receipt, fmt.Sprintf("the verifier key %q", r.Trust.Name(proof.RoleVerifier, key)), nil
}

func (r *reading) manifest(binding, digest string) ([]proof.Entry, error) {
	raw, err := r.attachment(binding, digest, proof.MaxManifestSize)
	if err != nil {
		return nil, err
	}
	entries, err := proof.ParseManifest(raw)
	if err != nil {
		return nil, broken(binding, "%v", err)
	}
	return entries, nil
}

func (r *reading) result() error {
	if r.Result == nil {
		if r.Kind == "" {
			r.claim("The log records no result.")
		}
		return nil
	}
	entries, err := r.manifest("result", r.Result.Manifest)
	if err != nil {
		return err
	} else if int64(len(entries)) != r.Result.Entries {
		return broken("result", "the manifest has %d entries, and the log says %d", len(entries), r.Result.Entries)
	}
	r.claim("It produced the result %s, of %s%s.", r.Result.Manifest, describeEntries(entries), describeRefs(r.Result.Refs))
	return nil
}

func (r *reading) nameVerifiers(names []string) string {
	names = slices.Clone(names)
	for i, name := range names {
		if slices.Contains(r.unchecked, name) {
			names[i] += " (on the host's word: its key was not passed in)"
		}
	}
	return strings.Join(names, ", ")
}

func (r *reading) promotions() error {
	promoted := false
	for _, p := range r.Promotions {
		if p.Outcome == outcomeRefused {
			r.claim("A promotion was refused: %s.", p.Code)
			continue
		}
		entries, err := r.manifest("promotion", p.Result)
		if err != nil {
			return err
		}
		what := fmt.Sprintf("%s, of %s%s,", p.Result, describeEntries(entries), describeRefs(p.Refs))
		where := cmp.Or(p.Destination, "the workspace")
		switch p.Outcome {
		case outcomeApplied:
			r.claim("The result %s was promoted to %s, once accepted by: %s.", what, where, r.nameVerifiers(p.Verifiers))
			if len(p.Refs) > 0 {
				r.disclaim("That the promoted commits hold the files that were judged: only the ids of the commits are bound.")
			}
			if r.Result != nil && r.Result.Manifest != p.Result {
				r.claim("Its digest is not that of all that the run produced: a promotion lists only the product, or the paths chosen and not held, and has each file as it was written, which may be merged with edits made on the host.")
			}
		case outcomeUnknown:
			r.disclaim("Whether the result %s reached %s: the promotion was allowed, and the log has no outcome for it.", what, where)
		default:
			r.claim("A promotion of %s was allowed, and its outcome was: %s.", p.Result, p.Outcome)
			continue
		}
		promoted = true
		if p.Undone {
			r.claim("That promotion was undone.")
		}
	}
	if !promoted && r.Kind == "" {
		r.claim("Nothing was promoted.")
	}
	return nil
}
