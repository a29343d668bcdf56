package packet

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/assurance/packet/yamlnotes"
)

var bare = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z]([\w ./,;'()=<>-]|:\w)*$`) })

func scalar(text string) string {
	if bare().MatchString(text) && text == strings.TrimSpace(text) && !slices.Contains([]string{"true", "false", "null", "yes", "no", "on", "off", "y", "n"}, strings.ToLower(text)) {
		return text
	}
	return strconv.Quote(text)
}

// A writer spells one record.
type writer struct {
	strings.Builder
	comments *yamlnotes.Comments
}

// yaml spells a record, with its question beside each answer that is open, and with the comments of its earlier text.
func (k kind) yaml(n *node, earlier string) []byte {
	heading := []string{"# yaml-language-server: $schema=" + k.schemaFile(), "# " + k.title + ": " + k.purpose}
	w := &writer{comments: yamlnotes.Read(earlier, append(k.fields().remarks(), heading...))}
	w.WriteString(strings.Join(heading, "\n") + "\n")
	w.keys(k.fields(), n, "", "", "")
	w.WriteString(w.comments.Rest())
	return []byte(w.String())
}

// remarks lists the comments that a writer makes by itself.
func (f field) remarks() []string {
	all := []string{"# " + f.question, "# " + f.prompt()}
	for _, c := range f.fields {
		all = append(all, c.remarks()...)
	}
	return all
}

func (f field) prompt() string {
	switch {
	case f.choices != nil:
		return f.question + " (" + strings.Join(f.choices, ", ") + ")"
	case f.shape == list:
		return f.question + " (a list)"
	case f.shape == rows:
		return "(a list of rows)"
	}
	return f.question
}

func (w *writer) keys(f field, n *node, path, lead, indent string) {
	for _, c := range f.fields {
		value, here := n.get(c.name), path+"."+c.name
		blank := value == nil || value.text == "" && value.items == nil
		if c.shared != "" && (blank || value.inherited) || c.optional && blank && !c.offered(n) {
			continue
		}
		if indent == "" && c.shape >= group {
			w.WriteString("\n# " + c.question + "\n")
		}
		w.WriteString(w.comments.Above(here, strings.TrimSuffix(lead, "- ")) + lead + c.name + ":")
		w.value(c, value, here, indent+"  ")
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
	case "note", "status", "source", "fictional", "contract", "setting", "packet", "not_executed":
		return false
	}
	return true
}

func (w *writer) value(f field, n *node, path, indent string) {
	beside := w.comments.Beside(path)
	switch {
	case f.shape == group:
		w.WriteString(beside + "\n")
		w.keys(f, n, path, indent, indent)
	case n == nil || n.text == "" && len(n.items) == 0:
		w.WriteString(cmp.Or(beside, " # "+f.prompt()) + "\n")
	case f.shape == text:
		w.WriteString(" " + scalar(n.text) + beside + "\n")
	default:
		w.WriteString(beside + "\n")
		for _, item := range n.items {
			here := path + "[" + cmp.Or(item.text, item.at("id")) + "]"
			w.WriteString(w.comments.Above(here, indent))
			if f.shape == list {
				w.WriteString(indent + "- " + scalar(item.text) + w.comments.Beside(here) + "\n")
			} else {
				w.keys(f, item, here, indent+"- ", indent+"  ")
			}
		}
	}
}
