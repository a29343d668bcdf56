package obeyed

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/base/hostfs"
)

const (
	maxIncludeDepth = 10
	maxIncludes     = 200
	maxSettingsSize = 256 << 10
)

// A projectFile is one of a tool's names, cut at its last slash.
type projectFile struct {
	tool         *tool
	folder, name string // folder is "" or ends in a slash
}

var projectFiles = sync.OnceValue(func() (files []projectFile) {
	for _, t := range tools {
		for _, name := range t.names {
			folder, last := path.Split(name)
			files = append(files, projectFile{t, folder, last})
		}
	}
	return files
})

// settingsExtensions rule out most files at once. A name that starts with a dot needs none of them.
var settingsExtensions = []string{"", ".toml", ".yaml", ".yml", ".json", ".jsonc"}

// toolFor returns the tool whose settings are in rel, or nil, and the folder at which their paths start.
func toolFor(rel string) (*tool, string) {
	dir, name := path.Split(rel)
	if !strings.HasPrefix(name, ".") && !slices.Contains(settingsExtensions, path.Ext(name)) {
		return nil, ""
	}
	for _, file := range projectFiles() {
		base, inFolder := strings.CutSuffix(dir, file.folder)
		if inFolder && (base == "" || strings.HasSuffix(base, "/")) && match(file.name, name) {
			if strings.Contains("/"+base, "/node_modules/") { // no tool reads the settings that a package ships
				break
			}
			return file.tool, base
		}
	}
	return nil, ""
}

// readFile adds what one file of settings names. Its relative paths start at base.
func (f *finder) readFile(t *tool, file, base string, depth int) {
	from := source{visit{t, file, base}, depth}
	if t == nil || file == "" || f.visited[from.visit] || depth > maxIncludeDepth || depth > 0 && f.includes >= maxIncludes {
		return
	}
	f.visited[from.visit] = true
	if depth > 0 {
		f.includes++
		if t == direnv && hostfs.IsDir(file) { // source_env takes a folder for the .envrc in it
			f.readFile(t, file+"/.envrc", file, depth+1)
		}
	}
	data := gitconfig.ReadFile(file)
	if len(data) == 0 {
		return
	}
	for _, s := range t.parse(data[:min(len(data), maxSettingsSize)]) {
		if t == yarn {
			s.value = strings.TrimSuffix(s.value, "?") // marks a file that may be missing
		}
		f.apply(t.rules, setting{foldKey(s.key), s.value}, from)
	}
}

var dropSeparators = strings.NewReplacer("-", "", "_", "")

// foldKey gives script-shell, scriptShell and SCRIPT_SHELL one spelling.
func foldKey(key string) string {
	return dropSeparators.Replace(strings.ToLower(key))
}

// readAbove reads a tool's files in the workspace's own folder and in each one above it.
func (f *finder) readAbove(t *tool) {
	for dir, last := f.workspace, ""; dir != last; dir, last = filepath.Dir(dir), dir {
		for _, name := range t.names {
			if !strings.Contains(name, "*") {
				f.readFile(t, strings.TrimSuffix(dir, "/")+"/"+name, dir, 0)
			}
		}
	}
}

// readUser reads a tool's files in the user's home and on the system.
func (f *finder) readUser(t *tool) {
	for _, name := range t.userFiles {
		file := resolve(expand(name, f.workspace), f.workspace)
		if hostfs.Within(file, f.workspace) {
			f.addFile(file, moreSettings)
		}
		base := f.workspace
		if t.userBase != "" {
			base = filepath.Join(filepath.Dir(file), t.userBase)
		}
		f.readFile(t, file, base, 0)
	}
}

// readVariables adds what the environment names.
func (f *finder) readVariables() {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		f.apply(variables, setting{name, value}, source{visit: visit{base: f.workspace}})
		name = strings.ToLower(name)
		for _, t := range tools {
			key, ok := strings.CutPrefix(name, t.prefix)
			if ok && t.prefix != "" {
				f.apply(withoutDots(t.rules), setting{foldKey(key), value}, source{visit: visit{tool: t, base: f.workspace}})
			}
		}
	}
}

// withoutDots returns rules for the names of variables, which do not show where one part of a key ends.
func withoutDots(rules []rule) []rule {
	rules = slices.Clone(rules)
	for i := range rules {
		rules[i].keys = strings.ReplaceAll(rules[i].keys, ".", "")
	}
	return rules
}
