// Package ignore says which paths of a workspace git ignores, and which it tracks.
//
// It reads the rules through the caller, who decides as of when. In doubt, as
// when a rule file or an index cannot be read, a path is not ignored.
package ignore

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
)

// A Source is the workspace whose rules count. It must be safe for concurrent use if the Folders are so used.
type Source struct {
	Forest   fstree.Forest
	ReadFile func(path string) ([]byte, error) // fs.ErrNotExist for anything but a regular file
	IsDir    func(path string) bool
}

// A Folder knows the rules that hold in it.
type Folder struct {
	// Under is the ignored folder that this one is, or is in, or "".
	Under string

	path    string
	parent  *Folder // nil at the top of a work tree
	tree    *workTree
	rules   gitdata.Ignore
	unknown bool // its rules could not be read
}

// A workTree is the workspace, or a repository inside it.
type workTree struct {
	source  *Source
	top     string // absolute
	rules   func() []gitdata.Ignore
	indexed string // the git directory whose index covers it, if any
	tracked func() (sorted []string, known bool)
	cached  func() map[string]gitstate.Stat
	entries func() gitstate.Facts
}

// Top returns the workspace's own folder.
func (s *Source) Top() *Folder {
	f := &Folder{tree: s.workTree(s.Forest.Main, s.gitDirOf(s.Forest.Main))}
	f.readRules()
	return f
}

// Enter returns a folder that is directly in f. Has says what may be in that one.
func (f *Folder) Enter(path string, has func(name string) bool) *Folder {
	inner := &Folder{Under: f.Under, path: path, parent: f, tree: f.tree}
	if inner.Under == "" && f.Ignores(path, true) {
		inner.Under = path
	}
	if source := f.tree.source; has(".git") && (inner.Under == "" || f.Tracks(path)) {
		top := source.Forest.Abs(path)
		if gitDir := source.gitDirOf(top); gitDir != "" {
			inner.Under, inner.parent, inner.tree = "", nil, source.workTree(top, gitDir)
		}
	}
	if inner.Under == "" && has(".gitignore") {
		inner.readRules()
	}
	return inner
}

func (f *Folder) readRules() {
	text, err := f.tree.source.ReadFile(fstree.Join(f.path, ".gitignore"))
	f.rules, f.unknown = gitdata.ParseIgnore(text), err != nil && !errors.Is(err, fs.ErrNotExist)
}

// Ignores reports whether the rules ignore a path directly in f, be it tracked or not.
func (f *Folder) Ignores(path string, dir bool) bool {
	if f.Under != "" {
		return true
	}
	for ; !f.unknown; f = f.parent {
		below := fstree.Below(path, f.path)
		if ignored, matched := f.rules.Match(below, dir); matched {
			return ignored
		}
		if f.parent != nil {
			continue
		}
		for _, rules := range f.tree.rules() {
			if ignored, matched := rules.Match(below, dir); matched {
				return ignored
			}
		}
		break
	}
	return false
}

// Tracks reports whether git's index has anything at, below or above a path in f.
func (f *Folder) Tracks(path string) bool {
	tracked, known := f.tree.tracked()
	path = f.inTree(path)
	if i, _ := slices.BinarySearch(tracked, path+"/"); !known || i < len(tracked) && fstree.Within(tracked[i], path) {
		return true
	}
	for ; path != ""; path = fstree.Parent(path) {
		if _, found := slices.BinarySearch(tracked, path); found {
			return true
		}
	}
	return false
}

// read takes an absolute path. What lies outside the workspace is read as it is now.
func (s *Source) read(path string) ([]byte, error) {
	rel, inside := s.Forest.Rel(filepath.Clean(path))
	if inside {
		data, err := s.ReadFile(rel)
		if !errors.Is(err, fs.ErrNotExist) {
			return data, err
		}
	}
	real, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, fs.ErrNotExist
	}
	if rel, inside := s.Forest.Rel(real); inside {
		return s.ReadFile(rel)
	}
	if info, err := os.Stat(real); err != nil || !info.Mode().IsRegular() || info.Size() > gitstate.MaxIndexSize {
		return nil, fs.ErrNotExist
	}
	return os.ReadFile(real)
}

// pointer follows a file that names a folder, such as .git or commondir.
func (s *Source) pointer(dir, name, prefix string) string {
	text, _ := s.read(filepath.Join(dir, name))
	target, ok := strings.CutPrefix(strings.TrimSpace(string(text)), prefix)
	switch {
	case !ok || target == "":
		return ""
	case filepath.IsAbs(target):
		return filepath.Clean(target)
	}
	return filepath.Join(dir, target)
}

func (s *Source) gitDirOf(top string) string {
	path := filepath.Join(top, ".git")
	rel, inside := s.Forest.Rel(path)
	if inside && s.IsDir(rel) {
		return path
	}
	if info, err := os.Stat(path); !inside && err == nil && info.IsDir() {
		return path
	}
	return s.pointer(top, ".git", "gitdir: ")
}

