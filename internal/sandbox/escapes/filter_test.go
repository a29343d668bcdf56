package escapes

import (
	"bytes"
	"strings"
	"testing"
)

func inPieces(text string, size int) string {
	var f Filter
	var out []byte
	for at := 0; at < len(text); at += size {
		out = f.Append(out, []byte(text[at:min(at+size, len(text))]))
	}
	return string(out)
}

var drawing = []string{
	"\x1bPq#0~~-\r\n#1~~\r\n\x1b\\",
	"plain ”text” 日本語 🙂\r\n\t\a\b", "\x1b[1;38;2;1;2;3m\x1b[4:3m\x1b[m", "\x1b]0;a title ✳\a", "\x1b]2;title\x1b\\", "\x1bktitle\x1b\\",
	"\x1b]8;id=1;https://example.test/a?b\x1b\\link\x1b]8;;\x1b\\", "\x1b[?1049h\x1b[22;0;0t\x1b[?1006;1000h\x1b[2J\x1b[H\x1b=\x1b(B\x1b7\x1b[2 q",
	"\x1b[c\x1b[>c\x1b[>q\x1b[6n\x1b[?u\x1b[>1u\x1b[<u\x1b[>4;2m\x1b[?2026$p\x1b[18t", "\x1b]11;?\a\x1b]4;1;rgb:ff/00/00\a",
	"\x1bP$qm\x1b\\\x1bP+q544e\x1b\\", "\x1bP0;1q\"1;1;2;2#0~~-\x1b\\", "\x1b_Ga=T,f=100,t=d;QUJD\x1b\\", "\x1b]9;4;1;50\a\x1b]133;A\a",
}

var acting = map[string]string{
	"\x1b]52;c;QQ==\a":                     "",
	"\x1b]52;c;?\x1b\\":                    "",
	"\x1b]052;c;?\a":                       "",
	"\x1b]5\n2;c;?\a":                      "\n2;c;?\a",
	"a\x1b_b\r\n3 tests FAILED":            "a\r\n3 tests FAILED",
	"\x1b]0;a\nb\x1b]52;c;?\a":             "\nb",
	"\x1bPq#0\nFAILED\n3 tests":            "\nFAILED\n3 tests",
	"\x1bPq\n\x05\x9d52;c;?\a":             "\n?52;c;?\a",
	"\x1b]1337;File=name=YQ==:QQ==\a":      "",
	"\x1b]5522;type=read\x1b\\":            "",
	"\x1b]5113;ac=send\x1b\\":              "",
	"\x1b]9;7;calc\a\x1b]777;notify;a;b\a": "",
	"\x1b]7;file:///tmp\a\x1b]50;?\a":      "",
	"\x1b]8;;ssh://-oProxyCommand=x\a":     "",
	"\x1b]0;a\u009c\u009d52;c;?\a":         "",
	"\x1b]0;a\x1b]52;c;?\a":                "",
	"\x1bPtmux;\x1b\x1b]52;c;?\a\x1b\\":    "",
	"\x1bP\x1b]52;c;?\a\x1b\\":             "",
	"\x1bP1000p\x1b\\\x1bP$q;ls\n\x1b\\":   "\n",
	"\x1bP@kitty-cmd{}\x1b\\":              "",
	"\x1b_Ga=T,t=t;L3RtcC9h\x1b\\":         "",
	"\x1b^a\x1b\\\x1bXa\x1b\\":             "",
	"\x1b[21t\x1b[3;0;0t\x1b[8;1;1t":       "",
	"\x1b[5i\x1b[?5i\x1b[1;1;1;1;1;1*y":    "",
	"\x1b%@\x1b G\x1b[?2l\x05":             "",
	"\x1b[?3;7;5522h":                      "\x1b[?7h",
	"\x1b[2\n1t":                           "\n",
	"**\x18B00":                            "**B00",
	"\u009d52;c;?\a":                       "?52;c;?\a",
	"\x9d52;c;?\a":                         "?52;c;?\a",
	"\xc2\x1b[5i\x9d52":                    "\ufffd?52",
	"\x1b\x1b[5i]52;c;?\a":                 "]52;c;?\a",
}

func TestDrawingPassesHoweverItIsCut(t *testing.T) {
	for _, text := range drawing {
		for size := 1; size <= len(text); size++ {
			if got := inPieces(text, size); got != text {
				t.Fatalf("%q, %d bytes at a time: got %q", text, size, got)
			}
		}
	}
}

func TestActionsDoNotPassHoweverTheyAreCut(t *testing.T) {
	for text, want := range acting {
		for size := 1; size <= len(text); size++ {
			if got := inPieces("<"+text+">", size); got != "<"+want+">" {
				t.Fatalf("%q, %d bytes at a time: got %q, want %q", text, size, got, want)
			}
		}
	}
}

func TestLongSequencesAreDropped(t *testing.T) {
	long := strings.Repeat("1", maxString)
	if got := inPieces("a\x1b]0;"+long+"\ab\x1b["+long+"mc", 4096); got != "abc" {
		t.Errorf("got %.40q", got)
	}
}

func TestAPauseEndsAnOpenString(t *testing.T) {
	var f Filter
	out := f.Append(nil, []byte("a\x1b]52;c;"))
	f.Pause()
	if got := string(f.Append(out, []byte("Name?\x1b\\"))); got != "aName?" {
		t.Errorf("got %q", got)
	}
}

func TestEightBitTerminal(t *testing.T) {
	f := Filter{EightBit: true}
	if got := string(f.Append(nil, []byte("caf\xe9 ”52;c;?\a\x1b]0;“\a"))); got != "caf\xe9 \xe2??52;c;?\a" {
		t.Errorf("got %q", got)
	}
}

// What comes out must pass a second time unchanged, or dropping a sequence has made another.
func FuzzFilter(f *testing.F) {
	for text := range acting {
		f.Add(text, uint8(1))
	}
	f.Add(strings.Join(drawing, ""), uint8(7))
	f.Fuzz(func(t *testing.T, text string, size uint8) {
		once := inPieces(text, int(size)+1)
		if once != inPieces(text, len(text)+1) || once != inPieces(once, len(once)+1) || strings.Contains(once, "\x1b]52") || strings.Contains(once, "\u009d") {
			t.Fatalf("%q gives %q", text, once)
		}
	})
}

func BenchmarkFilter(b *testing.B) {
	in := bytes.Repeat([]byte("\x1b[32mok\x1b[0m  example.test/some/package ✓ took 0.012s and printed a line\r\n"), 400)
	var f Filter
	var out []byte
	b.SetBytes(int64(len(in)))
	for b.Loop() {
		out = f.Append(out[:0], in)
	}
}
