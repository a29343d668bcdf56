package stdio

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
)

// privateModes are those that spoil a shell when left changed, in the order in
// which they are put back.
var privateModes = []struct {
	number int
	usual  bool
}{
	{2026, false},                             // held-back drawing
	{1049, false}, {1047, false}, {47, false}, // the alternate screen
	{1, false},                                                                            // application cursor keys
	{7, true},                                                                             // wrapping
	{25, true},                                                                            // the cursor
	{9, false}, {1000, false}, {1002, false}, {1003, false}, {1005, false}, {1006, false}, // the mouse
	{1004, false}, // focus reports
	{2004, false}, // bracketed paste
}

// modes follows what a program's output switches on and off in a terminal.
type modes struct {
	sequence  []byte // since the last escape, while it is incomplete
	set       map[int]bool
	keypad    bool
	keyboards int // entries pushed on the keyboard protocol's stack
	otherKeys bool
}

const (
	escape          = 0x1b
	longestSequence = 64
)

func (m *modes) observe(output []byte) {
	for len(output) > 0 {
		if len(m.sequence) == 0 {
			start := bytes.IndexByte(output, escape)
			if start < 0 {
				return
			}
			output = output[start:]
		}
		next := output[0]
		output = output[1:]
		if next == escape {
			m.sequence = m.sequence[:0]
		}
		m.sequence = append(m.sequence, next)
		if size := len(m.sequence); size == 2 && next != '[' || size > 2 && next >= '@' || size > longestSequence {
			m.note(string(m.sequence[1:]))
			m.sequence = m.sequence[:0]
		}
	}
}

func (m *modes) note(sequence string) {
	body, last := sequence[:len(sequence)-1], sequence[len(sequence)-1]
	switch {
	case sequence == "=" || sequence == ">":
		m.keypad = sequence == "="
	case strings.HasPrefix(body, "[?") && (last == 'h' || last == 'l'):
		for field := range strings.SplitSeq(body[2:], ";") {
			if number, err := strconv.ParseUint(field, 10, 12); err == nil {
				if m.set == nil {
					m.set = map[int]bool{}
				}
				m.set[int(number)] = last == 'h'
			}
		}
	case strings.HasPrefix(body, "[>") && last == 'u':
		m.keyboards++
	case strings.HasPrefix(body, "[<") && last == 'u':
		count, _ := strconv.Atoi(body[2:])
		m.keyboards = max(0, m.keyboards-max(count, 1))
	case strings.HasPrefix(body, "[>4") && last == 'm':
		m.otherKeys = body == "[>4;1" || body == "[>4;2"
	}
}

// undo returns the output that puts back what is still changed.
func (m *modes) undo() (out []byte) {
	if m.keyboards > 0 {
		out = fmt.Appendf(out, "\x1b[<%du", m.keyboards)
	}
	if m.otherKeys {
		out = append(out, "\x1b[>4m"...)
	}
	if m.keypad {
		out = append(out, "\x1b>"...)
	}
	for _, mode := range privateModes {
		switch now, seen := m.set[mode.number]; {
		case !seen || now == mode.usual:
		case mode.usual:
			out = fmt.Appendf(out, "\x1b[?%dh", mode.number)
		default:
			out = fmt.Appendf(out, "\x1b[?%dl", mode.number)
		}
	}
	if len(out) > 0 { // it did not tidy up, so colours and margins may be left too
		out = append(out, "\x1b[0m\x1b7\x1b[r\x1b8"...)
	}
	return out
}
