package layout

import (
	"bytes"
	"cmp"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/base/hostfs"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/agents"
)

// An agent's settings name other files: instructions, scripts and servers. Those that the user's own
// settings name are brought in, without their credentials. What a project names never is.

const (
	maxNeeds      = 2000 // files that settings name, directly or not
	maxOutside    = 200  // copies outside the home, each of which is a mount
	maxLeftOut    = 5    // paths in one message
	packageHeight = 3    // how far above a script its package may begin
)

func (l *Layout) agentSetup(gitDir string) *agents.Setup {
	h := agents.Host{Home: l.in.Host.Home, Workspace: l.in.Workspace, Current: l.in.Workspace, Getenv: l.in.Host.Get, Placeholders: l.in.Placeholders, Alone: l.Alone}
	h.Writable = func(path string) bool { return l.throughWritable(Follow(path)) }
	if dir, err := os.Getwd(); err == nil && Within(dir, h.Workspace) {
		h.Current = dir
	}
	if main, _, linked := strings.Cut(gitDir, "/.git/worktrees/"); linked {
		h.Main = main
	}
	for _, path := range l.in.Contract.Files.Settings {
		h.Listed = append(h.Listed, strings.TrimPrefix(path, h.Home+"/"))
	}
	return agents.For(h)
}

// bringNeeds brings in what the settings that were copied name, and what that names in turn.
func (f *filling) bringNeeds() {
	f.home.needs = append(f.home.needs, f.home.setup.Needs()...)
	done := map[string]bool{}
	for ; len(f.home.needs) > 0 && len(done) < maxNeeds; f.home.needs = f.home.needs[1:] {
		need := f.home.needs[0]
		if done[need.Path] {
			continue
		}
		done[need.Path] = true
		switch {
		case need.Kind == agents.Server:
			f.checkServer(need.Path)
		case need.Kind == agents.Variable:
			f.checkVariable(need.Path)
		case f.lacks(need.Path) && !f.bring(need):
			f.home.leftOut = append(f.home.leftOut, need.Path)
		}
	}
	f.noteLeftOut("your agent's settings name, or its folders hold", f.home.leftOut)
	for _, file := range f.home.setup.InProject() {
		if real, _ := Follow(file.Path); Within(real, f.in.Workspace) {
			f.home.unvouched = append(f.home.unvouched, f.home.setup.NamedIn(file.Path, file.Kind, hostfs.Head(file.Path, maxSettings))...)
		}
	}
	var named []string
	for _, need := range f.home.unvouched[:min(len(f.home.unvouched), maxNeeds)] {
		if filepath.IsAbs(need.Path) && len(named) < maxLeftOut && f.lacks(need.Path) {
			named = append(named, need.Path)
		}
	}
	f.noteLeftOut("only the project's files name", named)
}

// lacks reports whether the host has something at a path, and the run does not.
func (f *filling) lacks(path string) bool {
	if !exists(path) {
		return false
	}
	real, links := Follow(path)
	name, _ := f.home.setup.Name(path)
	if f.home.kept[name] || Within(real, "/dev") || Within(real, "/proc") || real == "/tmp" {
		return false
	}
	return !f.writable(real) && f.covering(real) == nil || slices.ContainsFunc(links, func(link sandbox.Link) bool {
		return !f.writable(link.Path) && f.covering(link.Path) == nil && !slices.Contains(f.Root.Links, link)
	})
}

func (f *filling) noteLeftOut(why string, paths []string) {
	var grantable []string
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if real, _ := Follow(path); f.forbidden(real) != "" {
			f.home.setup.Note("left out %q, which %s: it %s", path, why, f.forbidden(real))
		} else if len(grantable) < maxLeftOut {
			grantable = append(grantable, strconv.Quote(strings.Replace(path, f.in.Host.Home+"/", "~/", 1)))
		}
	}
	if len(grantable) > 0 {
		f.home.setup.Note("left out what %s. To show it as it is, add to the contract: files: {read: [%s]}", why, strings.Join(grantable, ", "))
	}
}

