package obeyed

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// leadingWords can stand before the program of a command.
var leadingWords = []string{"if", "then", "elif", "else", "while", "until", "do", "!", "{", "exec", "env", "command", "time", "nice"}

// scriptExtensions mark an argument as code, even if the file is not there yet.
var scriptExtensions = []string{".sh", ".bash", ".zsh", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl", ".php", ".lua", ".awk", ".sed", ".jq", ".jar", ".ps1"}

// maxNesting bounds commands in quotes, as in sh -c 'sh -c "..."'.
const maxNesting = 3

// addCommands adds the programs in a line for the shell, and the files among
// their arguments, since an interpreter would run those. It adds no folder.
func (f *finder) addCommands(line, base, why string, nesting int) {
	dir := base
	for _, words := range splitCommands(withBaseVariable(line)) {
		words = fromProgram(words)
		if len(words) == 0 {
			continue
		}
		if words[0] == "cd" && len(words) > 1 {
			dir = resolve(expand(words[1], base), dir)
			continue
		}
		f.addProgram(expand(words[0], base), dir, why)
		for i, word := range words {
			switch previous := words[max(i-1, 0)]; {
			case previous == "-m" && strings.Contains(words[0], "python"):
				module := resolve(strings.ReplaceAll(word, ".", "/"), dir)
				f.addFile(module+".py", why)
				f.addFile(module+"/__main__.py", why)
			case strings.HasPrefix(previous, "-") && strings.HasSuffix(previous, "c") && nesting < maxNesting:
				f.addCommands(word, dir, why, nesting+1)
			default:
				f.addArgument(expand(word, base), dir, why)
			}
		}
	}
}

// fromProgram drops the keywords and assignments at the start of a command.
func fromProgram(words []string) []string {
	for len(words) > 0 {
		name, _, assigns := strings.Cut(words[0], "=")
		if !slices.Contains(leadingWords, words[0]) && (!assigns || strings.ContainsAny(name, "/-")) {
			break
		}
		words = words[1:]
	}
	return words
}

// addProgram adds a program by its path. For a bare name, it adds where in the workspace PATH would find it.
func (f *finder) addProgram(program, dir, why string) {
	if strings.HasPrefix(program, "-") {
		return
	}
	if strings.Contains(program, "/") {
		f.addFile(resolve(program, dir), why)
		return
	}
	for _, entry := range filepath.SplitList(os.Getenv("PATH")) {
		if entry != "" && (!filepath.IsAbs(entry) || hostfs.Within(entry, f.workspace)) {
			f.addFile(resolve(entry+"/"+program, dir), why)
		}
	}
}

func (f *finder) addArgument(word, dir, why string) {
	if strings.HasPrefix(word, "-") {
		_, word, _ = strings.Cut(word, "=")
	}
	path := resolve(word, dir)
	if isFile(path) || slices.Contains(scriptExtensions, filepath.Ext(word)) {
		f.addFile(path, why)
	}
}

// loadingOptions are those of Node's options that name code or settings to load first.
var loadingOptions = []string{"-r", "--require", "--import", "--loader", "--experimental-loader", "--env-file", "--env-file-if-exists", "--openssl-config"}

// nodeEndings are what Node tries after a path that it was told to require.
var nodeEndings = []string{"", ".js", ".json", ".node", "/package.json", "/index.js"}

func (f *finder) addNodeOptions(options, base, why string) {
	words := slices.Concat(splitCommands(options)...)
	for i, word := range words {
		option, value, joined := strings.Cut(word, "=")
		if !slices.Contains(loadingOptions, option) {
			continue
		}
		if !joined && i+1 < len(words) {
			value = words[i+1]
		}
		path := resolve(strings.TrimPrefix(value, "file://"), base)
		if path == "" {
			continue
		}
		for _, ending := range nodeEndings {
			f.addFile(path+ending, why)
			if isFile(path + ending) {
				break
			}
		}
	}
}
