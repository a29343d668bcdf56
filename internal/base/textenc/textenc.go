// Package textenc reads text as editors and shells save it. It goes by the byte order
// mark alone: text without one is taken for UTF-8, and is not checked.
package textenc

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text returns raw as UTF-8, without its byte order mark.
func Text(raw []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if converted := !bytes.HasSuffix(raw, text); converted && bytes.ContainsRune(text, utf8.RuneError) { // the decoder replaces what it cannot read
		return "", errors.New("damaged UTF-16")
	}
	return string(text), err
}

// Like encodes text as the file raw is encoded, with the same byte order mark.
func Like(raw []byte, text string) []byte {
	like := encoding.Nop
	switch {
	case bytes.HasPrefix(raw, []byte("\xff\xfe")):
		like = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(raw, []byte("\xfe\xff")):
		like = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	case bytes.HasPrefix(raw, []byte("\uFEFF")):
		like = unicode.UTF8BOM
	}
	encoded, _ := like.NewEncoder().Bytes([]byte(text)) // each of them has every character
	return encoded
}
