package policy

import (
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// readPath decodes a request's path. If a server could take it for another
// path than the one returned, fault says why.
func readPath(raw string) (path, fault string) {
	switch {
	case !strings.HasPrefix(raw, "/"):
		return "", "does not start with a slash"
	case strings.ContainsAny(raw, "#? "):
		return "", "has a raw space, # or ?"
	}
	path, err := url.PathUnescape(raw)
	switch {
	case err != nil:
		return "", "has a broken % escape"
	case strings.ContainsRune(path, utf8.RuneError): // which a server may also make of any bad byte
		return "", "is not UTF-8, or has U+FFFD"
	case strings.ContainsFunc(path, unicode.IsControl):
		return "", "has a control character"
	case strings.Count(path, "/") != strings.Count(raw, "/"):
		return "", "has an encoded slash"
	case strings.Contains(path, `\`):
		return "", "has a backslash"
	case strings.Contains(path, ";"):
		return "", "has a semicolon"
	case strings.Contains(path, "//"):
		return "", "has two slashes in a row"
	case hasEscape(path):
		return "", "is encoded twice"
	}
	for segment := range strings.SplitSeq(path, "/") {
		// Windows servers drop the spaces at the end of a name.
		if trimmed := strings.TrimRight(segment, " "); trimmed == "." || trimmed == ".." {
			return "", "has a . or .. segment"
		}
	}
	return path, ""
}

// hasEscape reports whether decoding s once more could change it. Some servers also read %uXXXX.
func hasEscape(s string) bool {
	for {
		_, rest, found := strings.Cut(s, "%")
		if !found {
			return false
		}
		if startsHex(rest, 2) || rest != "" && rest[0]|0x20 == 'u' && startsHex(rest[1:], 4) {
			return true
		}
		s = rest
	}
}

func startsHex(s string, digits int) bool {
	return len(s) >= digits && strings.Trim(s[:digits], "0123456789abcdefABCDEF") == ""
}
