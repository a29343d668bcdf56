package layout

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/sandbox"
)

// A versionManager keeps several versions of tools, and chooses among them in each folder.
type versionManager struct {
	root     string
	program  string // it is in use if this is on PATH, or a folder in root is
	parts    string // what it needs of root; its downloads and logs stay out
	installs string // a pattern for its installations, which have settings of their own
	then     func(root string)
}

// versionFiles choose a version for their folder and all below it.
const versionFiles = ".tool-versions .python-version .node-version .nvmrc .ruby-version .java-version .go-version .sdkmanrc"

func (h Host) miseDir() string  { return cmp.Or(h.Get("MISE_DATA_DIR"), h.dataDir()+"/mise") }
func (h Host) asdfDir() string  { return cmp.Or(h.Get("ASDF_DATA_DIR"), h.Home+"/.asdf") }
func (h Host) pyenvDir() string { return cmp.Or(h.Get("PYENV_ROOT"), h.Home+"/.pyenv") }
func (h Host) uvPythons() string {
	return cmp.Or(h.Get("UV_PYTHON_INSTALL_DIR"), h.dataDir()+"/uv/python")
}

func (l *Layout) versionManagers() []versionManager {
	h := l.in.Host
	return []versionManager{
		{h.miseDir(), "mise", "installs plugins shims", "installs/*/*", l.addMiseSettings},
		{h.asdfDir(), "asdf", "installs plugins shims", "installs/*/*", l.addAsdfSettings},
		{cmp.Or(h.Get("VOLTA_HOME"), h.Home+"/.volta"), "", "tools layout.v3 layout.v4", "tools/image/*/*", nil},
		{cmp.Or(h.Get("FNM_DIR"), h.dataDir()+"/fnm"), "fnm", "node-versions aliases", "node-versions/*/installation", nil},
		{cmp.Or(h.Get("NVM_DIR"), h.Home+"/.nvm"), "", "nvm.sh nvm-exec alias versions", "versions/*/*", nil},
		{cmp.Or(h.Get("SDKMAN_DIR"), h.Home+"/.sdkman"), "", "bin src libexec contrib etc candidates var/candidates var/platform var/version", "candidates/*/*", nil},
		{h.pyenvDir(), "", "", "", nil},
		{h.Home + "/.rbenv", "", "", "", nil},
		{h.Home + "/.nodenv", "", "", "", nil},
		{h.uvPythons(), "uv", "", "", l.addUvPythons},
	}
}

// addVersionManagers shows each manager that is in use, with the files above the workspace that choose its versions.
func (l *Layout) addVersionManagers() {
	host := l.in.Host
	path, inUse := filepath.SplitList(host.Get("PATH")), false
	for _, m := range l.versionManagers() {
		onPath := slices.ContainsFunc(path, func(dir string) bool { return Within(dir, m.root) })
		if !filepath.IsAbs(m.root) || !onPath && (m.program == "" || !exists(m.root) || host.program(m.program) == "") {
			continue
		}
		inUse = true
		if m.program == "asdf" && exists(m.root, "bin", "asdf") { // before version 0.16, the folder is the program too
			l.show(m.root, toolWhy, true)
		}
		for part := range strings.FieldsSeq(m.parts) {
			l.show(filepath.Join(m.root, part), toolWhy, true)
		}
		if real, _ := Follow(m.root); m.installs != "" {
			installs, _ := filepath.Glob(Literal(real) + "/" + m.installs)
			for _, prefix := range installs {
				if _, err := os.Readlink(prefix); err != nil { // a link is another name for one of them
					l.withholdInPrefix(prefix)
				}
			}
		}
		if m.then != nil {
			m.then(m.root)
		}
	}
	if inUse {
		l.copyFromAbove(versionFiles)
	}
}

// foldersAbove returns the home, and each folder that has the workspace in it.
func (l *Layout) foldersAbove() []string {
	folders := []string{l.Home}
	for dir := filepath.Dir(l.in.Workspace); dir != "/" && dir != "."; dir = filepath.Dir(dir) {
		if dir != l.Home {
			folders = append(folders, dir)
		}
	}
	return folders
}

func (l *Layout) copyFromAbove(names string) {
	for _, dir := range l.foldersAbove() {
		for name := range strings.FieldsSeq(names) {
			l.copySettings(filepath.Join(dir, name), filepath.Join(dir, name))
		}
	}
}

func (l *Layout) addMiseSettings(root string) {
	host := l.in.Host
	l.toolEnv["MISE_DATA_DIR"] = root
	l.passVersions("MISE_")
	config, inside := cmp.Or(host.Get("MISE_CONFIG_DIR"), host.configDir()+"/mise"), l.Home+"/.config/mise"
	if file := host.Get("MISE_GLOBAL_CONFIG_FILE"); file != "" {
		l.copySettings(file, inside+"/config.toml")
	}
	for _, pattern := range []string{"/*.toml", "/*.lock", "/conf.d/*.toml"} {
		files, _ := filepath.Glob(Literal(config) + pattern)
		for _, file := range files {
			l.copySettings(file, inside+strings.TrimPrefix(file, filepath.Clean(config)))
		}
	}
	l.copyFromAbove("mise.toml .mise.toml mise.local.toml .mise.local.toml")

	// mise keeps a link to each folder whose settings the user has trusted.
	state := cmp.Or(host.Get("MISE_STATE_DIR"), cmp.Or(host.Get("XDG_STATE_HOME"), host.Home+"/.local/state")+"/mise") + "/trusted-configs"
	trusted := filepath.SplitList(host.Get("MISE_TRUSTED_CONFIG_PATHS"))
	entries, _ := os.ReadDir(state)
	for _, entry := range entries {
		if dir, err := os.Readlink(filepath.Join(state, entry.Name())); err == nil {
			trusted = append(trusted, dir)
		}
	}
	trusted = slices.DeleteFunc(trusted, func(dir string) bool { return !Within(dir, l.in.Workspace) && !Within(l.in.Workspace, dir) })
	if len(trusted) > 0 {
		l.toolEnv["MISE_TRUSTED_CONFIG_PATHS"] = strings.Join(trusted, ":")
	}
}

