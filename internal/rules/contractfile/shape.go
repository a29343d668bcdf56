package contractfile

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

type schema = map[string]any

// A shape is a form that a value may take. It both reads the value and
// describes it in JSON Schema, so the parser and the schema share one table.
type shape struct {
	schema schema
	// example is a value of this shape, for hints.
	example string
	// read merges n, which is found under the dotted key name, into the contract.
	read func(f *file, name string, n *node) error
}

// A key is one entry of a mapping with fixed keys.
type key struct {
	name, doc string
	shape     shape // zero if this version does not support the key
}

func unsupported(at position, what string) error {
	return at.problem("this version does not support "+what, "remove it; Cordon will not run with part of a contract unenforced")
}

func wrongType(name string, n *node, want, example string) error {
	hint := "write it like this: " + example
	switch {
	case want != "text":
	case n.kind == nothing:
		hint = `give a value such as ` + example + `, or remove it; a lone ~ needs quotes`
	case n.isScalar():
		hint = "put quotes around it"
	}
	return n.problem(fmt.Sprintf("%s must be %s, but is %s", name, want, n.describe()), hint)
}

// scalar is the shape of a single value of one of the given kinds.
func scalar(s schema, want, example string, kinds []kind, set func(f *file, value string) error) shape {
	return shape{s, example, func(f *file, name string, n *node) error {
		if !slices.Contains(kinds, n.kind) {
			return wrongType(name, n, want, example)
		}
		return n.locate(set(f, n.text))
	}}
}

// textual is the shape of a string. pattern, if any, is for the schema alone.
func textual(example, pattern string, set func(*file, string) error) shape {
	s := schema{"type": "string", "minLength": 1}
	if pattern != "" {
		s["pattern"] = pattern
	}
	return scalar(s, "text", example, []kind{text}, set)
}

// measure is the shape of a number with a unit. set explains a missing unit.
func measure(example, pattern string, set func(*file, string) error) shape {
	return scalar(schema{"type": "string", "pattern": pattern}, "a number with a unit", example, []kind{text, number}, set)
}

// verbatim is the shape of a string that needs no quotes even if it looks like a number or a boolean.
func verbatim(example string, set func(*file, string) error) shape {
	return scalar(schema{"type": []string{"string", "number", "boolean"}}, "text", example, []kind{text, number, boolean}, set)
}

// whole is the shape of a number from 1 to most, which set must check.
func whole(example string, most int, set func(*file, string) error) shape {
	return scalar(schema{"type": "integer", "minimum": 1, "maximum": most}, "a number without quotes", example, []kind{number}, set)
}

// orNone is the shape of a limit that has a default, which the word none lifts.
func orNone(limit shape, lift func(*file)) shape {
	return shape{schema{"anyOf": []schema{limit.schema, {"const": "none"}}}, limit.example, func(f *file, name string, n *node) error {
		if n.kind != text || n.text != "none" {
			return limit.read(f, name, n)
		}
		lift(f)
		return nil
	}}
}

func port(set func(*file, uint16) error) shape {
	return whole("8080", 65535, func(f *file, s string) error {
		p, err := contract.ParsePort(s)
		if err != nil {
			return err
		}
		return set(f, p)
	})
}

func yesOrNo(set func(*file, bool)) shape {
	return scalar(schema{"type": "boolean"}, "true or false", "true", []kind{boolean}, func(f *file, s string) error {
		set(f, strings.EqualFold(s, "true"))
		return nil
	})
}

// checked is a shape whose value must also agree with what has been merged so far.
func checked(inner shape, check func(*file) error) shape {
	return shape{inner.schema, inner.example, func(f *file, name string, n *node) error {
		if err := inner.read(f, name, n); err != nil {
			return err
		}
		return n.locate(check(f))
	}}
}

// choice is the shape of one of a few words.
func choice[T ~string](choices []T, set func(*file, T)) shape {
	words := make([]string, len(choices))
	for i, c := range choices {
		words[i] = string(c)
	}
	return shape{schema{"enum": words}, words[0], func(f *file, name string, n *node) error {
		switch {
		case !n.isScalar():
			return wrongType(name, n, "one word", strings.Join(words, " or "))
		case !slices.Contains(words, n.text):
			return n.problem(name+" cannot be "+quote(n.text), contract.Suggest(n.text, words))
		}
		set(f, T(n.text))
		return nil
	}}
}

