package credential

import (
	"cmp"
	"strings"
)

// A syntax is one of the formats that nest by brackets.
type syntax int

const (
	jsonSyntax syntax = iota // with comments and bare keys
	tomlSyntax               // and Terraform's
	yamlSyntax               // its flow style, where a bare word is a string
)

// readBrackets reads token by token, so a broken file is still searched. A token before a colon or
// an equals sign is a key. A bare number is never a finding, since letters could not take its place.
func (f *file) readBrackets(i, end int, format syntax, top *group, key string) {
	type bracket struct {
		*group
		list bool
	}
	text, open := f.text[:end], []bracket{{group: top}}
	for i < len(text) {
		inner, c := &open[len(open)-1], text[i]
		switch {
		case c == '#', format != yamlSyntax && strings.HasPrefix(text[i:], "//"):
			end := until(text, i, "\r\n")
			f.comment(i, end)
			i = end
		case format != yamlSyntax && strings.HasPrefix(text[i:], "/*"):
			end := after(text, i+2, "*/")
			f.prose(i+2, end-2)
			i = end
		case format == tomlSyntax && strings.HasPrefix(text[i:], "<<") && key != "":
			body := until(text, i, "\r\n")
			mark := strings.Trim(text[i:body], "<- ")
			end := after(text, body, mark[:min(len(mark), maxName)])
			body = skip(text[:end], body, isSpace)
			f.add(inner.group, key, body, trimEnd(text, body, end-len(mark)), false)
			i, key = end, ""
		case format == tomlSyntax && c == '[' && len(open) == 1 && key == "":
			end := until(text, i, "]\n")
			f.prose(i, end)
			inner.group = &group{name: strings.Trim(text[i:end], `["' `)}
			i = end
		case c == '{', c == '[':
			open = append(open, bracket{&group{name: cmp.Or(key, inner.name)}, c == '['})
			i, key = i+1, ""
		case c == '}', c == ']':
			open = open[:max(len(open)-1, 1)]
			i, key = i+1, ""
		case isSpace(c), c == ',', c == ':', c == '=':
			i++
		default:
			start, end, next, escaped := token(text, i, format)
			quoted := start > i
			i = next
			switch sign := at(text, skip(text, next, isSpace)); {
			case sign == ':', sign == '=':
				key = text[start:end]
				if end-start >= 20 {
					f.add(top, "", start, end, escaped)
				}
				continue
			case !quoted && format != yamlSyntax:
				f.found = append(f.found, shift(issuedTokens(text[start:end]), start)...)
			case inner.list && key == "":
				f.addItem(inner.group, start, end, escaped)
			default:
				f.add(inner.group, key, start, end, escaped)
			}
			key = ""
		}
	}
}

// token returns the text of the string or bare word at i, and where the next token may start.
func token(text string, i int, format syntax) (start, end, next int, escaped bool) {
	if c := text[i]; c == '"' || c == '\'' {
		quote := text[i : i+1]
		if format == tomlSyntax && at(text, i+1) == c && at(text, i+2) == c {
			quote = text[i : i+3]
		}
		start, escaped = i+len(quote), c == '"' || format == jsonSyntax
		end = closingQuote(text, start, quote, escaped, len(quote) == 3)
		return start, end, min(end+len(quote), len(text)), escaped
	}
	if format != yamlSyntax {
		end = until(text, i+1, " \t\r\n{}[],:=\"'#/")
		return i, end, end, false
	}
	for end = i + 1; end < len(text) && strings.IndexByte(",]}\r\n", text[end]) < 0; end++ {
		if text[end] == ':' && isSpace(at(text, end+1)) || text[end] == '#' && isBlank(text[end-1]) {
			break
		}
	}
	return i, trimEnd(text, i, end), end, false
}
