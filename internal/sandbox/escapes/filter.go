// Package escapes filters a program's output on its way to a terminal, so that
// it can draw there and do nothing else.
//
// It parses the output as a terminal does, and passes an escape sequence only
// when it is complete and on an allow list. The terminal is therefore never
// left in the middle of a sequence, and what is dropped cannot join its
// neighbours into a new one. It cannot know of actions that a terminal's user
// has tied to plain text.
package escapes

import (
	"bytes"
	"unicode/utf8"
)

const (
	enq = 0x05 // asks for the terminal's answerback text
	bel = 0x07
	can = 0x18 // ends a sequence, and begins a ZMODEM file transfer
	sub = 0x1a
	esc = 0x1b
	del = 0x7f
)

// Longer sequences are dropped.
const (
	maxControl = 256
	maxString  = 16 << 10
	maxImage   = 32 << 20
)

type state uint8

const (
	inText         state = iota
	inEscape             // after ESC and any intermediate bytes
	inControl            // after ESC [
	inString             // in an OSC, DCS, APC, PM, SOS or screen's title
	inStringEscape       // after an ESC in one of those
)

// A Filter keeps its place between writes. Its zero value is for a UTF-8 terminal.
type Filter struct {
	// EightBit is for a terminal that takes each byte from 0x80 to 0x9f for a control, even in UTF-8.
	EightBit bool

	state    state
	sequence []byte // what has come after ESC
	tooLong  bool
	sixel    bool   // the string is a sixel image, the only kind that may have several lines
	lineEnd  int    // where in sequence that image's first line ends, or 0
	partial  []byte // the start of a character that the last write cut off
}

// Append adds to out what may be shown of the next piece of output.
func (f *Filter) Append(out, in []byte) []byte {
	if len(f.partial) > 0 {
		in, f.partial = append(f.partial, in...), nil
	}
	for len(in) > 0 {
		switch {
		case f.state == inText:
			out, in = f.text(out, in)
		case f.state == inString && f.wasLeftOpen(in[0]):
			out = f.abandon(out)
		default:
			out, in = f.step(out, in[0]), in[1:]
		}
	}
	return out
}

// text copies up to the next byte that needs a decision, and deals with that one.
func (f *Filter) text(out, in []byte) (shown, rest []byte) {
	n := f.plainLength(in)
	out, in = append(out, in[:n]...), in[n:]
	if len(in) == 0 {
		return out, nil
	}
	switch b := in[0]; {
	case b == esc:
		f.begin()
	case b < utf8.RuneSelf: // ENQ or CAN
	case !f.EightBit && !utf8.FullRune(in):
		f.partial = append(f.partial, in...)
		return out, nil
	case b == 0xc2 && len(in) > 1 && isC1(rune(in[1])):
		return append(out, '?'), in[2:]
	case isC1(rune(b)):
		out = append(out, '?')
	case f.EightBit:
		out = append(out, b)
	default: // shown as it is, it could join a later byte to make a control
		out = utf8.AppendRune(out, utf8.RuneError)
	}
	return out, in[1:]
}

func (f *Filter) plainLength(in []byte) (n int) {
	for n < len(in) {
		b := in[n]
		if b < utf8.RuneSelf {
			if b < ' ' && (b == esc || b == enq || b == can) {
				break
			}
			n++
			continue
		}
		r, size := utf8.DecodeRune(in[n:])
		if f.EightBit || size == 1 || isC1(r) {
			break
		}
		n += size
	}
	return n
}

func isC1(r rune) bool { return r >= 0x80 && r <= 0x9f }

func (f *Filter) begin() {
	f.state, f.sequence, f.tooLong, f.sixel, f.lineEnd = inEscape, f.sequence[:0], false, false, 0
}

// Pause says that the output has stopped for a while. A string that is still open is dropped,
// so that it does not take in what comes next. An image may be slow to draw, and goes on.
func (f *Filter) Pause() {
	if f.state == inString && !f.sixel {
		f.state = inText
	}
}

// step takes one byte of a sequence.
func (f *Filter) step(out []byte, b byte) []byte {
	switch {
	case f.state == inStringEscape && b == '\\':
		return f.endString(out, "\x1b\\")
	case f.state == inStringEscape: // the string is abandoned, and its ESC begins another sequence
		f.begin()
		return f.step(out, b)
	case b == can || b == sub:
		f.state = inText
	case f.state == inString:
		return f.stepString(out, b)
	case b == esc:
		f.begin()
	case b == enq || b == del:
	case b < ' ': // a terminal obeys these in the middle of a sequence
		out = append(out, b)
	case b > del:
		f.state = inText
	default:
		return f.stepControl(out, b)
	}
	return out
}

func (f *Filter) stepControl(out []byte, b byte) []byte {
	f.keep(b, maxControl)
	first := f.state == inEscape && len(f.sequence) == 1
	switch {
	case first && b == '[':
		f.state = inControl
	case first && (b == ']' || b == 'P' || b == '_' || b == '^' || b == 'X' || b == 'k'):
		f.state = inString
	case f.state == inEscape && b >= '0':
		f.state = inText
		if !f.tooLong && allowsEscape(f.sequence) {
			out = append(append(out, esc), f.sequence...)
		}
	case f.state == inControl && b >= '@':
		f.state = inText
		if !f.tooLong {
			out = appendControl(out, f.sequence[1:])
		}
	}
	return out
}

// wasLeftOpen reports whether the next byte shows that a string's end was forgotten.
func (f *Filter) wasLeftOpen(b byte) bool {
	if b == '\n' || b == '\r' {
		return !f.sixel || f.tooLong
	}
	return f.lineEnd > 0 && (b == ' ' || b == '\t' || b > del)
}

// abandon drops an open string. The terminal has seen none of it, so what follows is only
// text there. The lines that were taken for part of an image are shown, without controls.
func (f *Filter) abandon(out []byte) []byte {
	f.state = inText
	if f.lineEnd == 0 {
		return out
	}
	for _, b := range f.sequence[max(f.lineEnd, len(f.sequence)-maxString):] {
		if b >= ' ' && b < del || b == '\n' || b == '\r' {
			out = append(out, b)
		}
	}
	return out
}

func (f *Filter) stepString(out []byte, b byte) []byte {
	switch kind := f.sequence[0]; {
	case b == esc:
		f.state = inStringEscape
	case b == bel && kind == ']':
		return f.endString(out, "\a")
	case kind == 'P' || kind == '_':
		if b == 'q' && kind == 'P' && len(f.sequence) < maxControl && len(bytes.TrimLeft(f.sequence[1:], digits+";")) == 0 {
			f.sixel = true
		} else if f.lineEnd == 0 && (b == '\n' || b == '\r') {
			f.lineEnd = len(f.sequence)
		}
		f.keep(b, maxImage)
	default:
		f.keep(b, maxString)
	}
	return out
}

func (f *Filter) keep(b byte, most int) {
	if len(f.sequence) < most {
		f.sequence = append(f.sequence, b)
	} else {
		f.tooLong = true
	}
}

func (f *Filter) endString(out []byte, terminator string) []byte {
	f.state = inText
	body := string(f.sequence[1:])
	if f.tooLong || !allowsString(f.sequence[0], body) || f.EightBit && hasC1Byte(body) {
		return out
	}
	return append(append(append(out, esc), f.sequence...), terminator...)
}

func hasC1Byte(s string) bool {
	for i := range len(s) {
		if isC1(rune(s[i])) {
			return true
		}
	}
	return false
}
