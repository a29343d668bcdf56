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
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// A Repo is a git directory: a repository's, or a linked worktree's.
//
// One that the snapshot has, and that the run has kept, is known. Its state is
// carried by meaning, as facts. That of any other is carried as files.
type Repo struct {
	snapshot.Checkout
	Known  bool
	Fresh  bool   // the run made it
	Held   string // why all of it is held
	Format gitdata.Format

	startRefs, startIndex gitstate.Facts // read when first needed
}

// Linked reports whether it is the git directory of a linked worktree.
func (r *Repo) Linked() bool { return r.Common != r.GitDir }

// Classify gives each change its git directory and its role there.
func (w *Changeset) Classify() {
	w.FindKnown()
	w.ReposByDir = map[string]*Repo{}
	for _, r := range w.Known {
		w.ReposByDir[r.GitDir] = r
	}
	for _, c := range w.Paths {
		c.Role, c.GitHeld = RoleWork, ""
		dir := c.Path
		if !c.Start.IsDir() && !c.New.IsDir() {
			dir = fstree.Parent(dir)
		}
		c.Repo = w.RepoOf(dir)
		if c.Repo != nil {
			c.Role, c.GitHeld = classifier{w}.roleIn(c.Repo, c)
		}
		if (c.Start.IsLeaf() || c.New.IsLeaf()) && IsDotGit(c.Path) {
			c.Role, c.GitHeld = RolePrivate, "it tells git which directory to obey"
		}
	}
	for _, c := range w.Paths {
		if r := w.ReposByDir[c.Path]; r != nil && r.GitDir == c.Path && r.Fresh && r.Linked() && r.Held == "" {
			pointer := w.ByPath[fstree.Join(r.WorkTree, ".git")]
			pointer.Role, pointer.Repo, pointer.GitHeld = RoleCarried, r, ""
		}
	}
	w.classifyFacts()
}

func (w *Changeset) classifyFacts() {
	for _, f := range w.GitFacts {
		gitDir, _ := SplitFact(f.Path)
		f.Role, f.Repo = RoleFact, w.ReposByDir[gitDir]
		if f.Repo == nil || !f.Repo.Known {
			f.Role, f.Repo = RoleScratch, nil
		}
	}
}

// FindKnown lists the snapshot's repositories that the run still has.
func (w *Changeset) FindKnown() {
	earlier := w.Known
	w.Known = nil
	for _, found := range snapshot.Checkouts(w.Files, w.Of.Project.Host, func(path string) []byte { return w.Small(w.Files.Node(path)) }) {
		kept := func(dir string) bool {
			return snapshot.LooksLikeGitDir(func(name string) bool { return w.NodeAt(fstree.Join(dir, name)).Exists() })
		}
		if !kept(found.GitDir) || !kept(found.Common) || w.NodeAt(found.GitDir+"/HEAD").Type != manifest.File {
			continue
		}
		if i := slices.IndexFunc(earlier, func(r *Repo) bool { return r.GitDir == found.GitDir }); i >= 0 {
			w.Known = append(w.Known, earlier[i])
		} else {
			w.Known = append(w.Known, &Repo{Checkout: found, Known: true, Format: w.formatOf(found.Common)})
		}
	}
}

func (w *Changeset) formatOf(common string) gitdata.Format {
	return gitdata.FormatOf(w.Small(w.Files.Node(fstree.Join(common, "config"))))
}

// CommonOf returns the git directory that has the objects and refs for gitDir.
func (w *Changeset) CommonOf(gitDir string) string {
	if above, name := fstree.Split(fstree.Parent(gitDir)); name == "worktrees" && w.Files.Find(gitDir+"/commondir") != nil {
		return above
	}
	return gitDir
}

// HadAt reports whether the host had anything at a path before the run.
func (w *Changeset) HadAt(path string) bool {
	if c := w.ByPath[path]; c != nil {
		return c.Start.Exists()
	} else if w.PartOf(path) == "" {
		return w.Files.Find(path) != nil
	}
	_, err := os.Lstat(w.Of.Project.Host.Abs(path))
	return err == nil
}

