package credential

import "strings"

// readXML takes attributes, and the text of elements, for settings. It reads on into comments.
func (f *file) readXML(i int) {
	text, open := f.text, []*group{{}}
	content := func(start, end int) {
		start = skip(text[:end], start, isSpace)
		if len(open) > 1 {
			f.add(open[len(open)-2], open[len(open)-1].name, start, trimEnd(text, start, end), false)
		} else {
			f.prose(start, end)
		}
	}
	for i < len(text) {
		switch rest := text[i:]; {
		case strings.HasPrefix(rest, "<![CDATA["):
			start := i + len("<![CDATA[")
			i = after(text, start, "]]>")
			content(start, max(i-len("]]>"), start))
		case strings.HasPrefix(rest, "<!--"), strings.HasPrefix(rest, "-->"):
			i += len("-->")
			i = skip(text, i, func(c byte) bool { return c == '-' })
		case strings.HasPrefix(rest, "</"):
			open = open[:max(len(open)-1, 1)]
			i = after(text, i, ">")
		case rest[0] == '<':
			end := skip(text, i+1, func(c byte) bool { return isNameByte(c) || c == ':' })
			g := &group{name: text[i+1 : end]}
			i = f.readAttributes(g, end)
			if g.name != "" && at(text, i-2) != '/' {
				open = append(open, g)
			}
		default:
			end := i + 1
			for end < len(text) && text[end] != '<' && !strings.HasPrefix(text[end:], "-->") {
				end++
			}
			content(i, end)
			i = end
		}
	}
}

// readAttributes returns the offset after the tag's end.
func (f *file) readAttributes(g *group, i int) int {
	text, name := f.text, ""
	for i < len(text) && text[i] != '>' {
		switch c := text[i]; {
		case c == '"', c == '\'':
			end := closingQuote(text, i+1, text[i:i+1], false, true)
			f.add(g, name, i+1, end, false)
			i = end + 1
		case isNameByte(c):
			end := skip(text, i, isNameByte)
			name, i = text[i:end], end
		default:
			i++
		}
	}
	return min(i+1, len(text))
}
