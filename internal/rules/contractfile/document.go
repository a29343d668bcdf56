package contractfile

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// ReadText returns the text of a file under the limits of a contract, as UTF-8
// with LF line ends. The error is an *Error.
func ReadText(path string) (string, error) {
	f, _, err := openRegular(path)
	if err != nil {
		return "", inFile(path, err)
	}
	defer f.Close()
	text, err := readText(f)
	return text, inFile(path, err)
}

// A Value is part of a YAML document that is read as strictly as a contract.
// The document keeps the first mistake, so a reader need check only once, at
// the end. A Value that is absent or mistaken gives zero values.
type Value struct {
	doc    *document
	name   string
	node   *node // nil if absent
	parent position
}

type document struct {
	file string
	err  error
}

// ParseDocument reads text, which messages call file.
func ParseDocument(file, text string) Value {
	text, err := readText(strings.NewReader(text))
	var root *node
	if err == nil {
		root, err = parseYAML(text)
	}
	if e, ok := errors.AsType[*contract.Error](err); ok && e.Hint == versionHint {
		e.Msg, e.Hint = "the file is empty", ""
	}
	return Value{doc: &document{file, inFile(file, err)}, node: root, parent: position{1, 1}}
}

// Err returns the first mistake in the document, as an *Error.
func (v Value) Err() error { return v.doc.err }

// Given reports whether the value is in the document.
func (v Value) Given() bool { return v.node != nil }

// Require notes a mistake at the value unless ok.
func (v Value) Require(ok bool, msg, hint string) {
	if ok || v.doc.err != nil {
		return
	}
	at := v.parent
	if v.node != nil {
		at = v.node.position
	}
	v.doc.err = inFile(v.doc.file, at.problem(strings.TrimSpace(v.name+" "+msg), hint))
}

func (v Value) child(name string, n *node) Value {
	if v.node != nil {
		v.parent = v.node.position
	}
	return Value{v.doc, name, n, v.parent}
}

func (v Value) is(want kind, what string) bool {
	if v.node == nil || v.node.kind == nothing {
		return false
	}
	v.Require(v.node.kind == want, "must be "+what+", but is "+v.node.describe(), "check its indentation and brackets")
	return v.node.kind == want
}

// Keys returns the keys of a mapping, in order. If known names any, others are mistakes.
func (v Value) Keys(known ...string) (keys []string) {
	if !v.is(mapping, "a mapping") {
		return nil
	}
	for _, k := range v.node.keys {
		if known != nil && !slices.Contains(known, k.text) {
			v.child("", k).Require(false, "unknown key "+quote(dotted(v.name, k.text)), contract.Suggest(k.text, known))
		}
		keys = append(keys, k.text)
	}
	return keys
}

// Get returns a mapping's value for key.
func (v Value) Get(key string) Value {
	if !v.is(mapping, "a mapping") {
		return v.child(dotted(v.name, key), nil)
	}
	return v.child(dotted(v.name, key), v.node.get(key))
}

// Items returns the entries of a list.
func (v Value) Items() (items []Value) {
	if v.is(list, "a list") {
		for _, n := range v.node.items {
			items = append(items, v.child(v.name+"[]", n))
		}
	}
	return items
}

// Text returns a single value as it was typed. It must be given.
func (v Value) Text() string {
	v.Require(v.node != nil, "is missing", "add it")
	if v.node == nil {
		return ""
	}
	v.Require(v.node.isScalar(), "must be a single value, but is "+v.node.describe(), quoteHint)
	return v.node.text
}

// Duration returns a time limit, or fallback if none is given.
func (v Value) Duration(fallback time.Duration) time.Duration {
	if !v.Given() {
		return fallback
	}
	d, err := parseDuration(v.Text())
	v.Require(err == nil, "is not a time limit", "write a time above zero with its unit, such as 30s")
	return d
}

// Empty reports whether the value is absent, or is a key with nothing after it.
func (v Value) Empty() bool { return v.node == nil || v.node.kind == nothing }

// Line returns the line of the value or, if it is absent, of what should hold it.
func (v Value) Line() int {
	if v.node != nil {
		return v.node.line
	}
	return v.parent.line
}

// Data returns the value as JSON would have it, or nil if it is absent.
func (v Value) Data() any {
	if v.node == nil {
		return nil
	}
	data, err := v.node.value()
	if v.doc.err == nil {
		v.doc.err = inFile(v.doc.file, err)
	}
	return data
}
