// Package textenc reads text in the encodings that editors and shells save it in.
package textenc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Text returns raw as UTF-8, with its byte order mark if it has one.
// UTF-16 with no mark is known by its first character, which must be Latin.
func Text(raw []byte) (string, error) {
	if bytes.HasPrefix(raw, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(raw, []byte{0, 0}) {
		return "", errors.New("UTF-32 or not text")
	}
	order := orderOf(raw)
	if order == nil {
		return string(raw), nil
	}
	units := make([]uint16, len(raw)/2)
	for i := range units {
		units[i] = order.Uint16(raw[2*i:])
	}
	text := string(utf16.Decode(units))
	if len(raw)%2 != 0 || strings.ContainsRune(text, utf8.RuneError) {
		return "", errors.New("damaged UTF-16")
	}
	return text, nil
}

// Like encodes text as the file raw is encoded.
func Like(raw []byte, text string) (encoded []byte) {
	order := orderOf(raw)
	if order == nil {
		return []byte(text)
	}
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return encoded
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

// orderOf is nil for what is not UTF-16.
func orderOf(raw []byte) byteOrder {
	switch {
	case len(raw) < 2:
	case raw[0] == 0xff && raw[1] == 0xfe, raw[1] == 0:
		return binary.LittleEndian
	case raw[0] == 0xfe && raw[1] == 0xff, raw[0] == 0:
		return binary.BigEndian
	}
	return nil
}
