package credential

import "strings"

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLower(c byte) bool  { return 'a' <= c && c <= 'z' }
func isUpper(c byte) bool  { return 'A' <= c && c <= 'Z' }
func isLetter(c byte) bool { return isLower(c) || isUpper(c) }
func isAlnum(c byte) bool  { return isLetter(c) || isDigit(c) }
func isHex(c byte) bool    { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'f' }
func isBlank(c byte) bool  { return c == ' ' || c == '\t' }
func isSpace(c byte) bool  { return isBlank(c) || c == '\n' || c == '\r' }
func isQuote(c byte) bool  { return c == '"' || c == '\'' || c == '`' }

func isWordByte(c byte) bool   { return isAlnum(c) || c == '_' || c == '-' }
func isNameByte(c byte) bool   { return isWordByte(c) || c == '.' }
func isBase64Byte(c byte) bool { return isWordByte(c) || c == '+' || c == '/' }

// skip returns the offset of the first byte at or after i that is not in the class.
func skip(text string, i int, in func(byte) bool) int {
	for i < len(text) && in(text[i]) {
		i++
	}
	return i
}

// until returns the offset of the first of the stop bytes at or after i, or the text's length.
func until(text string, i int, stop string) int {
	if n := strings.IndexAny(text[i:], stop); n >= 0 {
		return i + n
	}
	return len(text)
}

// after returns the offset just past the first mark at or after i, or the text's length.
func after(text string, i int, mark string) int {
	if n := strings.Index(text[i:], mark); n >= 0 {
		return i + n + len(mark)
	}
	return len(text)
}

// at returns the byte at i, or zero outside the text.
func at(text string, i int) byte {
	if i < 0 || i >= len(text) {
		return 0
	}
	return text[i]
}

func all(text string, in func(byte) bool) bool { return skip(text, 0, in) == len(text) }

func some(text string, in func(byte) bool) bool {
	return !all(text, func(c byte) bool { return !in(c) })
}

// among reports whether word is in a list that spaces separate.
func among(word, list string) bool {
	for i := 0; word != ""; {
		n := strings.Index(list[i:], word)
		if n < 0 {
			break
		}
		start, end := i+n, i+n+len(word)
		if (start == 0 || list[start-1] == ' ') && (end == len(list) || list[end] == ' ') {
			return !strings.Contains(word, " ")
		}
		i = start + 1
	}
	return false
}

func hasAnyPrefix(text, list string) bool {
	for prefix := range strings.SplitSeq(list, " ") {
		if strings.HasPrefix(text, prefix) {
			return true
		}
	}
	return false
}

func hasAnySuffix(text, list string) bool {
	for suffix := range strings.SplitSeq(list, " ") {
		if strings.HasSuffix(text, suffix) {
			return true
		}
	}
	return false
}

func containsAny(text, list string) bool {
	for part := range strings.SplitSeq(list, " ") {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}
