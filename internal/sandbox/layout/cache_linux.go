package layout

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// A cache is a package manager's folder on the host, and where the sandbox has its own.
// Nothing of pip's is shared, since no lock file says which of its entries are a project's.
type cache struct {
	name, source, target string
	always               bool // it is mounted even for a project that has no files of its tool
}

func (l *Layout) findCaches() {
	host := l.in.Host
	inHome := func(path string) string { return filepath.Join(l.Home, path) }
	goPath, _, _ := strings.Cut(cmp.Or(host.goSetting("GOPATH"), inHome("go")), ":")
	goModules := cmp.Or(host.goSetting("GOMODCACHE"), goPath+"/pkg/mod")
	cargo := cmp.Or(host.Get("CARGO_HOME"), inHome(".cargo")) + "/registry"
	gradle := cmp.Or(host.Get("GRADLE_USER_HOME"), inHome(".gradle"))
	uv := cmp.Or(host.Get("UV_CACHE_DIR"), host.setting(host.configDir()+"/uv/uv.toml", "cache-dir"), host.cacheDir()+"/uv")
	if exists(uv) { // the cache is another mount than the workspace, and uv would warn at each install
		l.toolEnv["UV_LINK_MODE"] = "copy"
	}
	for _, c := range []cache{
		{"go", goModules, inHome("go/pkg/mod"), true},
		{"npm", cmp.Or(host.Get("npm_config_cache"), host.Get("NPM_CONFIG_CACHE"), inHome(".npm")) + "/_cacache", inHome(".npm/_cacache"), true},
		{"cargo", cargo, inHome(".cargo/registry"), true},
		l.pnpmStore(),
		{"pnpm-metadata", host.cacheDir() + "/pnpm", inHome(".cache/pnpm"), false},
		{"maven", host.mavenRepository(), inHome(".m2/repository"), false},
		{"maven-wrapper", inHome(".m2/wrapper/dists"), inHome(".m2/wrapper/dists"), false},
		{"gradle", gradle + "/caches/modules-2", inHome(".gradle/caches/modules-2"), false},
		{"gradle-wrapper", gradle + "/wrapper/dists", inHome(".gradle/wrapper/dists"), false},
		{"uv", uv, inHome(".cache/uv"), false},
		{"playwright", cmp.Or(host.Get("PLAYWRIGHT_BROWSERS_PATH"), host.cacheDir()+"/ms-playwright"), inHome(".cache/ms-playwright"), false},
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

// pnpmStore has pnpm keep its store where it does outside, since node_modules records that path.
// Left to itself, pnpm would see that the workspace is another mount than the home, and make a store in it.
func (l *Layout) pnpmStore() cache {
	host := l.in.Host
	workspace := l.in.Workspace
	store := cmp.Or(host.Get("pnpm_config_store_dir"), host.Get("PNPM_CONFIG_STORE_DIR"), host.Get("npm_config_store_dir"),
		host.setting(host.configDir()+"/pnpm/config.yaml", "storeDir"), host.setting(host.configDir()+"/pnpm/rc", "store-dir"),
		host.setting(host.Home+"/.npmrc", "store-dir"), l.storeOfOtherDisk(), cmp.Or(host.Get("PNPM_HOME"), host.dataDir()+"/pnpm")+"/store")
	found := filepath.IsAbs(store) && exists(store)
	if !found && !exists(workspace, "package.json") && host.program("pnpm") == "" ||
		host.setting(workspace+"/pnpm-workspace.yaml", "storeDir") != "" || host.setting(workspace+"/.npmrc", "store-dir") != "" {
		return cache{}
	}
	target := filepath.Clean(store)
	if rest, ok := strings.CutPrefix(target, host.Home+"/"); ok {
		target = filepath.Join(l.Home, rest)
	}
	readOnly := l.covering(target) != nil && !l.writable(target)
	if real, _ := Follow(store); !found || readOnly || l.forbidden(real) != "" || Within(real, workspace) {
		store, target = host.Home+"/.local/share/pnpm/store", l.Home+"/.local/share/pnpm/store"
	}
	l.toolEnv["pnpm_config_store_dir"] = store
	if !exists(store, "v11") || exists(store, "v3") || exists(store, "v10") { // before version 11, pnpm reads only npm's variables, of which npm would complain
		l.putFile(l.Home+"/.config/pnpm/rc", []byte("store-dir="+store+"\n"))
	}
	return cache{"pnpm", store, target, !Within(target, l.Home)}
}

// storeOfOtherDisk returns the store that pnpm has made above a workspace which is not on the home's file system.
func (l *Layout) storeOfOtherDisk() (store string) {
	var home, at unix.Stat_t
	if unix.Stat(l.Home, &home) != nil {
		return ""
	}
	for dir := filepath.Dir(l.in.Workspace); dir != "/" && dir != "." && unix.Stat(dir, &at) == nil && at.Dev != home.Dev; dir = filepath.Dir(dir) {
		if exists(dir, ".pnpm-store") {
			store = dir + "/.pnpm-store"
		}
	}
	return store
}

// setting reads a path from a line such as "name = value" or "name: value".
func (h Host) setting(file, name string) string {
	for line := range strings.Lines(string(hostfs.Head(file, maxSettings))) {
		rest, named := strings.CutPrefix(line, name)
		rest = strings.TrimSpace(rest)
		if named && rest != "" && (rest[0] == '=' || rest[0] == ':') {
			return h.expandHome(strings.Trim(rest[1:], ` "'`))
		}
	}
	return ""
}

func (h Host) expandHome(path string) string {
	for _, home := range []string{"~/", "$HOME/", "${HOME}/", "${user.home}/", "${env.HOME}/"} {
		if rest, ok := strings.CutPrefix(path, home); ok {
			return h.Home + "/" + rest
		}
	}
	return path
}

func (h Host) mavenRepository() string {
	var settings struct {
		Path string `xml:"localRepository"`
	}
	if text := hostfs.Head(h.Home+"/.m2/settings.xml", maxSettings); bytes.Contains(text, []byte("<localRepository>")) {
		_ = xml.Unmarshal(text, &settings) // Maven will say what is wrong with it
	}
	return cmp.Or(h.expandHome(strings.TrimSpace(settings.Path)), h.Home+"/.m2/repository")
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
// used tells whether the project has files of a tool. folders returns the view, and the folder that keeps the changes to it.
func (l *Layout) AddCaches(used func(name string) bool, folders func(name string) (view, layer string, err error)) error {
	for _, c := range l.caches {
		if !c.always && !used(c.name) {
			continue
		}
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
