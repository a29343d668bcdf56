package stdio

import (
	"os"

	"golang.org/x/sys/unix"
)

// Tell rings the terminal and shows a line of plain text among the workload's
// output. Unless it must be seen, a program that draws its own screen is left
// undisturbed, and the line goes to the terminal as a notification.
func (r *Relay) Tell(line string, mustBeSeen bool) {
	t := r.shown.Load()
	if t == nil {
		_, _ = os.Stderr.WriteString(line + "\n")
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	text := "\a\r\n" + line + "\r\n"
	if !t.closed && !mustBeSeen && t.drawsItself() {
		text = "\x1b]9;" + line + "\x1b\\\a"
	}
	_, _ = patient{t.screen}.Write([]byte(text)) // the filter leaves the terminal between two sequences
}

// drawsItself needs the lock.
func (t *terminal) drawsItself() bool {
	settings, err := unix.IoctlGetTermios(t.master, unix.TCGETS)
	set := t.leftOver.set
	return err == nil && settings.Lflag&unix.ICANON == 0 || set[1049] || set[1047] || set[47]
}
