package protected

import (
	"encoding/json"
	"path"
	"slices"
	"strings"
)

const npmRecord = ".package-lock.json"

// installRecords are the files in node_modules in which npm, pnpm and Yarn note what they installed.
var installRecords = []string{npmRecord, ".modules.yaml", ".pnpm/lock.yaml", ".yarn-integrity", ".yarn-state.yml"}

// nodeCaches are the entries of node_modules that tools rewrite as they work.
var nodeCaches = rowsFor(
	row{".cache .tmp .vite .vite-temp .vitest .astro .mf", "build tools cache here"},
	row{".pnpm-workspace-state*.json", "pnpm notes when it last checked the install"},
)

// A nodeEntry is a package, a command or a loose file in a node_modules folder.
type nodeEntry struct {
	modules string // the node_modules folder
	name    string // such as "left", "@scope/left" or ".bin/left"
}

func (e nodeEntry) path() string { return e.modules + "/" + e.name }

// entryOf returns the innermost entry that rel is or lies in.
func entryOf(rel string) (entry nodeEntry, ok bool) {
	at := strings.LastIndex("/"+rel, "/node_modules/")
	if at < 0 {
		return nodeEntry{}, false
	}
	entry.modules = rel[:at+len("node_modules")]
	name, rest, _ := strings.Cut(rel[len(entry.modules)+1:], "/")
	if rest != "" && (strings.HasPrefix(name, "@") || name == ".bin" || name == ".pnpm") {
		second, _, _ := strings.Cut(rest, "/")
		name += "/" + second
	}
	entry.name = name
	return entry, true
}

// A nodeJudge judges changes inside node_modules.
type nodeJudge struct {
	*judge
	packageVerdict func(folder string) Verdict
	installRan     func(dir string) bool
	sourcesChanged func(project string) map[string]bool
	commands       func(modules string) map[string]string
}

func newNodeJudge(j *judge) *nodeJudge {
	n := &nodeJudge{judge: j}
	n.packageVerdict = remember(n.judgePackage)
	n.installRan = remember(n.findInstall)
	n.sourcesChanged = remember(n.compareRecords)
	n.commands = remember(n.declaredCommands)
	return n
}

func (n *nodeJudge) verdict(c IgnoredChange) Verdict {
	entry, _ := entryOf(c.Path)
	switch {
	case slices.Contains(installRecords, entry.name) || inNodeCache(entry) || strings.Contains(c.Path, "/__pycache__/"):
		return Verdict{}
	case strings.HasPrefix(entry.name, ".bin/"):
		return n.judgeCommand(entry, c)
	case !c.Exists:
		return Verdict{Package: entry.path()}
	}
	verdict := n.packageVerdict(entry.path())
	if verdict.Held == editedCode && n.isRebuilt(entry, c.Path) {
		return Verdict{Package: entry.path()}
	}
	return verdict
}

func inNodeCache(entry nodeEntry) bool {
	for ok := true; ok; entry, ok = entryOf(entry.modules) {
		if nodeCaches().find("", entry.name) != "" {
			return true
		}
	}
	return false
}

// isRebuilt reports whether a build, not an install, rewrites this file of a package.
func (n *nodeJudge) isRebuilt(entry nodeEntry, rel string) bool {
	nativeAddon := strings.HasPrefix(rel, entry.path()+"/build/") && n.existed(entry.path()+"/binding.gyp")
	return nativeAddon || entry.name == ".prisma"
}

// judgePackage judges what was added or changed in a package's folder, or the link that stands for it.
func (n *nodeJudge) judgePackage(folder string) Verdict {
	entry, _ := entryOf(folder)
	switch {
	case !n.existed(folder):
		return n.judgeNewEntry(entry)
	case n.changed(folder) && n.installRan(path.Dir(entry.modules)), n.reinstalled(folder):
		return Verdict{Package: folder}
	}
	return Verdict{Held: editedCode}
}

// judgeNewEntry lets a new entry pass unless code that was already there would load it in place of another.
func (n *nodeJudge) judgeNewEntry(entry nodeEntry) Verdict {
	owner := path.Dir(entry.modules)
	affected, why := n.shadowed(entry), shadowsCode
	outer, nested := entryOf(entry.modules)
	switch {
	case nested && !n.existed(outer.path()):
		return n.packageVerdict(outer.path())
	case nested && n.reinstalled(outer.path()):
		return Verdict{Package: outer.path()}
	case nested && affected == "" && outer.name != ".pnpm/node_modules":
		affected, why = outer.path(), editedCode
	}
	switch {
	case affected == "" || !nested && !n.existed(owner):
		return Verdict{}
	case n.installRan(owner):
		return Verdict{Package: affected}
	}
	return Verdict{Held: why}
}

