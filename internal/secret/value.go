package secret

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"
)

// Bounds on a value. A shorter one would match ordinary text.
const (
	minLength = 6
	maxLength = 16 << 10
	maxRaw    = 4 * maxLength // room for UTF-16 and for space around it
)

var errTooLong = errors.New("its value is longer than 16 KiB")

// A value prints as its placeholder. Its text is behind a pointer, which fmt
// does not follow when it meets a value in an unexported field.
type value struct {
	text  *string
	stand string
}

func (v value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, v.stand) }

func (v value) reveal() string { return *v.text }

func (v value) equal(other value) bool { return *v.text == *other.text }

// companion is a value that is only ever redacted, never swapped in.
func companion(text string) value { return value{&text, newPlaceholder(len(text))} }

// parseValue takes off what editors and shells put around a value.
func parseValue(raw []byte) (string, error) {
	text := strings.TrimSpace(strings.TrimPrefix(decodeText(raw), "\ufeff"))
	switch {
	case len(raw) > maxRaw || len(text) > maxLength:
		return "", errTooLong
	case text == "":
		return "", errors.New("its value is empty")
	case strings.ContainsAny(text, "\r\n"):
		return "", errors.New("its value has more than one line")
	case strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return "", errors.New("its value has a control character")
	case len(text) < minLength:
		return "", fmt.Errorf("its value is shorter than %d bytes", minLength)
	}
	return text, nil
}

// decodeText reads UTF-16, known by its mark or by a zero beside its first character.
func decodeText(raw []byte) string {
	var order binary.ByteOrder
	switch {
	case len(raw) < 4 || len(raw)%2 != 0:
		return string(raw)
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe}), raw[1] == 0 && raw[3] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(raw, []byte{0xfe, 0xff}), raw[0] == 0 && raw[2] == 0:
		order = binary.BigEndian
	default:
		return string(raw)
	}
	units := make([]uint16, len(raw)/2)
	for i := range units {
		units[i] = order.Uint16(raw[2*i:])
	}
	return string(utf16.Decode(units))
}
