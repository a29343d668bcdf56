package packet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/receiptlog"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

const manifestFile = "packet.dsse.json"

// A manifest is the host's word on what the workload was at an export, which files belong to it, and what its log had.
type manifest struct {
	Subject
	Exported time.Time          `json:"exported"`
	Files    map[string]string  `json:"files"`
	Log      []receiptlog.Entry `json:"log,omitempty"`
}

// Export writes the records, the receipts and the workload's state to a new folder.
func (p *Packet) Export(to string) error {
	files := maps.Clone(p.receipts)
	for name, text := range p.texts {
		files[name] = []byte(text)
	}
	m := manifest{p.Subject, time.Now().UTC(), map[string]string{}, p.entries}
	for name, data := range files {
		m.Files[name] = proof.Digest(data)
	}
	b := p.Binding()
	signed, err := proof.Sign(p.site.Store.SigningKey(), manifestType, []proof.Subject{{Name: b.Workload, Digest: digestOf(b)}}, m)
	if err != nil {
		return err
	}
	files[manifestFile] = signed
	return writeFolder(to, files)
}

func writeFolder(to string, files map[string][]byte) error {
	return statedir.WriteFolder(to, func(draft string) error {
		if err := os.MkdirAll(filepath.Join(draft, receiptsDir), 0o777); err != nil {
			return err
		}
		for name, data := range files {
			if err := statedir.WriteAtOnce(filepath.Join(draft, name), data); err != nil {
				return err
			}
		}
		return nil
	})
}

// ErrBroken reports an export that is not as a trusted host signed it.
var ErrBroken = errors.New("the packet does not verify")

// Open reads an export. Nothing outside it is read, and only trust is relied on.
func Open(dir string, trust proof.Trust) (*Packet, error) {
	signed, err := readBounded(filepath.Join(dir, manifestFile))
	if err != nil {
		return nil, &statedir.InputError{Msg: dir + " is not an exported packet: " + err.Error(), Hint: "make one with: cordon packet export -o DIR"}
	}
	var m manifest
	if _, err := proof.Open(signed, manifestType, &m, trust.Keys(proof.RoleHost)...); err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrBroken, manifestFile, err)
	}
	p := &Packet{Dir: dir, Subject: m.Subject, trust: trust, entries: m.Log}
	if err := errors.Join(p.readRecords(false), p.readReceipts()); err != nil {
		return nil, fmt.Errorf("%w: %s", ErrBroken, err.Error())
	}
	found := map[string]string{}
	for name, data := range p.receipts {
		found[name] = proof.Digest(data)
	}
	for name, text := range p.texts {
		found[name] = proof.Digest([]byte(text))
	}
	for _, name := range slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Keys(found)), slices.Collect(maps.Keys(m.Files))))) {
		if found[name] != m.Files[name] {
			return nil, fmt.Errorf("%w: %s was changed, added or removed", ErrBroken, name)
		}
	}
	if p.Contract != "" {
		p.terms, err = parseTerms(p.Contract)
	}
	return p, errors.Join(err, p.complete())
}

func shelved(home, contractDigest string) string {
	return filepath.Join(home, "packets", strings.TrimPrefix(contractDigest, "sha256:"))
}

// Install puts an export where a catalog looks for the claims of its contract. It is verified at each use.
func Install(dir, home string) (contractDigest string, err error) {
	signed, err := readBounded(filepath.Join(dir, manifestFile))
	var m struct{ Predicate manifest }
	if err != nil || json.Unmarshal(proof.Peek(signed), &m) != nil || m.Predicate.Contract == "" {
		return "", &statedir.InputError{Msg: dir + " is not the export of a packet that has a contract", Hint: "make one with: cordon packet export -o DIR"}
	}
	files := map[string][]byte{manifestFile: signed}
	for name := range m.Predicate.Files {
		if !fs.ValidPath(name) || strings.Contains(name, `\`) {
			return "", fmt.Errorf("%w: it names the file %.80q", ErrBroken, name)
		} else if files[name], err = readBounded(filepath.Join(dir, name)); err != nil {
			return "", err
		}
	}
	contractDigest = proof.Digest([]byte(m.Predicate.Contract))
	to := shelved(home, contractDigest)
	if err := errors.Join(os.RemoveAll(to+".new"), writeFolder(to+".new", files)); err != nil {
		return "", err
	}
	return contractDigest, errors.Join(os.RemoveAll(to), os.Rename(to+".new", to))
}

// Vouch returns nil if the packet that is installed for a contract has a claim, for this very binary and kernel.
// The site's own log must have no failure of that revision which the export leaves out.
func Vouch(site *statedir.Dir, contractDigest, claim string, trust proof.Trust) error {
	dir := shelved(site.Home, contractDigest)
	if _, err := os.Stat(dir); err != nil {
		return errors.New("no packet is installed for that contract")
	}
	p, err := Open(dir, trust)
	if err != nil {
		return err
	} else if proof.Digest([]byte(p.Contract)) != contractDigest {
		return errors.New("the installed packet is about another contract")
	} else if err := p.here(); err != nil {
		return err
	}
	if r := p.Check(); !slices.Contains(r.Claims, claim) {
		return fmt.Errorf("its packet has the claims [%s] on this machine", strings.Join(r.Claims, ", "))
	}
	p.site = site
	own, err := p.ownLog().Entries()
	for _, e := range own {
		if e.Failed && e.Revision == p.Binding().Revision && !slices.ContainsFunc(p.entries, func(sent receiptlog.Entry) bool { return sent.Digest == e.Digest }) {
			return fmt.Errorf("this host has since logged a failure, in %s; make it good, and install a new export", e.File)
		}
	}
	return err
}
