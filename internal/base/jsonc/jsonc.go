// Package jsonc reads JSON as tools keep their settings in it: with comments and trailing commas.
package jsonc

import "strings"

// Plain takes out comments, and commas before a closing bracket.
func Plain(text string) []byte {
	var out []byte
	comma := -1 // the offset in out of a comma that only space has followed
	for text != "" {
		size := 1
		switch c := text[0]; {
		case strings.HasPrefix(text, "//"):
			_, text, _ = strings.Cut(text, "\n")
			continue
		case strings.HasPrefix(text, "/*"):
			_, text, _ = strings.Cut(text[2:], "*/")
			continue
		case c == '"':
			for size < len(text) && text[size] != '"' {
				if text[size] == '\\' {
					size++
				}
				size++
			}
			size, comma = min(size+1, len(text)), -1
		case c == ',':
			comma = len(out)
		case (c == '}' || c == ']') && comma >= 0:
			out[comma], comma = ' ', -1
		case c > ' ':
			comma = -1
		}
		out, text = append(out, text[:size]...), text[size:]
	}
	return out
}
