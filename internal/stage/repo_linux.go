package stage

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A repo is a git directory: a repository's, or a linked worktree's.
//
// One that the snapshot has, and that the run has kept, is known. Its state is
// carried by meaning, as facts. That of any other is carried as files.
type repo struct {
	snapshot.Checkout
	known  bool
	fresh  bool   // the run made it
	held   string // why all of it is held
	format gitdata.Format

	startRefs, startIndex gitdata.Facts // read when first needed
}

func (r *repo) linked() bool { return r.Common != r.GitDir }

// classify gives each change its git directory and its role there.
func (w *work) classify() {
	w.findKnown()
	w.repos = map[string]*repo{}
	for _, r := range w.known {
		w.repos[r.GitDir] = r
	}
	for _, c := range w.changes {
		c.role, c.gitHeld = roleWork, ""
		dir := c.path
		if !c.start.IsDir() && !c.new.IsDir() {
			dir = fstree.Parent(dir)
		}
		c.repo = w.repoOf(dir)
		if c.repo != nil {
			c.role, c.gitHeld = w.roleIn(c.repo, c)
		}
		if (c.start.IsLeaf() || c.new.IsLeaf()) && isDotGit(c.path) {
			c.role, c.gitHeld = rolePrivate, "it tells git which directory to obey"
		}
	}
	for _, c := range w.changes {
		if r := w.repos[c.path]; r != nil && r.GitDir == c.path && r.fresh && r.linked() && r.held == "" {
			pointer := w.byPath[fstree.Join(r.WorkTree, ".git")]
			pointer.role, pointer.repo, pointer.gitHeld = roleCarried, r, ""
		}
	}
	w.classifyFacts()
}

func (w *work) classifyFacts() {
	for _, f := range w.facts {
		gitDir, _ := splitFact(f.path)
		f.role, f.repo = roleFact, w.repos[gitDir]
		if f.repo == nil || !f.repo.known {
			f.role, f.repo = roleScratch, nil
		}
	}
}

func (w *work) findKnown() {
	earlier := w.known
	w.known = nil
	for _, found := range snapshot.Checkouts(w.files, w.stage.project.Host, func(path string) []byte { return w.small(w.files.Node(path)) }) {
		kept := func(dir string) bool {
			return snapshot.LooksLikeGitDir(func(name string) bool { return w.node(fstree.Join(dir, name)).Exists() })
		}
		if !kept(found.GitDir) || !kept(found.Common) || w.node(found.GitDir+"/HEAD").Type != manifest.File {
			continue
		}
		if i := slices.IndexFunc(earlier, func(r *repo) bool { return r.GitDir == found.GitDir }); i >= 0 {
			w.known = append(w.known, earlier[i])
		} else {
			w.known = append(w.known, &repo{Checkout: found, known: true, format: w.formatOf(found.Common)})
		}
	}
}

func (w *work) formatOf(common string) gitdata.Format {
	return gitdata.FormatOf(w.small(w.files.Node(fstree.Join(common, "config"))))
}

func (w *work) commonOf(gitDir string) string {
	if above, name := fstree.Split(fstree.Parent(gitDir)); name == "worktrees" && w.files.Find(gitDir+"/commondir") != nil {
		return above
	}
	return gitDir
}

// hadAt reports whether the host had anything at a path before the run.
func (w *work) hadAt(path string) bool {
	if c := w.byPath[path]; c != nil {
		return c.start.Exists()
	} else if w.partOf(path) == "" {
		return w.files.Find(path) != nil
	}
	_, err := os.Lstat(w.stage.project.Host.Abs(path))
	return err == nil
}

// repoOf returns the innermost git directory at or above dir, counting what the host and the run have together.
func (w *work) repoOf(dir string) *repo {
	if r, ok := w.repos[dir]; ok {
		return r
	}
	var r *repo
	if dir != "" {
		r = w.repoOf(fstree.Parent(dir))
	}
	has := func(name string) bool { return w.madeAs(dir, name) || w.hadAt(fstree.Join(dir, name)) }
	if isDotGit(dir) || dir == fstree.Graft || snapshot.LooksLikeGitDir(has) {
		r = w.otherRepo(dir, r)
	}
	w.repos[dir] = r
	return r
}

