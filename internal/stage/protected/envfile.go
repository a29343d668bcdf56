package protected

import (
	"slices"
	"strings"
)

// templateWords mark an environment file as a model to copy, which no tool loads.
var templateWords = []string{"example", "examples", "sample", "template", "tmpl", "tpl"}

// isEnvFile reports whether a file with this folded name is loaded into a
// program's environment. A folder named .env is usually Python's, and is not.
func isEnvFile(name string) bool {
	variant, ok := strings.CutPrefix(name, ".env.")
	if !ok {
		return name == ".env" || name == ".flaskenv"
	}
	for word := range strings.SplitSeq(variant, ".") {
		if slices.Contains(templateWords, word) {
			return false
		}
	}
	return true
}
