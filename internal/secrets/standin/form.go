package standin

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"math/rand/v2"
	"strings"
)

// A Key makes stand-ins that say nothing of their values but the form.
type Key [sha256.Size]byte

// For returns the key for a narrower purpose, such as one workspace.
func (k Key) For(purpose string) Key {
	mac := hmac.New(sha256.New, k[:])
	mac.Write([]byte(purpose))
	return Key(mac.Sum(nil))
}

const (
	digits    = "0123456789"
	lowerHex  = digits + "abcdef"
	upperHex  = digits + "ABCDEF"
	lowerCase = digits + "abcdefghijklmnopqrstuvwxyz"
	upperCase = digits + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

	// leastRandom is how many characters of a stand-in are random, so that no other text is taken for it.
	leastRandom = 12
)

// Placeholder returns the text that stands for a held secret. It is as long as the value, so that lengths and frames survive redaction.
func (k Key) Placeholder(size int) string {
	random := rand.New(rand.NewChaCha8(k)) //nolint:gosec // ChaCha8 with a secret seed
	return marked(random, "cordon-", lowerCase, size)
}

// standIn keeps what programs check when they load a credential: its
// issuer's prefix, its length, and its being a number, hexadecimal, base64 or a key.
func (k Key) standIn(f Found) string {
	if f.placeholder != "" {
		return f.placeholder
	}
	source := rand.NewChaCha8(k.For("value " + f.Value))
	if f.keyLines != "" {
		if body, ok := otherKey(source, f.Value, f.keyLines); ok {
			return body
		}
	}
	random := rand.New(source) //nolint:gosec // ChaCha8 with a secret seed
	if header, rest, _ := strings.Cut(f.Value, "."); strings.HasPrefix(header, "eyJ") && strings.Count(rest, ".") == 1 {
		claims := `{"iss":"cordon","jti":"` + draw(random, lowerCase, leastRandom) + `"}`
		return header + "." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + "." + draw(random, lowerCase, 42) + "A"
	}
	prefix := f.Value[:f.Prefix]
	if strings.HasPrefix(f.Value, "base64:") { // as in Laravel's APP_KEY
		prefix = "base64:"
	}
	return prefix + sameParts(random, f.Value[len(prefix):])
}

// sameParts keeps the commas of a list and the colon of user:password, at which programs split a value.
func sameParts(random *rand.Rand, value string) string {
	parts := strings.FieldsFunc(value, func(c rune) bool { return c == ',' || c == ':' })
	separators := strings.Count(value, ",") + strings.Count(value, ":")
	if len(parts) != separators+1 || strings.Contains(value, `\`) { // an escaped separator would lose its backslash
		return sameForm(random, value)
	}
	var text strings.Builder
	for _, part := range parts {
		end := min(len(part)+1, len(value))
		text.WriteString(sameForm(random, part) + value[len(part):end])
		value = value[end:]
	}
	return text.String()
}

func sameForm(random *rand.Rand, value string) string {
	only := func(alphabet string) bool { return value != "" && strings.Trim(value, alphabet) == "" }
	size := max(len(value), leastRandom)
	switch bare := strings.TrimRight(value, "="); {
	case len(value) > 2 && value[:2] == "0x" && strings.Trim(value[2:], lowerHex+"ABCDEF") == "":
		return "0x" + draw(random, lowerHex, max(len(value)-2, leastRandom))
	case only(digits):
		return "9" + draw(random, digits, size-1)
	case only(lowerHex):
		return draw(random, lowerHex, size)
	case only(upperHex):
		return draw(random, upperHex, size)
	case len(value) >= 32 && only(lowerHex+"ABCDEF"):
		return draw(random, lowerHex, size)
	case len(value) == 36 && only(lowerHex+"-") && strings.Count(value, "-") == 4: // a UUID
		h := draw(random, lowerHex, 30)
		return h[:8] + "-" + h[8:12] + "-4" + h[12:15] + "-8" + h[15:18] + "-" + h[18:]
	case bare != value && len(value)%4 == 0 && len(bare) > leastRandom: // the last character of base64 has bits that must be zero
		return marked(random, "cordon", lowerCase, len(bare)-1) + "A" + value[len(bare):]
	case only(upperCase):
		return marked(random, "CORDON", upperCase, size)
	}
	return "c" + marked(random, "ordon", lowerCase, size-1) // a letter first, so that no format takes it for a number
}

// marked starts with mark where there is room, so that a reader knows what it is.
func marked(random *rand.Rand, mark, alphabet string, size int) string {
	if size < len(mark)+leastRandom {
		mark = ""
	}
	return mark + draw(random, alphabet, size-len(mark))
}

func draw(random *rand.Rand, alphabet string, size int) string {
	text := make([]byte, size)
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}
