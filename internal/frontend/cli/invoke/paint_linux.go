package invoke

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/stage/diff"
)

// A Palette colours text, if it is true.
type Palette bool

const (
	Bold  = "1"
	red   = "31"
	green = "32"
	cyan  = "36"
)

// UseColour goes by the value of --color.
func UseColour(when string) Palette {
	return when == "always" || Palette(when != "never" && IsTerminal(os.Stdout) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

// Paint returns text in a colour, or as it is if colours are off.
func (p Palette) Paint(colour, text string) string {
	if !p || colour == "" || text == "" {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[m"
}

// PrintPatch escapes and colours a patch. No line of a file can pass for a header, as each has a sign before it.
func PrintPatch(out io.Writer, patch io.Reader, colours Palette) error {
	inHeader := false
	for lines := bufio.NewReader(patch); ; {
		line, err := lines.ReadString('\n')
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		// What is said of commits comes first, behind a sign that git apply passes over.
		text, isComment := strings.CutPrefix(line, "# ")
		colour := ""
		switch {
		case isComment:
			colour = map[byte]string{'g': Bold, 'w': Bold, 's': Bold, '@': cyan, '+': green, '-': red}[text[0]]
		case line[0] == '@':
			colour, inHeader = cyan, false
		case line[0] == 'd' || inHeader:
			colour, inHeader = Bold, true
		case line[0] == '+':
			colour = green
		case line[0] == '-':
			colour = red
		}
		if _, err := fmt.Fprintln(out, colours.Paint(colour, EscapeLines(line[:len(line)-1]))); err != nil {
			return err
		}
	}
}

// StatJSON is one file's line counts, as --json prints them.
type StatJSON struct {
	PathJSON
	Added   int   `json:"added"`
	Removed int   `json:"removed"`
	Binary  bool  `json:"binary"`
	OldSize int64 `json:"old_size"`
	NewSize int64 `json:"new_size"`
}

// PrintStats prints a line for each changed file, and the totals.
func PrintStats(out io.Writer, review changes.Review, colours Palette) {
	const widestName, widestBar = 50, 20
	if len(review.Stats) == 0 {
		return
	}
	held, names := map[string]string{}, make([]string, len(review.Stats))
	for _, c := range review.Changes {
		if c.Held && !c.Applied {
			held[c.Path] = "  (held)"
		}
	}
	var total diff.Stat
	width, largest := 0, widestBar
	for i, s := range review.Stats {
		names[i] = Escape(s.Path)
		if review.RenamedFrom[s.Path] != "" {
			names[i] = Escape(review.RenamedFrom[s.Path]) + " -> " + names[i]
		}
		width, largest = max(width, min(utf8.RuneCountInString(names[i]), widestName)), max(largest, s.Added+s.Removed)
		total.Added, total.Removed = total.Added+s.Added, total.Removed+s.Removed
	}
	bar := func(colour, sign string, lines int) string {
		return colours.Paint(colour, strings.Repeat(sign, (lines*widestBar+largest-1)/largest))
	}
	for i, s := range review.Stats {
		measure := fmt.Sprintf("%*d %s%s", len(fmt.Sprint(largest)), s.Added+s.Removed, bar(green, "+", s.Added), bar(red, "-", s.Removed))
		if s.Binary {
			measure = fmt.Sprintf("binary, %d -> %d bytes", s.OldSize, s.NewSize)
		}
		fmt.Fprintf(out, " %-*s | %s%s\n", width, names[i], strings.TrimRight(measure, " "), held[s.Path])
	}
	fmt.Fprintf(out, " %s changed, %s added, %d removed\n", Count(len(review.Stats), "file"), Count(total.Added, "line"), total.Removed)
}
