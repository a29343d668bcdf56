package credential

import "strings"

// readVariables reads a .env file. In one that a shell runs, a bare value ends at a space.
func (f *file) readVariables(i int, shell bool) {
	text, g := f.text, &group{}
	for i = skip(text, i, isSpace); i < len(text); i = skip(text, i, isSpace) {
		name, end := i, until(text, i, "\r\n")
		if strings.HasPrefix(text[i:], "export") && isBlank(at(text, i+len("export"))) {
			name = skip(text, i+len("export"), isBlank)
		}
		nameEnd := skip(text, name, isNameByte)
		sign := skip(text, nameEnd, isBlank)
		switch {
		case text[i] == '#':
			f.comment(i, end)
		case nameEnd > name && (at(text, sign) == '=' || at(text, sign) == ':' && isBlank(at(text, sign+1))) && !endsBase64(text[name:end]):
			end = f.readValue(g, text[name:nameEnd], skip(text, sign+1, isBlank), end, shell)
		case strings.HasPrefix(text[i:], pemBegin):
			end = after(text, i, "-----END")
			f.prose(i, end)
		default:
			f.prose(i, end)
		}
		i = end
	}
}

// endsBase64 is true of a line whose equals sign is padding.
func endsBase64(line string) bool {
	return strings.HasSuffix(line, "=") && isUnnamedToken(line)
}

// readValue reads a quoted or bare value at i, on a line that stops at end, and returns the end of its last line.
func (f *file) readValue(g *group, name string, i, end int, shell bool) int {
	text, rest := f.text, end
	switch c := at(text[:end], i); {
	case c == '`' && shell, strings.HasPrefix(text[i:end], "$("), c == '#' && isBlank(at(text, i-1)):
		rest = i
	case isQuote(c):
		closing := closingQuote(text, i+1, text[i:i+1], c == '"', true)
		if closing == len(text) || closing > end && at(text, closing-1) == '=' && !isSpace(at(text, closing+1)) && closing+1 < len(text) {
			closing = end // it was left open, and the next quote starts another value
		}
		f.add(g, name, i+1, closing, c == '"')
		rest, end = closing+1, until(text, closing, "\r\n")
	case strings.HasPrefix(text[i:end], pemBegin) && !strings.Contains(text[i:end], "-----END"):
		rest, end = i, after(text, i, "-----END")
	default:
		if shell {
			rest = until(text[:end], i, " \t;")
		} else if n := strings.Index(text[i:end], " #"); n >= 0 {
			rest = i + n
		}
		f.add(g, name, i, trimEnd(text, i, rest), false)
	}
	f.prose(rest, end)
	return end
}

// readINI reads sections of "name = value", with the dialects of npm, Yarn, git and Java.
func (f *file) readINI(i int) {
	text, g := f.text, &group{}
	for i = skip(text, i, isSpace); i < len(text); i = skip(text, i, isSpace) {
		end := until(text, i, "\r\n")
		sign := until(text[:end], i, "=: \t")
		switch text[i] {
		case '/', '@': // npm's //host/:_authToken and @scope:registry
			sign = until(text[:end], i, "=")
		case '"':
			sign = min(until(text[:end], i+1, `"`)+1, end)
		}
		switch {
		case text[i] == '#', text[i] == ';':
			f.comment(i, end)
		case text[i] == '[':
			g = &group{name: strings.Trim(text[i:end], "[] ")}
			f.prose(i, end)
		case sign == end, strings.HasPrefix(text[sign:], "://"):
			f.prose(i, end)
		default:
			value := skip(text[:end], sign, isBlank)
			if c := at(text[:end], value); c == '=' || c == ':' {
				value = skip(text[:end], value+1, isBlank)
			}
			f.prose(i, sign)
			name := strings.Trim(text[i:sign], `"`)
			end = f.readValue(g, name[strings.LastIndexByte(name, ':')+1:], value, end, false)
		}
		i = end
	}
}

func (f *file) readNetrc(i int) {
	text, g, keyword := f.text, &group{}, ""
	for i = skip(text, i, isSpace); i < len(text); i = skip(text, i, isSpace) {
		start, end := i, until(text, i, " \t\r\n")
		i = end
		if text[start] == '"' {
			start++
			end = closingQuote(text, start, `"`, true, false)
			i = min(end+1, len(text))
		}
		switch word := text[start:end]; {
		case keyword == "machine":
			f.add(g, "host", start, end, false)
		case keyword != "":
			f.add(g, keyword, start, end, false)
		case among(strings.TrimLeft(word, "#"), "machine default login password account"): // in a comment too
			keyword = strings.TrimLeft(word, "#")
			if keyword == "machine" || keyword == "default" {
				g = &group{}
			}
			if keyword != "default" {
				continue
			}
		default:
			f.prose(start, end)
		}
		keyword = ""
	}
}

// readPgpass reads lines of host:port:database:user:password, in comments too.
func (f *file) readPgpass(i int) {
	for line := range strings.Lines(f.text[i:]) {
		g, start, end := &group{}, 0, trimEnd(line, 0, len(line))
		for field := 0; field < 4 && start < end; field++ {
			colon := closingQuote(line[:end], start, ":", true, false)
			if field == 0 && strings.HasPrefix(line, `\:\:1:`) {
				colon, g = len(`\:\:1`), nil
			} else if field == 0 {
				f.add(g, "host", i, i+colon, false)
			}
			start = colon + 1
		}
		if g != nil {
			f.add(g, "password", i+start, i+end, false)
		}
		i += len(line)
	}
}
