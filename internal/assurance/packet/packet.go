// Package packet keeps the five records on which a workload is adopted, and works out what they and their receipts allow one to claim.
//
// People answer what only they know, and a trusted reviewer signs those answers. No answer makes a runtime gate pass:
// that takes a receipt by a trusted key, entered in a site log, for that enforcement point and for the workload as it
// is now. The package cannot tell that an answer is true.
package packet

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/receiptlog"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

const (
	receiptsDir  = "receipts"
	maxReceipts  = 2000
	maxTotalSize = 256 << 20 // of all receipts
)

// A Packet is a folder of records and receipts, read.
type Packet struct {
	Dir string
	Subject

	terms    terms
	live     *contract.Contract // nil in an export, or if there is none
	records  map[string]*node
	texts    map[string]string // of the records, by file
	receipts map[string][]byte // by file

	trust   proof.Trust
	entries []receiptlog.Entry // oldest first
	site    *statedir.Dir      // nil in an export
}

func (k kind) file() string { return k.name + ".yaml" }

func (k kind) schemaFile() string { return "schema/" + k.name + ".json" }

// Load reads a packet, the workload as it is now, and what the site's log has of it. A mistake in a file is a *contract.Error.
func Load(dir string, site *statedir.Dir, trust proof.Trust) (*Packet, error) {
	p := &Packet{Dir: dir, site: site, trust: trust}
	if err := p.readRecords(false); err != nil {
		return nil, err
	} else if err := p.readSubject(); err != nil {
		return nil, err
	}
	return p, errors.Join(p.complete(), p.readReceipts(), p.readLog())
}

// complete fills in what the files leave to be worked out. Records of the first format, which have no id, get today's
// rows for their contract, so that each is judged at its own point.
func (p *Packet) complete() error {
	if p.Contract != "" && p.Binding().Packet == "" {
		facts := p.drafted()
		for _, k := range kinds {
			if err := p.adopt(k, k.fields().merge(p.records[k.name], facts[k.name], true)); err != nil {
				return err
			}
		}
	}
	p.inherit()
	return nil
}

// Live returns the workload's contract, or nil if Cordon does not run it.
func (p *Packet) Live() *contract.Contract { return p.live }

func (p *Packet) readRecords(mayLack bool) error {
	p.records, p.texts = map[string]*node{}, map[string]string{}
	for _, k := range kinds {
		file := filepath.Join(p.Dir, k.file())
		text, err := contractfile.ReadText(file)
		if errors.Is(err, fs.ErrNotExist) && mayLack {
			continue
		} else if errors.Is(err, fs.ErrNotExist) {
			return &contract.Error{File: file, Msg: "there is no such record", Hint: "write the records with: cordon packet init"}
		} else if err != nil {
			return err
		} else if err := p.parse(k, text); err != nil {
			return err
		}
	}
	return nil
}

func (p *Packet) parse(k kind, text string) error {
	root := contractfile.ParseDocument(filepath.Join(p.Dir, k.file()), text)
	p.records[k.name], p.texts[k.file()] = k.fields().read(root, k.file(), ""), text
	return root.Err()
}

func (p *Packet) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(p.Dir, filepath.FromSlash(path))
}

func (p *Packet) mistake(at *node, err error) error {
	return &contract.Error{File: filepath.Join(p.Dir, at.file), Line: at.line, Column: 1, Msg: at.path + ": " + err.Error()}
}

// here takes this machine for the runtime.
func (p *Packet) here() (err error) {
	p.Kernel = certify.Kernel()
	p.Binary, err = certify.Binary()
	return err
}

func (p *Packet) readSubject() (err error) {
	p.Subject = Subject{Artifacts: map[string]string{}}
	if err := p.here(); err != nil {
		return err
	}
	desired := p.records[Desired]
	if named := desired.get("contract"); p.live == nil && !named.open() {
		if p.live, err = contractfile.Load(p.resolve(named.text), statedir.UserHome()); errors.Is(err, fs.ErrNotExist) {
			return p.mistake(named, err)
		} else if err != nil {
			return err
		}
	}
	for _, row := range desired.rows("artifacts") {
		if named := row.get("path"); !named.open() {
			if p.Artifacts[row.at("id")], err = p.digestArtifact(p.resolve(named.text)); err != nil {
				return p.mistake(named, err)
			}
		}
	}
	if p.live != nil {
		p.Contract = p.live.Text()
		p.terms, err = parseTerms(p.Contract)
	}
	return err
}

// digestArtifact covers each file's name and content, and each link's target. It passes over git's data, the packet itself, and what merely running or looking at a folder leaves there.
func (p *Packet) digestArtifact(top string) (string, error) {
	own, _ := os.Stat(p.Dir)
	top, err := filepath.EvalSymlinks(top)
	if err != nil {
		return "", err
	}
	all := sha256.New()
	err = filepath.WalkDir(top, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if entry.IsDir() {
			if info, _ := entry.Info(); entry.Name() == ".git" || entry.Name() == "__pycache__" || own != nil && info != nil && os.SameFile(own, info) {
				return fs.SkipDir
			}
			return nil
		} else if entry.Name() == ".DS_Store" {
			return nil
		}
		one := sha256.New()
		if entry.Type().IsRegular() {
			content, err := os.Open(file) //nolint:gosec // the reviewer's own tree
			if err != nil {
				return err
			}
			defer content.Close()
			if _, err := io.Copy(one, content); err != nil {
				return err
			}
		}
		target, _ := os.Readlink(file)
		fmt.Fprintf(all, "%q %q %x\n", filepath.ToSlash(strings.TrimPrefix(file, top)), target, one.Sum(nil))
		return nil
	})
	return fmt.Sprintf("sha256:%x", all.Sum(nil)), err
}

func (p *Packet) readReceipts() error {
	p.receipts = map[string][]byte{}
	entries, err := os.ReadDir(filepath.Join(p.Dir, receiptsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	total := 0
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		name := path.Join(receiptsDir, entry.Name())
		data, err := readBounded(filepath.Join(p.Dir, name))
		p.receipts[name], total = data, total+len(data)
		if err != nil {
			return err
		} else if len(p.receipts) > maxReceipts || total > maxTotalSize {
			return p.tooManyReceipts()
		}
	}
	return nil
}

func (p *Packet) tooManyReceipts() error {
	return &contract.Error{File: filepath.Join(p.Dir, receiptsDir), Msg: "it is at the limit of 2,000 receipts or 256 MiB", Hint: "raise the revision, and move the earlier ones' receipts elsewhere"}
}

func readBounded(file string) ([]byte, error) {
	if info, err := os.Stat(file); err != nil {
		return nil, &contract.Error{Msg: err.Error()}
	} else if !info.Mode().IsRegular() || info.Size() > proof.MaxEnvelopeSize {
		return nil, &contract.Error{File: file, Msg: "it is not a file of at most 8 MiB"}
	}
	return os.ReadFile(file)
}
