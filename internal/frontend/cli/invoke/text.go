package invoke

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// Say tells the person one line.
func Say(format string, args ...any) { SayAt(slog.LevelInfo, format, args...) }

// IsTerminal reports whether a person is at the other end of a file.
func IsTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// Escape makes any bytes one line of plain text.
func Escape(text string) string { return safetext.Text(text, "") }

// EscapeLines is escape for text whose lines and tabs are its own.
func EscapeLines(text string) string { return safetext.Text(text, "\n\t") }

// EscapeJSON respells the unsafe characters that JSON allows as they are.
func EscapeJSON(text []byte) []byte {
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

// Count spells a number of things, as in "2 files".
func Count(n int, noun string) string { return safetext.Count(n, noun) }

// CommandLine spells a command as it would be typed.
func CommandLine(argv []string) string { return Escape(safetext.Command(argv)) }

func Shorten(text string, most int) string { return safetext.Shorten(text, most) }

// Report reports an act: as JSON, or in one line.
func (a *Invocation) Report(value any, format string, args ...any) error {
	if a.JSON {
		return PrintJSON(value)
	}
	Say(format, args...)
	return nil
}

// PrintList prints items as JSON under key, or as a table, or says that there are none.
func PrintList[T any](a *Invocation, key string, items []T, none, heading string, row func(T) []string) error {
	if a.JSON {
		return PrintJSON(map[string][]T{key: append([]T{}, items...)})
	} else if len(items) == 0 {
		Say("%s", none)
		return nil
	}
	table := NewTable()
	fmt.Fprintln(table, heading)
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			cells[i] = Escape(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// LocalTime spells a time for a person.
func LocalTime(t time.Time) string { return t.Local().Format(time.DateTime) }

// Deadline spells a time with how far off it is.
func Deadline(t time.Time) string {
	if left := time.Until(t); left > 0 {
		return fmt.Sprintf("%s (in %s)", LocalTime(t), left.Round(time.Second))
	}
	return LocalTime(t) + " (over)"
}

// Because appends a reason, if there is one.
func Because(text, reason string) string {
	if reason == "" {
		return text
	}
	return text + ": " + reason
}

// Structured, once set, takes all that would be said to a person.
var Structured atomic.Pointer[slog.Logger]

// SayAt is say with the level that a structured log gives the line.
func SayAt(level slog.Level, format string, args ...any) {
	if log := Structured.Load(); log != nil {
		log.Log(context.Background(), level, fmt.Sprintf(format, args...))
	} else {
		fmt.Fprintln(os.Stderr, "cordon: "+Escape(fmt.Sprintf(format, args...)))
	}
}

// A PathJSON carries a name whole, though JSON has only Unicode.
type PathJSON struct {
	Path   string `json:"path"`
	Base64 string `json:"path_base64,omitempty"`
}

// Amounts spells what was spent, by unit.
func Amounts(byUnit map[string]int64) string {
	var parts []string
	for _, unit := range slices.Sorted(maps.Keys(byUnit)) {
		parts = append(parts, fmt.Sprintf("%d %s", byUnit[unit], unit))
	}
	return strings.Join(parts, ", ")
}

// NewTable returns a writer that aligns columns on standard output.
func NewTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

// Names spells a list of names, cut short if it is long.
func Names(names []string) string { return Shorten(strings.Join(names, ", "), 400) }

// SayEach says each of some lines.
func SayEach(lines []string) {
	for _, line := range lines {
		Say("%s", line)
	}
}

const (
	progressAfter = 200 * time.Millisecond // a quicker step shows nothing
	progressEvery = 100 * time.Millisecond
)

// progressLine returns what keeps one line of a terminal up to date, or nil if there is no terminal.
func progressLine() func(statedir.Progress) {
	if !IsTerminal(os.Stderr) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	var next time.Time
	var shown bool
	return func(p statedir.Progress) {
		switch now := time.Now(); {
		case p.Over:
			if shown {
				fmt.Fprint(os.Stderr, "\r\x1b[K")
			}
			next, shown = time.Time{}, false
		case next.IsZero():
			next = now.Add(progressAfter)
		case now.After(next):
			fmt.Fprintf(os.Stderr, "\r\x1b[Kcordon: %s: %s", p.Step, progressText(p))
			next, shown = now.Add(progressEvery), true
		}
	}
}

func progressText(p statedir.Progress) string {
	bar := func(done, all int64) string {
		const width = 20
		return fmt.Sprintf("[%-*s]", width, strings.Repeat("#", int(min(done, all)*width/all)))
	}
	switch {
	case p.AllBytes > 0:
		return fmt.Sprintf("%s %d of %d MB", bar(p.Bytes, p.AllBytes), p.Bytes/1e6, p.AllBytes/1e6)
	case p.Total > 0:
		return fmt.Sprintf("%s %d of %d paths, %d MB", bar(int64(p.Done), int64(p.Total)), p.Done, p.Total, p.Bytes/1e6)
	}
	return fmt.Sprintf("%d paths, %d MB", p.Done, p.Bytes/1e6)
}
