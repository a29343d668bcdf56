package layout

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const toolWhy = "part of a toolchain on PATH"

// prefixParts are what a program in PREFIX/bin finds next to it. The rest of
// the prefix is left out, since people keep a bin folder in all sorts of places.
var prefixParts = []string{
	"lib", "lib64", "libexec", "include", "share", "conf", "boot", "jmods", "release", "pyvenv.cfg",
	"ssl", "conda-meta", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu", "Cellar", "opt",
}

// managers are version managers, whose shims need more than a prefix. Each
// part is from the manager's folder, or from the home folder after "~/".
var managers = []struct {
	folder string
	parts  []string
}{
	{".pyenv", []string{"."}},
	{".rbenv", []string{"."}},
	{".nodenv", []string{"."}},
	{".goenv", []string{"."}},
	{".jenv", []string{"."}},
	{".asdf", []string{"."}},
	{".volta", []string{"bin", "tools", "layout.v3", "layout.v4"}},
	{".cargo", []string{"~/.rustup/toolchains", "~/.rustup/settings.toml"}}, // not .cargo itself, which holds registry tokens
	{"pnpm", []string{"global"}},
	{".local", []string{"lib"}}, // not share or state, which hold the desktop's private data
}

// addToolchains shows each folder on PATH, and what its programs need.
func (l *Layout) addToolchains() {
	l.addVersionManagers()
	seen := map[string]bool{}
	for _, dir := range filepath.SplitList(l.in.Host.Get("PATH")) {
		dir = filepath.Clean(dir)
		if !filepath.IsAbs(dir) || seen[dir] {
			continue
		}
		seen[dir] = true
		real, links := Follow(dir)
		if l.throughWritable(real, links) || l.forbidden(real) != "" || !exists(real) {
			continue
		}
		l.addLinks(links)
		system := l.covering(real) != nil && l.reasons[l.covering(real).Target] != toolWhy
		if !system {
			l.addInstallation(real)
		} else if Within(real, "/opt") {
			l.withholdInPrefix(filepath.Dir(real))
		}
		if !system || real == "/usr/local/bin" {
			l.addLinkedPrograms(real)
		}
	}
	for _, name := range []string{"GOROOT", "JAVA_HOME", "RUSTUP_HOME"} {
		if dir := l.in.Host.Get(name); filepath.IsAbs(dir) && (exists(dir, "bin") || exists(dir, "toolchains")) {
			l.show(dir, toolWhy, true)
			l.withholdInPrefix(dir)
		}
	}
}

// addInstallation shows a folder of programs with the installation around it.
func (l *Layout) addInstallation(bin string) {
	prefix := filepath.Dir(bin)
	parts, managed := l.managerParts(prefix)
	switch {
	case managed:
	case exists(prefix, "pkg", "tool") && exists(prefix, "VERSION"): // Go
		parts = []string{"."}
	case exists(prefix, "shims") && exists(prefix, "versions"): // a manager in a folder of another name
		parts = []string{"."}
	case prefix != l.Home && slices.Contains([]string{"bin", "sbin", "condabin"}, filepath.Base(bin)) &&
		(exists(prefix, "lib") || exists(prefix, "libexec") || exists(prefix, "lib64")):
		parts = prefixParts
	}
	for _, part := range parts {
		path := filepath.Join(prefix, part)
		if rest, ok := strings.CutPrefix(part, "~/"); ok {
			path = filepath.Join(l.Home, rest)
		}
		if exists(path) {
			l.show(path, toolWhy, true)
		}
	}
	l.showPrograms(bin)
	l.withholdInPrefix(prefix)
	if home := virtualEnvHome(prefix); home != "" && l.covering(home) == nil && l.forbidden(home) == "" && !l.writable(home) && home != bin {
		l.showPrograms(home) // first, so that two that name each other end the search
		l.addInstallation(home)
	}
}

func (l *Layout) managerParts(prefix string) ([]string, bool) {
	for _, manager := range managers {
		if filepath.Base(prefix) == manager.folder {
			return manager.parts, true
		}
	}
	return nil, false
}

// virtualEnvHome returns the bin folder of the Python that a virtual environment was made from.
func virtualEnvHome(prefix string) string {
	text := readStart(filepath.Join(prefix, "pyvenv.cfg"), firstRead)
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, "=")
		value = strings.TrimSpace(value)
		if strings.TrimSpace(key) == "home" && filepath.IsAbs(value) {
			if real, _ := Follow(value); exists(real) {
				return real
			}
		}
	}
	return ""
}

// addLinkedPrograms shows the programs that links in a folder on PATH lead to,
// as pipx, npm and most installers leave them.
func (l *Layout) addLinkedPrograms(bin string) {
	entries, _ := os.ReadDir(bin)
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink == 0 {
			continue
		}
		program, links := Follow(filepath.Join(bin, entry.Name()))
		if l.covering(program) == nil {
			info, err := os.Stat(program)
			if err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 || l.throughWritable(program, links) {
				continue
			}
			l.addProgram(program)
		}
		l.addLinks(links)
	}
}

func (l *Layout) addProgram(program string) {
	if before, _, ok := strings.Cut(program, "/node_modules/"); ok {
		l.show(before+"/node_modules", toolWhy, true)
	} else if dir := filepath.Dir(program); filepath.Base(dir) == "bin" && l.forbidden(dir) == "" {
		l.addInstallation(dir)
	}
	l.show(program, toolWhy, true)
}
