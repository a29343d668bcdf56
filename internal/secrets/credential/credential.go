// Package credential finds credentials in settings files, text and command lines.
//
// It judges mainly by the value: an issuer's prefix, a private key, or
// characters that are random rather than words. The name lowers or raises the
// bar. References, examples, digests, public identifiers and passwords for a
// service on this machine are left alone.
//
// It is a heuristic, whose errors are measured in docs/credentials.md. Its time
// is linear in its input.
package credential

import (
	"cmp"
	"slices"
	"strings"
)

// A Finding is one credential. Letters and digits in its place leave the text
// valid in its format. A private key gives a Finding for each line of its body.
type Finding struct {
	Start, End int    // the credential is text[Start:End], as it is spelled there
	Name       string // of its setting, variable, header, flag or parameter, if it has one
	Prefix     int    // how many of its first bytes are the issuer's public mark, such as "ghp_"
}

// InText searches prose, code, a shell line or a URL. Like the other searches,
// it returns findings that are sorted and do not overlap.
func InText(text string) []Finding {
	return merge(slices.Concat(inPrivateKeys(text), issuedTokens(text), inURLs(text), inWords(text, true)))
}

// InValue searches the value of one setting. Offsets are in value.
func InValue(name, value string) []Finding {
	return inValue(name, roleOf(name), value)
}

func inValue(name string, r role, value string) []Finding {
	if r == publicRole && strings.HasPrefix(value, "AIza") { // Google's keys for web pages look like its private ones
		return nil
	}
	start := schemeLength(value)
	if start > 0 && r != publicRole {
		r = secretRole
	}
	if r == noRole && len(value) == 32 && name != "" && !some(name, isLower) && all(value, isHex) { // in a variable, more often a key than an MD5
		r = keyRole
	}
	if found := inList(name, r, value); found != nil {
		return found
	}
	if isCredential(r, value[start:]) && !strings.Contains(value, pemBegin) {
		return []Finding{finding(name, value, start, len(value))}
	}
	found := merge(slices.Concat(inPrivateKeys(value), issuedTokens(value), inURLs(value), inWords(value, r != publicRole)))
	for i := range found {
		found[i].Name = cmp.Or(found[i].Name, name)
	}
	return found
}

// inList returns a finding for each of several keys that commas separate, or nil if value is anything else.
func inList(name string, r role, value string) (found []Finding) {
	if r == passwordRole || !strings.Contains(value, ",") {
		return nil
	}
	for start := 0; start < len(value); {
		end := until(value, start, ",")
		item := value[start:end]
		if len(item) < 16 || !all(strings.TrimRight(item, "="), isBase64Byte) || !isGenerated(item) || !isCredential(r, item) {
			return nil
		}
		found = append(found, finding(name, value, start, end))
		start = skip(value, end+1, isBlank)
	}
	return found
}

// InArguments searches a command's words, and returns one list for each.
func InArguments(args []string) [][]Finding {
	found := make([][]Finding, len(args))
	local := slices.ContainsFunc(args, func(arg string) bool { return isLocal(arg[strings.IndexByte(arg, '=')+1:]) })
	shortFlag := ""
	for i, arg := range args {
		shortFlag = cmp.Or(shortFlag, passwordFlag(arg))
		name, start := "", 0
		if before, _, ok := strings.Cut(arg, "="); ok && isName(before) {
			name, start = before, len(before)+1
		} else if i > 0 && isFlag(args[i-1]) && !isFlag(arg) {
			name = args[i-1]
		} else if i > 2 && !isFlag(arg) && slices.ContainsFunc(args[1:i-1], isSetVerb) { // as in: npm config set //host/:_authToken VALUE
			name = args[i-1][strings.LastIndexAny(args[i-1], ":/")+1:]
		}
		r := roleOf(name)
		if isUserFlag(name) {
			if colon := passwordOffset(arg[start:]); colon > 0 {
				r, start = passwordRole, start+colon
			}
		} else if name != "" && name == shortFlag {
			r = passwordRole
		} else if hasAttachedPassword(args[0], arg) {
			name, r, start = "-p", passwordRole, len("-p")
		}
		if local && r == passwordRole {
			r = publicRole
		}
		found[i] = shift(inValue(name, r, arg[start:]), start)
	}
	return found
}

// Kind names the kind of credential that text shows by its form alone, as in "an AWS key", or returns "".
// Unlike InText it passes over random words, for data that is full of identifiers.
func Kind(text string) string {
	if tokens := issuedTokens(text); len(tokens) > 0 {
		i, _ := issuerOf(text[tokens[0].Start:])
		return issuers[i].kind
	}
	if strings.Contains(text, pemBegin) && strings.Contains(text, "PRIVATE KEY") {
		return "a private key"
	}
	for _, f := range inURLs(text) {
		if at(text, f.End) == '@' || f.Name != "" && roleOf(f.Name) != noRole || strings.Contains(text, "hook") {
			return "a URL with a password or token"
		}
	}
	if slices.ContainsFunc(inWords(text, false), func(f Finding) bool {
		return strings.HasSuffix(strings.ToLower(text[max(f.Start-7, 0):f.Start]), "bearer ")
	}) {
		return "a bearer token"
	}
	return ""
}

// Replace returns text with each finding replaced by what with returns for it.
func Replace(text string, found []Finding, with func(f Finding, value string) string) string {
	if len(found) == 0 {
		return text
	}
	var out strings.Builder
	done := 0
	for _, f := range found {
		out.WriteString(text[done:f.Start])
		out.WriteString(with(f, text[f.Start:f.End]))
		done = f.End
	}
	out.WriteString(text[done:])
	return out.String()
}

func finding(name, text string, start, end int) Finding {
	return Finding{Start: start, End: end, Name: name, Prefix: issuerPrefix(text[start:end])}
}

func shift(found []Finding, by int) []Finding {
	for i := range found {
		found[i].Start += by
		found[i].End += by
	}
	return found
}

// merge sorts findings and joins those that overlap.
func merge(found []Finding) []Finding {
	slices.SortStableFunc(found, func(a, b Finding) int { return cmp.Compare(a.Start, b.Start) })
	var merged []Finding
	for _, f := range found {
		if n := len(merged); n > 0 && f.Start < merged[n-1].End {
			last := &merged[n-1]
			last.End, last.Name = max(last.End, f.End), cmp.Or(last.Name, f.Name)
		} else {
			merged = append(merged, f)
		}
	}
	return merged
}
