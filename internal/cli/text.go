package cli

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// say tells the person one line.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "cordon: "+escape(fmt.Sprintf(format, args...)))
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// unsafe is true of what could move the cursor, or hide or reorder text.
func unsafe(r rune) bool {
	const brailleBlank = '\u2800'
	return unicode.IsControl(r) || r == brailleBlank || r > unicode.MaxASCII &&
		unicode.In(r, unicode.Cf, unicode.Zl, unicode.Zp, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// escape makes any bytes one line of plain text.
func escape(text string) string { return escapeExcept(text, "") }

// escapeLines is escape for text whose lines and tabs are its own.
func escapeLines(text string) string { return escapeExcept(text, "\n\t") }

func escapeExcept(text, kept string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1, r < utf8.RuneSelf && unsafe(r) && !strings.ContainsRune(kept, r):
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case r > 0xffff && unsafe(r):
			fmt.Fprintf(&out, `\U%08x`, r)
		case r >= utf8.RuneSelf && unsafe(r):
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// escapeJSON respells the unsafe characters that JSON allows as they are.
func escapeJSON(text []byte) []byte {
	needs := func(r rune) bool { return r >= unicode.MaxASCII && unsafe(r) }
	if !bytes.ContainsFunc(text, needs) {
		return text
	}
	var out []byte
	for _, r := range string(text) {
		if !needs(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// count spells a number with its noun.
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// commandLine spells a command as it would be typed.
func commandLine(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		if words[i] = word; word == "" || strings.ContainsAny(word, " \t\n'\"\\$&|;<>()*?[]{}#~`!") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return escape(strings.Join(words, " "))
}

func shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-3]) + "..."
	}
	return text
}