func (l *Layout) addAsdfSettings(string) {
	l.passVersions("ASDF_")
	l.copySettings(cmp.Or(l.in.Host.Get("ASDF_CONFIG_FILE"), l.Home+"/.asdfrc"), l.Home+"/.asdfrc")
}

// passVersions passes the variables by which a shell chooses a version, such as ASDF_NODEJS_VERSION.
func (l *Layout) passVersions(prefix string) {
	for _, entry := range l.in.Host.Env {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, prefix) && strings.HasSuffix(name, "_VERSION") {
			l.toolEnv[name] = value
		}
	}
}

// addUvPythons shows each Python by itself, so that a run can install another beside them.
func (l *Layout) addUvPythons(root string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if exists(root, entry.Name(), "bin") {
			l.show(filepath.Join(root, entry.Name()), toolWhy, true)
		}
	}
	if Within(root, l.in.Host.Home) && root != l.in.Host.Home+"/.local/share/uv/python" {
		l.toolEnv["UV_PYTHON_INSTALL_DIR"] = root
	}
}

// addTerminal shows the description of a terminal that the system does not know, as kitty, Ghostty and others bring their own.
func (l *Layout) addTerminal() {
	host := l.in.Host
	name := host.Get("TERM")
	if name == "" || name[0] == '.' || strings.Contains(name, "/") {
		return
	}
	entry := name[:1] + "/" + name
	dirs := append([]string{host.Get("TERMINFO"), host.Home + "/.terminfo"}, filepath.SplitList(host.Get("TERMINFO_DIRS"))...)
	system := []string{"/lib/terminfo", "/usr/share/terminfo", "/etc/terminfo"}
	if l.Image != nil && !slices.ContainsFunc(system, func(dir string) bool { return l.Image.Has(dir + "/" + entry) }) {
		dirs = append(dirs, system...)
	}
	for _, dir := range dirs {
		data := l.readSettings(dir + "/" + entry)
		if magic := string(data[:min(2, len(data))]); dir != "" && (magic == "\x1a\x01" || magic == "\x1e\x02") {
			l.putFile(l.Home+"/.terminfo/"+entry, data)
			return
		}
	}
}

const copyWhy = "a tool's settings, of which each run gets a copy with no credentials"

// readSettings reads a file of the user's, unless no run may see it or a run could have chosen where its path leads.
func (l *Layout) readSettings(path string) []byte {
	if !filepath.IsAbs(path) || !exists(path) {
		return nil
	}
	real, links := Follow(path)
	if l.forbidden(real) != "" || !l.writable(real) && l.throughWritable(real, links) {
		return nil
	} else if reach, _ := l.Explain(real); reach == Hidden {
		return nil
	}
	return hostfs.Head(real, maxSettings)
}

// copySettings shows a file of the user's at target, without its credentials.
func (l *Layout) copySettings(path, target string) {
	data := l.readSettings(path)
	if len(data) == 0 {
		return
	}
	clean, isText := withoutCredentials(path, l.conceal(data), l.in.Placeholders)
	if !isText || !l.putFile(target, clean) {
		return
	}
	real, _ := Follow(path)
	if l.covering(real) == nil {
		l.reasons[real] = copyWhy
	}
	if strings.Contains(string(clean), removed) {
		l.Withheld = append(l.Withheld, path)
	}
}

// putFile shows a file for this run alone, unless the contract or a mount provides that path.
func (l *Layout) putFile(path string, data []byte) bool {
	files := l.in.Contract.Files
	name := strings.TrimPrefix(path, l.Home+"/")
	_, seeded := files.Seed[name]
	if seeded || l.isCopied(filepath.Join(l.in.Host.Home, name)) || l.writable(path) || l.covering(path) != nil ||
		slices.ContainsFunc(l.Root.Links, func(link sandbox.Link) bool { return Within(path, link.Path) && l.shows(path) }) ||
		slices.ContainsFunc(l.Root.Files, func(f sandbox.File) bool { return f.Path == path }) {
		return false
	}
	l.Root.Files = append(l.Root.Files, sandbox.File{Path: path, Data: data, Create: true, Writable: true})
	return true
}

// isCopied reports whether the contract has a path copied into the private home.
func (l *Layout) isCopied(path string) bool {
	files := l.in.Contract.Files
	return slices.ContainsFunc(slices.Concat(files.Home, files.Settings), func(listed string) bool { return Within(path, listed) })
}
