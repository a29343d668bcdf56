package obeyed

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// splitCommands cuts shell text into simple commands, and those into words
// without their quotes. It drops comments and the files that output goes to.
func splitCommands(text string) [][]string {
	var s splitter
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c == '\\' && s.quote != '\'' && i+1 < len(text):
			i++
			if text[i] != '\n' {
				s.word = append(s.word, text[i])
			}
		case s.quote != 0 && c == s.quote:
			s.quote = 0
		case s.quote != 0:
			s.word = append(s.word, c)
		case c == '"' || c == '\'':
			s.quote = c
		case c == '#' && len(s.word) == 0:
			comment, _, _ := strings.Cut(text[i:], "\n")
			i += len(comment) - 1
		case c == ' ' || c == '\t' || c == '\r' || c == '<':
			s.endWord()
		case c == '>':
			s.endWord()
			s.isOutput = true
		case strings.IndexByte(";&|()`\n", c) >= 0:
			s.endCommand()
		default:
			s.word = append(s.word, c)
		}
	}
	s.endCommand()
	return s.commands
}

type splitter struct {
	commands [][]string
	words    []string
	word     []byte
	quote    byte // the quote that is open, or 0
	isOutput bool // the word follows ">"
}

func (s *splitter) endWord() {
	if len(s.word) == 0 {
		return
	}
	if !s.isOutput {
		s.words = append(s.words, string(s.word))
	}
	s.word, s.isOutput = nil, false
}

func (s *splitter) endCommand() {
	s.endWord()
	if len(s.words) > 0 {
		s.commands = append(s.commands, s.words)
	}
	s.words, s.isOutput = nil, false
}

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