// madeAs reports whether the run has made a name in a folder, in any letter case.
func (w *work) madeAs(dir, name string) bool {
	if w.folded == nil {
		w.folded = map[string]bool{}
		for _, c := range w.changes {
			dir, name := fstree.Split(c.path)
			if len(name) > 2*len("commondir") || !c.new.Exists() {
				continue
			}
			name = protected.Fold(name)
			if name == "head" || name == "objects" || name == "refs" || name == "commondir" {
				w.folded[fstree.Join(dir, name)] = true
			}
		}
	}
	return w.folded[fstree.Join(dir, strings.ToLower(name))]
}

// otherRepo describes a git directory that is not known.
func (w *work) otherRepo(dir string, outer *repo) *repo {
	head := w.byPath[dir+"/HEAD"]
	r := &repo{Checkout: snapshot.Checkout{GitDir: dir, Common: dir}, fresh: head != nil && !head.start.Exists()}
	if isDotGit(dir) {
		r.WorkTree, r.HasWorkTree = fstree.Parent(dir), true
	}
	config := w.small(w.node(dir + "/config"))
	r.format = gitdata.FormatOf(config)
	isWorktree := outer != nil && fstree.Parent(dir) == outer.GitDir+"/worktrees"
	switch {
	case outer != nil && outer.held != "":
		r.held = outer.held
	case outer != nil && !isWorktree && !fstree.Within(dir, outer.GitDir+"/modules"):
		r.held = "it is a git directory hidden inside another"
	case w.files.Find(dir+"/HEAD") != nil || head != nil && head.start.Exists() && !head.new.Exists():
		r.held = deletesRepo
	case isWorktree && r.fresh && outer.known && w.linkWorktree(r, outer):
	case !isDotGit(dir) && w.hadAt(dir) && !w.hadAt(dir+"/HEAD"):
		r.held = "it turns an existing folder into a git directory"
	case r.fresh && w.needsHeldFiles(dir, config):
		r.held = "this new repository does not work without its held files"
	}
	return r
}

const deletesRepo = "it deletes a git repository"

func (w *work) needsHeldFiles(dir string, config []byte) bool {
	return w.node(dir+"/commondir").Exists() || w.node(dir+"/objects/info/alternates").Exists() ||
		slices.ContainsFunc(gitconfig.Parse(config), func(s gitconfig.Setting) bool {
			return strings.HasPrefix(s.Key, "extensions.") || strings.HasSuffix(s.Key, ".promisor")
		})
}

// linkWorktree accepts a new worktree whose git directory and new folder in the workspace name just each other.
func (w *work) linkWorktree(r, outer *repo) bool {
	host := w.stage.project.Host
	follow := func(path, prefix string) string {
		target, _ := strings.CutPrefix(strings.TrimSuffix(string(w.small(w.node(path))), "\n"), prefix)
		if !filepath.IsAbs(target) {
			if strings.Contains(strings.TrimLeft(target, "./"), "..") { // after a link, that would lead elsewhere
				return ""
			}
			target = filepath.Join(host.Abs(fstree.Parent(path)), target)
		}
		found, _ := host.Rel(target)
		return found
	}
	pointer := follow(r.GitDir+"/gitdir", "")
	c := w.byPath[pointer]
	if c == nil || c.start.Exists() || filepath.Base(pointer) != ".git" || fstree.Parent(pointer) == "" ||
		follow(pointer, "gitdir: ") != r.GitDir || follow(r.GitDir+"/commondir", "") != outer.GitDir {
		return false
	}
	r.Common, r.WorkTree, r.HasWorkTree, r.format = outer.GitDir, fstree.Parent(pointer), true, outer.format
	return true
}

