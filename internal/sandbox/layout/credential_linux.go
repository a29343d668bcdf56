package layout

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// removed stands for a credential that is not one of the run's secrets.
const removed = "cordon-removed"

// tokenPrefixes start the tokens of well-known issuers.
const tokenPrefixes = `sk-|sk_live_|sk_test_|rk_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|xai-|gsk_|hf_|npm_|pypi-|` +
	`ntn_|lin_api_|sbp_|sntry[su]_|tvly-|pplx-|AIza|ya29\.|AKIA|ASIA|eyJ`

// In each pattern the last group is the credential, and a group before it is its name.
var patterns = sync.OnceValue(func() (p struct{ privateKey, token, userinfo, scheme, assignment, reference *regexp.Regexp }) {
	p.privateKey = regexp.MustCompile(`(?s)(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*-----|\z))`)
	p.token = regexp.MustCompile(`(?:^|[^\w\\-]|\\[nrt])((?:` + tokenPrefixes + `)[\w.-]{15,}[\w=-])`)
	p.userinfo = regexp.MustCompile(`://([^\s/"'\\]+)@`)
	p.scheme = regexp.MustCompile(`(?i)\b(?:bearer|basic) +([\w.~+/=-]{8,})`)
	p.assignment = regexp.MustCompile(`(--[\w-]+ +|[\w-]+\\?["'*]* *[:=]\** *)(?:\\?["'` + "`" + `])?([^\s"'\\&,;` + "`" + `]+)`)
	p.reference = regexp.MustCompile(`^(?:\$[A-Z_]+|\$\{\w+\}|\{(?:env|file):[^{}]+\})$`)
	return p
})

// A scrubber replaces what looks like a credential, and keeps placeholders.
type scrubber struct {
	placeholders map[string]string // by the secret's name
}

// words splits a name at punctuation and capitals, into lower case.
func words(name string) []string {
	var spaced []rune
	previous := ' '
	for _, r := range name {
		if unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced = append(spaced, ' ')
		}
		spaced, previous = append(spaced, unicode.ToLower(r)), r
	}
	return strings.FieldsFunc(string(spaced), func(r rune) bool { return !unicode.IsLetter(r) })
}

func among(word, list string) bool { return strings.Contains(" "+list+" ", " "+word+" ") }

// isCredential judges a value by its name.
func isCredential(name, value string) bool {
	parts := words(name)
	if len(parts) == 0 || name == "env_key" { // which names a variable
		return false
	}
	last := parts[len(parts)-1]
	if len(parts) == 1 && among(last, "key keys") { // as often a keystroke or a lookup
		return len(value) >= 16
	}
	for _, ending := range [...]string{"token", "secret", "password", "passwd", "passphrase", "apikey", "credential", "credentials"} {
		if strings.HasSuffix(last, ending) {
			return true
		}
	}
	return among(last, "key keys pass pwd pat auth authorization bearer cookie dsn sig signature secrets")
}

// harmless reports whether a value is empty, a placeholder or the name of a variable.
func (s scrubber) harmless(value string) bool {
	if scheme, rest, ok := strings.Cut(value, " "); ok && among(strings.ToLower(scheme), "bearer basic token") {
		value = rest
	}
	for _, placeholder := range s.placeholders {
		if value == placeholder {
			return true
		}
	}
	return value == "" || value == removed || patterns().reference.MatchString(value)
}

// replacement lets a setting that has a secret's name stand for that secret.
func (s scrubber) replacement(name string) string {
	if placeholder, ok := s.placeholders[name]; ok {
		return placeholder
	}
	return removed
}

// text scrubs prose, code, or a string whose name says nothing.
func (s scrubber) text(text string) string {
	p := patterns()
	if strings.Contains(text, "PRIVATE KEY") {
		text = p.privateKey.ReplaceAllLiteralString(text, removed)
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		// The patterns are slow, and this is on the way to each run's start.
		if hasAny(line, tokenHints()) {
			line = s.replace(line, p.token, func(_, value string) bool { return strings.ContainsFunc(value[4:], isTokenLike) })
		}
		if strings.Contains(line, "://") && strings.Contains(line, "@") {
			line = s.replace(line, p.userinfo, func(_, value string) bool {
				_, password, _ := strings.Cut(value, ":")
				return value != "git" && (password == "" || !s.harmless(password))
			})
		}
		if hasAny(strings.ToLower(line), nameHints) {
			line = s.replace(line, p.scheme, func(_, value string) bool { return strings.ContainsFunc(value[1:], isTokenLike) })
			line = s.replace(line, p.assignment, assignsCredential)
		}
		out.WriteString(line)
	}
	return out.String()
}

var (
	tokenHints = sync.OnceValue(func() []string {
		return strings.Split(strings.NewReplacer("[pousr]_", "", "[a-z]-", "", "[su]_", "", `\`, "").Replace(tokenPrefixes), "|")
	})
	nameHints = []string{"key", "token", "secret", "pass", "pwd", "pat", "auth", "bearer", "basic", "cookie", "credential", "dsn", "sig"}
)

func hasAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func isTokenLike(r rune) bool { return unicode.IsDigit(r) || unicode.IsUpper(r) }

// assignsCredential tells a literal from code and prose, as in "token = read()" and "password: the one you chose".
func assignsCredential(before, value string) bool {
	name := strings.TrimRight(before, "\\\"'`*:= ")
	if !isCredential(name, value) || strings.ContainsAny(value[:1], "$<{[(=-") || strings.ContainsAny(value, "([") ||
		among(strings.ToLower(value), "bearer basic token true false none null") {
		return false
	}
	quoted := strings.ContainsAny(before[len(before)-1:], `"'`)
	tight := strings.HasSuffix(before, "=") && (name == strings.ToUpper(name) || name[0] == '-')
	return quoted || tight || len(value) >= 6 && strings.ContainsFunc(value, unicode.IsDigit) || len(value) >= 20 && !strings.Contains(value, ".")
}

// replace goes on from the start of a value that it keeps, which may hold another match.
func (s scrubber) replace(line string, pattern *regexp.Regexp, credential func(before, value string) bool) string {
	var out strings.Builder
	for {
		at := pattern.FindStringSubmatchIndex(line)
		if at == nil {
			return out.String() + line
		}
		start, end := at[len(at)-2], at[len(at)-1]
		before, value := line[at[0]:start], line[start:end]
		out.WriteString(line[:start])
		switch {
		case !s.harmless(value) && credential(before, value):
			out.WriteString(s.replacement(strings.TrimRight(before, `\"':= `)))
		case len(at) > 4 && !s.harmless(value):
			end = start
		default:
			out.WriteString(value)
		}
		line = line[end:]
	}
}
