package layout

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// settings returns a file with its credentials replaced and its form kept. It
// reports false for what is not text, in which it could find none.
func (s scrubber) settings(name string, data []byte) ([]byte, bool) {
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, false
	}
	text, base := string(data), strings.ToLower(filepath.Base(name))
	switch ext := filepath.Ext(base); {
	case ext == ".toml":
		text = (&document{scrubber: s, rest: text, toml: true, inKey: true}).scrub()
	case ext == ".json", ext == ".jsonc", ext == ".json5", strings.HasPrefix(strings.TrimSpace(text), `{"`):
		text = (&document{scrubber: s, rest: text}).scrub()
	case ext == ".env", strings.HasPrefix(base, ".env"):
		text = s.variables(text)
	default:
		text = s.text(text)
	}
	return []byte(text), true
}

// tables hold credentials under names that do not say so.
const tables = "env environment headers http_headers httpheaders query_params shell_environment_policy.set tokens secrets credentials"

func inTable(path []string) bool {
	for i, name := range path[:max(len(path)-1, 0)] {
		if name = strings.ToLower(name); among(name, tables) || among(name+"."+path[i+1], tables) {
			return true
		}
	}
	return false
}

// value scrubs the string that is found under path.
func (s scrubber) value(path []string, value string) string {
	name := ""
	if len(path) > 0 {
		name = path[len(path)-1]
	}
	switch {
	case s.harmless(value), slices.Contains(path, "env_http_headers"): // which names variables
		return value
	case inTable(path) && strings.HasSuffix(strings.ToUpper(name), "_PROXY"): // none can be reached, or is needed, inside
		return ""
	case isCredential(name, value), inTable(path) && !isOrdinary(name, value):
		return s.replacement(name)
	}
	return s.text(value)
}

// isOrdinary is true of the variables and headers that agents cannot do without.
func isOrdinary(name, value string) bool {
	parts := words(name)
	return len(value) <= 8 && !strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsLetter(r) }) || len(value) <= 8 && strings.Trim(value, "0123456789") == "" ||
		len(parts) > 0 && among(parts[len(parts)-1], "model path dir home region level type accept version") ||
		strings.HasSuffix(name, "_BASE_URL")
}

// variables scrubs a .env file.
func (s scrubber) variables(text string) string {
	var out strings.Builder
	for text != "" {
		line, rest, _ := strings.Cut(text, "\n")
		name, value, assigns := strings.Cut(line, "=")
		if text = rest; !assigns {
			out.WriteString(s.text(line) + "\n")
			continue
		}
		value, quote := strings.TrimSpace(value), ""
		if strings.IndexAny(value, "\"'`") == 0 {
			if quote = value[:1]; !strings.Contains(value[1:], quote) { // it goes on over lines
				more, after, _ := strings.Cut(rest, quote)
				_, text, _ = strings.Cut(after, "\n")
				value += "\n" + more
			}
			value = strings.TrimSuffix(value[1:], quote)
		}
		bare := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(name), "export "))
		out.WriteString(s.text(name) + "=" + quote + s.value([]string{"env", bare}, value) + quote + "\n")
	}
	return out.String()
}

// A document is JSON, with or without comments, or TOML. It is rewritten token
// by token, since the order of keys matters to some agents.
type document struct {
	scrubber
	toml bool
	rest string
	out  strings.Builder

	table    []string // the TOML header in force
	open     []bracket
	key      []string // of the value at hand, from the innermost bracket
	inKey    bool
	inHeader bool
	previous string // the string before this one in a list
}

type bracket struct {
	list bool
	key  []string
}

// maxDepth bounds the work that nesting causes. Every value below it is removed.
const maxDepth = 64

