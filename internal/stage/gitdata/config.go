package gitdata

import "strings"

// Setting returns the values of a key in a section of a config file, in any
// subsection. An empty key matches every key. Included files are not read.
func Setting(config []byte, section, key string) []string {
	var values []string
	current := ""
	for line := range strings.Lines(string(config)) {
		line = strings.TrimSpace(line)
		if header, ok := strings.CutPrefix(line, "["); ok {
			header, line, _ = strings.Cut(header, "]")
			current, _, _ = strings.Cut(header, " ")
		}
		name, value, ok := strings.Cut(line, "=")
		if ok && strings.EqualFold(current, section) && (key == "" || strings.EqualFold(strings.TrimSpace(name), key)) {
			values = append(values, unquote(value))
		}
	}
	return values
}

func unquote(value string) string {
	var out []byte
	quoted := false
	for i := 0; i < len(value); i++ {
		switch c := value[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && i+1 < len(value):
			i++
			out = append(out, value[i])
		case (c == '#' || c == ';') && !quoted:
			i = len(value)
		default:
			out = append(out, c)
		}
	}
	return strings.TrimSpace(string(out))
}
