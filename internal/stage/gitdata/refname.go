package gitdata

import "strings"

// ParseRef returns a loose ref's value: an id, or "ref: " and the name of another ref.
func ParseRef(data []byte) (value string, ok bool) {
	value = strings.TrimSuffix(string(data), "\n")
	if name, symbolic := strings.CutPrefix(value, "ref: "); symbolic {
		return value, validName(name)
	}
	return value, IsID(value)
}

func validName(name string) bool {
	return strings.HasPrefix(name, "refs/") && !strings.Contains(name, "..") && !strings.Contains(name, "//") &&
		!strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r == 0x7f })
}

// ParsePackedRefs returns the ids in a packed-refs file by name.
func ParsePackedRefs(data []byte) (refs map[string]string, ok bool) {
	refs = map[string]string{}
	for line := range strings.Lines(string(data)) {
		line, whole := strings.CutSuffix(line, "\n")
		id, name, _ := strings.Cut(line, " ")
		switch {
		case !whole:
			return nil, false
		case strings.HasPrefix(line, "# pack-refs with:"), strings.HasPrefix(line, "^") && IsID(line[1:]):
		case IsID(id) && validName(name):
			refs[name] = id
		default:
			return nil, false
		}
	}
	return refs, true
}

// IsRefName reports whether name is below refs/ and passes git check-ref-format.
func IsRefName(name string) bool {
	if !validName(name) || len(name) > MaxRefName || strings.ContainsAny(name, `~^:?*[\`) || strings.Contains(name, "@{") || strings.HasSuffix(name, ".") {
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return true
}

const MaxRefName = 4096
