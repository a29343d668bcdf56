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

// isRefName reports whether name is below refs/ and passes git check-ref-format.
func isRefName(name string) bool {
	if !validName(name) || len(name) > maxRefName || strings.ContainsAny(name, `~^:?*[\`) || strings.Contains(name, "@{") || strings.HasSuffix(name, ".") {
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return true
}

const maxRefName = 4096

// isRootRef reports whether name is spelled like HEAD or CHERRY_PICK_HEAD.
func isRootRef(name string) bool {
	return name != "" && len(name) <= maxRefName && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_-") == ""
}

// isRefValue reports whether the ref name may hold value.
func (f Format) isRefValue(name, value string) bool {
	target, symbolic := strings.CutPrefix(value, "ref: ")
	if !symbolic {
		return f.namesObject(value)
	}
	return name != stashRef && (isRefName(target) || target == "HEAD" && name != "HEAD")
}

// looseValue returns what a loose ref's file says, in one spelling. It does not check it.
func looseValue(data []byte) string {
	const space = " \t\r\n"
	value := strings.TrimRight(string(data), space)
	if target, symbolic := strings.CutPrefix(value, "ref:"); symbolic {
		return "ref: " + strings.TrimLeft(target, space)
	}
	return strings.ToLower(value)
}

// resolveRef follows symbolic refs to an id. It returns "" if they lead to none.
func resolveRef(refs map[string]string, name string) string {
	for range 5 { // as deep as git goes
		target, symbolic := strings.CutPrefix(refs[name], "ref: ")
		if !symbolic {
			return target
		}
		name = target
	}
	return ""
}
