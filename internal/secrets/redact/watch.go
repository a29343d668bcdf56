package redact

import (
	"fmt"
	"io"
)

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
