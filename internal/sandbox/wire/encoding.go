package wire

import (
	"encoding/binary"
	"errors"
	"reflect"
)

// A message is its fields in order, with no names: both ends have the same types, and
// describing them to each other, as gob does, would take a twentieth of a run's start.
// A number is a varint. A slice or pointer begins with 0 if it is nil, and else 1 plus its length.

func appendValue(b []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.Bool && v.Bool():
		return append(b, 1)
	case kind == reflect.Bool, (kind == reflect.Slice || kind == reflect.Pointer) && v.IsNil():
		return append(b, 0)
	case v.CanInt():
		return binary.AppendUvarint(b, uint64(v.Int()))
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	case kind == reflect.String:
		return append(binary.AppendUvarint(b, uint64(v.Len())), v.String()...)
	case kind == reflect.Pointer:
		return appendValue(append(b, 1), v.Elem())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			b = appendValue(b, v.Field(i))
		}
		return b
	case kind == reflect.Slice:
		b = binary.AppendUvarint(b, uint64(v.Len())+1)
		if isBytes(v) {
			return append(b, v.Bytes()...)
		}
	}
	for i := range v.Len() {
		b = appendValue(b, v.Index(i))
	}
	return b
}

func isBytes(v reflect.Value) bool { return v.Type().Elem().Kind() == reflect.Uint8 }

var errMalformed = errors.New("a message is malformed")

func decode[T any](data []byte) (message T, err error) {
	r := reader{rest: data}
	r.value(reflect.ValueOf(&message).Elem())
	if r.short || len(r.rest) > 0 {
		return *new(T), errMalformed
	}
	return message, nil
}

// A reader gives zeros once its data has run short.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.short = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// length holds a count to the bytes that are left, as each element takes at least one.
func (r *reader) length(n uint64) int {
	if n > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return 0
	}
	return int(n)
}

func (r *reader) bytes(n uint64) (taken []byte) {
	size := r.length(n)
	taken, r.rest = r.rest[:size:size], r.rest[size:]
	return taken
}

func (r *reader) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(r.number() != 0)
	case v.CanInt():
		v.SetInt(int64(r.number()))
	case v.CanUint():
		v.SetUint(r.number())
	case kind == reflect.String:
		v.SetString(string(r.bytes(r.number())))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			r.value(v.Field(i))
		}
	case kind == reflect.Array:
		r.elements(v)
	default:
		r.reference(v, r.number())
	}
}

func (r *reader) reference(v reflect.Value, head uint64) {
	switch {
	case head == 0:
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		r.value(v.Elem())
	case isBytes(v):
		v.SetBytes(r.bytes(head - 1))
	default:
		size := r.length(head - 1)
		v.Set(reflect.MakeSlice(v.Type(), size, size))
		r.elements(v)
	}
}

func (r *reader) elements(v reflect.Value) {
	for i := range v.Len() {
		r.value(v.Index(i))
	}
}
