package packet

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// earlierDir keeps each record as it was before each rewriting, with its comments.
const earlierDir = ".earlier"

// Init writes the records of a contract's workload, or with nil of one that Cordon does not run, and
// keeps the answers of any that are there. It returns the files that it wrote.
func Init(dir, home string, c *contract.Contract, name string) (p *Packet, written []string, err error) {
	p = &Packet{Dir: dir, live: c}
	if err := p.readRecords(true); err != nil {
		return nil, nil, err
	} else if err := errors.Join(os.MkdirAll(filepath.Join(dir, "schema"), 0o777), p.readSubject(home)); err != nil {
		return nil, nil, err
	}
	if p.live != nil {
		name = cmp.Or(name, p.live.Name)
	}
	first := groupOf("workload", cmp.Or(p.records[Boundary].at("workload"), name), "revision", cmp.Or(p.records[Boundary].at("revision"), "1"), "evidence_level", "design")
	facts := p.facts()
	for _, k := range kinds {
		for key, value := range first.keys {
			facts[k.name].keys[key] = value
		}
		p.records[k.name] = k.fields().merge(p.records[k.name], facts[k.name], p.live != nil)
	}
	if c != nil {
		p.records[Desired].keys["contract"] = &node{text: relative(dir, c.Sources[0].Path)}
	}
	written, err = p.save()
	for _, k := range kinds {
		err = errors.Join(err, statedir.WriteAtOnce(filepath.Join(dir, k.schemaFile()), k.jsonSchema()))
	}
	return p, written, err
}

func relative(dir, file string) string {
	if from, err := filepath.Abs(dir); err == nil {
		if short, err := filepath.Rel(from, file); err == nil {
			return filepath.ToSlash(short)
		}
	}
	return file
}

// save rewrites only the records whose content has changed, so that the others keep their comments.
func (p *Packet) save() (written []string, err error) {
	for _, k := range kinds {
		text, old := k.yaml(p.records[k.name]), p.texts[k.file()]
		if old != "" {
			if err := p.parse(k, old); err != nil {
				return written, err
			} else if slices.Equal(k.yaml(p.records[k.name]), text) {
				continue
			}
			kept := filepath.Join(p.Dir, earlierDir, fmt.Sprintf("%s-%s-%.8s.yaml", k.name, time.Now().UTC().Format("20060102T150405"), digestOf(old)[len("sha256:"):]))
			if err := errors.Join(os.MkdirAll(filepath.Dir(kept), 0o777), statedir.WriteAtOnce(kept, []byte(old))); err != nil {
				return written, err
			}
		}
		if err := p.parse(k, string(text)); err != nil { // first, or a record that is over a limit would replace one that is not
			return written, err
		} else if err := statedir.WriteAtOnce(filepath.Join(p.Dir, k.file()), text); err != nil {
			return written, err
		}
		written = append(written, k.file())
	}
	return written, nil
}

// Review notes that reviewer has read the named records, or all, for the workload as it is now.
func (p *Packet) Review(reviewer string, records []string) (written []string, err error) {
	for _, name := range records {
		if !slices.ContainsFunc(kinds, func(k kind) bool { return k.name == name }) {
			return nil, &contract.Error{Msg: fmt.Sprintf("there is no record %.40q", name), Hint: "name boundary, capability, placement, desired-state or recovery"}
		}
	}
	now := p.Binding()
	for _, k := range kinds {
		if record := p.records[k.name]; len(records) == 0 || slices.Contains(records, k.name) {
			record.get("reviewer").text, record.get("date").text = reviewer, time.Now().UTC().Format(time.DateOnly)
			for _, a := range k.aspects {
				record.get("basis").get(string(a)).text = now.Basis[a]
			}
		}
	}
	return p.save()
}
