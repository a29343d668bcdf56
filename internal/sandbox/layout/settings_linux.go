package layout

import (
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/safetext"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// removed stands for a credential that is not one of the run's secrets.
const removed = "cordon-removed"

// withoutCredentials returns a settings file with its credentials replaced, by the placeholder of
// the secret that has the setting's name if there is one. It reports false for what is not text,
// in which it could find none.
func withoutCredentials(name string, data []byte, placeholders map[string]string) ([]byte, bool) {
	if !safetext.IsText(data) {
		return nil, false
	}
	held := slices.Collect(maps.Values(placeholders))
	return []byte(credential.Replace(string(data), credential.InFile(name, data), func(f credential.Finding, value string) string {
		if slices.ContainsFunc(held, func(placeholder string) bool { return strings.Contains(placeholder, value) }) {
			return value
		}
		if placeholder, ok := placeholders[f.Name]; ok {
			return placeholder
		}
		return removed
	})), true
}
