package stdio

import (
	"strings"
	"testing"
)

func TestModesAreUndone(t *testing.T) {
	const tidy = "\x1b[0m\x1b7\x1b[r\x1b8"
	for _, c := range []struct{ name, output, want string }{
		{"text", "plain [?1049h \x1b[31mred", ""},
		{"tidied up", "\x1b[?1049h\x1b=\x1b[?25l\x1b[>1u\x1b[<u\x1b[?25h\x1b>\x1b[?1049l", ""},
		{"screen and cursor", "\x1b[?25l\x1b[?1049h", "\x1b[?1049l\x1b[?25h" + tidy},
		{"several at once", "\x1b[?1006;1000h", "\x1b[?1000l\x1b[?1006l" + tidy},
		{"keyboard", "\x1b[>1u\x1b[>1u\x1b[>4;2m\x1b=", "\x1b[<2u\x1b[>4m\x1b>" + tidy},
		{"popped too often", "\x1b[<5u\x1b[>1u", "\x1b[<1u" + tidy},
		{"interrupted", "\x1b[?10\x1b[?2004h", "\x1b[?2004l" + tidy},
		{"endless", "\x1b[" + strings.Repeat("1", 500) + "\x1b[?7l", "\x1b[?7h" + tidy},
		{"unknown", "\x1b[?77h\x1b[?99999999999h", ""},
	} {
		for size := 1; size <= len(c.output); size++ { // however the reads fall
			var m modes
			for at := 0; at < len(c.output); at += size {
				m.observe([]byte(c.output[at:min(at+size, len(c.output))]))
			}
			if got := string(m.undo()); got != c.want {
				t.Fatalf("%s, %d bytes at a time: got %q, want %q", c.name, size, got, c.want)
			}
		}
	}
}

func FuzzUndoLeavesNothingToUndo(f *testing.F) {
	f.Add([]byte("\x1b[?1049;1h\x1b[>1u\x1b=\x1b[>4;1m\x1b[?2"))
	f.Fuzz(func(t *testing.T, output []byte) {
		var m modes
		m.observe(output)
		m.observe(m.undo())
		if left := m.undo(); len(left) > 0 {
			t.Fatalf("still to undo: %q", left)
		}
	})
}
