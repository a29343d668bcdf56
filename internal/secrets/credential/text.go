package credential

import (
	"cmp"
	"slices"
	"strings"
)

// inWords finds the values that are assigned to telling names, and, if unnamed is set, random words.
func inWords(text string, unnamed bool) (found []Finding) {
	public := false // within a certificate or a key, which is for inPrivateKeys
	offset := 0
	for line := range strings.Lines(text) {
		if !public || !all(strings.TrimSpace(line), func(c byte) bool { return isBase64Byte(c) || c == '=' }) {
			public = strings.Contains(line, pemBegin)
			found = append(found, shift(inLine(line, unnamed && !public), offset)...)
		}
		offset += len(line)
	}
	return found
}

func inLine(line string, unnamed bool) (found []Finding) {
	host, local := pairsHost(line)
	pairs := host != "" && !strings.HasSuffix(host, ",")
	local = local || mentionsLocalHost(line)
	mysql, shortFlag := false, ""
	for i := 0; i < len(line); {
		if !isWordByte(line[i]) {
			i += separatorLength(line, i)
			continue
		}
		end := skip(line, i, isNameByte)
		word := line[i:end]
		if strings.HasPrefix(line[end:], "://") { // which is for inURLs
			i = skip(line, end, func(c byte) bool { return !endsURL(c) })
			continue
		}
		mysql = mysql || hasAttachedPassword(word, "-px")
		shortFlag = cmp.Or(shortFlag, passwordFlag(word))
		if word == shortFlag {
			word, shortFlag = "--password", ""
		}
		if a, ok := assignmentAt(line, word, end, mysql); ok {
			if pairs {
				a.asPair(line, i)
			}
			if a.role == passwordRole && local || a.role == publicRole {
				i = a.skipTo(line)
				continue
			}
			if a.isCredential(line) {
				found = append(found, finding(a.name, line, a.start, a.end))
				i = a.end
				continue
			}
			if !a.quoted && a.end-a.start > maxName { // so that no long value is read over and over
				end = a.end
			}
		}
		if run := skip(line, i, isBase64Byte); run-i >= 20 {
			run = skip(line, run, func(c byte) bool { return c == '=' && !isAlnum(at(line, run+1)) })
			if unnamed && standsAlone(line, i, run) && isUnnamedToken(line[i:run]) {
				found = append(found, finding("", line, i, run))
			}
			if at(line, run) != '=' && at(line, run) != ':' || run > end+maxName {
				end = max(end, run)
			}
		}
		i = end
	}
	return found
}

// standsAlone is false of a part of a path, a file's name, a call, a digest or inline data,
// and of a password that is for inDSNs.
func standsAlone(line string, start, end int) bool {
	before, next := at(line, start-1), at(line, end)
	return before != '/' && before != '.' && before != '+' && before != '$' && next != '(' && (next != '.' || !isLetter(at(line, end+1))) &&
		!hasAnySuffix(line[:start], "base64, h1: sha256: SHA256: sha256=") && !hasAnyPrefix(line[end:], dsnMark+" @unix(")
}

// mentionsLocalHost is true of a connection string or a command whose host is this machine.
func mentionsLocalHost(line string) bool {
	for _, mark := range [...]string{"host=", "Host=", "HOST=", "Server=", "server=", "Source=", "-h ", "--host "} {
		if start := after(line, 0, mark); start < len(line) && isLocal(line[start:until(line, start, " ;&\"'\r\n")]) {
			return true
		}
	}
	return false
}

// An assignment is a name with a role and its value, in a line of unknown syntax.
type assignment struct {
	name       string
	role       role
	start, end int  // of the value
	quoted     bool // the value is a string
	literal    bool // the syntax shows that the value is no expression, as in --token=value
}

