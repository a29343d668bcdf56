package contract

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/yosida95/uritemplate/v3"

	"github.com/cordon-run/cordon/internal/evidence/canon"
)

// A resource or a prompt of an MCP server is kept as a Tool that reads, so that one gate decides on all three.
// Its Name is its key behind one of these prefixes, which no tool's name can have. Its Upstream is the
// target's name for the prompt, or the resource's URI or URI template, behind the same prefix.
const (
	ResourcePrefix = "resource:"
	PromptPrefix   = "prompt:"
)

// MaxURI is the most bytes that a resource's URI or template may have.
const MaxURI = 2048

// SplitName parts an entry's name into the top-level key that lists it and its own key.
func SplitName(name string) (section, key string) {
	if key, ok := strings.CutPrefix(name, ResourcePrefix); ok {
		return "resources", key
	} else if key, ok := strings.CutPrefix(name, PromptPrefix); ok {
		return "prompts", key
	}
	return "tools", name
}

// KeyOf returns the dotted key of the entry with this name, such as prompts.review.
func KeyOf(name string) string {
	section, key := SplitName(name)
	return section + "." + key
}

// IsResource reports whether the entry is under resources.
func (t *Tool) IsResource() bool { return strings.HasPrefix(t.Name, ResourcePrefix) }

// IsPrompt reports whether the entry is under prompts.
func (t *Tool) IsPrompt() bool { return strings.HasPrefix(t.Name, PromptPrefix) }

// URI returns a resource's URI or template.
func (t *Tool) URI() string { return strings.TrimPrefix(t.Upstream, ResourcePrefix) }

// IsTemplate reports whether the entry is a resource whose URI has variables.
func (t *Tool) IsTemplate() bool { return t.IsResource() && strings.Contains(t.Upstream, "{") }

// Callable returns the tools, prompts and resources together.
func (c *Contract) Callable() []*Tool { return slices.Concat(c.Tools, c.Content) }

// URIArguments checks a URI or a template of RFC 6570, and returns a schema with an argument for each variable.
func URIArguments(uri string) ([]byte, error) {
	scheme, _, found := strings.Cut(uri, ":")
	if !found || scheme == "" || strings.ContainsAny(scheme, "{/") || len(uri) > MaxURI || strings.ContainsFunc(uri, unicode.IsControl) {
		return nil, fmt.Errorf("it must start with a scheme, and have at most %d bytes and no control character", MaxURI)
	} else if !strings.Contains(uri, "{") {
		return []byte(NoArguments), nil
	}
	template, err := uritemplate.New(uri)
	if err != nil {
		return nil, errors.New("it is no URI template")
	}
	properties := map[string]any{}
	for _, name := range template.Varnames() {
		properties[name] = map[string]any{"type": "string"}
	}
	return canon.Encode(map[string]any{"type": "object", "properties": properties}), nil
}

// ResourceAt returns the entry that decides on a URI, with the values of its variables, or nil.
// That is the one which names the very URI, or else the template with the longest fixed start.
func (c *Contract) ResourceAt(uri string) (found *Tool, args map[string]any) {
	if len(uri) > MaxURI {
		return nil, nil
	}
	for _, t := range c.Content {
		switch {
		case !t.IsResource():
		case !t.IsTemplate() && t.URI() == uri:
			return t, map[string]any{}
		case t.IsTemplate() && strings.HasPrefix(uri, t.fixedStart()) && (found == nil || len(t.fixedStart()) > len(found.fixedStart())):
			if values := t.match(uri); values != nil {
				found, args = t, values
			}
		}
	}
	return found, args
}

func (t *Tool) fixedStart() string {
	start, _, _ := strings.Cut(t.URI(), "{")
	return start
}

// match returns the decoded values that a URI gives the template's variables, or nil if it does not fit.
func (t *Tool) match(uri string) map[string]any {
	template, err := uritemplate.New(t.URI())
	if err != nil {
		return nil
	}
	values := template.Match(uri)
	if values == nil {
		return nil
	}
	args := map[string]any{}
	for name, value := range values {
		separator := ","
		if strings.Contains(t.URI(), "{/"+name+"*}") {
			separator = "/"
		}
		args[name] = strings.Join(value.V, separator)
		if !utf8.ValidString(args[name].(string)) {
			return nil
		}
	}
	return args
}