func (s *Source) workTree(top, gitDir string) *workTree {
	t := &workTree{source: s, top: top}
	t.rules = sync.OnceValue(func() []gitdata.Ignore { return s.sharedRules(top, gitDir) })
	indexed := gitDir
	for at := top; indexed == "" && at != filepath.Dir(at); { // what a repository above tracks still counts
		at = filepath.Dir(at)
		indexed = s.gitDirOf(at)
		if indexed != "" {
			t.top = at
		}
	}
	t.tracked = sync.OnceValues(func() ([]string, bool) { return s.trackedIn(indexed) })
	t.cached = sync.OnceValue(func() map[string]gitstate.Stat { return s.cachedIn(indexed) })
	t.entries = sync.OnceValue(func() gitstate.Facts { return s.entriesIn(indexed) })
	t.indexed = indexed
	return t
}

func (s *Source) commonDir(gitDir string) string {
	if gitDir == "" {
		return ""
	}
	return cmp.Or(s.pointer(gitDir, "commondir", ""), gitDir)
}

// sharedRules returns those beside the .gitignore files, the strongest first.
func (s *Source) sharedRules(top, gitDir string) (rules []gitdata.Ignore) {
	common := s.commonDir(gitDir)
	global, named := gitconfig.Effective(gitDir, common).Path("core.excludesfile", top)
	if !named {
		home, _ := os.UserHomeDir()
		global = filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config"), "git", "ignore")
	}
	files := []string{global}
	if common != "" {
		files = []string{common + "/info/exclude", global}
	}
	for _, file := range files {
		text, _ := s.read(file)
		rules = append(rules, gitdata.ParseIgnore(text))
	}
	return rules
}

func (s *Source) trackedIn(gitDir string) (paths []string, known bool) {
	if gitDir == "" {
		return nil, true
	}
	data, err := s.read(gitDir + "/index")
	if err != nil {
		return nil, errors.Is(err, fs.ErrNotExist)
	}
	format := s.formatOf(gitDir)
	index, err := gitstate.ParseIndex(data, format, func(path []byte) { paths = append(paths, strings.TrimSuffix(string(path), "/")) })
	if err == nil && index.Split {
		var entries gitstate.Facts
		entries, err = gitstate.ReadIndex(indexDir{s, gitDir}, format)
		for key := range entries {
			paths = append(paths, strings.TrimPrefix(key, "index/"))
		}
	}
	slices.Sort(paths)
	return paths, err == nil
}

// indexDir is as much of a git directory as reading its index needs.
type indexDir struct {
	source *Source
	path   string
}

func (d indexDir) ReadFile(name string) ([]byte, error) { return d.source.read(d.path + "/" + name) }
func (indexDir) Walk(string) ([]string, error)          { return nil, nil }

func (f *Folder) inTree(path string) string {
	return fstree.Below(f.tree.source.Forest.Abs(path), f.tree.top)
}

// Cached returns the stat data that git's index has for a path in f, or the zero value.
func (f *Folder) Cached(path string) gitstate.Stat { return f.tree.cached()[f.inTree(path)] }

// Staged returns the content that git's index has for a path in f, or nil.
func (f *Folder) Staged(path string) []byte {
	files := gitstate.IndexFiles(f.tree.entries()["index/"+f.inTree(path)])
	if len(files) == 0 {
		return nil
	}
	s := f.tree.source
	folder, done := gitdata.DiskFolder(s.commonDir(f.tree.indexed) + "/objects")
	defer done()
	const budget = 256 << 20 // of inflated bytes, with the bases of deltas
	objects := gitdata.NewStore(s.formatOf(f.tree.indexed), budget, folder)
	defer objects.Close()
	content, _ := objects.Content(files[0].ID)
	return content
}

func (s *Source) formatOf(gitDir string) gitdata.Format {
	config, _ := s.read(s.commonDir(gitDir) + "/config")
	return gitdata.FormatOf(config)
}

func (s *Source) cachedIn(gitDir string) map[string]gitstate.Stat {
	if gitDir == "" {
		return nil
	}
	stats := map[string]gitstate.Stat{}
	data, _ := s.read(gitDir + "/index")
	gitstate.RefreshIndex(data, s.formatOf(gitDir), func(path []byte, cached gitstate.Stat) (gitstate.Stat, bool) {
		stats[string(path)] = cached
		return cached, false
	})
	return stats
}

func (s *Source) entriesIn(gitDir string) gitstate.Facts {
	if gitDir == "" {
		return nil
	}
	entries, _ := gitstate.ReadIndex(indexDir{s, gitDir}, s.formatOf(gitDir))
	return entries
}
