package contractfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	quoteHint   = `check the indentation and brackets, and put quotes around a value that starts with a symbol or contains ": " or ?`
	versionHint = `start the file with "version: 1"`
)

// parseYAML reads one strict YAML document. The library only finds the
// syntax: duplicate keys, aliases and the limits are dealt with here.
func parseYAML(text string) (*node, error) {
	lines := slices.Collect(strings.Lines(text))
	b := builder{anchors: map[string]*node{}}
	for i, line := range lines {
		// The library reads YAML 1.1, which has neither of these.
		if rest := strings.TrimLeft(line, " \t"); line[0] == '\t' && (rest == "\n" || rest[0] == '#') {
			lines[i] = rest
		} else if rest, ok := strings.CutPrefix(line, "%YAML 1.2"); ok {
			lines[i] = "%YAML 1.1" + rest
		}
		b.lines = append(b.lines, []rune(lines[i]))
	}
	root, err := decode(lines)
	if _, located := errors.AsType[*contract.Error](err); located {
		return nil, err
	} else if err != nil {
		return nil, syntaxError(lines, err)
	}
	return b.build(root)
}

// decode returns the content of the only document that has any.
func decode(lines []string) (root *yaml.Node, err error) {
	decoder := yaml.NewDecoder(strings.NewReader(strings.Join(lines, "")))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, position{1, 1}.problem("the contract is empty", versionHint)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case root != nil:
			return nil, secondDocument(positionOf(&document))
		}
		if content := document.Content[0]; content.Tag != "!!null" || content.Value != "" {
			root = content
		}
	}
}

// syntaxError locates err at the first line with which the text fails in that way. The
// library's message has no column, and its line is often that of the enclosing collection.
func syntaxError(lines []string, err error) error {
	i := sort.Search(len(lines)-1, func(i int) bool {
		_, again := decode(lines[:i+1])
		return again != nil && again.Error() == err.Error()
	})
	at := position{i + 1, 1 + len(lines[i]) - len(strings.TrimLeft(lines[i], " "))}
	msg := regexp.MustCompile(`^yaml: (line \d+: )?`).ReplaceAllString(err.Error(), "")
	alias := regexp.MustCompile(`(?:^|[\s,[{])(\*[^\s,\]}]*)`).FindStringSubmatchIndex(lines[i])
	switch {
	case strings.Contains(msg, "max depth"):
		return tooDeep(at)
	case strings.Contains(msg, "<document start>"):
		return secondDocument(at)
	case alias != nil && (strings.Contains(msg, "unknown anchor") || strings.Contains(msg, "alphabetic or numeric")):
		at.column = 1 + utf8.RuneCountInString(lines[i][:alias[2]])
		return unknownAlias(at, lines[i][alias[2]:alias[3]])
	}
	return at.problem(fmt.Sprintf("invalid YAML: %.200s", msg), quoteHint)
}

func positionOf(n *yaml.Node) position { return position{n.Line, n.Column} }

func secondDocument(at position) error {
	return at.problem("the file holds more than one YAML document", "remove the --- or ... line, or move the rest to a file named under extends")
}

func tooDeep(at position) error {
	return at.problem(fmt.Sprintf("the file is nested deeper than the limit of %d levels", maxNesting), "check its indentation and brackets")
}

func unknownAlias(at position, alias string) error {
	return at.problem(quote(alias)+" is read as a YAML alias, and no anchor has that name", "put quotes around it: "+quote(alias))
}

// A builder turns the library's tree into nodes. An alias shares its anchor's
// node, so expansion is counted without being carried out.
type builder struct {
	lines   [][]rune
	anchors map[string]*node
}

// start returns where a value begins, past its anchor, and the rest of that line.
func (b *builder) start(source *yaml.Node) (position, []rune) {
	at := positionOf(source)
	for ; at.line <= len(b.lines); at = (position{at.line + 1, 1}) {
		line := b.lines[at.line-1]
		i := min(at.column-1, len(line)-1)
		if source.Anchor != "" && line[i] == '&' && at.line == source.Line {
			i += 1 + len(source.Anchor)
		}
		for line[i] == ' ' || line[i] == '\t' { // a line ends in a newline
			i++
		}
		if source.Anchor == "" || line[i] != '\n' && line[i] != '#' {
			return position{at.line, i + 1}, line[i:]
		}
	}
	return positionOf(source), []rune{'\n'}
}

