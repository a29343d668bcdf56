package proofdir

import (
	"cmp"
	"crypto/ed25519"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// An attachedCatalog has been checked against the keys that are trusted for its organisation, if there are any.
type attachedCatalog struct {
	proof.CatalogHead
	digest           string
	lineage, trusted []ed25519.PublicKey
}

func (r *reading) readCatalog(digest, organisation string) (*attachedCatalog, error) {
	raw, err := r.attachment("catalog", digest, proof.MaxEnvelopeSize)
	if err != nil {
		return nil, err
	}
	c := &attachedCatalog{digest: digest, trusted: r.trusted(proof.RoleOrganisation, organisation)}
	if c.CatalogHead, c.lineage, err = openCatalog(raw, c.trusted); err != nil {
		return nil, broken("catalog", "the organisation's signature: %v", err)
	}
	return c, nil
}

// classOf returns the class that a log says was selected, if the catalog bears that out.
func (c *attachedCatalog) classOf(s Selection) (proof.CatalogClass, error) {
	class, listed := c.Classes[s.Class]
	switch {
	case c.Organisation != s.Organisation || c.Version != s.Version:
		return class, broken("catalog", "its organisation or version is not the one in the log")
	case !listed || class.ContractDigest != s.ClassContractDigest || proof.Digest([]byte(class.ContractText)) != class.ContractDigest:
		return class, broken("catalog", "it has no class %.80q with the contract that the log names", s.Class)
	}
	return class, nil
}

// servedCatalogs checks those that chose the contracts which a gateway served to the run.
// lastAllowed says when each contract last allowed an action.
func (r *reading) servedCatalogs(lastAllowed map[string]time.Time) (err error) {
	selected := slices.DeleteFunc(slices.Clone(r.Contracts), func(f Followed) bool { return f.Catalog.Catalog == "" })
	if len(selected) == 0 {
		if r.Kind != "" && r.Catalog == nil {
			r.disclaim("That an organisation approved the contract: the log names no catalog that selected it.")
		}
		return nil
	}
	slices.SortStableFunc(selected, func(a, b Followed) int { // so that each catalog is read once
		return cmp.Or(cmp.Compare(a.Catalog.Version, b.Catalog.Version), cmp.Compare(a.Catalog.Catalog, b.Catalog.Catalog))
	})
	c, approvedUntil := new(attachedCatalog), map[string]time.Time{}
	for _, f := range selected {
		s := f.Catalog
		if c.digest != s.Catalog {
			if c, err = r.readCatalog(s.Catalog, s.Organisation); err != nil {
				return err
			}
		}
		if _, err := c.classOf(s); err != nil {
			return err
		}
		r.claim("Version %d of a catalog, valid until %s, gave the gateway of uid %d the class %q, whose contract is %s.",
			s.Version, c.Expires.UTC().Format(time.RFC3339), s.UID, s.Class, s.ClassContractDigest)
		r.describeCatalogSigner(c)
		if s.ClassContractDigest != f.Digest {
			r.disclaim("That the contract %s is within its class %q: the two differ, and only the host checked that it is narrower.", f.Digest, s.Class)
		}
		if c.Expires.After(approvedUntil[f.Digest]) {
			approvedUntil[f.Digest] = c.Expires
		}
	}
	r.describeApprovalGaps(approvedUntil, lastAllowed)
	return nil
}

// describeApprovalGaps names each contract that the run followed with no catalog, or past the end of its last.
func (r *reading) describeApprovalGaps(approvedUntil, lastAllowed map[string]time.Time) {
	const unselected = "That an organisation approved all that the contract %s decided: the run followed it with no catalog on record."
	if _, selected := approvedUntil[r.ContractDigest]; r.ContractDigest != "" && !selected && r.Catalog == nil {
		r.disclaim(unselected, r.ContractDigest)
	}
	late := map[string]bool{}
	for _, f := range r.Contracts {
		if last, acted := lastAllowed[f.Digest]; f.Catalog.Catalog == "" {
			r.disclaim(unselected, f.Digest)
		} else if acted && !last.Before(approvedUntil[f.Digest]) && !late[f.Digest] {
			late[f.Digest] = true
			r.disclaim("That an organisation approved all that the contract %s decided: it allowed an action after its catalog had expired.", f.Digest)
		}
	}
}
