package contractfile

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// AddAllow returns a contract file with spec added under network.allow, and
// every other byte as it was. A file that lists the rule already comes back
// unchanged. The error is an *Error.
func AddAllow(file []byte, spec string) ([]byte, error) {
	rule, err := contract.ParseRule(spec)
	if err != nil {
		return nil, err
	}
	return addUnderNetwork(file, "allow", &node{kind: text, text: spec}, func(item string) bool {
		listed, err := contract.ParseRule(item)
		return err == nil && listed == rule
	})
}

// AddPublish is AddAllow for a port under network.publish.
func AddPublish(file []byte, port uint16) ([]byte, error) {
	entry := &node{kind: number, text: strconv.Itoa(int(port))}
	return addUnderNetwork(file, "publish", entry, func(item string) bool { return item == entry.text })
}

func addUnderNetwork(file []byte, key string, entry *node, same func(item string) bool) ([]byte, error) {
	plain, root, err := parseFile(file)
	if err != nil {
		return nil, err
	}
	path := []string{"network", key}
	if network := root.get("network"); network != nil && network.get(key) != nil {
		if slices.ContainsFunc(network.get(key).items, func(item *node) bool { return same(item.text) }) {
			return file, nil
		}
	}
	if want := withEntry(root, path, entry); want != nil {
		edited := editor{plain, entry}.add(root, path).applyTo(file)
		if _, got, err := parseFile(edited); err == nil && got.equal(want) {
			return edited, nil
		}
	}
	return nil, problem("cannot add "+quote(entry.text)+" to this file without changing something else in it", "add it under network."+key+" by hand")
}

func parseFile(file []byte) (plain string, root *node, err error) {
	if plain, err = readText(bytes.NewReader(file)); err == nil {
		root, err = parseYAML(plain)
	}
	return plain, root, err
}

// withEntry returns a copy of n with entry in the list at path, or nil if something else is there.
func withEntry(n *node, path []string, entry *node) *node {
	out := &node{kind: mapping, keys: slices.Clone(n.keys), items: slices.Clone(n.items)}
	if len(path) == 0 {
		out.kind = list
	}
	if n.kind != nothing && n.kind != out.kind {
		return nil
	} else if len(path) == 0 {
		out.items = append(out.items, entry)
		return out
	}
	if out.get(path[0]) == nil {
		out.keys, out.items = append(out.keys, &node{kind: text, text: path[0]}), append(out.items, &node{})
	}
	i := out.index(path[0])
	out.items[i] = withEntry(out.items[i], path[1:], entry)
	if out.items[i] == nil {
		return nil
	}
	return out
}

func (n *node) index(key string) int {
	return slices.IndexFunc(n.keys, func(k *node) bool { return k.text == key })
}

func (n *node) equal(o *node) bool {
	return n.kind == o.kind && n.text == o.text && slices.EqualFunc(n.keys, o.keys, (*node).equal) && slices.EqualFunc(n.items, o.items, (*node).equal)
}

// An edit replaces a span of the text that readText gives.
type edit struct {
	from, to int
	with     string
}

// applyTo makes the edit in the file's own encoding and line ends.
func (e edit) applyTo(file []byte) []byte {
	whole, _ := textenc.Text(file)
	at := func(plain int) int {
		i := len(whole) - len(strings.TrimLeft(whole, "\uFEFF"))
		for ; plain > 0 && i < len(whole); plain, i = plain-1, i+1 {
			if strings.HasPrefix(whole[i:], "\r\n") {
				i++
			}
		}
		return i
	}
	ending := "\n"
	if i := strings.IndexAny(whole, "\r\n"); i >= 0 && whole[i] == '\r' {
		ending = "\r"
		if strings.HasPrefix(whole[i:], "\r\n") {
			ending = "\r\n"
		}
	}
	edited := whole[:at(e.from)] + strings.ReplaceAll(e.with, "\n", ending) + whole[at(e.to):]
	return textenc.Like(file, edited)
}

// An editor finds where an entry goes. It may guess wrong, since the result is parsed again.
type editor struct {
	text  string
	entry *node
}

func (d editor) spelled() string {
	if d.entry.kind == number {
		return d.entry.text
	}
	return contract.YamlString(d.entry.text)
}

func (d editor) add(n *node, path []string) edit {
	start := d.skip(0)
	flow, step := false, d.step(n)
	for {
		flow = flow || d.at(start) == '{' || d.at(start) == '['
		i := -1
		if len(path) > 0 {
			i = n.index(path[0])
		}
		switch {
		case i < 0 && flow:
			return d.appendFlow(start, d.flowEntry(path))
		case i < 0:
			indent := d.column(start)
			end := d.blockEnd(start, indent, len(path) == 0)
			return edit{end, end, d.blockEntry(path, indent, step)}
		}
		key := d.offset(n.keys[i].position)
		colon := min(key+strings.IndexByte(d.text[key:], ':')+1, len(d.text))
		n, path = n.items[i], path[1:]
		if n.kind == nothing {
			return d.fill(colon, path, flow, d.indent(key)+step, step)
		}
		start = d.skip(colon)
	}
}

