package redact

import (
	"io"
	"iter"
)

// Matches gives the offset of each value in b, with the spelling that it has there.
func (r *Redactor) Matches(b []byte) iter.Seq2[int, Pair] {
	return func(yield func(int, Pair) bool) {
		for at, p := r.next(b, 0); p != nil && yield(at, *p); {
			at, p = r.next(b, at+len(p.Real))
		}
	}
}

// AddTo writes the values to a keyed hash, by which one set of them is told from another.
func (r *Redactor) AddTo(mac io.Writer) {
	for _, p := range r.patterns {
		_, _ = mac.Write(append(p.Real[:len(p.Real):len(p.Real)], 0))
	}
}
