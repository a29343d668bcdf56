package packet

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

var bare = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z]([\w ./,;'()=<>-]|:\w)*$`) })

func scalar(text string) string {
	if bare().MatchString(text) && text == strings.TrimSpace(text) && !slices.Contains([]string{"true", "false", "null", "yes", "no", "on", "off", "y", "n"}, strings.ToLower(text)) {
		return text
	}
	return strconv.Quote(text)
}

// yaml spells a record, with its question beside each answer that is open.
func (k kind) yaml(n *node) []byte {
	var out strings.Builder
	fmt.Fprintf(&out, "# yaml-language-server: $schema=%s\n# %s: %s\n", k.schemaFile(), k.title, k.purpose)
	k.fields().writeKeys(&out, n, "", "")
	return []byte(out.String())
}

func (f field) writeKeys(out *strings.Builder, n *node, lead, indent string) {
	for _, c := range f.fields {
		value := n.get(c.name)
		if c.optional && (value == nil || value.text == "" && value.items == nil) && !c.offered(n) {
			continue
		}
		if indent == "" && c.shape >= group {
			fmt.Fprintf(out, "\n# %s\n", c.question)
		}
		out.WriteString(lead + c.name + ":")
		c.writeValue(out, value, indent+"  ")
		lead = indent
	}
}

// offered says which optional keys are written though they are open, as somebody should think about them.
func (f field) offered(parent *node) bool {
	switch f.name {
	case "unattended_because":
		return unattended(parent)
	case "manual_control":
		return parent.get("setting").open()
	case "path", "digest":
		return parent.get("path").open() && parent.get("digest").open()
	case "note", "status", "source", "fictional", "contract", "setting":
		return false
	}
	return true
}

func (f field) writeValue(out *strings.Builder, n *node, indent string) {
	switch {
	case f.shape == group:
		out.WriteString("\n")
		f.writeKeys(out, n, indent, indent)
	case n == nil || n.text == "" && len(n.items) == 0:
		question := f.question
		if f.choices != nil {
			question += " (" + strings.Join(f.choices, ", ") + ")"
		} else if f.shape == list {
			question += " (a list)"
		} else if f.shape == rows {
			question = "(a list of rows)"
		}
		out.WriteString(" # " + question + "\n")
	case f.shape == text:
		out.WriteString(" " + scalar(n.text) + "\n")
	default:
		out.WriteString("\n")
		for _, item := range n.items {
			if f.shape == list {
				out.WriteString(indent + "- " + scalar(item.text) + "\n")
			} else {
				f.writeKeys(out, item, indent+"- ", indent+"  ")
			}
		}
	}
}
