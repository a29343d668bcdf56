package credential

import (
	"cmp"
	"slices"
	"strings"
)

// readYAML goes line by line, and keeps only the nesting that indentation shows.
func (f *file) readYAML(i int) {
	type level struct {
		*group
		indent int
		list   bool
	}
	text, open, key := f.text, []level{{group: &group{}, indent: -1}}, ""
	anchors, anchor := map[string]*group{}, ""
	// enter returns the mapping or list at an indentation, which is new if it lies deeper than the last.
	enter := func(indent int, list bool) *group {
		for top := open[len(open)-1]; top.indent > indent || top.indent == indent && top.list && !list; top = open[len(open)-1] {
			open = open[:len(open)-1]
		}
		if top := open[len(open)-1]; top.indent < indent || top.list != list {
			if top.list { // an entry has no key of its own
				key = top.name
			}
			g := &group{name: key, section: cmp.Or(top.section, key)}
			if anchor != "" {
				anchors[anchor] = g
			}
			open, f.mappings = append(open, level{g, indent, list}), append(f.mappings, g)
		}
		return open[len(open)-1].group
	}
	for i < len(text) {
		line, end := i, until(text, i, "\n")
		i = skip(text, i, isBlank)
		if i >= trimEnd(text, i, end) || text[i] == '#' {
			f.prose(i, end)
			i = end + 1
			continue
		}
		var g *group
		indent, name := i-line, ""
		for at(text, i) == '-' && isSpace(at(text, i+1)) {
			g = enter(i-line, true)
			i = skip(text, i+1, isBlank)
		}
		if colon := yamlKeyEnd(text[:end], i); colon > i {
			indent, name = i-line, strings.Trim(text[i:colon], `"' `)
			g, key = enter(indent, false), name
			f.prose(i, colon)
			i = skip(text, colon+1, isBlank)
			word := text[i:until(text, i, " \t\r\n")]
			anchor = ""
			if name == "<<" {
				g.merges = append(g.merges, anchors[strings.TrimPrefix(word, "*")])
			} else if at(word, 0) == '&' {
				anchor = word[1:]
			}
		} else if g == nil { // a value on a line of its own
			g, name = open[len(open)-1].group, key
		}
		i = f.readYAMLValue(g, name, i, end, indent) + 1
	}
}

// yamlKeyEnd returns the offset of the colon after the key that starts at i, or -1.
func yamlKeyEnd(line string, i int) int {
	switch c := at(line, i); c {
	case '{', '[':
		return -1
	case '"', '\'':
		i = closingQuote(line, i+1, line[i:i+1], c == '"', false)
	}
	for ; i < len(line) && (line[i] != '#' || !isBlank(at(line, i-1))); i++ {
		if line[i] == ':' && (i+1 == len(line) || isSpace(line[i+1])) {
			return i
		}
	}
	return -1
}

// readYAMLValue reads the value at i, on a line that stops at end, and returns the end of the value's last line.
func (f *file) readYAMLValue(g *group, name string, i, end, indent int) int {
	text := f.text
	add := func(start, end int, escaped bool) {
		if name == "" {
			f.addItem(g, start, end, escaped)
		} else {
			f.add(g, name, start, end, escaped)
		}
	}
	if at(text, i) == '&' || strings.HasPrefix(text[i:], "!!") { // an anchor or a standard tag
		i = skip(text[:end], until(text[:end], i, " \r"), isBlank)
	}
	switch c := at(text[:end], i); c {
	case 0, '\r', '*':
	case '#', '!':
		f.prose(i+1, end)
	case '{', '[':
		f.readBrackets(i, end, yamlSyntax, g, name)
	case '|', '>':
		start := end
		for end < len(text) {
			content := skip(text, end+1, isBlank)
			if content < len(text) && !isSpace(text[content]) && content-end-1 <= indent {
				break
			}
			end = until(text, content, "\n")
		}
		start = skip(text[:end], start, isSpace)
		add(start, trimEnd(text, start, end), false)
	case '"', '\'':
		quote := text[i : i+1]
		closing := closingQuote(text, i+1, quote, c == '"', true)
		for c == '\'' && at(text, closing+1) == c {
			closing = closingQuote(text, closing+2, quote, false, true)
		}
		add(i+1, closing, c == '"')
		end = until(text, closing, "\n")
		f.prose(closing+1, end)
	default:
		comment := end
		if n := strings.Index(text[i:end], " #"); n >= 0 {
			comment = i + n
		}
		add(i, trimEnd(text, i, comment), false)
		f.prose(comment, end)
	}
	return end
}

// railsLocal returns the sections of Rails's database.yml that are for development or tests and
// name no other machine, which means the local socket. One that any other section merges is not among them.
func (f *file) railsLocal() map[*group]bool {
	remote := map[*group]bool{}
	for _, s := range f.settings {
		if among(s.name, "host hostaddr url service dataserver dsn") {
			remote[s.group] = remote[s.group] || !namesLocalHost(f.text[s.start:s.end])
		}
	}
	local := map[*group]bool{}
	for _, g := range f.mappings {
		if _, own := remote[g]; !own {
			remote[g] = slices.ContainsFunc(g.merges, func(base *group) bool { return base == nil || remote[base] })
		}
		local[g] = !remote[g] && among(g.section, "development test")
	}
	for _, g := range slices.Backward(f.mappings) {
		for _, base := range g.merges {
			local[base] = local[base] && local[g]
		}
	}
	return local
}