// Expand returns the URI that is sent for a resource. It is made from the values that the conditions saw,
// and it fails if a target could take it for another resource than they describe.
func (t *Tool) Expand(args map[string]any) (string, error) {
	if !t.IsTemplate() {
		return t.URI(), nil
	}
	template, err := uritemplate.New(t.URI())
	if err != nil {
		return "", err
	}
	values := uritemplate.Values{}
	for _, name := range slices.Sorted(maps.Keys(args)) {
		value, _ := args[name].(string)
		if !t.isPlain(name, value) {
			return "", fmt.Errorf("the variable %.80q could lead to another resource", name)
		}
		value = bytewise(value)
		values.Set(name, uritemplate.String(value))
		if strings.Contains(t.URI(), "{/"+name+"*}") {
			values.Set(name, uritemplate.List(strings.Split(value, "/")...))
		}
	}
	uri, err := template.Expand(values)
	if err != nil || len(uri) > MaxURI || !maps.Equal(t.match(uri), args) {
		return "", errors.New("the URI could be read in two ways")
	}
	return uri, nil
}

// bytewise gives each byte of text a character of its own, since package uritemplate escapes a character's number and not its UTF-8.
func bytewise(text string) string {
	chars := make([]rune, len(text))
	for i := range len(text) {
		chars[i] = rune(text[i])
	}
	return string(chars)
}

// isPlain reports whether a value stays in the place that the template gives it, however often a target decodes it.
func (t *Tool) isPlain(name, value string) bool {
	has := func(form string) bool { return strings.Contains(t.URI(), fmt.Sprintf(form, name)) }
	_, query, _ := strings.Cut(t.URI(), "?")
	switch {
	case strings.ContainsFunc(value, unicode.IsControl):
		return false
	case slices.Contains(strings.FieldsFunc(query, func(r rune) bool { return strings.ContainsRune("{}&,", r) }), name):
		return true
	case strings.ContainsAny(value, `\%?#`), strings.Contains(value, "//"):
		return false
	case strings.Contains(value, "/") && !has("{+%s}") && !has("{/%s*}"):
		return false
	case strings.HasPrefix(value, "/") && (has("{/%s*}") || has("/{+%s}") && !has("://{+%s}")):
		return false
	}
	return !slices.ContainsFunc(strings.Split(value, "/"), func(segment string) bool { return segment == "." || segment == ".." })
}

func (c *Contract) contentText() string {
	entries := map[string][]string{}
	for _, t := range c.Content {
		section, _ := SplitName(t.Name)
		entries[section] = append(entries[section], t.Entry())
	}
	return block("resources", entries["resources"]...) + block("prompts", entries["prompts"]...)
}

func (t *Tool) contentEntry() string {
	_, key := SplitName(t.Name)
	_, upstream := SplitName(t.Upstream)
	place := textEntry("uri", upstream)
	if t.IsPrompt() {
		place = textEntry("name", upstream)
	}
	return block(YamlString(key), textEntry("target", t.Target), place, textEntry("description", t.Description), textEntry("pin", t.Pin),
		items("urls", t.URLs, YamlString), items("text", t.Text, YamlString), textEntry("allow", t.Allow), pairs("cost", t.Cost))
}

// content notes, besides what is added or changed, a resource whose removal hands its URIs to a template with other rules.
func (f *findings) content(old, next *Contract) {
	for _, t := range next.Content {
		section, key := SplitName(t.Name)
		before := old.Tool(t.Name)
		f.note(before == nil, "%s: adds %s", section, key)
		f.note(before != nil && before.Entry() != t.Entry(), "%s: changes %s", section, key)
	}
	for _, gone := range old.Content {
		if !gone.IsResource() || next.Tool(gone.Name) != nil {
			continue
		}
		for _, t := range next.Content {
			covers := t.IsTemplate() && strings.HasPrefix(gone.fixedStart(), t.fixedStart()) && (gone.IsTemplate() || t.match(gone.URI()) != nil)
			f.note(covers, "%s: is removed, so %s decides on it", KeyOf(gone.Name), KeyOf(t.Name))
		}
	}
}
