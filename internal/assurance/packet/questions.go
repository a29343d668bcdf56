package packet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// The answers that are given once, each as its record and key.
const (
	theOwner     = Boundary + " owner"
	theApprover  = Boundary + " approver"
	theObjective = Recovery + " objective"
	theObserver  = Recovery + " observer"
)

func (p *Packet) sharedAnswer(shared string) (field, *node) {
	record, key, _ := strings.Cut(shared, " ")
	return kindOf(record).fields().child(key), p.records[record].get(key)
}

// each visits every text and list of a record, with the group that holds it.
func (f field) each(n *node, visit func(c field, value, parent *node)) {
	for _, c := range f.fields {
		switch value := n.get(c.name); c.shape {
		case group:
			c.each(value, visit)
		case rows:
			for _, row := range value.items {
				c.each(row, visit)
			}
		default:
			visit(c, value, n)
		}
	}
}

// inherit gives each open field its shared answer.
func (p *Packet) inherit() {
	for _, k := range kinds {
		k.fields().each(p.records[k.name], func(c field, value, _ *node) {
			if c.shared != "" && (value.open() || value.inherited) {
				_, given := p.sharedAnswer(c.shared)
				value.text, value.inherited = given.text, true
			}
		})
	}
}

// A Question is something that only a person knows.
type Question struct {
	About string // the row, if it is in one
	Text  string
	// Optional says that the design passes without it.
	Optional bool

	field field
	at    []string // the file and path of all that it answers
}

// aside matches what a question says only to somebody who edits the file.
var aside = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(` (This stands for|In this record,)[^.]*\.`) })

// Questions lists what is open, each thing once.
func (p *Packet) Questions() (all []*Question) {
	p.inherit()
	needed := map[*node]bool{}
	for _, k := range kinds {
		k.fields().each(p.records[k.name], func(c field, value, _ *node) {
			if c.shared != "" && value.open() && !c.optional {
				_, given := p.sharedAnswer(c.shared)
				needed[given] = true
			}
		})
	}
	for _, k := range kinds {
		k.fields().each(p.records[k.name], func(c field, value, parent *node) {
			required := needed[value] || !c.optional || c.offered(parent) && slices.Contains([]string{"unattended_because", "manual_control", "path"}, c.name)
			forDrills := k.name == Recovery && parent == p.records[Recovery] && p.Contract != ""
			if !value.open() || c.shared != "" || !required && !forDrills || slices.Contains([]string{"reviewer", "date", "id"}, c.name) {
				return
			}
			text := aside().ReplaceAllString(c.question, "")
			if c.choices != nil {
				text = c.prompt()
			}
			// The workload has one name, and one reason serves for all writes that nobody approves.
			same := slices.IndexFunc(all, func(q *Question) bool {
				return q.Text == text && (c.name == "workload" || c.name == "unattended_because")
			})
			if same >= 0 {
				all[same].at = append(all[same].at, value.file+value.path)
				all[same].About = strings.Trim(all[same].About+", "+parent.at("id"), ", ")
				return
			}
			all = append(all, &Question{parent.at("id"), text, !required, c, []string{value.file + value.path}})
		})
	}
	return all
}

// Many reports whether the question takes several answers.
func (q *Question) Many() bool { return q.field.shape == list }

// Answer saves an answer to a draft that has been saved, or says why it cannot. A path starts at the current folder.
// The records are read afresh first, as somebody may have edited them while the question was open.
func (p *Packet) Answer(q *Question, answer string) error {
	if err := p.readRecords(false); err != nil {
		return err
	}
	answer = strings.TrimSpace(answer)
	if q.field.name == "path" {
		whole, err := filepath.Abs(answer)
		if _, missing := os.Stat(whole); err != nil || missing != nil {
			return fmt.Errorf("there is no file or folder %.200q", answer)
		}
		answer = relative(p.Dir, whole)
	}
	given, one := contractfile.ParseDocument("the answer", "that: "+scalar(answer)), q.field
	one.shape = text
	n := one.read(given.Get("that"), "", "")
	if mistake, ok := errors.AsType[*contract.Error](given.Err()); ok {
		return &statedir.InputError{Msg: mistake.Msg, Hint: mistake.Hint}
	} else if n.open() || n.filler() && !one.isName {
		return fmt.Errorf("%.40q is no answer", answer)
	}
	for _, k := range kinds {
		k.fields().each(p.records[k.name], func(_ field, value, _ *node) {
			if !slices.Contains(q.at, value.file+value.path) {
				return
			} else if q.Many() {
				value.items = append(value.items, n)
			} else if value.open() {
				value.text = n.text
			}
		})
	}
	_, err := p.save(false)
	return err
}
