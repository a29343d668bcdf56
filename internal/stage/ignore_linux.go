package stage

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

const maxRuleFile = 8 << 20

// An ignorer says which changes git would have ignored before the run. It
// reads no rule that the run wrote, and in doubt a path is not ignored.
type ignorer struct {
	stage   *Stage
	entries map[place]*entry
	staged  roots
	base    *os.File
	folders map[string]*ignoreFolder
}

type ignoreFolder struct {
	rel     string
	parent  *ignoreFolder // nil at the top of a work tree
	tree    *workTree
	rules   gitdata.Ignore
	unknown bool   // its rules could not be read
	under   string // the ignored folder that it is, or is in
}

// A workTree is the workspace, or a repository that the host has inside it.
type workTree struct {
	top, gitDir string           // absolute
	rules       []gitdata.Ignore // beside the .gitignore files, strongest first
	tracked     map[string]bool  // true for an entry of an index, false for a folder above one
	unknown     bool             // an index could not be read
}

// group returns the ignored folder that a change is in, or its own path if only that is ignored, or "".
func (g *ignorer) group(e *entry) string {
	rel := e.At.Rel
	if e.At.Tree > 0 || e.Secret != "" || rel == "" {
		return ""
	} else if e.Role != roleWork {
		return g.folder(fstree.Parent(e.Repo)).under
	}
	f := g.folder(fstree.Parent(rel))
	for _, side := range [...]node{e.Base, e.expected(), e.New} {
		if f.under == "" && side.exists() && !f.ignores(rel, side.isDir()) {
			return ""
		}
	}
	if _, tracked := g.lookUp(f.tree, rel); tracked {
		return ""
	}
	return cmp.Or(f.under, rel)
}

func (f *ignoreFolder) ignores(rel string, dir bool) bool {
	for ; !f.unknown; f = f.parent {
		below := fstree.Below(rel, f.rel)
		if ignored, matched := f.rules.Match(below, dir); matched {
			return ignored
		} else if f.parent != nil {
			continue
		}
		for _, rules := range f.tree.rules {
			if ignored, matched := rules.Match(below, dir); matched {
				return ignored
			}
		}
		break
	}
	return false
}

func (g *ignorer) folder(rel string) *ignoreFolder {
	if f := g.folders[rel]; f != nil {
		return f
	}
	f, path := &ignoreFolder{rel: rel}, filepath.Join(g.stage.setup.Workspace, rel)
	g.folders[rel] = f
	if rel != "" {
		f.parent = g.folder(fstree.Parent(rel))
		if f.tree, f.under = f.parent.tree, f.parent.under; f.under == "" && f.parent.ignores(rel, true) {
			f.under = rel
		}
	}
	if e := g.entries[place{Rel: rel}]; e != nil && !e.Base.isDir() {
		return f
	}
	if gitDir := g.gitDirOf(path); rel == "" || gitDir != "" && (f.under == "" || g.isEntry(f.tree, rel)) {
		f.parent, f.under, f.tree = nil, "", g.workTree(path, gitDir)
	}
	if f.under == "" {
		text, known := g.before(filepath.Join(path, ".gitignore"))
		f.rules, f.unknown = gitdata.ParseIgnore(text), !known
	}
	return f
}

// gitDirOf returns the git directory of a work tree that the run did not make.
func (g *ignorer) gitDirOf(top string) string {
	path := filepath.Join(top, ".git")
	if e := g.entryAt(path); e != nil && !e.Base.exists() {
		return ""
	} else if info, err := os.Stat(path); err == nil && info.IsDir() {
		return path
	}
	text, _ := g.before(path)
	if dir, ok := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: "); ok {
		return filepath.Clean(seenFrom(top, dir))
	}
	return ""
}