// RepoOf returns the innermost git directory at or above dir, counting what the host and the run have together.
func (w *Changeset) RepoOf(dir string) *Repo {
	if r, ok := w.ReposByDir[dir]; ok {
		return r
	}
	var r *Repo
	if dir != "" {
		r = w.RepoOf(fstree.Parent(dir))
	}
	has := func(name string) bool { return w.madeAs(dir, name) || w.HadAt(fstree.Join(dir, name)) }
	if IsDotGit(dir) || dir == fstree.Graft || snapshot.LooksLikeGitDir(has) {
		r = w.otherRepo(dir, r)
	}
	w.ReposByDir[dir] = r
	return r
}

// madeAs reports whether the run has made a name in a folder, in any letter case.
func (w *Changeset) madeAs(dir, name string) bool {
	if w.folded == nil {
		w.folded = map[string]bool{}
		for _, c := range w.Paths {
			dir, name := fstree.Split(c.Path)
			if len(name) > 2*len("commondir") || !c.New.Exists() {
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
func (w *Changeset) otherRepo(dir string, outer *Repo) *Repo {
	head := w.ByPath[dir+"/HEAD"]
	r := &Repo{Checkout: snapshot.Checkout{GitDir: dir, Common: dir}, Fresh: head != nil && !head.Start.Exists()}
	if IsDotGit(dir) {
		r.WorkTree, r.HasWorkTree = fstree.Parent(dir), true
	}
	config := w.Small(w.NodeAt(dir + "/config"))
	r.Format = gitdata.FormatOf(config)
	isWorktree := outer != nil && fstree.Parent(dir) == outer.GitDir+"/worktrees"
	switch {
	case outer != nil && outer.Held != "":
		r.Held = outer.Held
	case outer != nil && !isWorktree && !fstree.Within(dir, outer.GitDir+"/modules"):
		r.Held = "it is a git directory hidden inside another"
	case w.Files.Find(dir+"/HEAD") != nil || head != nil && head.Start.Exists() && !head.New.Exists():
		r.Held = deletesRepo
	case isWorktree && r.Fresh && outer.Known && w.linkWorktree(r, outer):
	case !IsDotGit(dir) && w.HadAt(dir) && !w.HadAt(dir+"/HEAD"):
		r.Held = "it turns an existing folder into a git directory"
	case r.Fresh && w.needsHeldFiles(dir, config):
		r.Held = "this new repository does not work without its held files"
	}
	return r
}

const deletesRepo = "it deletes a git repository"

func (w *Changeset) needsHeldFiles(dir string, config []byte) bool {
	return w.NodeAt(dir+"/commondir").Exists() || w.NodeAt(dir+"/objects/info/alternates").Exists() ||
		slices.ContainsFunc(gitconfig.Parse(config), func(s gitconfig.Setting) bool {
			return strings.HasPrefix(s.Key, "extensions.") || strings.HasSuffix(s.Key, ".promisor")
		})
}

// linkWorktree accepts a new worktree whose git directory and new folder in the workspace name just each other.
func (w *Changeset) linkWorktree(r, outer *Repo) bool {
	host := w.Of.Project.Host
	follow := func(path, prefix string) string {
		target, _ := strings.CutPrefix(strings.TrimSuffix(string(w.Small(w.NodeAt(path))), "\n"), prefix)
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
	c := w.ByPath[pointer]
	if c == nil || c.Start.Exists() || filepath.Base(pointer) != ".git" || fstree.Parent(pointer) == "" ||
		follow(pointer, "gitdir: ") != r.GitDir || follow(r.GitDir+"/commondir", "") != outer.GitDir {
		return false
	}
	r.Common, r.WorkTree, r.HasWorkTree, r.Format = outer.GitDir, fstree.Parent(pointer), true, outer.Format
	return true
}

// A classifier tells what each file of a git directory means to git.
type classifier struct{ *Changeset }

// roleIn returns the role of a change in a git directory, and the reason if it is held.
func (w classifier) roleIn(r *Repo, c *Entry) (role, string) {
	name := fstree.Below(c.Path, r.GitDir)
	role, why := gitRole(name)
	folder := !c.Start.IsLeaf() && !c.New.IsLeaf() && !c.Origin.IsLeaf()
	switch {
	case r.Held == deletesRepo && w.isOthersWorktree(r):
		return RoleScratch, "" // the run cannot see its files, so git has pruned it
	case r.Held != "" && (role != RoleScratch || !c.New.Exists()):
		return RolePrivate, r.Held
	case c.New.Type == manifest.Link || c.Start.Type == manifest.Link:
		return RolePrivate, "it is a link in a git directory"
	case r.Known && folder && role != RoleProgress:
		return RoleScratch, "" // apply makes the folders that it needs
	case role == RoleProgress && !c.New.Exists():
		return role, ""
	case role == RoleObject && !isObject(name) && !folder:
		return RoleScratch, ""
	case name == "shallow" && (!r.Fresh && !c.Start.Exists() || !w.isIDList(c.New)):
		return RolePrivate, "it makes git take some commits for the first"
	case role == RoleCarried && name != "shallow" && !folder && (c.Start.Exists() || !gitdata.IsID(filepath.Base(name))):
		return RoleScratch, "" // large files are named by their content, and only ever added
	case !r.Known:
		return w.roleInOther(r, c, name, role, why)
	case role == RoleConfig:
		return w.roleOfConfig(c, why)
	}
	return role, why
}

func (w classifier) isOthersWorktree(r *Repo) bool {
	_, inside := w.Of.Project.Host.Rel(strings.TrimSpace(string(w.Small(w.Files.Node(r.GitDir + "/gitdir")))))
	return !inside && w.CommonOf(r.GitDir) != r.GitDir && w.NodeAt(w.CommonOf(r.GitDir)+"/HEAD").Exists()
}

// roleInOther carries git's data as files. The planner checks that it is sound.
func (w classifier) roleInOther(r *Repo, c *Entry, name string, role role, why string) (role, string) {
	switch {
	case c.New.IsDir() && !c.Start.Exists() && (role != RoleProgress && role != RoleScratch || name == ""):
		return RoleCarried, "" // empty, it means nothing to git
	case r.Linked() && (name == "gitdir" || name == "commondir" || name == "locked"):
		return RoleCarried, ""
	case role == RoleObject && c.Start.Exists():
		return RoleScratch, ""
	case role == RoleFact || role == RoleObject || role == RoleCarried || fstree.Within(name, "logs"):
		return RoleCarried, ""
	case role == RoleScratch:
		return role, ""
	}
	return RolePrivate, cmp.Or(why, obeysFiles)
}

func (w classifier) isIDList(n Node) bool {
	ids := strings.Fields(string(w.Small(n)))
	return !n.Exists() || len(ids) > 0 && !slices.ContainsFunc(ids, func(id string) bool { return !gitdata.IsID(id) })
}

func (w classifier) roleOfConfig(c *Entry, why string) (role, string) {
	if !c.New.Readable() || !c.Origin.Readable() || c.New.Size > workspace.MaxConfigSize || c.Origin.Size > workspace.MaxConfigSize {
		return RolePrivate, why
	}
	was, _ := gitconfig.SplitHarmless(w.Small(c.Origin))
	if now, _ := gitconfig.SplitHarmless(w.Small(c.New)); string(was) == string(now) {
		why = ""
	}
	return RoleConfig, why
}

// IsObjectFile reports whether a path is an object of a known repository.
func (w *Changeset) IsObjectFile(path string) bool {
	return slices.ContainsFunc(w.Known, func(r *Repo) bool { return fstree.Within(path, r.GitDir) && isObject(fstree.Below(path, r.GitDir)) })
}

// HadObject reports whether the run found an object's file there.
func (w *Changeset) HadObject(path string) bool {
	if w.PartOf(path) == "" {
		return w.Files.Find(path) != nil
	} else if w.Objects == "" {
		c := w.ByPath[path]
		return (c == nil || c.Start.Exists()) && w.HadAt(path)
	}
	_, err := os.Lstat(w.Of.Project.Linked(w.Objects).Abs(path))
	return err == nil
}
