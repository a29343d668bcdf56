package invoke

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/runs/statedir"
)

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
			bar, of := "", ""
			if p.Total > 0 {
				const width = 20
				bar, of = fmt.Sprintf("[%-*s] ", width, strings.Repeat("#", min(p.Done, p.Total)*width/p.Total)), fmt.Sprint(" of ", p.Total)
			}
			fmt.Fprintf(os.Stderr, "\r\x1b[Kcordon: %s: %s%d%s paths, %d MB", p.Step, bar, p.Done, of, p.Bytes/1e6)
			next, shown = now.Add(progressEvery), true
		}
	}
}
