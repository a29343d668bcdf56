package packet

import (
	"cmp"
	"crypto"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/receiptlog"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// logDir has an extract of the site log from each host that has added a receipt.
const logDir = "log"

func (p *Packet) ownLog() receiptlog.Log {
	b := p.Binding()
	return receiptlog.Log{Store: p.site.Store, Packet: b.key()}
}

// readLog joins this host's entries to those of the trusted hosts' extracts. Another's, such as a reviewer's laptop's, says nothing.
func (p *Packet) readLog() error {
	own := p.ownLog()
	entries, err := own.Entries()
	files, _ := os.ReadDir(filepath.Join(p.Dir, logDir))
	for _, file := range files {
		data, _ := readBounded(filepath.Join(p.Dir, logDir, file.Name()))
		if x, err := receiptlog.OpenExtract(certify.EnvelopeIn(data), p.trust.Keys(proof.RoleHost)); err == nil && x.Packet == own.Packet {
			entries = append(entries, x.Entries...)
		}
	}
	p.entries = receiptlog.Merge(entries)
	return err
}

func (p *Packet) writeExtract() error {
	if err := p.readLog(); err != nil {
		return err
	}
	key := p.site.Store.SigningKey()
	signed, err := receiptlog.Extract{Packet: p.ownLog().Packet, Entries: p.entries}.Sign(key)
	if err != nil {
		return err
	}
	name := proof.Digest(key.Public().(ed25519.PublicKey))[len(proof.DigestPrefix):][:16] + ".json"
	return p.writeFile(path.Join(logDir, name), signed)
}

func (p *Packet) writeFile(name string, data []byte) error {
	file := filepath.Join(p.Dir, name)
	if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
		return err
	}
	return statedir.WriteAtOnce(file, data)
}

// add signs a receipt and keeps it. It returns its file and its digest.
func (p *Packet) add(name string, key crypto.Signer, kind string, predicate any) (file, digest string, err error) {
	b := p.Binding()
	data, err := proof.SignWith(key, kind, []proof.Subject{{Name: b.Workload, Digest: digestOf(b)}}, predicate)
	if err != nil {
		return "", "", err
	}
	file, err = p.keep(name, data)
	return file, proof.Digest(data), err
}

// keep enters a receipt in the log before it writes the file, so that a crash cannot lose a failure.
func (p *Packet) keep(name string, data []byte) (file string, err error) {
	if len(p.receipts) >= maxReceipts {
		return "", p.tooManyReceipts()
	}
	b := p.Binding()
	file = path.Join(receiptsDir, fmt.Sprintf("%s-%s-%.8s.json", time.Now().UTC().Format("20060102T150405"), name, proof.Digest(data)[len(proof.DigestPrefix):]))
	p.receipts[file] = data
	entry := receiptlog.Entry{File: file, Type: proof.PeekType(data), Revision: b.Revision, Failed: p.gather(b).showsFailure(file)}
	if err := p.ownLog().Enter(entry, data, p.site.Operator().By, b.Workload); err != nil {
		return "", err
	}
	return file, errors.Join(p.writeFile(file, data), p.writeExtract())
}

// missing lists the receipts that the log has and the folder lacks. Those of another revision may go, unless they show a failure.
func (p *Packet) missing(now Binding) []receiptlog.Entry {
	present := map[string]bool{}
	for _, data := range p.receipts {
		present[proof.Digest(certify.EnvelopeIn(data))] = true
	}
	return slices.DeleteFunc(slices.Clone(p.entries), func(e receiptlog.Entry) bool {
		return present[e.Digest] || e.Revision != now.Revision && !e.Failed
	})
}

// Restore puts back each missing receipt that this host has a copy of. Whatever lay in its place goes to earlierDir.
func (p *Packet) Restore() (restored []string, err error) {
	log := p.ownLog()
	own, err := log.Entries()
	if err != nil || len(own) == 0 {
		return nil, err
	}
	for again := true; again; { // a receipt may have lain under another's name
		again = false
		for _, gone := range p.missing(p.Binding()) {
			at := slices.IndexFunc(own, func(e receiptlog.Entry) bool { return e.Digest == gone.Digest })
			if at < 0 {
				continue
			} else if err := p.putBack(log, own[at]); err != nil {
				return restored, err
			}
			restored, again = append(restored, own[at].File), true
		}
	}
	return restored, p.writeExtract()
}

func (p *Packet) putBack(log receiptlog.Log, e receiptlog.Entry) error {
	data, err := log.Receipt(e)
	if other := p.receipts[e.File]; other != nil && err == nil {
		err = p.writeFile(path.Join(earlierDir, strings.TrimPrefix(proof.Digest(other), proof.DigestPrefix)[:8]+"-"+path.Base(e.File)), other)
	}
	if err != nil {
		return err
	}
	p.receipts[e.File] = data
	return p.writeFile(e.File, data)
}

// key names the packet in a log. One that was written by hand may have no id.
func (b Binding) key() string { return cmp.Or(b.Packet, "workload "+b.Workload) }
