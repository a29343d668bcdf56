package obeyed

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// unknown stands for text that only a running program could work out.
const unknown = "\x00"

// baseVariables hold the folder that a tool's relative paths start at.
var baseVariables = []string{"PWD", "CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR", "CURSOR_PROJECT_DIR", "MISE_CONFIG_ROOT", "MISE_PROJECT_ROOT", "workspaceFolder"}

// baseExpressions are the usual ways to ask for that folder, in a shell and in mise's templates.
var baseExpressions = sync.OnceValue(func() *regexp.Regexp {
	const asks = `(git rev-parse --show-toplevel|pwd)`
	return regexp.MustCompile(`\$\(` + asks + `\)|` + "`" + asks + "`" + `|\{\{ *(config_root|cwd) *\}\}`)
})

// withBaseVariable rewrites those expressions as a variable.
func withBaseVariable(text string) string {
	if !strings.ContainsAny(text, "(`{") {
		return text
	}
	return baseExpressions().ReplaceAllLiteralString(text, "${PWD}")
}

// expand replaces $NAME, ${NAME} and ${NAME:-fallback}, as shells, npm and Yarn do.
func expand(text, base string) string {
	return os.Expand(withBaseVariable(text), func(expression string) string {
		name, fallback, hasFallback := strings.Cut(expression, "-")
		name = strings.TrimRight(name, ":?")
		switch {
		case slices.Contains(baseVariables, name):
			return base
		case os.Getenv(name) != "":
			return os.Getenv(name)
		case hasFallback:
			return fallback
		}
		return unknown
	})
}
