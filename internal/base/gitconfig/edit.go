package gitconfig

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
)

// SplitHarmless separates a repository's own settings. Harmless are those that
// can make git neither run, fetch nor trust anything, such as a branch's upstream.
//
// The rest is data without their lines, without the headers of empty sections,
// and with exactly one newline at its end. So two files that differ only in
// harmless settings have the same rest. Nothing is harmless in a malformed file.
func SplitHarmless(data []byte) (rest []byte, harmless map[string]string) {
	sections, valid := scan(data)
	if !valid {
		return data, map[string]string{}
	}
	harmless = newSurvey(sections).harmless
	var cuts []edit
	for _, section := range sections {
		left := len(section.entries)
		for _, e := range section.entries {
			if harmless[e.key] != "" {
				cuts = append(cuts, edit{span: e.span})
				left--
			}
		}
		if left == 0 && section.header.wholeLines {
			cuts = append(cuts, edit{span: section.header})
		}
	}
	rest = bytes.TrimRight(applyEdits(data, cuts), "\n")
	if len(rest) > 0 {
		rest = append(rest, '\n')
	}
	return rest, harmless
}

// SetHarmless returns data with the given settings changed. The value "" deletes
// a setting, and its header if nothing else is below it. All else stays byte for byte.
//
// It ignores a change to or from a value that is not harmless in this file, and
// every change to a malformed file.
func SetHarmless(data []byte, changes map[string]string) []byte {
	// Deletions come last, so that a section which also gains a setting keeps its place.
	keys := slices.Sorted(maps.Keys(changes))
	for _, deleting := range []bool{false, true} {
		for _, key := range keys {
			if (changes[key] == "") == deleting {
				data = setOne(data, foldKey(key), changes[key])
			}
		}
	}
	return data
}

func setOne(data []byte, key, value string) []byte {
	sections, valid := scan(data)
	s := newSurvey(sections)
	switch {
	case !valid || s.fixed[key] || s.harmless[key] == value:
		return data
	case value != "" && !isHarmless(key, value, s.remotes):
		return data
	case s.harmless[key] == "":
		return applyEdits(data, []edit{s.insertion(data, key, value)})
	}
	return applyEdits(data, s.replacement(key, value))
}

// replacement rewrites the first entry for key and cuts the others, or cuts all if value is "".
func (s survey) replacement(key, value string) (edits []edit) {
	for _, section := range s.sections {
		cut := 0
		for _, e := range section.entries {
			switch {
			case e.key != key:
			case value != "" && len(edits) == 0:
				edits = append(edits, edit{e.span, formatEntry(key, value)})
			default:
				edits = append(edits, edit{span: e.span})
				cut++
			}
		}
		if cut > 0 && cut == len(section.entries) && section.header.wholeLines {
			edits = append(edits, edit{span: section.header})
		}
	}
	return edits
}

// insertion adds an entry to the last section for its branch, or to a new one at the end.
func (s survey) insertion(data []byte, key, value string) edit {
	_, branch, name := SplitKey(key)
	at, header := len(data), `[branch "`+quoteSubsection.Replace(branch)+"\"]\n"
	for _, section := range s.sections {
		switch {
		case section.prefix+name != key:
		case len(section.entries) > 0:
			at, header = section.entries[len(section.entries)-1].end, ""
		case section.header.wholeLines:
			at, header = section.header.end, ""
		}
	}
	if at < len(data) {
		return edit{span{start: at, end: at}, header + formatEntry(key, value)}
	}
	return edit{span{start: at, end: at}, lineBreakAfter(data) + header + formatEntry(key, value)}
}

// lineBreakAfter returns what must follow a file so that more text starts a line
// of its own. After a final backslash, the first newline only continues the value.
func lineBreakAfter(data []byte) string {
	switch {
	case bytes.HasSuffix(data, []byte(`\`)):
		return "\n\n"
	case bytes.HasSuffix(data, []byte("\\\n")), bytes.HasSuffix(data, []byte("\\\r\n")):
		return "\n"
	case len(data) == 0 || data[len(data)-1] == '\n':
		return ""
	}
	return "\n"
}

var (
	quoteSubsection = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	quoteValue      = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`)
)

// formatEntry writes a line as git would, but quotes every value that is more than a plain word.
func formatEntry(key, value string) string {
	_, _, name := SplitKey(key)
	if !isWord(value) || strings.Contains(value, "#") {
		value = `"` + quoteValue.Replace(value) + `"`
	}
	return "\t" + name + " = " + value + "\n"
}

// An edit puts text in the place of a span.
type edit struct {
	span
	text string
}

// applyEdits returns a copy of data with the edits made. They must not overlap.
func applyEdits(data []byte, edits []edit) []byte {
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	result, from := make([]byte, 0, len(data)), 0
	for _, e := range edits {
		result = append(append(result, data[from:e.start]...), e.text...)
		from = e.end
	}
	return append(result, data[from:]...)
}
