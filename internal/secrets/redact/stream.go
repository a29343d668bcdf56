package redact

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
)

// A Stream redacts data that arrives in pieces. Its output is what Bytes
// would give for the whole. It serves one goroutine.
type Stream struct {
	r                 *Redactor
	held, joined, out []byte
}

// Stream starts a stream.
func (r *Redactor) Stream() *Stream { return &Stream{r: r} }

// Format prints nothing of what is held back.
func (s Stream) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "redacting stream") }

// Next returns what may be released now, valid until the next call. It holds
// back only an end that could be the start of a value, and never changes chunk.
func (s *Stream) Next(chunk []byte) []byte {
	if s.r == nil {
		return chunk
	}
	b := chunk
	if len(s.held) > 0 {
		s.joined = append(append(s.joined[:0], s.held...), chunk...)
		b = s.joined
	}
	done, open := 0, s.r.unfinished(b, 0)
	s.out = s.out[:0]
	for at, p := s.r.next(b, 0); p != nil && at < open; at, p = s.r.next(b, done) {
		s.out = append(append(s.out, b[done:at]...), p.Stand...)
		done = at + len(p.Real)
		if done > open {
			open = s.r.unfinished(b, done)
		}
	}
	s.held = append(s.held[:0], b[open:]...)
	if done == 0 {
		return b[:open]
	}
	s.out = append(s.out, b[done:open]...)
	return s.out
}

// Flush returns the rest, valid until the next call. The stream can then be reused.
func (s *Stream) Flush() []byte {
	rest := s.r.Bytes(s.held)
	s.held = s.held[:0]
	return rest
}

// unfinished returns where the longest end of b[from:] starts that is a proper
// prefix of a pattern, or len(b).
func (r *Redactor) unfinished(b []byte, from int) int {
	open := len(b)
	for i := range r.patterns {
		real := r.patterns[i].Real
		for at := max(from, len(b)-len(real)+1); at < open; at++ {
			skip := bytes.IndexByte(b[at:open], real[0])
			if skip < 0 {
				break
			}
			at += skip
			if bytes.HasPrefix(real, b[at:]) {
				open = at
			}
		}
	}
	return open
}

const findSize = 128 << 10

var findBuffers = sync.Pool{New: func() any { return new([findSize]byte) }}

// Find reads until it meets a value, and returns its name, or "" at the end.
func (r *Redactor) Find(in io.Reader) (name string, err error) {
	if r == nil {
		return "", nil
	}
	pooled := findBuffers.Get().(*[findSize]byte)
	defer findBuffers.Put(pooled)
	buffer, overlap := pooled[:], len(r.patterns[0].Real)-1
	if 2*overlap > len(buffer) {
		buffer = make([]byte, 2*overlap)
	}
	for kept := 0; ; {
		n, err := in.Read(buffer[kept:])
		b := buffer[:kept+n]
		if _, p := r.next(b, 0); p != nil {
			return p.Name, nil
		} else if errors.Is(err, io.EOF) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		kept = copy(buffer, b[max(len(b)-overlap, 0):])
	}
}

// A Watch finds values in data that arrives in pieces, and changes nothing. It serves one goroutine.
type Watch struct {
	r    *Redactor
	tail []byte // the end of what has arrived, where that could be the start of a value
}

// Watch starts one.
func (r *Redactor) Watch() *Watch { return &Watch{r: r} }

// Format prints nothing of what it has seen.
func (w Watch) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "watch") }

// Next returns the name of a value that ends in chunk. If there is none, begun
// says how many of the last bytes so far could be the start of one.
func (w *Watch) Next(chunk []byte) (name string, begun int) {
	if w.r == nil {
		return "", 0
	}
	if len(w.tail) > 0 {
		w.tail = append(w.tail, chunk...)
		chunk = w.tail
	}
	if _, p := w.r.next(chunk, 0); p != nil {
		return p.Name, 0
	}
	w.tail = append(w.tail[:0], chunk[w.r.unfinished(chunk, 0):]...)
	return "", len(w.tail)
}

// Holds returns the name of a value that text holds, or "".
func (r *Redactor) Holds(text string) string {
	if _, p := r.next([]byte(text), 0); p != nil {
		return p.Name
	}
	return ""
}
