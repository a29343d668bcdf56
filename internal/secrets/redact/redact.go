// Package redact replaces known values in text and in streams.
//
// It matches only the values it was given, as they are and in a few common
// encodings, so text that merely looks like a secret passes. It is no defence
// against a party that transforms a value on purpose.
package redact

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"slices"
	"unsafe"
)

// A Pair is a value and what is shown in its place.
type Pair struct {
	Name        string
	Real, Stand []byte
}

// Format prints the name alone.
func (p Pair) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, p.Name) }

// Input is sampled: four bytes at each stride are looked up among those with
// which the patterns begin. No pattern is short enough to fall between samples.
const (
	gram       = 4
	maxStride  = 64
	filterBits = 16
)

// A Redactor replaces the leftmost match, and of those the longest. It is
// immutable, and a nil one changes nothing.
type Redactor struct {
	patterns []Pair // longest first
	first    [256]bool
	stride   int // 0 if a pattern is too short to sample
	filter   [1 << filterBits / 64]uint64
}

// New matches each value as it is, and in base64, hex, URL and JSON escaping.
func New(pairs ...Pair) *Redactor {
	var all []Pair
	for _, p := range pairs {
		all = append(all, forms(p)...)
	}
	return (*Redactor)(nil).With(all...)
}

// With returns a Redactor that also matches these values, only as they are.
func (r *Redactor) With(exact ...Pair) *Redactor {
	if len(exact) == 0 {
		return r
	}
	next := &Redactor{stride: maxStride}
	if r != nil {
		*next = *r
		next.patterns = slices.Clone(r.patterns)
	}
	for _, p := range exact {
		next.add(p)
	}
	if len(next.patterns) == 0 {
		return nil
	}
	slices.SortStableFunc(next.patterns, func(a, b Pair) int { return len(b.Real) - len(a.Real) })
	return next
}

func (r *Redactor) add(p Pair) {
	if len(p.Real) == 0 || slices.ContainsFunc(r.patterns, func(q Pair) bool { return bytes.Equal(p.Real, q.Real) }) {
		return
	}
	r.patterns = append(r.patterns, Pair{p.Name, bytes.Clone(p.Real), bytes.Clone(p.Stand)})
	r.first[p.Real[0]] = true
	r.stride = min(r.stride, max(len(p.Real)-gram+1, 0))
	for i := range r.stride {
		h := hash(p.Real[i:])
		r.filter[h/64] |= 1 << (h % 64)
	}
}

func hash(b []byte) uint32 { return binary.LittleEndian.Uint32(b) * 0x9e3779b1 >> (32 - filterBits) }

// Format prints no value.
func (r Redactor) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "redactor") }

// SameLength reports whether output is always as long as input.
func (r *Redactor) SameLength() bool {
	return r == nil || !slices.ContainsFunc(r.patterns, func(p Pair) bool { return len(p.Real) != len(p.Stand) })
}

// Fixed returns a Redactor whose stand-ins are padded or cut to keep lengths.
func (r *Redactor) Fixed() *Redactor {
	if r.SameLength() {
		return r
	}
	fixed := *r
	fixed.patterns = slices.Clone(r.patterns)
	for i, p := range fixed.patterns {
		fixed.patterns[i].Stand = fit(p.Stand, len(p.Real))
	}
	return &fixed
}

// String returns s with every value replaced.
func (r *Redactor) String(s string) string {
	b := unsafe.Slice(unsafe.StringData(s), len(s)) //nolint:gosec // only read
	if _, p := r.next(b, 0); p == nil {
		return s
	}
	return string(r.Bytes(b))
}

// Bytes returns b itself if it holds no value, and otherwise a changed copy.
func (r *Redactor) Bytes(b []byte) []byte {
	at, p := r.next(b, 0)
	if p == nil {
		return b
	}
	out, done := make([]byte, 0, len(b)), 0
	for ; p != nil; at, p = r.next(b, done) {
		out = append(append(out, b[done:at]...), p.Stand...)
		done = at + len(p.Real)
	}
	return append(out, b[done:]...)
}

// next finds the first match that starts at or after from.
func (r *Redactor) next(b []byte, from int) (int, *Pair) {
	if r == nil {
		return 0, nil
	} else if r.stride == 0 {
		return r.starting(b, from, len(b))
	}
	for i := from + r.stride - 1; i+gram <= len(b); i += r.stride {
		if h := hash(b[i:]); r.filter[h/64]&(1<<(h%64)) != 0 {
			if at, p := r.starting(b, i-r.stride+1, i+1); p != nil {
				return at, p
			}
		}
	}
	return 0, nil
}

// starting finds the first match that starts in b[from:to].
func (r *Redactor) starting(b []byte, from, to int) (int, *Pair) {
	for at := from; at < to; at++ {
		if !r.first[b[at]] {
			continue
		}
		for i := range r.patterns {
			if p := &r.patterns[i]; p.Real[0] == b[at] && bytes.HasPrefix(b[at:], p.Real) {
				return at, p
			}
		}
	}
	return 0, nil
}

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
