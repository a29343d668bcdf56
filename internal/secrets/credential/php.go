package credential

import "strings"

// readPHP takes each define('NAME', 'value') for a setting, as in wp-config.php, and the rest for text.
func (f *file) readPHP(i int) {
	text, constants, done := f.text, &group{}, i
	// literal reads the string that follows a sign. If there is none, ok is false.
	literal := func(i int, sign byte) (start, end int, ok bool) {
		i = skip(text, i, isSpace)
		quote := skip(text, i+1, isSpace)
		if at(text, i) != sign || !isQuote(at(text, quote)) {
			return 0, 0, false
		}
		end = closingQuote(text, quote+1, text[quote:quote+1], true, false)
		return quote + 1, end, at(text, end) == text[quote]
	}
	for i = after(text, i, "define"); i < len(text); i = after(text, i, "define") {
		name, nameEnd, ok := literal(i, '(')
		if !ok {
			continue
		}
		g := constants
		if before := text[:trimEnd(text, 0, i-len("define"))]; strings.HasSuffix(before, "//") || strings.HasSuffix(before, "#") {
			g = &group{} // the hosts around a comment say nothing about it
		}
		start, end, ok := literal(nameEnd+1, ',')
		if !ok {
			continue
		}
		f.prose(done, start-1)
		f.add(g, text[name:nameEnd], start, end, true)
		i, done = end+1, end+1
	}
	f.prose(done, len(text))
}
