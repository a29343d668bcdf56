package obeyed

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// A setting is one value in a tool's settings. A list gives one for each item, all with the same key.
type setting struct {
	key   string // the names that lead to it, joined by dots
	value string
}

// A kind says how a value names files.
type kind int

const (
	file        kind = iota // the path of a file
	folder                  // the path of a folder
	command                 // a line for the shell, or one word of such a line
	nodeOptions             // options for Node, of which some load code
	script                  // the path of a file that a shell sources
	include                 // the path of more settings for the same tool
	sibling                 // an include whose path starts at the folder of the file that names it
)

// A rule says what the values of some settings name.
type rule struct {
	keys string // separated by spaces; each may have one "*", which matches dots too
	kind kind
	why  string
}

func (r rule) matches(key string) bool {
	for pattern := range strings.FieldsSeq(r.keys) {
		if match(pattern, key) {
			return true
		}
	}
	return false
}

// match compares text with a pattern that has at most one "*".
func match(pattern, text string) bool {
	prefix, suffix, wild := strings.Cut(pattern, "*")
	if !wild {
		return pattern == text
	}
	return strings.HasPrefix(text, prefix) && strings.HasSuffix(text[len(prefix):], suffix)
}

// A source is where a setting was read.
type source struct {
	visit
	depth int // how many includes led there
}

// apply adds what a setting names under the first rule that matches it.
func (f *finder) apply(rules []rule, s setting, from source) {
	for _, r := range rules {
		if r.matches(s.key) {
			f.addValue(r, s.value, from)
			return
		}
	}
}

func (f *finder) addValue(r rule, value string, from source) {
	switch r.kind {
	case command:
		f.addCommands(value, from.base, r.why, 0)
	case nodeOptions:
		f.addNodeOptions(expand(value, from.base), from.base, r.why)
	case folder:
		f.add(resolve(expand(value, from.base), from.base), r.why)
	default:
		start := from.base
		if r.kind == sibling {
			start, _ = filepath.Split(from.file)
		}
		for _, path := range withMatches(resolve(expand(value, from.base), start)) {
			f.addFile(path, r.why)
			switch r.kind {
			case script:
				f.readFile(direnv, path, from.base, from.depth+1)
			case include, sibling:
				f.readFile(from.tool, path, from.base, from.depth+1)
			}
		}
	}
}

// resolve makes a path absolute, or returns "" if it cannot be known.
func resolve(path, base string) string {
	if strings.Contains(path, unknown) || strings.Contains(path, "://") {
		return ""
	}
	path, _ = gitconfig.ExpandPath(path, base)
	return path
}

// withMatches returns path and, if its last name is a glob, the files that match it now.
func withMatches(path string) []string {
	if path == "" {
		return nil
	}
	paths := []string{path}
	dir, pattern := filepath.Split(path)
	if !strings.ContainsAny(pattern, "*?[") || !hostfs.IsDir(dir) {
		return paths
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		matched, _ := filepath.Match(pattern, entry.Name())
		if matched {
			paths = append(paths, dir+entry.Name())
		}
	}
	return paths
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
