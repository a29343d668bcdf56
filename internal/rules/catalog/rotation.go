package catalog

import (
	"crypto/ed25519"
	"path/filepath"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

// Rotate has old vouch for next as the key of the organisation whose catalog file is at path.
func Rotate(path string, old ed25519.PrivateKey, next ed25519.PublicKey, now time.Time) (signed []byte, organisation string, err error) {
	source, err := contractfile.ReadText(path)
	if err != nil {
		return nil, "", err
	}
	c, err := parse(path, source)
	if err != nil {
		return nil, "", err
	}
	earlier, err := c.readRotations(filepath.Dir(path), old.Public().(ed25519.PublicKey))
	if err != nil {
		return nil, "", err
	}
	if signed, err = proof.SignRotation(old, c.Organisation, next, now); err != nil {
		return nil, "", err
	}
	if _, err := (proof.CatalogHead{Organisation: c.Organisation, Rotations: append(earlier, string(signed))}).Lineage(); err != nil {
		return nil, "", refuse(Untrusted, "the key cannot be rotated to that one: %v", err)
	}
	return signed, c.Organisation, nil
}

// readRotations reads the files under rotations, from dir. They must lead to current.
func (c *Catalog) readRotations(dir string, current ed25519.PublicKey) (signed []string, err error) {
	at := c.root.Get("rotations")
	for _, file := range texts(at) {
		if !filepath.IsAbs(file) {
			file = filepath.Join(dir, file)
		}
		text, err := contractfile.ReadText(file)
		if err != nil {
			return nil, err
		}
		signed = append(signed, text)
	}
	lineage, err := proof.CatalogHead{Organisation: c.Organisation, Rotations: signed}.Lineage()
	if err != nil {
		at.Require(false, "cannot be followed: "+err.Error(), "list the files that cordon catalog rotate wrote, oldest first")
	} else if lineage != nil {
		at.Require(lineage[len(lineage)-1].Equal(current), "ends at another key than the one given", "pass the newest key as --key")
	}
	return signed, c.root.Err()
}
