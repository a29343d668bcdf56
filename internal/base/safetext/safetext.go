// Package safetext spells untrusted text so that a person sees all that is in it.
//
// Whatever could move a cursor, or hide or reorder text, becomes an escape.
// Letters that merely look like others are left as they are.
package safetext

import (
	"bytes"
	"fmt"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Hides is true of what could move the cursor, or hide or reorder text.
func Hides(r rune) bool {
	const brailleBlank = '\u2800'
	return unicode.IsControl(r) || r == brailleBlank || r > unicode.MaxASCII &&
		unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// Pieces yields any bytes as stretches of text and as escapes, with true for
// an escape. The characters in kept stay as they are.
func Pieces(text, kept string) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		from := 0
		for at := 0; at < len(text); {
			r, size := utf8.DecodeRuneInString(text[at:])
			var escape string
			switch {
			case (r != utf8.RuneError || size > 1) && (!Hides(r) || strings.ContainsRune(kept, r)):
				at += size
				continue
			case size == 1:
				escape = fmt.Sprintf(`\x%02x`, text[at])
			case r > 0xffff:
				escape = fmt.Sprintf(`\U%08x`, r)
			default:
				escape = fmt.Sprintf(`\u%04x`, r)
			}
			if !yield(text[from:at], false) || !yield(escape, true) {
				return
			}
			at += size
			from = at
		}
		yield(text[from:], false)
	}
}

// Text joins the Pieces.
func Text(text, kept string) string {
	var out strings.Builder
	for piece := range Pieces(text, kept) {
		out.WriteString(piece)
	}
	return out.String()
}

// IsText reports whether data is UTF-8 with no zero byte.
func IsText(data []byte) bool { return bytes.IndexByte(data, 0) < 0 && utf8.Valid(data) }

// Count spells a number with its noun.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Command quotes words as they would be typed. The result has yet to be escaped.
func Command(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		words[i] = word
		if word == "" || strings.ContainsAny(word, " \t\n'\"\\$&|;<>()*?[]{}#~`!") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// Shorten cuts text to at most this many characters, the last three being dots.
func Shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}
