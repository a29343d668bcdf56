package packet

import (
	"encoding/json"
	"slices"
)

type shape int

const (
	text shape = iota
	list
	group
	rows // a list of groups, each with an id
)

// A field is one key of a record. The reader, the writer, the JSON Schema and the questions all come from these.
type field struct {
	name     string
	shape    shape
	question string
	choices  []string
	form     form
	optional bool   // it may stay open
	fact     bool   // in a row that comes from the contract, init keeps it current
	isName   bool   // it may be as short as one letter
	shared   string // if it is open, it has the answer to that key of sharedKeys
	fields   []field
}

// A form is a kind of text that has a syntax.
type form string

const (
	aDate     form = `^\d{4}-\d\d-\d\d$`
	aDuration form = `^(\d+(\.\d+)?(ms|s|m|h))+$`
	aDigest   form = `^sha256:[0-9a-f]{64}$`
)

func ask(name, question string) field { return field{name: name, question: question} }

func many(name, question string) field { return field{name: name, shape: list, question: question} }

func oneOf(name, question string, choices ...string) field {
	return field{name: name, question: question, choices: choices}
}

func section(name, question string, fields ...field) field {
	return field{name: name, shape: group, question: question, fields: fields}
}

// table is a list of rows. Each may carry a typed status, which counts for nothing.
func table(name, question string, fields ...field) field {
	return field{name: name, shape: rows, question: question, fields: slices.Concat(
		[]field{ask("id", "What is its short, lasting name?")}, fields,
		[]field{ask("note", "Anything else?").may(), ask("status", "A typed result. It never counts: only receipts do.").may(),
			oneOf("source", "Set by packet init on the rows that it keeps current.", fromContract).may()})}
}

func (f field) may() field {
	f.optional = true
	return f
}

func (f field) known() field {
	f.fact = true
	return f
}

func (f field) short() field {
	f.isName = true
	return f
}

func (f field) unless(shared string) field {
	f.shared = shared
	return f
}

func (f field) as(form form) field {
	f.form = form
	return f
}

func (f field) child(name string) field {
	return f.fields[slices.IndexFunc(f.fields, func(c field) bool { return c.name == name })]
}

type object = map[string]any

func (f field) schema() object {
	s := object{"description": f.question}
	scalar := []string{"string", "number", "boolean", "null"}
	switch f.shape {
	case text:
		s["type"] = scalar
		if f.choices != nil {
			choices := []any{nil, ""}
			for _, choice := range f.choices {
				choices = append(choices, choice)
			}
			s["enum"] = choices
		} else if f.form != "" {
			s["pattern"] = "^$|" + string(f.form)
		}
	case list:
		s["type"], s["items"] = []string{"array", "null"}, object{"type": scalar[:3]}
	case group:
		properties := object{}
		for _, c := range f.fields {
			properties[c.name] = c.schema()
		}
		s["type"], s["properties"], s["additionalProperties"] = []string{"object", "null"}, properties, false
	case rows:
		f.shape = group
		row := f.schema()
		row["type"], row["required"] = "object", []string{"id"}
		s["type"], s["items"] = []string{"array", "null"}, row
	}
	return s
}

// jsonSchema checks keys and forms. An open answer is valid, and fails the design gate instead.
func (k kind) jsonSchema() []byte {
	s := k.fields().schema()
	s["$schema"], s["title"], s["type"] = "https://json-schema.org/draft/2020-12/schema", k.title, "object"
	encoded, _ := json.MarshalIndent(s, "", "  ") // of strings, lists and maps
	return append(encoded, '\n')
}
