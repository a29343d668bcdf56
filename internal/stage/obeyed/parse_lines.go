package obeyed

import (
	"slices"
	"strings"
)

// parseINI reads an .npmrc.
func parseINI(data []byte) (settings []setting) {
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		key, value, ok := strings.Cut(line, "=")
		if ok {
			settings = append(settings, setting{strings.TrimSuffix(unquote(key), "[]"), unquote(value)})
		}
	}
	return settings
}

// unquote returns text without its quotes or, if it has none, without a comment.
func unquote(text string) string {
	text = strings.TrimSpace(text)
	if text != "" && (text[0] == '"' || text[0] == '\'') {
		value, _ := cutString(text)
		return value
	}
	if comment := strings.IndexAny(text, ";#"); comment >= 0 {
		return strings.TrimSpace(text[:comment])
	}
	return text
}

// parseYarnrc reads Yarn 1's .yarnrc, in which a line is a key and a value.
func parseYarnrc(data []byte) (settings []setting) {
	for line := range strings.Lines(string(data)) {
		words := slices.Concat(splitCommands(line)...)
		if len(words) > 1 {
			settings = append(settings, setting{strings.TrimSuffix(words[0], ":"), words[1]})
		}
	}
	return settings
}

// usedFiles are what direnv's "use" evaluates in the project's folder.
var usedFiles = map[string][]string{
	"flake":  {"flake.nix", "flake.lock"},
	"nix":    {"shell.nix", "default.nix"},
	"devenv": {"devenv.nix", "devenv.local.nix", "devenv.yaml"},
	"guix":   {"guix.scm", "manifest.scm"},
	"devbox": {"devbox.json"},
}

// runners are the programs whose first argument is a script.
var runners = []string{"sh", "bash", "zsh", "python", "python3", "node", "ruby", "perl"}

// parseScript gives each command of a shell script as a setting, with its first
// argument for a value. A program with a path, or a script for one of the runners, has the key "run".
func parseScript(data []byte) (settings []setting) {
	for _, words := range scriptCommands(withBaseVariable(string(data)), 0) {
		switch {
		case strings.Contains(words[0], "/"):
			settings = append(settings, setting{"run", quote(words[0])})
		case len(words) == 1:
		case slices.Contains(runners, words[0]):
			settings = append(settings, setting{"run", words[0] + " " + quote(words[1])})
		case words[0] == "use":
			settings = append(settings, used(words[1], words[2:])...)
		default:
			settings = append(settings, setting{words[0], words[1]})
		}
	}
	return settings
}

// scriptCommands returns each command from its program on, with those inside "$(...)".
func scriptCommands(text string, nesting int) (commands [][]string) {
	for _, words := range splitCommands(text) {
		for _, word := range words {
			_, inner, substitutes := strings.Cut(word, "$(")
			if substitutes && nesting < maxNesting {
				commands = append(commands, scriptCommands(inner, nesting+1)...)
			}
		}
		words = fromProgram(words)
		if len(words) > 0 {
			commands = append(commands, words)
		}
	}
	return commands
}

// used returns the files for "use KIND", whose first argument may be another file or folder.
func used(kind string, arguments []string) (settings []setting) {
	dir := "."
	if len(arguments) > 0 && !strings.HasPrefix(arguments[0], "-") {
		dir, _, _ = strings.Cut(strings.TrimPrefix(arguments[0], "path:"), "#")
	}
	if strings.HasSuffix(dir, ".nix") {
		return []setting{{"use", dir}}
	}
	for _, name := range usedFiles[kind] {
		settings = append(settings, setting{"use", dir + "/" + name})
	}
	return settings
}

func quote(word string) string {
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
