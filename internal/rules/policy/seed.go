package policy

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// credentialKey matches the end of a key that is in lower case with only its letters.
// A seed may have no such field, whatever its value.
var credentialKey = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`((password|passwd|passphrase|secret|credential)s?|token|(api|access|secret|private|signing|encryption)keys?|` +
		`authorization|connectionstring|^pwd|^bearer|^cookie|(access|refresh|auth|api)tokens)(id|hash|value|pem)?$`)
})

// ScreenSeed refuses seed data with a key or a value that looks like a
// credential. It knows common forms only. The error names the path, never the value.
func ScreenSeed(seed any) error { return screen(seed, "seed") }

func screen(v any, path string) error {
	switch v := v.(type) {
	case string:
		if kind := credential.Kind(v); kind != "" {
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