// step is how far the file indents.
func (d editor) step(root *node) int {
	for i, value := range root.items {
		if value.kind == mapping && value.line > root.keys[i].line && value.column > root.keys[i].column {
			return value.column - root.keys[i].column
		}
	}
	return 2
}

// fill gives a value to the key that ends at colon.
func (d editor) fill(colon int, path []string, flow bool, indent, step int) edit {
	after := colon
	for _, null := range []string{"null", "Null", "NULL", "~"} {
		if rest := strings.TrimLeft(d.text[colon:], " \t"); strings.HasPrefix(rest, null) {
			after = len(d.text) - len(rest) + len(null)
		}
	}
	if flow {
		return edit{colon, after, " " + d.flowValue(path)}
	}
	end := d.lineEnd(after)
	return edit{colon, end, d.text[after:end] + d.blockEntry(path, indent, step)}
}

func (d editor) blockEntry(path []string, indent, step int) string {
	lead := "\n" + strings.Repeat(" ", indent)
	if len(path) == 0 {
		return lead + "- " + d.spelled()
	}
	return lead + path[0] + ":" + d.blockEntry(path[1:], indent+step, step)
}

func (d editor) flowEntry(path []string) string {
	if len(path) > 0 {
		return path[0] + ": " + d.flowValue(path[1:])
	} else if strings.ContainsAny(d.entry.text, ":[]") {
		return strconv.Quote(d.entry.text)
	}
	return d.spelled()
}

func (d editor) flowValue(path []string) string {
	if len(path) == 0 {
		return "[" + d.flowEntry(path) + "]"
	}
	return "{" + d.flowEntry(path) + "}"
}

// appendFlow adds an entry to the collection whose bracket is at start.
func (d editor) appendFlow(start int, entry string) edit {
	last := start
	for i, depth := d.skipBlank(start+1), 1; i < len(d.text); i = d.skipBlank(i + 1) {
		switch c := d.text[i]; {
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		case (c == '"' || c == '\'') && strings.IndexByte("[{,:'", d.at(last)) >= 0:
			for i++; i < len(d.text) && d.text[i] != c; i++ {
				if c == '"' && d.text[i] == '\\' {
					i++
				}
			}
		}
		if depth == 0 {
			break
		}
		last = i
	}
	if d.at(last) == ',' {
		entry = " " + entry + ","
	} else if last != start {
		entry = ", " + entry
	}
	return edit{last + 1, last + 1, entry}
}

// blockEnd is the end of the last line of the block collection at start.
func (d editor) blockEnd(start, indent int, isList bool) int {
	for end := d.lineEnd(start); ; {
		next := d.skipBlank(end)
		if column := d.column(next); next == len(d.text) || column < indent || strings.HasPrefix(d.text[next:], "...") ||
			isList && column == indent && d.at(next) != '-' {
			return end
		}
		end = d.lineEnd(next)
	}
}

// skip passes over blanks, comments, anchors and a document's header.
func (d editor) skip(i int) int {
	for {
		i = d.skipBlank(i)
		switch {
		case d.at(i) == '%':
			i = d.lineEnd(i)
		case d.at(i) == '&', strings.HasPrefix(d.text[i:], "---"):
			i += strings.IndexAny(d.text[i:], " \t\n")
		default:
			return i
		}
	}
}

func (d editor) skipBlank(i int) int {
	blank := func(i int) bool { return i < 0 || strings.IndexByte(" \t\n", d.at(i)) >= 0 }
	for ; i < len(d.text); i++ {
		if d.text[i] == '#' && blank(i-1) {
			i = d.lineEnd(i)
		} else if !blank(i) {
			return i
		}
	}
	return len(d.text)
}

func (d editor) at(i int) byte {
	if i < len(d.text) {
		return d.text[i]
	}
	return 0
}

func (d editor) column(i int) int { return i - strings.LastIndexByte(d.text[:i], '\n') - 1 }

func (d editor) lineEnd(i int) int { return i + max(strings.IndexByte(d.text[i:], '\n'), 0) }

func (d editor) indent(i int) int {
	line := d.text[i-d.column(i):]
	return len(line) - len(strings.TrimLeft(line, " "))
}

func (d editor) offset(p position) (i int) {
	for range p.line - 1 {
		i = min(d.lineEnd(i)+1, len(d.text))
	}
	for range p.column - 1 {
		_, size := utf8.DecodeRuneInString(d.text[i:])
		i += size
	}
	return i
}
