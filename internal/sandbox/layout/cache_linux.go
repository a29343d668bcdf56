package layout

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/sandbox"
)

// A cache is a package manager's folder on the host, and where the sandbox has its own.
// Nothing of pip's is shared, since no lock file says which of its entries are a project's.
type cache struct{ name, source, target string }

func (l *Layout) findCaches() {
	host := l.in.Host
	inHome := func(path string) string { return filepath.Join(l.Home, path) }
	goPath, _, _ := strings.Cut(cmp.Or(host.goSetting("GOPATH"), inHome("go")), ":")
	goModules := cmp.Or(host.goSetting("GOMODCACHE"), goPath+"/pkg/mod")
	cargo := cmp.Or(host.Get("CARGO_HOME"), inHome(".cargo")) + "/registry"
	for _, c := range []cache{
		{"go", goModules, inHome("go/pkg/mod")},
		{"npm", cmp.Or(host.Get("npm_config_cache"), host.Get("NPM_CONFIG_CACHE"), inHome(".npm")) + "/_cacache", inHome(".npm/_cacache")},
		{"cargo", cargo, inHome(".cargo/registry")},
	} {
		if !filepath.IsAbs(c.source) || !exists(c.source) {
			continue
		}
		real, links := Follow(c.source)
		c.source = real
		if !l.throughWritable(real, links) && l.forbidden(real) == "" && !l.writable(c.target) && l.covering(c.target) == nil {
			l.caches = append(l.caches, c)
		}
	}
}

// Caches returns the host's package caches, by the names of their managers. None is shown as it is.
func (l *Layout) Caches() map[string]string {
	sources := map[string]string{}
	for _, c := range l.caches {
		sources[c.name] = c.source
	}
	return sources
}

// AddCaches shows a view of each package cache copy-on-write, where its tool looks by default.
// folders returns the view, and the folder that keeps the changes to it.
func (l *Layout) AddCaches(folders func(name string) (view, layer string, err error)) error {
	for _, c := range l.caches {
		view, layer, err := folders(c.name)
		if err != nil {
			return err
		}
		l.Add(sandbox.Mount{Source: view, Target: c.target, Access: sandbox.Layered, Layer: layer, Owned: true, Optional: true}, "a package cache")
	}
	return nil
}

// goSetting reads a Go setting from the environment, or from what "go env -w" wrote.
func (h Host) goSetting(name string) string {
	if value := h.Get(name); value != "" {
		return value
	}
	text, _ := os.ReadFile(h.goSettingsFile())
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, name+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
