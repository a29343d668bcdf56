package contractfile

import (
	"errors"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

type position struct{ line, column int }

func (p position) problem(msg, hint string) error {
	return &contract.Error{Line: p.line, Column: p.column, Msg: msg, Hint: hint}
}

// locate gives err this position, unless it has one.
func (p position) locate(err error) error {
	if e, ok := errors.AsType[*contract.Error](err); ok && e.Line == 0 && e.File == "" {
		e.Line, e.Column = p.line, p.column
	}
	return err
}

type kind int

const (
	nothing kind = iota
	text
	number
	boolean
	list
	mapping
)

// A node is a YAML value.
type node struct {
	position
	kind  kind
	text  string  // of a scalar; numbers and booleans as they were typed
	keys  []*node // of a mapping
	items []*node // of a list, or a mapping's values

	values, bytes, height int // with aliases expanded
}

func (n *node) isScalar() bool {
	return n.kind == text || n.kind == number || n.kind == boolean
}

// get returns a mapping's value for key, or nil.
func (n *node) get(key string) *node {
	if i := slices.IndexFunc(n.keys, func(k *node) bool { return k.text == key }); i >= 0 {
		return n.items[i]
	}
	return nil
}

// describe names the node's type. It leaves out the value, which may be a secret.
func (n *node) describe() string {
	return [...]string{"empty", "text", "a number", "true or false", "a list", "a mapping"}[n.kind]
}

func problem(msg, hint string) *contract.Error { return contract.Problem(msg, hint) }

func quote(s string) string { return contract.Quote(s) }
