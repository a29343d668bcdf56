package stage

import (
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// A HeadState is what a git directory has checked out.
type HeadState struct {
	Branch string // the full name, or "" if it is detached
	Commit string // "" on a branch that has none yet
}

// HeadOf follows HEAD, given its value and a way to look up other refs.
func HeadOf(value string, lookUp func(name string) string) (h HeadState) {
	const maxHops = 5 // git's own
	for range maxHops {
		name, symbolic := strings.CutPrefix(value, "ref: ")
		if !symbolic {
			h.Commit = value
			break
		}
		h.Branch, value = name, lookUp(name)
	}
	return h
}

// Value returns what HEAD itself holds.
func (h HeadState) Value() string {
	if h.Branch != "" {
		return "ref: " + h.Branch
	}
	return h.Commit
}

// String names it for a person.
func (h HeadState) String() string {
	if h.Branch != "" {
		return ShortName(h.Branch)
	}
	return "the commit " + h.Commit[:min(len(h.Commit), 10)]
}

// Branches starts the full name of each branch.
const Branches = "refs/heads/"

// Head returns the commit that a workspace has checked out now, or "".
func Head(git workspace.GitLayout) string {
	if git.GitDir == "" {
		return ""
	}
	common := workspace.CommonDir(git.GitDir)
	forest := fstree.Forest{Main: common}
	own, _ := forest.Rel(git.GitDir)
	root, err := forest.Open(fstree.Read)
	if err != nil {
		return ""
	}
	defer root.Close()
	return headIn(func(dir string) gitstate.Dir { return DiskDir{root, dir} }, own, "", gitdata.FormatOf(workspace.ReadSmall(common+"/config")))
}

// BaseCommit returns the commit that the run's snapshot has checked out, or "".
func (s *Stage) BaseCommit() string {
	w, err := s.load()
	gitDir, inside := s.Project.Host.Rel(s.Rec.Git.GitDir)
	if err != nil || !inside {
		return ""
	}
	common, _ := s.Project.Host.Rel(workspace.CommonDir(s.Rec.Git.GitDir))
	return headIn(w.StartDir, gitDir, common, w.formatOf(common))
}

// headIn reads no more than it must, as a repository may have many thousands of refs.
func headIn(open func(string) gitstate.Dir, gitDir, common string, format gitdata.Format) string {
	lookUp := func(dir, name string) string {
		data, _ := open(dir).ReadFile(name)
		if value, ok := gitdata.ParseRef(data); ok && value != "ref: refs/heads/.invalid" { // which is what a reftable leaves in HEAD
			return value
		}
		refs, _, _ := gitstate.ReadRefs(open(dir), format)
		return refs[name]
	}
	return HeadOf(lookUp(gitDir, "HEAD"), func(name string) string { return lookUp(common, name) }).Commit
}

// RunHead returns what the run has checked out in a git directory, known or not.
func (w *Changeset) RunHead(r *Repo) HeadState {
	switch {
	case r.Known:
		return w.Head(r, RunValue)
	case r.Linked():
		own, _, _ := gitstate.ReadRefs(w.RunDir(r.GitDir), r.Format)
		return HeadOf(own[KeyHead], func(name string) string { return w.Fact(r.Common, name, RunValue) })
	}
	refs, _, _ := gitstate.ReadRefs(w.RunDir(r.GitDir), r.Format)
	return HeadOf(refs[KeyHead], func(name string) string { return refs[name] })
}
