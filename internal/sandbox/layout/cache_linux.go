package layout

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/sandbox/wire"
)

// A cache is a folder of downloaded packages that holds no credentials.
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
		{"pip", cmp.Or(host.Get("PIP_CACHE_DIR"), cmp.Or(host.Get("XDG_CACHE_HOME"), inHome(".cache"))+"/pip"), inHome(".cache/pip")},
	} {
		if !filepath.IsAbs(c.source) || !exists(c.source) {
			continue
		}
		real, links := Follow(c.source)
		if c.source = real; !l.throughWritable(real, links) && l.forbidden(real) == "" && !l.writable(c.target) && l.covering(c.target) == nil {
			l.caches = append(l.caches, c)
		}
	}
}

// AddCaches shows the package caches copy-on-write, where each tool looks by
// default. layer returns the folder that keeps a cache's changes.
func (l *Layout) AddCaches(layer func(name string) (string, error)) error {
	for _, c := range l.caches {
		dir, err := layer(c.name)
		if err != nil {
			return err
		}
		l.Add(wire.Mount{Source: c.source, Target: c.target, Access: wire.Layered, Layer: dir, Owned: true, Optional: true}, "a package cache")
	}
	return nil
}

// goSetting reads a Go setting from the environment, or from what "go env -w" wrote.
func (h Host) goSetting(name string) string {
	if value := h.Get(name); value != "" {
		return value
	}
	text, _ := os.ReadFile(filepath.Join(h.configDir(), "go", "env"))
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, name+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