func (f *filling) checkVariable(name string) {
	if f.in.Host.Get(name) != "" && f.Get(name) == "" && f.home.setup.Env[name] == "" && name != "PWD" {
		f.home.setup.Note("your agent's MCP settings use $%s, which a run lacks. Bind it under secrets or, if it is no credential, add to the contract: env: {pass: [%[1]s]}", name)
	}
}

// checkServer says so if an MCP server is out of reach.
func (f *filling) checkServer(address string) {
	u, err := url.Parse(address)
	if err != nil {
		return
	}
	endpoint := u.Hostname() + ":" + cmp.Or(u.Port(), map[string]string{"http": "80"}[u.Scheme], "443")
	rule, err := contract.ParseRule(endpoint)
	if err == nil && !slices.ContainsFunc(f.in.Contract.Network.Endpoints(), func(r contract.Rule) bool { return r.Reaches(rule.Host, rule.Port) }) {
		f.home.setup.Note("your agent's MCP server at %s is out of reach. To allow it, add to the contract: network: {allow: [%[1]q]}", endpoint)
	}
}

// bring reports whether it has brought in what is needed.
func (f *filling) bring(need agents.Need) bool {
	real, links := Follow(need.Path)
	info, err := os.Stat(real)
	if err != nil || f.forbidden(real) != "" || f.home.setup.IsFolder(need.Path) || Within(f.in.Workspace, real) {
		return false
	}
	if slices.ContainsFunc(links, func(link sandbox.Link) bool { return f.writable(link.Path) }) {
		return false
	}
	bin := filepath.Dir(need.Path)
	switch {
	case need.Kind == agents.Argument && filepath.Base(bin) == "bin" && exists(bin, "..", "pyvenv.cfg"):
		f.addInstallation(hostfs.Resolved(bin))
		f.addLinks(links)
		return f.covering(real) != nil
	case f.writable(real) || f.covering(real) != nil:
		f.addLinks(links)
		return true
	case need.Below != "" && filepath.Base(real) != ".mcp.json" && (filepath.Ext(real) != ".md" || !Within(need.Path, need.Below) || !Within(real, need.Below) && !f.isOwnLink(links)):
		return false
	case info.IsDir() && need.Kind == agents.Package:
		return isPackage(real) && f.copyIn(copying{path: need.Path, code: true}) == nil
	case info.IsDir():
		return need.Kind == agents.Folder && f.copyIn(copying{path: need.Path}) == nil
	case need.Kind == agents.Argument:
		return f.bringProgram(need.Path, info)
	}
	return f.copyIn(copying{path: need.Path, kind: need.Kind, below: need.Below}) == nil
}

// isOwnLink is true of links that the user made outside any repository, which no apply can have written.
func (f *filling) isOwnLink(links []sandbox.Link) bool {
	return !slices.ContainsFunc(links, func(link sandbox.Link) bool {
		return !Within(link.Path, f.Home) || exists(filepath.Dir(link.Path), ".git")
	})
}

