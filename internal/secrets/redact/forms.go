package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// forms lists the spellings of a pair, the plain one first. Some coincide.
func forms(p Pair) []Pair {
	if len(p.Real) == 0 {
		return nil
	}
	all := []Pair{p}
	add := func(spell func([]byte) []byte) {
		real, stand := spell(p.Real), spell(p.Stand)
		if len(p.Real) == len(p.Stand) {
			stand = fit(stand, len(real))
		}
		if len(real) >= len(p.Real) {
			all = append(all, Pair{p.Name, real, stand})
		}
	}
	for _, alphabet := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for shift := range 3 {
			add(func(b []byte) []byte { return inBase64(alphabet, b, shift, true) })
			add(func(b []byte) []byte { return inBase64(alphabet, b, shift, false) })
		}
	}
	add(func(b []byte) []byte { return hex.AppendEncode(nil, b) })
	add(func(b []byte) []byte { return bytes.ToUpper(hex.AppendEncode(nil, b)) })
	// Libraries differ in what they leave as it is.
	for _, kept := range []string{"", " ", "/", "!'()*", "$&+=:@"} {
		for _, format := range []string{"%%%02X", "%%%02x"} {
			add(func(b []byte) []byte { return inURL(b, p.Real, kept, format) })
		}
	}
	for _, style := range []jsonStyle{{}, {coded: "<>&"}, {ascii: true}, {ascii: true, slash: true}, {ascii: true, upper: true, coded: "<>&'+\"`"}} {
		add(style.spell)
	}
	return all
}

// inBase64 returns the characters that b alone decides when shift bytes come
// before it, and with last also the one that it has at the end of the data.
func inBase64(alphabet *base64.Encoding, b []byte, shift int, last bool) []byte {
	text := alphabet.AppendEncode(nil, append(make([]byte, shift), b...))
	if !last {
		text = text[:(shift+len(b))*8/6]
	}
	return text[min((shift*8+5)/6, len(text)):]
}

// inURL escapes b wherever like needs it, so that a stand-in is as long as its
// value and still decodes to itself. A space that is kept becomes a plus.
func inURL(b, like []byte, kept, format string) (out []byte) {
	if len(like) != len(b) {
		like = b
	}
	for i, c := range like {
		plain := 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || strings.IndexByte("-_.~"+kept, c) >= 0
		switch {
		case !plain:
			out = fmt.Appendf(out, format, b[i])
		case b[i] == ' ':
			out = append(out, '+')
		default:
			out = append(out, b[i])
		}
	}
	return out
}

// A jsonStyle is what an encoder escapes beyond what it must.
type jsonStyle struct {
	coded               string
	ascii, slash, upper bool
}

func (s jsonStyle) spell(b []byte) (out []byte) {
	format := `\u%04x`
	if s.upper {
		format = `\u%04X`
	}
	for _, c := range string(b) {
		switch short := strings.IndexRune("\b\f\n\r\t", c); {
		case short >= 0:
			out = append(out, '\\', "bfnrt"[short])
		case c < ' ' || s.ascii && c > '~' || strings.ContainsRune(s.coded, c):
			for _, unit := range utf16.AppendRune(nil, c) {
				out = fmt.Appendf(out, format, unit)
			}
		case c == '"' || c == '\\' || s.slash && c == '/':
			out = utf8.AppendRune(append(out, '\\'), c)
		default:
			out = utf8.AppendRune(out, c)
		}
	}
	return out
}

func fit(b []byte, length int) []byte {
	out := bytes.Repeat([]byte{'x'}, length)
	copy(out, b)
	return out
}
