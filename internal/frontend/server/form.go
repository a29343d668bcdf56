package server

import (
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/actions/operator"
	"github.com/cordon-run/cordon/internal/evidence/canon"
)

// A form is a parsed JSON object. Its methods keep the first fault in err, and take null for absent.
type form struct {
	fields object
	err    error
}

// form reads the body. An empty one has no fields.
func (x *exchange) form(known ...string) *form {
	if len(x.body) == 0 {
		return &form{}
	}
	value, err := canon.Parse(x.body)
	if err != nil {
		return &form{err: invalid("%v", err)}
	}
	return formOf(value, "the body", known...)
}

func formOf(value any, what string, known ...string) *form {
	fields, ok := value.(object)
	f := &form{fields: fields}
	if !ok {
		f.fail("%s must be a JSON object", what)
	}
	for name := range fields {
		if !slices.Contains(known, name) {
			f.fail("%s has the unknown field %.64q; it takes [%s]", what, name, strings.Join(known, ", "))
			break
		}
	}
	return f
}

func (f *form) fail(format string, args ...any) {
	if f.err == nil {
		f.err = invalid(format, args...)
	}
}

func field[T any](f *form, name, kind string) T {
	value, ok := f.fields[name].(T)
	if !ok && f.fields[name] != nil {
		f.fail("%s must be %s", name, kind)
	}
	return value
}

func (f *form) text(name string) string   { return field[string](f, name, "a string") }
func (f *form) object(name string) object { return field[object](f, name, "an object") }

// name reads a string that must be there.
func (f *form) name(name string, most int) string {
	text := f.text(name)
	if text == "" || len(text) > most {
		f.fail("%s must be a string of 1 to %d bytes", name, most)
	}
	return text
}

// filled reads a string that may be absent, but not empty, which would be an unset variable.
func (f *form) filled(name string) string {
	if f.fields[name] == nil {
		return ""
	}
	return f.name(name, maxKey)
}

func (f *form) key(value any) string {
	key, ok := value.(string)
	if !ok && value != nil || len(key) > maxKey {
		f.fail("the idempotency key must be a string of at most %d bytes", maxKey)
	}
	return key
}

func (f *form) time(name string) time.Time {
	if f.fields[name] == nil {
		return time.Time{}
	}
	t, err := time.Parse(time.RFC3339, f.text(name))
	if err != nil || t.IsZero() {
		f.fail("%s must be an RFC 3339 time, such as 2030-01-02T15:04:05Z", name)
	}
	return t
}

func (f *form) ttl() time.Duration {
	if f.fields["ttl"] == nil {
		return operator.DefaultLease
	}
	text, _ := f.fields["ttl"].(string)
	ttl, err := time.ParseDuration(text)
	if err != nil {
		f.fail(`ttl must be a duration, such as "30m"`)
	}
	return ttl
}

func (f *form) strings(name string) (all map[string]string) {
	members := &form{fields: f.object(name)}
	for key := range members.fields {
		if all == nil {
			all = map[string]string{}
		}
		all[key] = members.text(key)
		if members.err != nil {
			f.fail("%s must hold only strings", name)
		}
	}
	return all
}

// amounts reads whole numbers by unit.
func (f *form) amounts(name string) map[string]int64 {
	all := map[string]int64{}
	for unit, value := range f.object(name) {
		amount, ok := value.(int64)
		all[unit] = amount
		if !ok {
			f.fail("%s must hold only whole numbers", name)
		}
	}
	return all
}
