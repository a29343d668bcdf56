package secret

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cordon-run/cordon/internal/base/textenc"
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
	text, err := textenc.Text(raw)
	text = strings.TrimSpace(text)
	switch {
	case len(raw) > maxRaw || len(text) > maxLength:
		return "", errTooLong
	case err != nil:
		return "", fmt.Errorf("its value is %w", err)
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