// listOf is the shape of a list. A key with no value is an empty list.
func listOf(item shape) shape {
	example := "[" + item.example + "]"
	return shape{schema{"type": []string{"array", "null"}, "items": item.schema}, example, func(f *file, name string, n *node) error {
		if n.kind != list && n.kind != nothing {
			return wrongType(name, n, "a list", example)
		}
		for _, entry := range n.items {
			if err := f.countEntry(entry); err != nil {
				return err
			}
			if err := item.read(f, name+"[]", entry); err != nil {
				return err
			}
		}
		return nil
	}}
}

// nonEmpty is listOf for a list whose absence allows more than its presence.
func nonEmpty(item shape, hint string) shape {
	inner := listOf(item)
	return shape{schema{"type": "array", "items": item.schema, "minItems": 1}, inner.example, func(f *file, name string, n *node) error {
		if !n.isScalar() && len(n.items) == 0 {
			return n.problem(name+" is empty", hint)
		}
		return inner.read(f, name, n)
	}}
}

// table is the shape of a mapping whose keys the user chooses. normalise
// checks a key, and value gives the shape of what is under it.
func table(example, pattern string, normalise func(string) (string, error), value func(key string) shape) shape {
	s := schema{"type": []string{"object", "null"}, "propertyNames": schema{"pattern": pattern}, "additionalProperties": value("").schema}
	return shape{s, example, func(f *file, name string, n *node) error {
		if n.kind != mapping && n.kind != nothing {
			return wrongType(name, n, "a mapping", example)
		}
		seen := map[string]bool{}
		for i, k := range n.keys {
			normal, err := normalise(k.text)
			if err != nil {
				return k.locate(err)
			}
			if seen[normal] {
				return k.problem("duplicate key "+quote(normal)+", in another spelling", "keep one of the two")
			}
			seen[normal] = true
			if err := f.countEntry(k); err != nil {
				return err
			}
			if err := value(normal).read(f, name+"."+normal, n.items[i]); err != nil {
				return err
			}
		}
		return nil
	}}
}

// section is the shape of a mapping with fixed keys, read in the order of keys.
func section(keys ...key) shape {
	properties := schema{}
	for _, k := range keys {
		if k.shape.read != nil {
			k.shape.schema["description"] = k.doc
			properties[k.name] = k.shape.schema
		}
	}
	example := "{" + keys[0].name + ": " + keys[0].shape.example + "}"
	s := schema{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}
	return shape{s, example, func(f *file, name string, n *node) error {
		if n.kind != mapping && n.kind != nothing {
			return wrongType(name, n, "a mapping", example)
		}
		if err := checkKeys(name, n, keys); err != nil {
			return err
		}
		for _, k := range keys {
			if value := n.get(k.name); value != nil {
				if err := k.shape.read(f, dotted(name, k.name), value); err != nil {
					return err
				}
			}
		}
		return nil
	}}
}

func checkKeys(name string, n *node, keys []key) error {
	for _, given := range n.keys {
		i := slices.IndexFunc(keys, func(k key) bool { return k.name == given.text })
		if i < 0 {
			return given.problem("unknown key "+quote(dotted(name, given.text)), hintForKey(given.text, keys))
		}
		if keys[i].shape.read == nil {
			return unsupported(given.position, quote(dotted(name, given.text)))
		}
	}
	return nil
}

// hintForKey allows for wrong indentation before it looks for a misspelling.
func hintForKey(unknown string, keys []key) string {
	top := grammar().schema["properties"].(schema)
	if top[unknown] != nil {
		return quote(unknown) + " belongs at the top level, with no indentation"
	}
	for name, s := range top {
		if inner, _ := s.(schema)["properties"].(schema); inner[unknown] != nil {
			return fmt.Sprintf("%q belongs under %q", unknown, name)
		}
	}
	var all, supported []string
	for _, k := range keys {
		all = append(all, k.name)
		if k.shape.read != nil {
			supported = append(supported, k.name)
		}
	}
	return contract.OrNear(unknown, all, contract.Suggest(unknown, supported))
}

func dotted(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// Schema returns the JSON Schema of a contract file. Load checks more than a
// schema can say, so a file that passes may still be refused.
func Schema() []byte {
	s := grammar().schema
	s["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	s["title"] = "Cordon contract"
	s["description"] = "What a run may read, write, run and contact. What it omits is denied."
	s["type"] = "object"
	s["required"] = []string{"version"}
	encoded, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		panic(err) // the table holds only strings, numbers, lists and maps
	}
	return append(encoded, '\n')
}
