// Package yamlnotes carries the comments of a YAML text over to the one that replaces it.
//
// A path is each key after a dot, and each item of a list in brackets: by its id if it is a mapping, else by its text.
package yamlnotes

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Comments are a person's own, by the path of what they stand above or beside. Each is handed out once.
type Comments struct {
	over, after map[string][]string
	generated   []string
	pending     []string // stood below something, and so above whatever comes next
}

// Read takes a text that is known to be sound, or none. It leaves out the generated comments.
func Read(text string, generated []string) *Comments {
	c := &Comments{over: map[string][]string{}, after: map[string][]string{}, generated: generated}
	var root yaml.Node
	if yaml.Unmarshal([]byte(text), &root) == nil {
		c.visit(&root, "")
	}
	return c
}

func (c *Comments) own(comment string) (lines []string) {
	for line := range strings.Lines(comment) {
		line = strings.TrimSpace(line)
		if line != "" && !slices.Contains(c.generated, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

func (c *Comments) note(n *yaml.Node, path string) {
	c.pending = append(c.pending, c.own(n.HeadComment)...)
	if path != "" {
		c.over[path], c.pending = append(c.over[path], c.pending...), nil
	}
	c.after[path] = append(c.after[path], c.own(n.LineComment)...)
}

func (c *Comments) visit(n *yaml.Node, path string) {
	c.note(n, path)
	switch n.Kind {
	case yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			c.note(pair[0], path+"."+pair[0].Value)
			c.visit(pair[1], path+"."+pair[0].Value)
			c.pending = append(c.pending, c.own(pair[0].FootComment)...)
		}
	case yaml.SequenceNode:
		for _, item := range n.Content {
			var row struct{ ID string }
			_ = item.Decode(&row) // a text is its own name
			c.visit(item, path+"["+strings.TrimSpace(item.Value+row.ID)+"]")
		}
	default:
		for _, inner := range n.Content {
			c.visit(inner, path)
		}
	}
	c.pending = append(c.pending, c.own(n.FootComment)...)
}

// Above returns whole lines. For a row, they include what stood beside the whole of it.
func (c *Comments) Above(path, indent string) (text string) {
	lines := c.over[path]
	delete(c.over, path)
	if _, isRow := c.over[path+".id"]; isRow {
		lines = append(lines, c.after[path]...)
		delete(c.after, path)
	}
	for _, line := range lines {
		text += indent + line + "\n"
	}
	return text
}

// Beside returns the end of a line.
func (c *Comments) Beside(path string) string {
	text := strings.Join(append([]string{""}, c.after[path]...), " ")
	delete(c.after, path)
	return text
}

// Rest returns those that stood at the end, or by something that is gone.
func (c *Comments) Rest() (text string) {
	for _, left := range []map[string][]string{c.over, c.after, {"": c.pending}} {
		for _, path := range slices.Sorted(maps.Keys(left)) {
			for _, line := range left[path] {
				text += line + "\n"
			}
		}
	}
	return text
}
