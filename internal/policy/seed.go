package policy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// credentialKey matches the end of a key that is in lower case with only its letters.
var credentialKey = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`((password|passwd|passphrase|secret|credential)s?|token|(api|access|secret|private|signing|encryption)keys?|` +
		`authorization|connectionstring|^pwd|^bearer|^cookie|(access|refresh|auth|api)tokens)(id|hash|value|pem)?$`)
})

type credentialForm struct {
	kind    string
	pattern *regexp.Regexp
}

var credentialForms = sync.OnceValue(func() []credentialForm {
	p := regexp.MustCompile
	return []credentialForm{
		{"an AWS key", p(`\b(AKIA|ASIA)[0-9A-Z]{16}`)},
		{"a Stripe key", p(`\b([sr]k_(live|test)|whsec)_[0-9A-Za-z]{8}`)},
		{"a GitHub token", p(`\b(gh[pousr]_|github_pat_)\w{20}`)},
		{"a GitLab or npm token", p(`\b(glpat-[\w-]{20}|npm_[0-9A-Za-z]{36})`)},
		{"a Slack token", p(`\b(xox[a-z]|xapp)-[0-9A-Za-z-]{10}|hooks\.slack\.com/services/\w`)},
		{"an API key", p(`\b(sk-[\w-]{20}|AIza[\w-]{35})`)},
		{"a JSON Web Token", p(`\beyJ[\w-]{5,}\.[\w-]{2,}\.`)},
		{"a private key", p(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY`)},
		{"a bearer token", p(`(?i)\bbearer +([\w.~+/-]{20}|[\w.~+/-]{6,}[0-9_][\w.~+/-]|[\w.~+/-]*[0-9_][\w.~+/-]{6})`)},
		{"a URL with a password", p(`://[^\s/:@]*:[^\s/@]+@`)},
	}
})

// ScreenSeed refuses seed data with a key or a value that looks like a
// credential. It knows common forms only. The error names the path, never the value.
func ScreenSeed(seed any) error { return screen(seed, "seed") }

// CredentialIn names the kind of credential that text seems to hold, or returns "".
func CredentialIn(text string) string {
	for _, form := range credentialForms() {
		if form.pattern.MatchString(text) {
			return form.kind
		}
	}
	return ""
}

func screen(v any, path string) error {
	switch v := v.(type) {
	case string:
		if kind := CredentialIn(v); kind != "" {
			return fmt.Errorf("%s looks like %s", path, kind)
		}
	case []any:
		for i, item := range v {
			if err := screen(item, fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if err := screen(key, "a key in "+path); err != nil {
				return err
			}
			quoted := fmt.Sprintf("%.80q", key)
			inner := path + "." + quoted[1:len(quoted)-1]
			if credentialKey().MatchString(letters(key)) {
				return fmt.Errorf("%s is named like a credential", inner)
			}
			if err := screen(v[key], inner); err != nil {
				return err
			}
		}
	}
	return nil
}

func letters(s string) string {
	return strings.Map(func(r rune) rune {
		if r < 'a' || r > 'z' {
			return -1
		}
		return r
	}, strings.ToLower(s))
}
