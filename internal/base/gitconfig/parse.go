// Package gitconfig reads and edits git's configuration without running git.
//
// It reads a file as git does, and assumes that the environment of this process
// is the one in which the user runs git. Git refuses a whole file for one
// malformed line; this package skips the line and reads on, since the rest
// takes effect as soon as the user mends it.
package gitconfig

import (
	"bytes"
	"strings"
)

// A Setting is one assignment in a configuration file.
type Setting struct {
	Key   string // section.subsection.name, with section and name in lower case
	Value string // "true" for a key that stands alone
	File  string // empty from Parse, and for a setting from the environment
	Scope Scope  // zero from Parse
}

// A Scope says whose a setting is. One in an included file has the scope of the file that includes it.
type Scope int

// The scopes, in the order in which git reads them.
const (
	System Scope = iota + 1
	Global
	Repository
	Command
)

// Parse returns the settings of one file in their order. It does not follow includes.
func Parse(data []byte) []Setting {
	var settings []Setting
	sections, _ := scan(data)
	for _, s := range sections {
		for _, e := range s.entries {
			// Git handles both as C strings, which end at a NUL.
			key, _, _ := strings.Cut(e.key, "\x00")
			value, _, _ := strings.Cut(e.value, "\x00")
			settings = append(settings, Setting{Key: key, Value: value})
		}
	}
	return settings
}

// SplitKey takes a key apart. Only the subsection may have dots in it.
func SplitKey(key string) (section, subsection, name string) {
	section, rest, _ := strings.Cut(key, ".")
	dot := strings.LastIndexByte(rest, '.')
	if dot < 0 {
		return section, "", rest
	}
	return section, rest[:dot], rest[dot+1:]
}

// foldKey puts a key's section and name in lower case.
func foldKey(key string) string {
	first, last := strings.IndexByte(key, '.'), strings.LastIndexByte(key, '.')
	if first < 0 {
		return strings.ToLower(key)
	}
	return strings.ToLower(key[:first]) + key[first:last] + strings.ToLower(key[last:])
}

// A span is the part of a file that a header or an entry takes up.
type span struct {
	start, end int
	wholeLines bool // nothing else is on its lines, so it can be cut out
}

// A section is a header with the entries below it.
type section struct {
	header  span
	prefix  string // what the keys of its entries begin with, the last dot included
	entries []entry
}

// An entry is a setting, from its indentation to the end of its last line.
type entry struct {
	span
	key, value string
}

const byteOrderMark = "\xef\xbb\xbf"

type scanner struct {
	data  []byte
	first int // where the first line starts
	at    int
}

// scan splits a file into sections, of which the first has no header. It also
// reports whether git would accept the file.
func scan(data []byte) (sections []section, valid bool) {
	s := scanner{data: data}
	if bytes.HasPrefix(data, []byte(byteOrderMark)) {
		s.first, s.at = len(byteOrderMark), len(byteOrderMark)
	}
	sections, valid = []section{{}}, true
	for s.at < len(data) {
		start, ok := s.at, true
		switch c := s.next(); {
		case isSpace(c):
		case c == '#' || c == ';':
			s.finishLine()
		case c == '[':
			var name string
			name, ok = s.header()
			sections = append(sections, section{header: s.spanFrom(start), prefix: name + "."})
		case isLetter(c):
			var name, value string
			name, value, ok = s.assignment(c)
			if ok {
				current := &sections[len(sections)-1]
				current.entries = append(current.entries, entry{s.spanFrom(start), current.prefix + name, value})
			}
		default:
			ok = false
		}
		if !ok {
			valid = false
			s.finishLine()
		}
	}
	return sections, valid
}

// next returns the next byte. CRLF and the end of the file both read as a newline.
func (s *scanner) next() byte {
	if s.at == len(s.data) {
		return '\n'
	}
	c := s.data[s.at]
	s.at++
	if c == '\r' && s.at < len(s.data) && s.data[s.at] == '\n' {
		s.at++
		return '\n'
	}
	return c
}

// finishLine moves to the start of the next line, unless a line has just ended.
func (s *scanner) finishLine() {
	for s.at < len(s.data) && s.data[s.at-1] != '\n' {
		s.at++
	}
}

// spanFrom returns what was read since start, with the blanks around it if it is alone on its lines.
func (s *scanner) spanFrom(start int) span {
	from := s.first + len(bytes.TrimRight(s.data[s.first:start], " \t"))
	to, endsLine := s.at, s.data[s.at-1] == '\n'
	if !endsLine {
		to = len(s.data) - len(bytes.TrimLeft(s.data[s.at:], " \t\r"))
		endsLine = to == len(s.data) || s.data[to] == '\n'
		to = min(to+1, len(s.data))
	}
	if endsLine && (from == s.first || s.data[from-1] == '\n') {
		return span{from, to, true}
	}
	return span{start, s.at, false}
}

// header reads what follows "[". The old form [a.b] is all put in lower case.
func (s *scanner) header() (name string, ok bool) {
	var text []byte
	c := s.next()
	for ; isNameByte(c) || c == '.'; c = s.next() {
		text = append(text, c)
	}
	name = strings.ToLower(string(text))
	if !isSpace(c) {
		return name, c == ']' && name != ""
	}
	for isSpace(c) && c != '\n' {
		c = s.next()
	}
	if c != '"' {
		return name, false
	}
	subsection, ok := s.subsection()
	return name + "." + subsection, ok
}

// maxSubsection is this package's own limit. Each key repeats its subsection,
// so without one a small file could fill the memory.
const maxSubsection = 4096

// subsection reads from after the opening quote to after the closing bracket.
func (s *scanner) subsection() (name string, ok bool) {
	var text []byte
	for c := s.next(); c != '"'; c = s.next() {
		if c == '\\' {
			c = s.next()
		}
		if c == '\n' || len(text) == maxSubsection {
			return string(text), false
		}
		text = append(text, c)
	}
	return string(text), s.next() == ']'
}

// assignment reads a name that begins with c, and its value, to the end of the line.
func (s *scanner) assignment(c byte) (name, value string, ok bool) {
	var text []byte
	for ; isNameByte(c); c = s.next() {
		text = append(text, c)
	}
	name = strings.ToLower(string(text))
	for c == ' ' || c == '\t' {
		c = s.next()
	}
	if c != '=' {
		return name, "true", c == '\n'
	}
	value, ok = s.value()
	return name, value, ok
}

var escapes = map[byte]string{'\n': "", 'n': "\n", 't': "\t", 'b': "\b", '\\': `\`, '"': `"`}

// value undoes quotes and escapes. It keeps a tab between words, as git does since 2.45.
func (s *scanner) value() (value string, ok bool) {
	var text []byte
	kept, quoted := 0, false // kept is the length without trailing blanks
	for {
		switch c := s.next(); {
		case c == '\n':
			return string(text[:kept]), !quoted
		case !quoted && (c == '#' || c == ';'):
			s.finishLine()
			return string(text[:kept]), true
		case !quoted && isSpace(c):
			if len(text) > 0 {
				text = append(text, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c == '\\':
			meaning, known := escapes[s.next()]
			if !known {
				return "", false
			}
			text = append(text, meaning...)
		default:
			text = append(text, c)
		}
		kept = len(text)
	}
}

func isSpace(c byte) bool    { return c == ' ' || c == '\t' || c == '\n' || c == '\r' }
func isLetter(c byte) bool   { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
func isNameByte(c byte) bool { return isLetter(c) || '0' <= c && c <= '9' || c == '-' }
