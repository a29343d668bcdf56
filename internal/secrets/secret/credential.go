package secret

import (
	"encoding/base64"
	"net/url"
	"strings"
)

// Longest words that may stand beside a placeholder. A credential fits in neither.
const (
	maxWord       = 16
	maxCookieName = 64
)

// A credential is a header or query value, split around its token.
type credential struct {
	scheme        string // for Basic, what precedes the encoded text
	before, after string
	token         string
}

// with returns the value with another token.
func (c credential) with(token string) string {
	if c.scheme == "" {
		return c.before + token + c.after
	}
	return c.scheme + base64.StdEncoding.EncodeToString([]byte(c.before+token+c.after))
}

// parseCredential finds a placeholder that stands alone in text, or after a
// scheme word, a key= or both. Without one, the token is "".
func parseCredential(text string, isPlaceholder func(string) bool) credential {
	rest := text
	if word, tail, ok := strings.Cut(text, " "); ok && isWord(word, maxWord) {
		rest = strings.TrimLeft(tail, " ")
		if strings.EqualFold(word, "basic") && !isPlaceholder(rest) {
			return parseBasic(text[:len(text)-len(rest)], rest, isPlaceholder)
		}
	}
	return parseKeyed(text, rest, maxWord, isPlaceholder)
}

// parseKeyed reads rest, the end of text, as a token with perhaps a key and quotes.
func parseKeyed(text, rest string, maxKey int, isPlaceholder func(string) bool) credential {
	var after string
	if key, tail, ok := strings.Cut(rest, "="); ok && isWord(key, maxKey) {
		rest = tail
		if len(rest) > 2 && rest[0] == '"' && rest[len(rest)-1] == '"' {
			rest, after = rest[1:len(rest)-1], `"`
		}
	}
	if !isPlaceholder(rest) {
		return credential{}
	}
	return credential{before: text[:len(text)-len(rest)-len(after)], token: rest, after: after}
}

func parseBasic(scheme, encoded string, isPlaceholder func(string) bool) credential {
	plain, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	switch user, password, _ := strings.Cut(string(plain), ":"); {
	case err != nil:
	case isPlaceholder(password):
		return credential{scheme: scheme, before: user + ":", token: password}
	case isPlaceholder(user) && len(password) <= maxWord:
		return credential{scheme: scheme, token: user, after: string(plain[len(user):])}
	}
	return credential{}
}

func isWord(s string, longest int) bool {
	return s != "" && len(s) <= longest && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
	})
}

// isBlank reports whether a value is what a client sends when it has no credential.
func isBlank(text string) bool {
	const basicNobody = "Basic Og=="
	return text == "" || text == basicNobody || strings.EqualFold(text, "bearer") || strings.EqualFold(text, "basic") || strings.EqualFold(text, "token")
}

// alike reports whether some server would take name for place. Servers fold
// case, and CGI and PHP turn punctuation into underscores.
func alike(name, place string) bool {
	if len(name) != len(place) {
		return false
	}
	for i := range len(name) {
		if fold(name[i]) != fold(place[i]) {
			return false
		}
	}
	return true
}

func fold(c byte) byte {
	switch {
	case 'A' <= c && c <= 'Z':
		return c + 'a' - 'A'
	case c == '-' || c == '.' || c == ' ':
		return '_'
	}
	return c
}

// unescape decodes part of a query. What is malformed stays as it is, which no place or placeholder equals.
func unescape(s string) string {
	if decoded, err := url.QueryUnescape(s); err == nil {
		return decoded
	}
	return s
}

func escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
