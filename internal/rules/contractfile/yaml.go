package contractfile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const (
	quoteHint   = `check the indentation and brackets, and put quotes around a value that starts with a symbol or contains ": "`
	versionHint = `start the file with "version: 1"`
)

// parseYAML reads one strict YAML document. The library only finds the
// syntax: types, duplicate keys and aliases are dealt with here.
func parseYAML(text string) (root *node, err error) {
	defer func() {
		if recover() != nil { // the library panics on some malformed input
			root, err = nil, problem("invalid YAML", quoteHint)
		}
	}()
	tokens := lexer.Tokenize(shield(text))
	if err := checkTokens(tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, syntaxError(err)
	}
	var body ast.Node
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if body != nil {
			return nil, secondDocument(doc.Body.GetToken())
		}
		body = doc.Body
	}
	if body == nil {
		return nil, position{1, 1}.problem("the contract is empty", versionHint)
	}
	b := builder{anchors: map[string]*node{}}
	return b.build(body)
}

// colonMask stands in for a colon that is part of a value. checkLines keeps it out of files.
const colonMask = "\uFFFD"

// shield hides from the lexer two valid things that it misreads: a colon
// inside a plain value between braces, as in {allow: [a.test:80]}, and a tab
// before a comment or on a blank line. Other positions do not move.
func shield(text string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if rest := strings.TrimLeft(line, " \t"); line[0] == '\t' && (rest == "\n" || rest[0] == '#') {
			line = rest
		}
		for i := range len(line) { // a line ends in a newline, so a colon has a successor
			afterQuote := i > 0 && (line[i-1] == '"' || line[i-1] == '\'')
			if line[i] == ':' && !afterQuote && strings.IndexByte(" \t\n,[]{}", line[i+1]) < 0 {
				b.WriteString(colonMask)
			} else {
				b.WriteByte(line[i])
			}
		}
	}
	return b.String()
}

func unshield(s string) string { return strings.ReplaceAll(s, colonMask, ":") }

func syntaxError(err error) error {
	var located interface {
		GetToken() *token.Token
		GetMessage() string
	}
	if !errors.As(err, &located) {
		return problem("invalid YAML", quoteHint)
	}
	return positionOf(located.GetToken()).problem(fmt.Sprintf("invalid YAML: %.200s", unshield(located.GetMessage())), quoteHint)
}

func secondDocument(t *token.Token) error {
	return positionOf(t).problem("the file holds more than one YAML document", "remove the --- or ... line, or move the rest to a file named under extends")
}

func positionOf(t *token.Token) position {
	if t == nil || t.Position == nil {
		return position{1, 1}
	}
	return position{t.Position.Line, max(t.Position.Column, 1)}
}

// checkTokens applies the limits before the parser runs, because its cost
// grows with the square of nesting and of key length.
func checkTokens(tokens token.Tokens) error {
	var (
		depth   nesting
		content bool
		count   int
	)
	for _, t := range tokens {
		if t.Type == token.CommentType {
			continue
		}
		at := positionOf(t)
		count++
		switch {
		case count > maxTokens:
			return at.problem(fmt.Sprintf("the file is over the size limit of %d YAML tokens", maxTokens), "shorten its lists")
		case depth.after(t) > maxNesting:
			return tooDeep(at)
		case t.Type == token.DoubleQuoteType && strings.Count(t.Value, colonMask) > strings.Count(t.Origin, colonMask):
			return at.problem("an escape stands for U+FFFD, or for no character", "delete it")
		case t.Type == token.TagType:
			return at.problem("the YAML tag "+quote(unshield(t.Value))+" is not allowed", "remove it, or put quotes around a value that starts with !")
		case t.Type == token.MappingKeyType:
			return at.problem("a key introduced by ? is not allowed", `write "key: value", or put quotes around a value that starts with ?`)
		case t.Type == token.DocumentHeaderType && content:
			return secondDocument(t)
		case t.NextType() == token.MappingValueType && len(t.Value) > maxKeySize:
			return at.problem(fmt.Sprintf("a key is over the size limit of %d bytes", maxKeySize), "shorten it")
		}
		if err := checkScalar(t); err != nil {
			return err
		}
		content = content || t.Type == token.MappingValueType || t.Type == token.SequenceEntryType
	}
	return nil
}

// checkScalar refuses values that are valid YAML but would not be read as they look.
func checkScalar(t *token.Token) error {
	before := t.Prev
	for before != nil && before.Type == token.CommentType {
		before = before.Prev
	}
	inBlock := before != nil && (before.Type == token.LiteralType || before.Type == token.FoldedType)
	plain := t.Type == token.StringType && !inBlock
	source := strings.TrimSpace(t.Origin)
	switch {
	case plain && strings.Contains(source, "\n"): // two entries would silently become one
		return positionOf(t).problem("this value runs on over several lines", "start each list entry with - in the same column, or end it with a comma; write longer text after |")
	case (plain || t.Type == token.DoubleQuoteType) && strings.Contains(source, "\t"): // the lexer loses it
		return positionOf(t).problem("this value contains a tab", `write it as \t between double quotes`)
	}
	return nil
}

