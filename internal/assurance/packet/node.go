package packet

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/rules/contractfile"
)

// A node is a value of a record. A nil node is an absent one.
type node struct {
	text  string
	items []*node
	keys  map[string]*node

	file, path string
	line       int
	inherited  bool // its text is that of a shared answer
}

func (n *node) get(key string) *node {
	if n == nil {
		return nil
	}
	return n.keys[key]
}

func (n *node) at(key string) string {
	n = n.get(key)
	if n == nil {
		return ""
	}
	return n.text
}

func (n *node) rows(key string) []*node {
	n = n.get(key)
	if n == nil {
		return nil
	}
	return n.items
}

func (n *node) row(key, id string) *node {
	all := n.rows(key)
	if at := slices.IndexFunc(all, func(row *node) bool { return row.at("id") == id }); at >= 0 {
		return all[at]
	}
	return nil
}

func (n *node) texts(key string) (all []string) {
	for _, item := range n.rows(key) {
		all = append(all, item.text)
	}
	return all
}

// open reports whether there is no answer. A word that only puts it off is none.
func (n *node) open() bool {
	if n == nil {
		return true
	}
	word := strings.ToLower(strings.Trim(n.text, " .?!-_<>[]"))
	return slices.Contains([]string{"", "todo", "tbd", "tbc", "fixme"}, word) && n.keys == nil && !slices.ContainsFunc(n.items, func(item *node) bool { return !item.open() })
}

// filler reports whether an answer is one letter, perhaps repeated.
func (n *node) filler() bool {
	if n.items != nil {
		return !slices.ContainsFunc(n.items, func(item *node) bool { return !item.filler() })
	}
	first, _ := utf8.DecodeRuneInString(strings.ToLower(n.text))
	return first < utf8.RuneSelf && n.keys == nil && strings.Trim(strings.ToLower(n.text), string(first)+" .") == ""
}

func (n *node) same(other *node) bool {
	if n.open() || other.open() {
		return n.open() == other.open()
	}
	return n.text == other.text && slices.EqualFunc(n.items, other.items, (*node).same)
}

// walk visits each text.
func (n *node) walk(visit func(*node)) {
	if n.text != "" {
		visit(n)
	}
	for _, item := range n.items {
		item.walk(visit)
	}
	for _, value := range n.keys {
		value.walk(visit)
	}
}

// groupOf makes a group of keys and values in turn. A value is a string, a list of them, a node or a list of nodes.
func groupOf(pairs ...any) *node {
	n := &node{keys: map[string]*node{}}
	for pair := range slices.Chunk(pairs, 2) {
		value := new(node)
		switch given := pair[1].(type) {
		case string:
			value.text = given
		case []string:
			for _, item := range given {
				value.items = append(value.items, &node{text: item})
			}
		case []*node:
			value.items = given
		case *node:
			value = given
		}
		n.keys[pair[0].(string)] = value
	}
	return n
}

// read gives every field a node, so that one which is open still has a place in the file.
func (f field) read(v contractfile.Value, file, path string) *node {
	n := &node{file: file, path: path, line: v.Line()}
	switch f.shape {
	case text:
		if !v.Empty() {
			n.text = strings.TrimSpace(v.Text())
			if f.name == "path" && (n.text == "." || n.text == "..") { // which would look like no answer
				n.text += "/"
			}
			f.checkText(v, n)
		}
	case list:
		for _, item := range v.Items() {
			n.items = append(n.items, field{}.read(item, file, path))
		}
	case group:
		var names []string
		n.keys = map[string]*node{}
		for _, c := range f.fields {
			names = append(names, c.name)
		}
		v.Keys(names...)
		for _, c := range f.fields {
			n.keys[c.name] = c.read(v.Get(c.name), file, strings.TrimPrefix(path+"."+c.name, "."))
		}
	case rows:
		f.shape = group
		for _, item := range v.Items() {
			id := strings.TrimSpace(item.Get("id").Text())
			item.Get("id").Require(id != "" && !slices.ContainsFunc(n.items, func(row *node) bool { return row.at("id") == id }), "is empty or repeated", "give each row an id of its own")
			n.items = append(n.items, f.read(item, file, fmt.Sprintf("%s[%s]", path, id)))
		}
	}
	return n
}

func (f field) checkText(v contractfile.Value, n *node) {
	if n.open() {
		return
	}
	v.Require(f.choices == nil || slices.Contains(f.choices, n.text), "is not one of its choices", "use one of: "+strings.Join(f.choices, ", "))
	switch f.form {
	case aDate:
		_, err := time.Parse(time.DateOnly, n.text)
		v.Require(err == nil, "is not a date", "write it like this: 2026-01-31")
	case aDuration:
		v.Duration(0)
	case aDigest:
		v.Require(regexp.MustCompile(string(aDigest)).MatchString(n.text), "is not a digest", "write sha256: and the 64 digits that sha256sum prints")
	}
}

// merge returns what init writes: the answers of old, with the facts and any further rows of fresh.
func (f field) merge(old, fresh *node, governed bool) *node {
	switch {
	case f.shape == group:
		merged := &node{keys: map[string]*node{}}
		for _, c := range f.fields {
			merged.keys[c.name] = c.merge(old.get(c.name), fresh.get(c.name), governed)
		}
		return merged
	case f.shape == rows:
		f.shape = group
		merged, was, is := new(node), &node{keys: map[string]*node{"": old}}, &node{keys: map[string]*node{"": fresh}}
		for _, row := range is.rows("") {
			// A row that only suggests something is offered once.
			if kept := was.row("", row.at("id")); row.at("source") != "" || kept != nil || old == nil {
				merged.items = append(merged.items, f.merge(kept, row, row.at("source") != ""))
			}
		}
		for _, row := range was.rows("") {
			if is.row("", row.at("id")) == nil && row.at("source") == "" {
				merged.items = append(merged.items, f.merge(row, nil, false))
			}
		}
		return merged
	case old == nil, governed && f.fact && !fresh.open(), old.open() && !fresh.open():
		return fresh
	}
	return old
}
