package proof

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	marker    = "\uFFFD"
	hexDigits = "0123456789abcdef"
	maxDepth  = 32
)

// Escape makes s valid UTF-8 with no NUL, and loses nothing. Each byte that is
// NUL, invalid or part of a U+FFFD becomes U+FFFD and two hexadecimal digits.
func Escape(s string) string {
	if !strings.ContainsRune(s, utf8.RuneError) && !strings.Contains(s, "\x00") {
		return s
	}
	var b []byte
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError || r == 0 {
			size = 1
			b = append(append(b, marker...), hexDigits[s[0]>>4], hexDigits[s[0]&15])
		} else {
			b = append(b, s[:size]...)
		}
		s = s[size:]
	}
	return string(b)
}

// Unescape reverses Escape.
func Unescape(s string) string {
	before, after, found := strings.Cut(s, marker)
	if !found {
		return s
	}
	b := []byte(before)
	for part := range strings.SplitSeq(after, marker) {
		if octet, err := hex.DecodeString(part[:min(2, len(part))]); err == nil && len(octet) == 1 {
			b = append(append(b, octet...), part[2:]...)
		} else {
			b = append(append(b, marker...), part...)
		}
	}
	return string(b)
}

// appendString writes s as JSON. Characters that would steer a terminal or
// break a line are written as \uXXXX, so a log is safe to print as it is.
func appendString(b []byte, s string) []byte {
	b = append(b, '"')
	for _, r := range Escape(s) {
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case r < 0x20 || 0x7f <= r && r <= 0x9f || 0x2028 <= r && r <= 0x202e || 0x2066 <= r && r <= 0x2069:
			b = fmt.Appendf(b, `\u%04x`, r)
		default:
			b = utf8.AppendRune(b, r)
		}
	}
	return append(b, '"')
}

func appendValue(b []byte, value any, depth int) ([]byte, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("nested deeper than the limit of %d levels", maxDepth)
	}
	switch v := value.(type) {
	case nil:
		return append(b, "null"...), nil
	case bool:
		return strconv.AppendBool(b, v), nil
	case int:
		return strconv.AppendInt(b, int64(v), 10), nil
	case string:
		return appendString(b, v), nil
	case json.Number:
		return appendNumber(b, v)
	case []any:
		return appendList(b, v, depth)
	case []string:
		return appendList(b, v, depth)
	case []map[string]any:
		return appendList(b, v, depth)
	case map[string]any:
		return appendObject(b, v, depth)
	case map[string]string:
		return appendObject(b, v, depth)
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var generic any
	if err := DecodeJSON(encoded, &generic); err != nil {
		return nil, err
	}
	return appendValue(b, generic, depth)
}

func appendNumber(b []byte, n json.Number) ([]byte, error) {
	if i, err := n.Int64(); err == nil {
		return strconv.AppendInt(b, i, 10), nil
	}
	if u, err := strconv.ParseUint(string(n), 10, 64); err == nil {
		return strconv.AppendUint(b, u, 10), nil
	}
	f, err := n.Float64()
	if err != nil {
		return nil, err
	}
	if f == 0 { // also minus zero
		return append(b, '0'), nil
	}
	encoded, err := json.Marshal(f)
	return append(b, encoded...), err
}

func appendList[T any](b []byte, list []T, depth int) (_ []byte, err error) {
	b = append(b, '[')
	for i, item := range list {
		if i > 0 {
			b = append(b, ',')
		}
		if b, err = appendValue(b, item, depth+1); err != nil {
			return nil, err
		}
	}
	return append(b, ']'), nil
}

func appendObject[T any](b []byte, object map[string]T, depth int) (_ []byte, err error) {
	b = append(b, '{')
	for i, key := range slices.Sorted(maps.Keys(object)) {
		if i > 0 {
			b = append(b, ',')
		}
		if b, err = appendValue(append(appendString(b, key), ':'), object[key], depth+1); err != nil {
			return nil, err
		}
	}
	return append(b, '}'), nil
}

// DecodeJSON is json.Unmarshal that keeps numbers as they are spelled.
func DecodeJSON(raw []byte, into any) error {
	d := json.NewDecoder(bytes.NewReader(raw))
	d.UseNumber()
	return d.Decode(into)
}

func unescapeValue(value any) any {
	switch v := value.(type) {
	case string:
		return Unescape(v)
	case []any:
		for i := range v {
			v[i] = unescapeValue(v[i])
		}
	case map[string]any:
		object := make(map[string]any, len(v))
		for key, item := range v {
			object[Unescape(key)] = unescapeValue(item)
		}
		return object
	}
	return value
}