func (b *builder) build(source *yaml.Node) (n *node, err error) {
	at, rest := b.start(source)
	n = &node{position: at, values: 1}
	switch {
	case source.Style&yaml.TaggedStyle != 0 || rest[0] == '!':
		tag, _, _ := strings.Cut(strings.TrimSpace(string(rest)), " ")
		err = n.problem("the YAML tag "+quote(tag)+" is not allowed", "remove it, or put quotes around a value that starts with !")
	case source.Kind == yaml.AliasNode:
		if b.anchors[source.Value] == nil { // it is inside its own anchor
			return nil, unknownAlias(at, "*"+source.Value)
		}
		n = b.anchors[source.Value]
	case source.Kind == yaml.SequenceNode:
		err = b.fillList(n, source.Content)
	case source.Kind == yaml.MappingNode:
		err = b.fillMapping(n, source.Content)
	default:
		err = fillScalar(n, source, rest)
	}
	if source.Anchor != "" {
		b.anchors[source.Anchor] = n
	}
	return n, err
}

// fillScalar refuses values that are valid YAML but would not be read as they look.
func fillScalar(n *node, source *yaml.Node, rest []rune) error {
	n.kind, n.text, n.bytes = text, source.Value, len(source.Value)
	switch {
	case source.Style == 0 && !strings.HasPrefix(string(rest[:min(len(rest), len(n.text))]), n.text): // two entries would silently become one
		if strings.HasPrefix(n.text, strings.TrimSpace(string(rest))+" - ") { // the next entry is the one out of line
			n.line++
		}
		return n.problem("this value runs on over several lines", "start each list entry with - in the same column, or end it with a comma; write longer text after |")
	case strings.ContainsRune(n.text, utf8.RuneError): // checkLines would refuse the contract's resolved text
		return n.problem("an escape stands for U+FFFD, or for no character", "delete it")
	case source.Tag == "!!merge":
		return n.problem("the YAML merge key << is not allowed", "share settings through extends")
	case source.Tag == "!!null":
		n.kind, n.text = nothing, ""
	case source.Tag == "!!bool":
		n.kind = boolean
	case source.Tag == "!!int", source.Tag == "!!float" && strings.Contains(n.text, "."): // 1e3 is text
		n.kind = number
	}
	return nil
}

func (b *builder) fillList(n *node, items []*yaml.Node) error {
	n.kind = list
	for _, source := range items {
		item, err := b.child(n, source)
		if err != nil {
			return err
		}
		n.items = append(n.items, item)
	}
	return nil
}

func (b *builder) fillMapping(n *node, content []*yaml.Node) error {
	n.kind = mapping
	seen := make(map[string]*node, len(content)/2)
	for i := 0; i < len(content); i += 2 {
		key, err := b.child(n, content[i])
		if err != nil {
			return err
		}
		if !key.isScalar() {
			return key.problem("a key must be text, not "+key.describe(), quoteHint)
		}
		if len(key.text) > maxKeySize {
			return key.problem(fmt.Sprintf("a key is over the size limit of %d bytes", maxKeySize), "shorten it")
		}
		if first := seen[key.text]; first != nil {
			return key.problem(fmt.Sprintf("duplicate key %s, first given on line %d", quote(key.text), first.line), "merge the two into one")
		}
		seen[key.text] = key
		value, err := b.child(n, content[i+1])
		if err != nil {
			return err
		}
		if i == 0 {
			n.position = key.position
		}
		if value.kind == nothing {
			value.position = key.position
		}
		n.keys, n.items = append(n.keys, key), append(n.items, value)
	}
	return nil
}

// child builds source and charges its expanded size to parent.
func (b *builder) child(parent *node, source *yaml.Node) (*node, error) {
	n, err := b.build(source)
	if err != nil {
		return nil, err
	}
	parent.values += n.values
	parent.bytes += n.bytes
	parent.height = max(parent.height, n.height+1)
	at := positionOf(source)
	if parent.values > maxValues || parent.bytes > maxExpanded {
		return nil, at.problem(fmt.Sprintf("the file is beyond the limit of %d values or %d MiB once its aliases expand", maxValues, maxExpanded>>20), "shorten its lists, or use fewer aliases")
	}
	if parent.height > maxNesting {
		return nil, tooDeep(at)
	}
	return n, nil
}