// roleIn returns the role of a change in a git directory, and the reason if it is held.
func (w *work) roleIn(r *repo, c *change) (role, string) {
	name := fstree.Below(c.path, r.GitDir)
	role, why := gitRole(name)
	folder := !c.start.IsLeaf() && !c.new.IsLeaf() && !c.origin.IsLeaf()
	switch {
	case r.held == deletesRepo && w.isOthersWorktree(r):
		return roleScratch, "" // the run cannot see its files, so git has pruned it
	case r.held != "" && (role != roleScratch || !c.new.Exists()):
		return rolePrivate, r.held
	case c.new.Type == manifest.Link || c.start.Type == manifest.Link:
		return rolePrivate, "it is a link in a git directory"
	case r.known && folder && role != roleProgress:
		return roleScratch, "" // apply makes the folders that it needs
	case role == roleProgress && !c.new.Exists():
		return role, ""
	case role == roleObject && !isObject(name) && !folder:
		return roleScratch, ""
	case name == "shallow" && (!r.fresh && !c.start.Exists() || !w.isIDList(c.new)):
		return rolePrivate, "it makes git take some commits for the first"
	case role == roleCarried && name != "shallow" && !folder && (c.start.Exists() || !gitdata.IsID(filepath.Base(name))):
		return roleScratch, "" // large files are named by their content, and only ever added
	case !r.known:
		return w.roleInOther(r, c, name, role, why)
	case role == roleConfig:
		return w.roleOfConfig(c, why)
	}
	return role, why
}

func (w *work) isOthersWorktree(r *repo) bool {
	_, inside := w.stage.project.Host.Rel(strings.TrimSpace(string(w.small(w.files.Node(r.GitDir + "/gitdir")))))
	return !inside && w.commonOf(r.GitDir) != r.GitDir && w.node(w.commonOf(r.GitDir)+"/HEAD").Exists()
}

// roleInOther carries git's data as files. The planner checks that it is sound.
func (w *work) roleInOther(r *repo, c *change, name string, role role, why string) (role, string) {
	switch {
	case c.new.IsDir() && !c.start.Exists() && (role != roleProgress && role != roleScratch || name == ""):
		return roleCarried, "" // empty, it means nothing to git
	case r.linked() && (name == "gitdir" || name == "commondir" || name == "locked"):
		return roleCarried, ""
	case role == roleObject && c.start.Exists():
		return roleScratch, ""
	case role == roleFact || role == roleObject || role == roleCarried || fstree.Within(name, "logs"):
		return roleCarried, ""
	case role == roleScratch:
		return role, ""
	}
	return rolePrivate, cmp.Or(why, obeysFiles)
}

func (w *work) isIDList(n node) bool {
	ids := strings.Fields(string(w.small(n)))
	return !n.Exists() || len(ids) > 0 && !slices.ContainsFunc(ids, func(id string) bool { return !gitdata.IsID(id) })
}

func (w *work) roleOfConfig(c *change, why string) (role, string) {
	if !c.new.Readable() || !c.origin.Readable() || c.new.Size > maxConfigSize || c.origin.Size > maxConfigSize {
		return rolePrivate, why
	}
	was, _ := gitconfig.SplitHarmless(w.small(c.origin))
	if now, _ := gitconfig.SplitHarmless(w.small(c.new)); string(was) == string(now) {
		why = ""
	}
	return roleConfig, why
}

// isObjectFile reports whether a path is an object of a known repository.
func (w *work) isObjectFile(path string) bool {
	return slices.ContainsFunc(w.known, func(r *repo) bool { return fstree.Within(path, r.GitDir) && isObject(fstree.Below(path, r.GitDir)) })
}

// hadObject reports whether the run found an object's file there.
func (w *work) hadObject(path string) bool {
	if w.partOf(path) == "" {
		return w.files.Find(path) != nil
	} else if w.Objects == "" {
		c := w.byPath[path]
		return (c == nil || c.start.Exists()) && w.hadAt(path)
	}
	_, err := os.Lstat(w.stage.project.Linked(w.Objects).Abs(path))
	return err == nil
}