// bringProgram shows a program with what it loads. Any other file in a command is the user's data, and stays out.
func (f *filling) bringProgram(path string, info fs.FileInfo) bool {
	real, links := Follow(path)
	start := hostfs.Head(real, 4)
	if strings.Contains(real, "/node_modules/") || string(start) == "\x7fELF" && info.Mode()&0o111 != 0 {
		if before, _, ok := strings.Cut(real, "/node_modules/"); ok {
			real = before + "/node_modules"
		}
		f.show(real, "named by an agent's settings", true)
		f.addLinks(links)
		return true
	}
	if !bytes.HasPrefix(start, []byte("#!")) && !isCode(real) {
		return false
	}
	if len(links) > 0 && filepath.Ext(real) != ".sh" { // interpreters look for modules beside the real file
		if name, ok := f.home.setup.Name(path); !ok || !slices.ContainsFunc(f.home.setup.Listed, func(listed string) bool { return filepath.Dir(listed) == filepath.Dir(name) }) {
			f.addLinks(links)
			path = real
		}
	}
	script := string(hostfs.Head(real, maxSettings))
	if interpreter := strings.Fields(strings.TrimPrefix(script, "#!")); strings.HasPrefix(script, "#!") && len(interpreter) > 0 && filepath.IsAbs(interpreter[0]) {
		f.home.needs = append(f.home.needs, agents.Need{Path: filepath.Clean(interpreter[0]), Kind: agents.Argument})
	}
	for dir, height := filepath.Dir(path), 0; height < packageHeight && filepath.Ext(real) != ".sh"; dir, height = filepath.Dir(dir), height+1 {
		if isPackage(dir) && f.forbidden(hostfs.Resolved(dir)) == "" && !f.home.setup.IsFolder(dir) && !Within(f.in.Workspace, dir) {
			f.home.needs = append(f.home.needs, agents.Need{Path: dir, Kind: agents.Package})
			break
		}
	}
	for _, pattern := range []string{"*", "lib/*"} {
		neighbours, _ := filepath.Glob(Literal(filepath.Dir(path)) + "/" + pattern)
		for _, other := range neighbours {
			name := filepath.Base(other)
			stem := strings.TrimSuffix(name, filepath.Ext(name))
			named := slices.ContainsFunc([]string{name, "import " + stem, "from " + stem, "./" + stem}, func(text string) bool { return strings.Contains(script, text) })
			if named && isCode(name) && name[0] != '.' {
				f.home.needs = append(f.home.needs, agents.Need{Path: other, Kind: agents.Argument})
			}
		}
	}
	return f.copyIn(copying{path: path}) == nil
}

var manifests = []string{"package.json", "pyproject.toml", "deno.json", "uv.lock", "tsconfig.json"}

func isPackage(dir string) bool {
	return slices.ContainsFunc(manifests, func(name string) bool { return exists(dir, name) })
}

func isCode(name string) bool {
	return slices.Contains(strings.Fields(".sh .bash .zsh .fish .py .js .mjs .cjs .ts .mts .tsx .rb .pl .lua .php .jq .awk .wasm .jar"), filepath.Ext(name))
}

// finishAgents gives the agents their variables and system-wide settings, and keeps the paths of moved folders working.
func (f *filling) finishAgents() error {
	s := f.home.setup
	s.Finish()
	for name, value := range s.Env {
		if _, set := f.in.Contract.Env.Set[name]; !set && !slices.Contains(f.in.Contract.Env.Pass, name) {
			f.Set(name, string(f.conceal([]byte(value))))
		}
	}
	for name, dir := range s.Moved {
		dir = strings.Replace(dir, f.in.Host.Home+"/", f.Home+"/", 1)
		inUse := slices.ContainsFunc(f.Root.Mounts, func(m sandbox.Mount) bool { return Within(m.Target, dir) })
		if target := filepath.Join(f.Home, name); !inUse && !Within(target, dir) {
			f.addLinks([]sandbox.Link{{Path: dir, Target: target}})
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.System)) {
		// Named by its content, so that a run which has it mounted is not disturbed.
		data, _ := withoutCredentials(path, s.System[path], nil)
		name := "etc-" + digestOf(data)[:16]
		if !exists(f.home.ledger.dir, name) {
			if err := f.home.ledger.write(name, data); err != nil {
				return err
			}
		}
		if etc := f.mountAt("/etc"); etc != nil { // leaving the path out makes a place for it
			etc.Omit = append(etc.Omit, strings.TrimPrefix(path, "/etc/"))
			f.Add(sandbox.Mount{Source: filepath.Join(f.home.ledger.dir, name), Target: path, Ours: true}, "an agent's settings for the sandbox")
		}
	}
	for _, note := range s.Notes {
		if !slices.Contains(f.home.ledger.Told, note) {
			f.HomeNews = append(f.HomeNews, note)
		}
	}
	f.home.ledger.Told = s.Notes
	return nil
}
