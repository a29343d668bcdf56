// Package catalog reads the file in which an organisation says which contract
// governs which caller, and makes the decisions that follow from it.
//
// It starts no process and keeps no state. It assumes that its caller observed
// the caller's identity and the time truthfully, and has the keys from elsewhere.
package catalog

import (
	"crypto/ed25519"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

// A Catalog is an organisation's policy.
type Catalog struct {
	Organisation string
	Version      int64
	Expires      time.Time
	Callers      []Caller
	Analyzers    map[string]Analyzer
	// Verifiers lists those that a class may name, each with Name and either Digest or Key.
	Verifiers    []contract.Verifier
	Destinations []string
	Production   Production
	// Envelope is the signed file, Digest its digest, and Key the key that signed it.
	Envelope []byte
	Digest   string
	Key      ed25519.PublicKey
	// Retired lists the keys that Key took over from, oldest first. Each has vouched for the next.
	Retired []ed25519.PublicKey

	files map[string]string // each class's contract file, as the catalog names it
	head  proof.CatalogHead
	root  contractfile.Value
}

// Sign reads the catalog file at path, embeds the contracts of its classes, and
// signs the whole. A mistake in any of the files is a *contract.Error.
func Sign(path, home string, key ed25519.PrivateKey) (*Catalog, error) {
	source, err := contractfile.ReadText(path)
	if err != nil {
		return nil, err
	}
	c, err := parse(path, source)
	if err != nil {
		return nil, err
	}
	head := proof.CatalogHead{
		Organisation: c.Organisation, Version: c.Version, Expires: c.Expires, Source: source,
		Classes: map[string]proof.CatalogClass{}, Files: map[string]string{},
	}
	for _, class := range c.Classes() {
		file := c.files[class]
		if !filepath.IsAbs(file) {
			file = filepath.Join(filepath.Dir(path), file)
		}
		bundle, resolved, err := contractfile.Pack(file, home)
		if err == nil {
			err = c.checkPins(class, resolved, home)
		}
		if err != nil {
			return nil, err
		}
		head.Classes[class] = proof.CatalogClass{ContractDigest: resolved.Digest(), ContractText: resolved.Text()}
		for name, text := range bundle {
			head.Files[class+":"+name] = text
		}
	}
	if head.Rotations, err = c.readRotations(filepath.Dir(path), key.Public().(ed25519.PublicKey)); err != nil {
		return nil, err
	}
	envelope, err := proof.Sign(key, proof.CatalogType, []proof.Subject{{Name: "catalog", Digest: proof.Digest([]byte(source))}}, head)
	if err != nil {
		return nil, err
	}
	if c, err = Open(envelope, key.Public().(ed25519.PublicKey)); err != nil {
		return nil, err
	}
	return c, c.Check(home)
}

// Open reads a catalog that one of keys signed, or a key to which one of them was rotated. It does not look at the time.
func Open(envelope []byte, keys ...ed25519.PublicKey) (*Catalog, error) {
	head, lineage, err := proof.OpenCatalog(envelope, keys...)
	if err != nil {
		return nil, err
	}
	c, err := parse("the signed catalog", head.Source)
	if err != nil {
		return nil, err
	}
	if c.Organisation != head.Organisation || c.Version != head.Version || !c.Expires.Equal(head.Expires) || len(c.files) != len(head.Classes) {
		return nil, refuse(Damaged, "the catalog's summary differs from its source")
	}
	c.head, c.Envelope, c.Digest = head, envelope, proof.Digest(envelope)
	c.Retired, c.Key = lineage[:len(lineage)-1], lineage[len(lineage)-1]
	return c, nil
}

// Classes returns the names of the classes, sorted.
func (c *Catalog) Classes() []string { return slices.Sorted(maps.Keys(c.files)) }

// ClassDigest returns the digest of a class's contract.
func (c *Catalog) ClassDigest(class string) string { return c.head.Classes[class].ContractDigest }

// Contract returns a new copy of a class's contract, in which ~ stands for home.
func (c *Catalog) Contract(class, home string) (*contract.Contract, error) {
	file, known := c.files[class]
	if !known {
		return nil, c.unknown(class)
	}
	bundle := contractfile.Bundle{}
	for name, text := range c.head.Files {
		if name, ok := strings.CutPrefix(name, class+":"); ok {
			bundle[name] = text
		}
	}
	resolved, err := bundle.Load(filepath.FromSlash(path.Join("/cordon-catalog", class, path.Base(file))), home)
	if err != nil {
		return nil, err
	}
	if signed := c.head.Classes[class]; resolved.Digest() != signed.ContractDigest || resolved.Text() != signed.ContractText {
		return nil, refuse(Damaged, "the class %s does not resolve to the contract that was signed", class)
	}
	return resolved, c.checkPins(class, resolved, home)
}

// Check resolves every class.
func (c *Catalog) Check(home string) error {
	for _, class := range c.Classes() {
		if _, err := c.Contract(class, home); err != nil {
			return err
		}
	}
	return nil
}

// CheckTime refuses a catalog that has expired.
func (c *Catalog) CheckTime(now time.Time) error {
	if !now.Before(c.Expires) {
		return refuse(Expired, "version %d of the catalog of %s expired at %s", c.Version, c.Organisation, c.Expires.Format(time.RFC3339))
	}
	return nil
}

func (c *Catalog) checkPins(class string, resolved *contract.Contract, home string) error {
	at := c.root.Get("classes").Get(class)
	for _, v := range resolved.Verify {
		at.Require(v.Digest != "" || v.Key != "", "has the verifier "+v.Name+", which is not pinned", "give it a digest in the contract, and list that under verifiers")
		at.Require(slices.ContainsFunc(c.Verifiers, func(pin contract.Verifier) bool {
			return pin.Name == v.Name && pin.Digest == v.Digest && pin.Key == v.Key
		}), "has the verifier "+v.Name+", which is not listed with that digest or key", "list it under verifiers")
	}
	if p := resolved.Promote; p != nil {
		at.Require(slices.ContainsFunc(c.Destinations, func(to string) bool {
			if rest, ok := strings.CutPrefix(to, "~/"); ok {
				to = filepath.Join(home, rest)
			}
			return filepath.Clean(to) == p.To
		}), fmt.Sprintf("promotes to %s, which is not listed", p.To), "list it under destinations")
	}
	return c.root.Err()
}
