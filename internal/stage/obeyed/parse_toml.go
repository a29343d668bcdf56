package obeyed

import (
	"strconv"
	"strings"
)

const (
	maxTreeDepth = 16  // of tables and lists; no rule goes deeper
	maxKeySize   = 512 // each setting repeats the names above it
)

type tomlParser struct {
	rest     string
	keepBare bool // numbers, dates and booleans count as strings
	settings []setting
	skipped  bool // something could not be read
}

// parseTOML returns the strings of a TOML file. It skips other values, and what it cannot read.
func parseTOML(data []byte) []setting {
	p := tomlParser{rest: strings.TrimPrefix(string(data), "\ufeff")}
	p.parse()
	return p.settings
}

func (p *tomlParser) parse() {
	table := ""
	for p.skipSpace(); p.rest != ""; p.skipSpace() {
		if p.take("[") {
			p.take("[")
			table = p.key() + "."
			p.take("]")
			p.take("]")
		} else {
			p.assignment(table, 0)
		}
		var left string
		left, p.rest, _ = strings.Cut(p.rest, "\n")
		left = strings.TrimSpace(left)
		p.skipped = p.skipped || left != "" && left[0] != '#'
	}
}

// take moves past token if it comes next on the line.
func (p *tomlParser) take(token string) (found bool) {
	p.rest, found = strings.CutPrefix(strings.TrimLeft(p.rest, " \t"), token)
	return found
}

// skipSpace moves past blanks, line ends and comments.
func (p *tomlParser) skipSpace() {
	for {
		p.rest = strings.TrimLeft(p.rest, " \t\r\n")
		if !strings.HasPrefix(p.rest, "#") {
			return
		}
		_, p.rest, _ = strings.Cut(p.rest, "\n")
	}
}

// word reads a string in quotes, or bare text up to one of the given bytes.
func (p *tomlParser) word(stops string) (text string, quoted bool) {
	p.rest = strings.TrimLeft(p.rest, " \t")
	if strings.HasPrefix(p.rest, `"`) || strings.HasPrefix(p.rest, "'") {
		text, p.rest = cutString(p.rest)
		return text, true
	}
	end := strings.IndexAny(p.rest, stops)
	if end < 0 {
		end = len(p.rest)
	}
	text, p.rest = p.rest[:end], p.rest[end:]
	return text, false
}

func (p *tomlParser) key() string {
	var names []string
	for more := true; more; more = p.take(".") {
		name, _ := p.word(" \t\r\n.=]},#")
		names = append(names, name)
	}
	return strings.Join(names, ".")
}

func (p *tomlParser) assignment(prefix string, depth int) {
	key := p.key()
	if p.take("=") && len(prefix)+len(key) <= maxKeySize {
		p.value(prefix+key, depth)
	}
}

func (p *tomlParser) value(key string, depth int) {
	switch {
	case depth > maxTreeDepth:
		p.skipped = true
	case p.take("["):
		p.items("]", func() { p.value(key, depth+1) })
	case p.take("{"):
		p.items("}", func() { p.assignment(key+".", depth+1) })
	default:
		text, quoted := p.word("\n,]}#")
		if quoted {
			p.settings = append(p.settings, setting{key, text})
		} else {
			text = strings.TrimSpace(text)
			if p.keepBare && text != "" {
				p.settings = append(p.settings, setting{key, text})
			}
		}
	}
}

// items reads a list that is separated by commas, and its closing bracket.
func (p *tomlParser) items(closing string, item func()) {
	for more := true; more; more = p.take(",") {
		p.skipSpace()
		if p.take(closing) {
			return
		}
		item()
		p.skipSpace()
	}
	p.take(closing)
}

// cutString takes a string in any of TOML's four kinds of quotes off the start of text.
func cutString(text string) (value, rest string) {
	quote := text[:1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(text, triple) {
		quote = triple
	}
	rest = text[len(quote):]
	var out strings.Builder
	for rest != "" && !strings.HasPrefix(rest, quote) && (len(quote) == 3 || rest[0] != '\n') {
		if rest[0] != '\\' || quote[0] == '\'' {
			out.WriteByte(rest[0])
			rest = rest[1:]
			continue
		}
		r, _, after, err := strconv.UnquoteChar(rest, '"')
		if err != nil { // a backslash that joins two lines
			rest = strings.TrimLeft(rest[1:], " \t\r\n")
			continue
		}
		out.WriteRune(r)
		rest = after
	}
	for len(quote) == 3 && strings.HasPrefix(rest, quote+quote[:1]) { // the last three quotes close it
		out.WriteByte(rest[0])
		rest = rest[1:]
	}
	return strings.TrimLeft(out.String(), "\r\n"), strings.TrimPrefix(rest, quote)
}