// shadowed returns the existing entry that Node would have found where it now finds this one, or "".
func (n *nodeJudge) shadowed(entry nodeEntry) string {
	names := []string{entry.name}
	if extension := path.Ext(entry.name); n.changed(entry.path()) && slices.Contains([]string{".js", ".json", ".node"}, extension) {
		names = append(names, strings.TrimSuffix(entry.name, extension)) // Node tries left.js before left/
	}
	for dir := entry.modules; dir != "."; {
		dir = path.Dir(dir)
		for _, name := range names {
			if other := path.Join(dir, "node_modules", name); n.existed(other) {
				return other
			}
		}
	}
	return ""
}

// judgeLinkedModules judges a link in the place of a whole node_modules folder.
func (n *nodeJudge) judgeLinkedModules(c IgnoredChange) Verdict {
	if !c.Exists {
		return Verdict{Package: c.Path}
	}
	if n.existed(path.Dir(c.Path)) && n.shadowed(nodeEntry{modules: c.Path}) != "" {
		return Verdict{Held: shadowsCode}
	}
	return Verdict{}
}

// judgeCommand judges an entry of .bin, which comes first on the PATH of a project's scripts.
func (n *nodeJudge) judgeCommand(entry nodeEntry, c IgnoredChange) Verdict {
	provider := n.commands(entry.modules)[path.Base(entry.name)]
	installed := n.installRan(path.Dir(entry.modules))
	switch {
	case provider != "" && n.existed(provider) && n.packageVerdict(provider).Held == "":
		return Verdict{Package: provider}
	case !c.Exists, c.Existed && installed:
		return Verdict{Package: entry.path()}
	case !c.Existed && (installed || !n.existed(entry.modules) || provider != "" && !n.existed(provider)):
		return n.judgeNewEntry(entry)
	}
	return Verdict{Held: editedBin}
}

// findInstall reports whether a package manager's record changed in dir or in a folder above it.
func (n *nodeJudge) findInstall(dir string) bool {
	recorded := slices.ContainsFunc(installRecords, func(name string) bool {
		return n.byPath[path.Join(dir, "node_modules", name)].Exists
	})
	return recorded || dir != "." && n.installRan(path.Dir(dir))
}

// reinstalled reports whether an existing package has another version now, or came from another source.
func (n *nodeJudge) reinstalled(folder string) bool {
	file := folder + "/package.json"
	if n.changed(file) {
		before, after := parseManifest(n.tree.Before(file, maxListSize)), parseManifest(n.tree.After(file, maxListSize))
		if before.Version != after.Version || before.Name != after.Name {
			return true
		}
	}
	project := path.Clean(folder[:strings.Index("/"+folder, "/node_modules/")])
	if n.changed(path.Join(project, "node_modules", npmRecord)) {
		return n.sourcesChanged(project)[folder]
	}
	// The other package managers' records are not read, so any install counts.
	return n.installRan(project) && !n.existed(path.Join(project, "node_modules", npmRecord))
}

// compareRecords returns the packages for which npm notes another source than
// before, as it does for a new commit of a git dependency.
func (n *nodeJudge) compareRecords(project string) map[string]bool {
	var before, after struct {
		Packages map[string]struct{ Resolved, Integrity string }
	}
	file := path.Join(project, "node_modules", npmRecord)
	_ = json.Unmarshal(n.tree.Before(file, maxListSize), &before) // a record that cannot be read lists nothing
	_ = json.Unmarshal(n.tree.After(file, maxListSize), &after)
	changed := map[string]bool{}
	for folder, source := range after.Packages {
		changed[path.Join(project, folder)] = before.Packages[folder] != source
	}
	return changed
}

// declaredCommands maps each command to the package in modules that declares it, among those whose manifest changed.
func (n *nodeJudge) declaredCommands(modules string) map[string]string {
	providers := map[string]string{}
	for _, c := range n.changesBelow(modules) {
		folder, isManifest := strings.CutSuffix(c.Path, "/package.json")
		entry, _ := entryOf(c.Path)
		if !isManifest || entry.modules != modules || entry.path() != folder {
			continue
		}
		read := n.tree.After
		if !c.Exists {
			read = n.tree.Before
		}
		for _, command := range parseManifest(read(c.Path, maxListSize)).commands() {
			providers[command] = folder
		}
	}
	return providers
}

// A manifest is a package.json.
type manifest struct {
	Name, Version string
	Bin           any // one file, or a file for each command
}

func parseManifest(data []byte) (m manifest) {
	_ = json.Unmarshal(data, &m) // one that cannot be read declares nothing
	return m
}

func (m manifest) commands() (names []string) {
	switch bin := m.Bin.(type) {
	case string:
		names = append(names, path.Base(m.Name))
	case map[string]any:
		for name := range bin {
			names = append(names, path.Base(name))
		}
	}
	return names
}
