// Package gitdata reads git's files without running git: refs, the index, a
// few settings, and loose and packed objects.
//
// It assumes that every byte may be hostile, so each reader is bounded and each
// object is checked against its name. It does not read reftables, and it does
// not validate a repository as git fsck does.
package gitdata

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"hash"
	"strings"
)

// Format is a repository's hash function.
type Format int

// The two object formats. The value is the length of an id in bytes.
const (
	SHA1   Format = sha1.Size
	SHA256 Format = sha256.Size
)

// FormatOf returns the object format that a config file declares.
func FormatOf(config []byte) Format {
	for _, v := range Setting(config, "extensions", "objectformat") {
		if strings.EqualFold(v, "sha256") {
			return SHA256
		}
	}
	return SHA1
}

// NewHash returns a hash that yields an object's id once its content is written.
func (f Format) NewHash(kind string, size int64) hash.Hash {
	h := sha1.New()
	if f == SHA256 {
		h = sha256.New()
	}
	fmt.Fprintf(h, "%s %d\x00", kind, size)
	return h
}

// IsHex reports whether s is one or more lower-case hexadecimal digits.
func IsHex(s string) bool {
	return s != "" && strings.Trim(s, "0123456789abcdef") == ""
}

// IsID reports whether s is a full object id.
func IsID(s string) bool {
	return (len(s) == 2*int(SHA1) || len(s) == 2*int(SHA256)) && IsHex(s)
}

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