func tooDeep(at position) error {
	return at.problem(fmt.Sprintf("the file is nested deeper than the limit of %d levels", maxNesting), "check its indentation and brackets")
}

// nesting estimates from tokens how many collections are open.
type nesting struct {
	flow    int   // open brackets
	columns []int // where the open block collections start
	props   int   // anchors in a row, each of which the parser nests
}

func (n *nesting) after(t *token.Token) int {
	switch {
	case t.Type == token.AnchorType:
		n.props++
	case t.PreviousType() != token.AnchorType:
		n.props = 0
	}
	switch {
	case t.Type == token.SequenceStartType || t.Type == token.MappingStartType:
		n.flow++
	case t.Type == token.SequenceEndType || t.Type == token.MappingEndType:
		n.flow = max(n.flow-1, 0)
	case t.Type == token.SequenceEntryType || n.flow == 0 && t.NextType() == token.MappingValueType:
		column := positionOf(t).column
		for len(n.columns) > 0 && n.columns[len(n.columns)-1] >= column {
			n.columns = n.columns[:len(n.columns)-1]
		}
		n.columns = append(n.columns, column)
	}
	return n.flow + len(n.columns) + n.props
}

// A builder turns the library's tree into nodes. An alias shares its anchor's
// node, so expansion is counted without being carried out.
type builder struct {
	anchors map[string]*node
}

func (b *builder) build(source ast.Node) (*node, error) {
	n := &node{position: positionOf(source.GetToken()), values: 1}
	switch s := source.(type) {
	case *ast.AnchorNode:
		target, err := b.build(s.Value)
		b.anchors[unshield(s.Name.GetToken().Value)] = target
		return target, err
	case *ast.AliasNode:
		name := unshield(s.Value.GetToken().Value)
		if target := b.anchors[name]; target != nil {
			return target, nil
		}
		return nil, n.problem(quote("*"+name)+" is read as a YAML alias, and no anchor has that name", "put quotes around it: "+quote("*"+name))
	case *ast.SequenceNode:
		return n, b.fillList(n, s.Values)
	case *ast.MappingNode:
		return n, b.fillMapping(n, s.Values)
	case *ast.MergeKeyNode:
		return nil, n.problem("the YAML merge key << is not allowed", "share settings through extends")
	case *ast.NullNode:
		n.kind = nothing
	case *ast.StringNode:
		n.kind, n.text = text, unshield(s.Value)
	case *ast.LiteralNode:
		n.kind, n.text = text, unshield(s.Value.Value)
	case *ast.IntegerNode, *ast.FloatNode, *ast.InfinityNode, *ast.NanNode:
		n.kind, n.text = number, s.GetToken().Value
	case *ast.BoolNode:
		n.kind, n.text = boolean, s.GetToken().Value
	default:
		return nil, n.problem("this YAML construct is not allowed: "+strings.ToLower(source.Type().String()), quoteHint)
	}
	n.bytes = len(n.text)
	return n, nil
}

func (b *builder) fillList(n *node, items []ast.Node) error {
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

func (b *builder) fillMapping(n *node, pairs []*ast.MappingValueNode) error {
	n.kind = mapping
	seen := make(map[string]*node, len(pairs))
	for i, pair := range pairs {
		key, err := b.child(n, pair.Key)
		if err != nil {
			return err
		}
		if !key.isScalar() {
			return key.problem("a key must be text, not "+key.describe(), quoteHint)
		}
		if first := seen[key.text]; first != nil {
			return key.problem(fmt.Sprintf("duplicate key %s, first given on line %d", quote(key.text), first.line), "merge the two into one")
		}
		seen[key.text] = key
		value, err := b.child(n, pair.Value)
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
func (b *builder) child(parent *node, source ast.Node) (*node, error) {
	n, err := b.build(source)
	if err != nil {
		return nil, err
	}
	parent.values += n.values
	parent.bytes += n.bytes
	parent.height = max(parent.height, n.height+1)
	at := positionOf(source.GetToken())
	if parent.values > maxValues || parent.bytes > maxExpanded {
		return nil, at.problem(fmt.Sprintf("aliases expand the file beyond the limit of %d values or %d MiB", maxValues, maxExpanded>>20), "use fewer aliases")
	}
	if parent.height > maxNesting {
		return nil, tooDeep(at)
	}
	return n, nil
}
