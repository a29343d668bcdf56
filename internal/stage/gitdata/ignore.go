package gitdata

import "strings"

// Ignore is the rules of one ignore file, in order.
type Ignore []ignoreRule

type ignoreRule struct {
	glob                      string
	negated, folder, anchored bool
}

// ParseIgnore reads a file in the format of .gitignore.
func ParseIgnore(data []byte) (rules Ignore) {
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\uFEFF")) {
		line, _, _ = strings.Cut(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), "\x00")
		if line == "" || line[0] == '#' {
			continue
		}
		var r ignoreRule
		line, r.negated = strings.CutPrefix(trimSpaces(line), "!")
		line, r.folder = strings.CutSuffix(line, "/")
		r.glob, r.anchored = strings.TrimPrefix(line, "/"), strings.Contains(line, "/")
		rules = append(rules, r)
	}
	return rules
}

// trimSpaces drops the spaces at the end that no backslash keeps.
func trimSpaces(line string) string {
	end := 0
	for i := 0; i < len(line); i++ {
		if line[i] == '\\' {
			i++
		} else if line[i] == ' ' {
			continue
		}
		end = min(i+1, len(line))
	}
	return line[:end]
}

// Match gives the word of the last rule that matches a path, which starts at
// the file's folder. The folders above the path are the caller's to try.
func (rules Ignore) Match(path string, folder bool) (ignored, matched bool) {
	name := path[strings.LastIndexByte(path, '/')+1:]
	for i := len(rules) - 1; i >= 0; i-- {
		r, text := rules[i], name
		if r.anchored {
			text = path
		}
		if (folder || !r.folder) && wildmatch(r.glob, text) == globMatches {
			return !r.negated, true
		}
	}
	return false, false
}

// A globResult also says how much backtracking is pointless, which keeps matching polynomial.
type globResult int

const (
	globDiffers globResult = iota
	globMatches
	globNever        // no star can help by taking more
	globNeedsFolders // only ** can
)

// wildmatch matches bytes as git does for a path.
func wildmatch(glob, text string) globResult {
	for p := 0; p < len(glob); p, text = p+1, text[1:] {
		c := glob[p]
		if c == '*' {
			rest := strings.TrimLeft(glob[p:], "*")
			whole := (p == 0 || glob[p-1] == '/') && (rest == "" || rest[0] == '/' || strings.HasPrefix(rest, `\/`))
			return matchStar(rest, text, whole && len(glob[p:])-len(rest) > 1)
		} else if text == "" {
			return globNever
		}
		ok := text[0] != '/'
		switch c {
		case '?':
		case '[':
			in, size := matchSet(glob[p+1:], text[0])
			if size == 0 {
				return globNever
			}
			ok, p = ok && in, p+size
		case '\\':
			p++
			ok = p < len(glob) && glob[p] == text[0]
		default:
			ok = c == text[0]
		}
		if !ok {
			return globDiffers
		}
	}
	if text != "" {
		return globDiffers
	}
	return globMatches
}

func matchStar(rest, text string, folders bool) globResult {
	if folders && (rest == "" || rest[0] == '/' && wildmatch(rest[1:], text) == globMatches) {
		return globMatches
	}
	for ; ; text = text[1:] {
		result := wildmatch(rest, text)
		switch {
		case result != globDiffers && (!folders || result != globNeedsFolders):
			return result
		case text == "":
			return globNever
		case !folders && text[0] == '/':
			return globNeedsFolders
		}
	}
}

// classes gives each class as pairs of a first and a last byte.
var classes = [...]struct{ name, ranges string }{
	{"alnum", "09AZaz"}, {"alpha", "AZaz"}, {"blank", "  \t\t"}, {"cntrl", "\x00\x1f\x7f\x7f"}, {"digit", "09"}, {"graph", "!~"},
	{"lower", "az"}, {"print", " ~"}, {"punct", "!/:@[`{~"}, {"space", "  \t\n\r\r"}, {"upper", "AZ"}, {"xdigit", "09AFaf"},
}

func inClass(name string, c byte) (in, known bool) {
	for _, class := range classes {
		for r := class.ranges; class.name == name && r != ""; r = r[2:] {
			in, known = in || r[0] <= c && c <= r[1], true
		}
	}
	return in, known
}

// matchSet reads what follows a [. The size includes the ], and is 0 if the set is malformed.
func matchSet(set string, c byte) (in bool, size int) {
	first := 0
	if set != "" && (set[0] == '!' || set[0] == '^') {
		first = 1
	}
	for i, low := first, byte(0); i < len(set); i++ {
		if set[i] == ']' && i > first {
			return in != (first == 1), i + 1
		}
		if inner, _, _ := strings.Cut(set[i:], "]"); len(inner) > 2 && strings.HasPrefix(inner, "[:") && strings.HasSuffix(inner, ":") {
			has, known := inClass(inner[2:len(inner)-1], c)
			if !known {
				break
			}
			in, low, i = in || has, 0, i+len(inner)
			continue
		}
		isRange := set[i] == '-' && low != 0 && i+1 < len(set) && set[i+1] != ']'
		if isRange {
			i++
		}
		if set[i] == '\\' {
			i++
			if i == len(set) {
				break
			}
		}
		if isRange {
			in, low = in || low <= c && c <= set[i], 0
		} else {
			in, low = in || c == set[i], set[i]
		}
	}
	return false, 0
}
