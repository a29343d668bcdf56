// Package gitdata reads and writes git's objects without running git: loose and
// packed ones, bundles and patches. It also reads a few settings.
//
// It assumes that every byte may be hostile, so each reader is bounded and each
// object is checked against its name. It changes no repository itself: it
// returns the files to write, and locking and ordering are the caller's. It
// does not follow alternates, grafts or replace refs.
package gitdata

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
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
	h := f.newChecksum()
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

// newChecksum returns the plain hash with which git ends its files.
func (f Format) newChecksum() hash.Hash {
	if f == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

func (f Format) AppendChecksum(data []byte) []byte {
	sum := f.newChecksum()
	sum.Write(data)
	return sum.Sum(data)
}

func (f Format) idOf(o object) string {
	sum := f.NewHash(o.kind, o.size)
	sum.Write(o.data)
	return hex.EncodeToString(sum.Sum(nil))
}

func (f Format) IsID(s string) bool { return len(s) == 2*int(f) && IsHex(s) }

// AppendID appends the bytes of an id that is known to be well formed.
func AppendID(out []byte, id string) []byte {
	out, _ = hex.AppendDecode(out, []byte(id))
	return out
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