func (d *document) scrub() string {
	for d.rest != "" {
		switch c := d.rest[0]; {
		case d.toml && c == '#', !d.toml && strings.HasPrefix(d.rest, "//"):
			d.comment(d.takeUntil("\n"))
		case !d.toml && strings.HasPrefix(d.rest, "/*"):
			d.comment(d.takeUntil("*/"))
		case c == '"', c == '\'':
			d.quoted()
		case strings.IndexByte(punctuation, c) >= 0:
			d.out.WriteString(d.take(1))
			d.punctuate(c)
		default:
			d.bare()
		}
	}
	return d.out.String()
}

const punctuation = "{}[],:=/ \t\r\n"

func (d *document) take(size int) string {
	taken := d.rest[:size]
	d.rest = d.rest[size:]
	return taken
}

func (d *document) takeUntil(end string) string {
	before, _, _ := strings.Cut(d.rest, end)
	return d.take(len(before))
}

func (d *document) comment(text string) { d.out.WriteString(d.text(text)) }

func (d *document) punctuate(c byte) {
	top := len(d.open) - 1
	switch {
	case c == '[' && d.inKey && top < 0:
		d.inHeader = true
	case c == ']' && d.inHeader:
		d.table = d.key
	case c == '\n' && d.toml && top < 0:
		d.key, d.inKey, d.inHeader = nil, true, false
	case c == '{', c == '[':
		d.open = append(d.open, bracket{c == '[', d.key})
		d.key, d.inKey, d.previous = nil, c == '{', ""
	case (c == '}' || c == ']') && top >= 0:
		d.key, d.inKey, d.open = d.open[top].key, false, d.open[:top]
	case c == ',' && top >= 0:
		d.key, d.inKey = nil, !d.open[top].list
	case c == ':', c == '=':
		d.inKey = false
	}
}

func (d *document) path() []string {
	if len(d.open) > maxDepth {
		return []string{"secret"}
	}
	path := slices.Clone(d.table)
	for _, b := range d.open {
		path = append(path, b.key...)
	}
	return append(path, d.key...)
}

func (d *document) bare() {
	size := strings.IndexAny(d.rest[1:], punctuation+`"'#`) + 1
	if size == 0 {
		size = len(d.rest)
	}
	word := d.take(size)
	if d.inKey {
		d.key = append(d.key, strings.FieldsFunc(word, func(r rune) bool { return r == '.' })...)
	} else if path := d.path(); len(path) > 0 && len(word) > 3 && !among(word, "true false null") && isCredential(path[len(path)-1], word) {
		word = `"` + removed + `"`
	}
	d.out.WriteString(word)
}

func (d *document) quoted() {
	quote := d.rest[:1]
	if triple := strings.Repeat(quote, 3); d.toml && strings.HasPrefix(d.rest, triple) {
		quote = triple
	}
	d.out.WriteString(d.take(len(quote)))
	end := 0
	for end < len(d.rest) && (!strings.HasPrefix(d.rest[end:], quote) || len(quote) == 3 && strings.HasPrefix(d.rest[end+1:], quote)) {
		if d.rest[end] == '\\' && (quote[0] == '"' || !d.toml) {
			end++
		}
		end++
	}
	text := d.take(min(end, len(d.rest)))
	d.out.WriteString(d.scrubString(text) + d.take(min(len(quote), len(d.rest))))
}

func (d *document) scrubString(text string) string {
	if d.inKey {
		d.key = append(d.key, text)
		return d.text(text)
	}
	path := d.path()
	if flag := d.previous; strings.HasPrefix(flag, "-") && !strings.Contains(flag, "=") && !strings.HasPrefix(text, "-") && isCredential(flag, text) {
		path = append(path, flag) // as in ["--api-key", "..."]
	}
	if d.previous = ""; len(d.key) == 0 {
		d.previous = text
	}
	plain := text
	if !d.toml && strings.Contains(text, `\/`) {
		plain = strings.NewReplacer(`\\`, `\\`, `\/`, "/").Replace(text)
	}
	if scrubbed := d.value(path, plain); scrubbed != plain {
		return scrubbed
	}
	return text
}
