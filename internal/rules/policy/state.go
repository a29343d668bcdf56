package policy

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/condition"
)

// fields are paths into an observed state. The empty one is all of it.
type fields [][]string

func (f fields) agree(first, second any) bool {
	return !slices.ContainsFunc(f, func(path []string) bool {
		a, inFirst := condition.Lookup(first, path)
		b, inSecond := condition.Lookup(second, path)
		return inFirst != inSecond || !bytes.Equal(canon.Encode(a), canon.Encode(b))
	})
}

func (r *Rules) findFields() {
	var read fields
	for _, e := range r.conditions {
		read = append(read, e.Reads("before")...)
	}
	r.watched = read
	if r.conditions["expect"] != nil {
		r.watched = r.conditions["expect"].Reads("after")
	}
	if bind := r.tool.Approval.Bind; bind != nil { // which says what the whole state comes to
		r.watched = slices.DeleteFunc(slices.Clone(r.watched), func(path []string) bool { return len(path) == 0 })
		for _, path := range bind {
			r.watched = append(r.watched, strings.Split(path, "."))
		}
	}
	if len(r.watched) == 0 {
		r.watched = fields{nil}
	}
	r.consulted = slices.Concat(r.watched, read)
}

// Unchanged reports whether two readings agree in all that the write is about: the fields that
// expect checks, or without one those that the conditions read, and the ones under approval.bind.
// Any other may be a clock, or somebody else's doing.
func (r *Rules) Unchanged(first, second any) bool { return r.watched.agree(first, second) }

// Equivalent reports whether the write would be judged alike on two readings.
func (r *Rules) Equivalent(first, second any) bool { return r.consulted.agree(first, second) }

// Recognises reports whether later is a reading of the same thing as earlier, as an error page is
// not: it is of the same type, and still has the fields that the write is about.
func (r *Rules) Recognises(earlier, later any) bool {
	if earlier != nil && reflect.TypeOf(earlier) != reflect.TypeOf(later) {
		return false
	}
	return !slices.ContainsFunc(r.watched, func(path []string) bool {
		_, was := condition.Lookup(earlier, path)
		_, is := condition.Lookup(later, path)
		return was && !is
	})
}
