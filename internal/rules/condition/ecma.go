package condition

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// What ECMAScript means by \s and \S, as the inside of a class. Each ends in a class, so that a - after it is no range.
const (
	ecmaSpace    = `\v\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}\s`
	ecmaNonSpace = `\x00-\x08\x0e-\x1f\x21-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}\x{2030}-\x{205e}` +
		`\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}\d`
)

// maxRepeat bounds the counts in {n,m}. The meter refuses most that come near it.
const maxRepeat = 1_000_000

// A respelling writes a pattern of ECMA-262, which JSON Schema uses, in the syntax of package regexp. What that
// has no syntax for becomes a capturing group whose name is an index into marks. No other group captures.
type respelling struct {
	rest        string
	out         []byte
	marks       []mark
	markRepeats bool // as package regexp counts to 1000 only
}

// A mark is a look-around, or else a counted repeat.
type mark struct {
	look, behind, negative bool
	least, most            int // -1 is no most
}

func (r *respelling) take(prefix string) (found bool) {
	r.rest, found = strings.CutPrefix(r.rest, prefix)
	return found
}

func (r *respelling) write(text string) { r.out = append(r.out, text...) }

func (r *respelling) copyByte() { r.out, r.rest = append(r.out, r.rest[0]), r.rest[1:] }

// open returns the start of a group that stands for m.
func (r *respelling) open(m mark) string {
	r.marks = append(r.marks, m)
	return fmt.Sprintf("(?P<%d>", len(r.marks)-1)
}

// run leaves it to the parser to find what is malformed.
func (r *respelling) run(m *meter) (err error) {
	var groups []int // where each open one starts in out
	atom := -1       // and where the last thing that can be repeated does
	for r.rest != "" && err == nil {
		start := len(r.out)
		switch {
		case r.take("("):
			groups, start = append(groups, start), -1
			r.group()
		case len(groups) > 0 && r.take(")"):
			start, groups = groups[len(groups)-1], groups[:len(groups)-1]
			r.write(")")
		case r.take("["):
			err = r.class()
		case r.take(`\`):
			err = r.escape(false)
		case r.markRepeats && atom >= 0 && r.rest[0] == '{':
			m.spend(count(r.out) / copiedPerStep)
			start, err = -1, r.repeat(atom)
		case r.rest[0]&0xc0 == 0x80: // the rest of a character
			start = atom
			r.copyByte()
		default:
			r.copyByte()
		}
		atom = start
	}
	return err
}

func (r *respelling) group() {
	for _, kind := range [...]string{"?=", "?!", "?<=", "?<!"} {
		if r.take(kind) {
			r.write(r.open(mark{look: true, behind: kind[1] == '<', negative: strings.HasSuffix(kind, "!")}))
			return
		}
	}
	if r.take("?<") || r.take("?P<") {
		_, r.rest, _ = strings.Cut(r.rest, ">")
	} else if strings.HasPrefix(r.rest, "?") {
		r.write("(")
		return
	}
	r.write("(?:")
}

// repeat marks what starts at atom in out, if a count follows.
func (r *respelling) repeat(atom int) error {
	inside, _, closed := strings.Cut(r.rest[1:min(len(r.rest), 48)], "}")
	from, to, ranged := strings.Cut(inside, ",")
	if !closed || from == "" || strings.Trim(from+to, "0123456789") != "" {
		r.copyByte()
		return nil
	}
	least, _ := strconv.Atoi(from) // too large a number gives the largest
	most, _ := strconv.Atoi(to)
	if !ranged {
		most = least
	} else if to == "" {
		most = -1
	}
	if max(least, most) > maxRepeat || most >= 0 && most < least {
		return fmt.Errorf("the count {%s} is too large, or out of order", inside)
	}
	r.rest = strings.TrimPrefix(r.rest[len(inside)+2:], "?") // laziness changes no verdict
	repeated := string(r.out[atom:])
	r.out = append(r.out[:atom], r.open(mark{least: least, most: most})+repeated+")"...)
	return nil
}

func (r *respelling) class() error {
	switch {
	case r.take("^]"):
		r.write(`(?s:.)`)
		return nil
	case r.take("]"):
		r.write(`[^\x00-\x{10ffff}]`)
		return nil
	}
	r.write("[")
	for r.rest != "" {
		if name, _, found := strings.Cut(r.rest[:min(len(r.rest), 12)], ":]"); found && strings.HasPrefix(name, "[:") { // such as [:alpha:]
			r.take(name + ":]")
			r.write(name + ":]")
			continue
		}
		switch {
		case r.take("]"):
			r.write("]")
			return nil
		case r.take(`\`):
			if err := r.escape(true); err != nil {
				return err
			}
		default:
			r.copyByte()
		}
	}
	return nil
}

// escape respells what follows a backslash.
func (r *respelling) escape(inClass bool) error {
	set := func(members string) {
		if !inClass {
			members = "[" + members + "]"
		}
		r.write(members)
	}
	switch next := r.rest[:min(len(r.rest), 1)]; {
	case next == "":
		r.write(`\`)
	case !inClass && strings.Contains("123456789k", next):
		return errors.New("a back-reference cannot be matched in bounded time")
	case r.take("s"):
		set(ecmaSpace)
	case r.take("S"):
		set(ecmaNonSpace)
	case inClass && r.take("b"):
		r.write(`\x08`)
	case r.take("Z"): // Python's end of the text
		r.write(`\z`)
	case next == "c" && len(r.rest) > 1:
		r.write(fmt.Sprintf(`\x%02x`, r.rest[1]%32))
		r.rest = r.rest[2:]
	case r.take("u{") || r.take("x{"):
		r.write(`\x` + r.braced())
	case r.take("p{") || r.take("P{"):
		r.write(`\` + next + r.braced())
	case r.take("u"):
		return r.codeUnits()
	case next[0] >= 0x80: // it needs no escape
		r.copyByte()
	default:
		r.write(`\`)
		r.copyByte()
		if next == "x" && len(r.rest) >= 2 {
			r.copyByte()
			r.copyByte()
		}
	}
	return nil
}

// braced takes a number or a name up to its closing brace. Of Script=Greek, package regexp wants only the value.
func (r *respelling) braced() string {
	var inside string
	inside, r.rest, _ = strings.Cut(r.rest, "}")
	return "{" + inside[strings.IndexByte(inside, '=')+1:] + "}"
}

// codeUnits respells \uXXXX, and a surrogate pair as one character.
func (r *respelling) codeUnits() error {
	unit := func() (rune, bool) {
		digits := r.rest[:min(len(r.rest), 4)]
		r.rest = r.rest[len(digits):]
		n, err := strconv.ParseUint(digits, 16, 16)
		return rune(n), err == nil && len(digits) == 4
	}
	char, ok := unit()
	if !ok {
		return errors.New(`\u needs four hexadecimal digits`)
	}
	if before := r.rest; 0xd800 <= char && char < 0xdc00 && r.take(`\u`) {
		if low, ok := unit(); ok && 0xdc00 <= low && low < 0xe000 {
			char = utf16.DecodeRune(char, low)
		} else {
			r.rest = before
		}
	}
	r.write(fmt.Sprintf(`\x{%x}`, char))
	return nil
}
