package packet

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// earlierDir keeps each record as it was before init rewrote it, with the answers of any row that went.
const earlierDir = ".earlier"

// Draft prepares the records of a contract's workload, or with nil of one that Cordon does not run, and
// keeps the answers of any that are there. Nothing is written until Save.
func Draft(dir string, c *contract.Contract, name string) (*Packet, error) {
	p := &Packet{Dir: dir, live: c}
	if err := p.readRecords(true); err != nil {
		return nil, err
	} else if err := p.readSubject(); err != nil {
		return nil, err
	}
	if p.live != nil {
		name = cmp.Or(name, p.live.Name, filepath.Base(filepath.Dir(p.live.Sources[0].Path)))
	}
	first := groupOf("workload", cmp.Or(p.records[Boundary].at("workload"), name), "revision", cmp.Or(p.records[Boundary].at("revision"), "1"), "evidence_level", "design")
	facts := p.drafted()
	facts[Boundary].keys["packet"] = &node{text: "p" + strings.ToLower(rand.Text()[:12])}
	for _, k := range kinds {
		maps.Copy(facts[k.name].keys, first.keys)
		merged := k.fields().merge(p.records[k.name], facts[k.name], p.live != nil)
		if k.name == Desired && c != nil {
			merged.keys["contract"] = &node{text: relative(dir, c.Sources[0].Path)}
		}
		if err := p.adopt(k, merged); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// adopt makes n a record, with a place for each of its fields, and leaves the saved text as it is.
func (p *Packet) adopt(k kind, n *node) error {
	saved := p.texts[k.file()]
	err := p.parse(k, string(k.yaml(n, saved)))
	p.texts[k.file()] = saved
	return err
}

// Save writes a draft and its schemas. It returns the records that needed a change.
func (p *Packet) Save() (written []string, err error) {
	written, err = p.save(true)
	for _, k := range kinds {
		err = errors.Join(err, p.writeFile(k.schemaFile(), k.jsonSchema()))
	}
	return written, err
}

func relative(dir, file string) string {
	if from, err := filepath.Abs(dir); err == nil {
		if short, err := filepath.Rel(from, file); err == nil {
			return filepath.ToSlash(short)
		}
	}
	return file
}

// save rewrites only the records whose content has changed.
func (p *Packet) save(keepEarlier bool) (written []string, err error) {
	defer p.inherit()
	for _, k := range kinds {
		old := p.texts[k.file()]
		text := k.yaml(p.records[k.name], old)
		if old != "" {
			if err := p.parse(k, old); err != nil {
				return written, err
			} else if slices.Equal(k.yaml(p.records[k.name], old), text) {
				continue
			}
		}
		if old != "" && keepEarlier {
			kept := fmt.Sprintf("%s-%s-%.8s.yaml", k.name, time.Now().UTC().Format("20060102T150405"), digestOf(old)[len("sha256:"):])
			if err := p.writeFile(filepath.Join(earlierDir, kept), []byte(old)); err != nil {
				return written, err
			}
		}
		if err := p.parse(k, string(text)); err != nil { // first, or a record that is over a limit would replace one that is not
			return written, err
		} else if err := p.writeFile(k.file(), text); err != nil {
			return written, err
		}
		written = append(written, k.file())
	}
	return written, nil
}