func (g *ignorer) workTree(top, gitDir string) *workTree {
	t := &workTree{top: top, gitDir: gitDir}
	home, _ := os.UserHomeDir()
	settings := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config"), "git")
	configs := []string{"/etc/gitconfig", settings + "/config", home + "/.gitconfig"}
	if named := os.Getenv("GIT_CONFIG_GLOBAL"); named != "" {
		configs = append(configs[:1], named)
	}
	if gitDir != "" {
		configs = append(configs, commonDir(gitDir)+"/config")
		t.rules = append(t.rules, gitdata.ParseIgnore(g.beforeFollowing(commonDir(gitDir)+"/info/exclude")))
	} else if outer, err := FindWorkspace(top); err == nil { // what a repository above tracks still counts
		t.top, t.gitDir = outer, g.gitDirOf(outer)
	}
	global := settings + "/ignore"
	for _, config := range configs {
		for _, global = range gitdata.Setting(g.beforeFollowing(config), "core", "excludesFile") {
			if rest, ok := strings.CutPrefix(global, "~/"); ok {
				global = filepath.Join(home, rest)
			}
		}
	}
	t.rules = append(t.rules, gitdata.ParseIgnore(g.beforeFollowing(seenFrom(top, global))))
	return t
}

func (g *ignorer) entryAt(path string) *entry {
	for i, t := range g.stage.setup.Trees {
		if inside(path, t.Host) {
			return g.entries[place{i, fstree.Below(path, t.Host)}]
		}
	}
	return nil
}

// before returns a file as the host had it before the run changed it. A link has no text.
func (g *ignorer) before(path string) (text []byte, known bool) {
	e := g.entryAt(path)
	switch {
	case e == nil:
	case e.Base.Type != typeFile:
		return nil, true
	case e.Text.Kept:
		text = make([]byte, e.Text.Size)
		_, err := g.base.ReadAt(text, e.Text.Offset)
		return text, err == nil
	case e.Done != nil:
		return nil, false
	}
	return readRegular(path, maxRuleFile)
}

func (g *ignorer) beforeFollowing(path string) []byte {
	if real, err := filepath.EvalSymlinks(path); err == nil && g.entryAt(path) == nil {
		path = real
	}
	text, _ := g.before(path)
	return text
}

// readRegular takes anything but a regular file for an empty one.
func readRegular(path string, limit int64) (data []byte, ok bool) {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, err == nil || fstree.Absent(err)
	} else if info.Size() > limit {
		return nil, false
	}
	data, err = os.ReadFile(path)
	return data, err == nil
}

func (g *ignorer) isEntry(t *workTree, rel string) bool {
	isEntry, _ := g.lookUp(t, rel)
	return isEntry
}

// lookUp reports whether an index has rel itself, and whether git tracks anything at, below or above it.
func (g *ignorer) lookUp(t *workTree, rel string) (isEntry, tracked bool) {
	if t.tracked == nil {
		g.readIndexes(t)
	}
	rel = fstree.Below(filepath.Join(g.stage.setup.Workspace, rel), t.top)
	isEntry, tracked = t.tracked[rel]
	for at := fstree.Parent(rel); at != "" && !tracked; at = fstree.Parent(at) {
		tracked = t.tracked[at]
	}
	return isEntry, tracked || t.unknown
}

// readIndexes reads the host's index and the run's, with the shared parts of split ones.
func (g *ignorer) readIndexes(t *workTree) {
	if t.tracked = map[string]bool{}; t.gitDir == "" {
		return
	}
	format := gitdata.FormatOf(g.beforeFollowing(commonDir(t.gitDir) + "/config"))
	add := func(data []byte, ok bool) {
		_, err := gitdata.ParseIndex(data, format, func(path []byte) {
			at := strings.TrimSuffix(string(path), "/")
			for t.tracked[at] = true; at != ""; {
				at = fstree.Parent(at)
				if _, seen := t.tracked[at]; seen {
					break
				}
				t.tracked[at] = false
			}
		})
		t.unknown = t.unknown || !ok || err != nil && len(data) > 0
	}
	isIndex := func(name string) bool { return name == "index" || strings.HasPrefix(name, "sharedindex.") }
	files, _ := os.ReadDir(t.gitDir)
	for _, file := range files {
		if isIndex(file.Name()) {
			add(readRegular(filepath.Join(t.gitDir, file.Name()), gitdata.MaxIndexSize))
		}
	}
	for at, e := range g.entries {
		dir, name := fstree.Split(at.Rel)
		if isIndex(name) && e.New.Type == typeFile && filepath.Join(g.stage.setup.Trees[at.Tree].Host, dir) == t.gitDir {
			data, err := g.staged[at.Tree].ReadFile(at.Rel, gitdata.MaxIndexSize)
			add(data, err == nil)
		}
	}
}