// assignmentAt reads what follows a word that ends at i: name = value, "name": "value", --name value or Bearer value.
func assignmentAt(line, word string, i int, mysql bool) (assignment, bool) {
	a := assignment{name: word}
	operator := skip(line, skip(line, i, func(c byte) bool { return isQuote(c) || c == '\\' || c == '*' || c == ']' }), isBlank)
	value := skip(line, operator, func(c byte) bool { return c == '=' || c == ':' || c == '>' && at(line, operator) == '=' })
	switch {
	case mysql && hasAttachedPassword("mysql", word):
		a.name, a.role, a.literal, value = "-p", passwordRole, true, i-len(word)+len("-p")
	case value > operator && value-operator <= 2 && line[operator:value] != "::":
		a.role = roleOf(word)
		if strings.HasPrefix(line[i:], ":-") && strings.HasSuffix(line[:max(i-len(word), 0)], "${") { // a shell's default value
			value++
		}
		tight := line[i:value] == "=" && !isBlank(at(line, value))
		a.literal = tight && (word[0] == '-' || !some(word, isLower) || at(line, i-len(word)-1) == ';')
		value = skip(line, value, func(c byte) bool { return isBlank(c) || c == '*' && at(line, i) == ':' && at(line, i+1) == '*' })
	case !isBlank(at(line, i)):
		return a, false
	case isFlag(word) && at(line, operator) != '-':
		a.role, a.literal, value = roleOf(word), true, skip(line, i, isBlank)
	case strings.EqualFold(word, "password"): // in a sentence, where only a value with a digit will count
		a.role, value = passwordRole, skip(line, i, isBlank)
		if strings.HasPrefix(line[value:], "is ") {
			value += len("is ")
		}
		if next := line[value:until(line, value, " \t")]; !some(next, isDigit) || !some(next, isUpper) || !some(next, isLower) {
			return a, false
		}
	case strings.EqualFold(word, "bearer"), word == "Basic", word == "_authToken":
		a.name, a.role, value = "", keyRole, skip(line, i, isBlank)
	}
	if a.role == noRole && !isUserFlag(word) {
		return a, false
	}
	a.readValue(line, value)
	if isUserFlag(word) {
		if colon := passwordOffset(line[a.start:a.end]); colon > 0 {
			a.role, a.start = passwordRole, a.start+colon
		}
	}
	return a, a.end > a.start
}

func (a *assignment) readValue(line string, i int) {
	if at(line, i) == '\\' && isQuote(at(line, i+1)) {
		i++
	}
	quote := at(line, i)
	a.quoted = isQuote(quote)
	if a.quoted {
		i++
	}
	if scheme := schemeLength(line[i:]); scheme > 0 && a.role != publicRole {
		i, a.role, a.literal = i+scheme, secretRole, true
	}
	a.start = i
	if a.quoted {
		a.end = skip(line, i, func(c byte) bool { return c != quote && c != '\\' && c != '\n' && c != '\r' })
		return
	}
	a.end = skip(line, i, func(c byte) bool {
		return !endsURL(c) && c != '&' && c != ';' && c != ',' && c != '|' && c != ')' && c != '}'
	})
	for a.end > a.start && line[a.end-1] == '.' {
		a.end--
	}
}

// skipTo returns where the search goes on after a value that is no credential by its name.
func (a *assignment) skipTo(line string) int {
	if strings.ContainsAny(line[a.start:a.end], " ") {
		return a.start
	}
	return a.end
}

// isCredential tells a literal from code and prose, as in "token = read()" and "password: the one you chose".
func (a *assignment) isCredential(line string) bool {
	value := line[a.start:a.end]
	if (!a.quoted || value[0] == '+') && strings.ContainsAny(value, "([{") || !isCredential(a.role, value) {
		return false
	}
	if !a.quoted && isBlank(at(line, a.start-1)) && len(value) <= 8 && all(value, isLower) { // as in "the --password option"
		return false
	}
	if a.literal || isGenerated(value) {
		return true
	}
	if a.quoted {
		return !strings.Contains(value, " ") && (a.role == passwordRole || some(value, isDigit))
	}
	return len(value) >= 6 && some(value, isDigit) && !strings.Contains(value, ".")
}

// Certain searches a file of any kind, in which a random string may be data. It finds only
// what can be nothing else: an issuer's token, a private key, and the password in a URL.
func Certain(text string) []Finding {
	passwords := slices.DeleteFunc(inURLs(text), func(f Finding) bool { return f.End == len(text) || text[f.End] != '@' })
	return merge(slices.Concat(inPrivateKeys(text), issuedTokens(text), passwords))
}
