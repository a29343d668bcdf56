package ops

import (
	"path"
	"strings"
)

// places translates between the paths that callers use and those where a sandbox without mounts has the files.
type places struct {
	home            string // a real path
	toReal, toUsual map[string]string
}

func newPlaces(home string, moved map[string]string) places {
	p := places{home: path.Join("/", home), toReal: map[string]string{}, toUsual: map[string]string{}}
	for usual, real := range moved {
		p.toReal[usual], p.toUsual[real] = real, usual
		p.toReal[real] = real // it may lie under a usual path, and a command may have shown it to the caller
	}
	return p
}

// real returns where a caller's path is.
func (p places) real(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	if !path.IsAbs(name) {
		name = path.Join(p.usual(p.home), name)
	}
	return swapPrefix(path.Clean(name), p.toReal)
}

func (p places) usual(real string) string { return swapPrefix(real, p.toUsual) }

func swapPrefix(name string, table map[string]string) string {
	if from := longestPrefix(name, table, func(next byte) bool { return next == '/' }); from != "" {
		return table[from] + name[len(from):]
	}
	return name
}

func longestPrefix(text string, table map[string]string, ends func(next byte) bool) (found string) {
	for from := range table {
		if len(from) > len(found) && strings.HasPrefix(text, from) && (len(text) == len(from) || ends(text[len(from)])) {
			found = from
		}
	}
	return found
}

// swapInText replaces the table's paths where one begins a path in a message.
func swapInText(text string, table map[string]string) string {
	if len(table) == 0 {
		return text
	}
	var out strings.Builder
	for i, atStart := 0, true; i < len(text); {
		if atStart && text[i] == '/' {
			if from := longestPrefix(text[i:], table, func(next byte) bool { return strings.IndexByte(separators+`/"')}\`, next) >= 0 }); from != "" {
				out.WriteString(table[from])
				i, atStart = i+len(from), false
				continue
			}
		}
		if !strings.ContainsRune(`"'\`, rune(text[i])) { // in "$DIR"/tmp, the quote begins nothing
			atStart = strings.IndexByte(separators, text[i]) >= 0
		}
		out.WriteByte(text[i])
		i++
	}
	return out.String()
}

const separators = " \t\r\n;&|<>(=:,[`"
