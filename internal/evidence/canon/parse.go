// Package canon reads JSON in one way only, and writes it in one spelling.
//
// Values are nil, bool, string, int64, uint64, float64, []any and map[string]any.
// Parse refuses whatever two readers could understand differently, so the
// bytes that Encode makes of its result mean the same to a digest, a reviewer
// and a target. The caller bounds the size of the input. Errors hold offsets
// and keys, never values.
package canon

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// MaxDepth is how deeply arrays and objects may nest.
const MaxDepth = 64

// Parse reads one JSON value. Whole numbers are int64, or above that uint64, however
// they are written. It refuses keys that are equal or differ only in case,
// text that is not Unicode, and other numbers whose value RFC 8785 would change.
func Parse(raw []byte) (any, error) { return (&parser{text: string(raw)}).document() }

// ParseLoose reads what a target answered. It gives a whole number beyond
// 64 bits as a Big, rounds other numbers, and lets keys differ
// only in case.
func ParseLoose(raw []byte) (any, error) {
	return (&parser{text: string(raw), loose: true}).document()
}

type parser struct {
	text  string
	at    int
	loose bool
}

func (p *parser) fail(format string, args ...any) error {
	return fmt.Errorf("%s (at byte %d)", fmt.Sprintf(format, args...), p.at)
}

func (p *parser) expected(what string) error { return p.fail("not valid JSON: expected %s", what) }

func (p *parser) document() (any, error) {
	if !utf8.ValidString(p.text) {
		return nil, fmt.Errorf("the JSON is not valid UTF-8")
	}
	v, err := p.value(0)
	if err != nil {
		return nil, err
	}
	p.peek()
	if p.at < len(p.text) {
		return nil, p.fail("there is more after the JSON value")
	}
	return v, nil
}

// peek skips white space and returns the next byte, or 0 at the end.
func (p *parser) peek() byte {
	for ; p.at < len(p.text); p.at++ {
		if c := p.text[p.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (p *parser) take(word string) bool {
	found := strings.HasPrefix(p.text[p.at:], word)
	if found {
		p.at += len(word)
	}
	return found
}

func (p *parser) token(word string) bool {
	p.peek()
	return p.take(word)
}

func (p *parser) value(depth int) (any, error) {
	switch c := p.peek(); {
	case c == '"':
		return p.string()
	case c == '-' || '0' <= c && c <= '9':
		return p.number()
	case (c == '{' || c == '[') && depth == MaxDepth:
		return nil, p.fail("the JSON nests more than %d deep", MaxDepth)
	case p.take("{"):
		return p.object(depth + 1)
	case p.take("["):
		return p.array(depth + 1)
	case p.take("true"):
		return true, nil
	case p.take("false"):
		return false, nil
	case p.take("null"):
		return nil, nil
	}
	return nil, p.expected("a value")
}

func (p *parser) array(depth int) (any, error) {
	items := []any{}
	for !p.token("]") {
		if len(items) > 0 && !p.take(",") {
			return nil, p.expected("a comma or ]")
		}
		item, err := p.value(depth)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func (p *parser) object(depth int) (any, error) {
	members := map[string]any{}
	var unfolded map[string]string // the keys that folding changes, by their folded form
	for !p.token("}") {
		if len(members) > 0 && !p.take(",") {
			return nil, p.expected("a comma or }")
		}
		key, err := p.string()
		if err != nil {
			return nil, err
		}
		if _, seen := members[key]; seen {
			return nil, p.fail("the key %.64q appears twice", key)
		}
		if !p.loose {
			folded := Fold(key)
			other, seen := unfolded[folded]
			if !seen && folded != key {
				other = folded
				_, seen = members[folded]
				if unfolded == nil {
					unfolded = map[string]string{}
				}
				unfolded[folded] = key
			}
			if seen {
				return nil, p.fail("the keys %.64q and %.64q differ only in case", other, key)
			}
		}
		if !p.token(":") {
			return nil, p.expected("a colon")
		}
		if members[key], err = p.value(depth); err != nil {
			return nil, err
		}
	}
	return members, nil
}

// Fold gives one spelling to all keys that encoding/json takes for the same field.
func Fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r >= utf8.RuneSelf {
			for next := unicode.SimpleFold(r); next > r; next = unicode.SimpleFold(r) {
				r = next
			}
			r = unicode.SimpleFold(r) // the least of its kind
		}
		if 'A' <= r && r <= 'Z' {
			r += 'a' - 'A'
		}
		return r
	}, key)
}

func (p *parser) string() (string, error) {
	if !p.token(`"`) {
		return "", p.expected("a string")
	}
	var unescaped []byte
	for start := p.at; p.at < len(p.text) && p.text[p.at] >= ' '; {
		switch p.text[p.at] {
		case '"':
			rest := p.text[start:p.at]
			p.at++
			if unescaped == nil {
				return rest, nil
			}
			return string(append(unescaped, rest...)), nil
		case '\\':
			unescaped = append(unescaped, p.text[start:p.at]...)
			r, err := p.escape()
			if err != nil {
				return "", err
			}
			unescaped, start = utf8.AppendRune(unescaped, r), p.at
		default:
			p.at++
		}
	}
	return "", p.expected("the end of a string")
}

func (p *parser) escape() (rune, error) {
	if p.at+1 < len(p.text) {
		if i := strings.IndexByte(`"\/bfnrt`, p.text[p.at+1]); i >= 0 {
			p.at += 2
			return rune("\"\\/\b\f\n\r\t"[i]), nil
		}
	}
	r, ok := p.codeUnit()
	if !ok {
		return 0, p.expected("an escape")
	}
	if utf16.IsSurrogate(r) {
		low, _ := p.codeUnit()
		r = utf16.DecodeRune(r, low)
		if r == utf8.RuneError {
			return 0, p.fail("a string holds half of a surrogate pair")
		}
	}
	return r, nil
}

func (p *parser) codeUnit() (rune, bool) {
	if !p.take(`\u`) || p.at+4 > len(p.text) {
		return 0, false
	}
	unit, err := strconv.ParseUint(p.text[p.at:p.at+4], 16, 16)
	p.at += 4
	return rune(unit), err == nil
}
