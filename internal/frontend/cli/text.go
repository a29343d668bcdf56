package cli

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/cordon-run/cordon/internal/base/safetext"
)

// say tells the person one line.
func say(format string, args ...any) { sayAt(slog.LevelInfo, format, args...) }

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// escape makes any bytes one line of plain text.
func escape(text string) string { return escapeExcept(text, "") }

// escapeLines is escape for text whose lines and tabs are its own.
func escapeLines(text string) string { return escapeExcept(text, "\n\t") }

func escapeExcept(text, kept string) string { return safetext.Text(text, kept) }

// escapeJSON respells the unsafe characters that JSON allows as they are.
func escapeJSON(text []byte) []byte {
	needs := func(r rune) bool { return r >= unicode.MaxASCII && safetext.Hides(r) }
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

func count(n int, noun string) string { return safetext.Count(n, noun) }

// commandLine spells a command as it would be typed.
func commandLine(argv []string) string { return escape(safetext.Command(argv)) }

func shorten(text string, most int) string { return safetext.Shorten(text, most) }
