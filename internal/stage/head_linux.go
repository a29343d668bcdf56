package stage

import (
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// A head is what a git directory has checked out.
type head struct {
	branch string // the full name, or "" if it is detached
	commit string // "" on a branch that has none yet
}

// headOf follows HEAD, given its value and a way to look up other refs.
func headOf(value string, lookUp func(name string) string) (h head) {
	const maxHops = 5 // git's own
	for range maxHops {
		name, symbolic := strings.CutPrefix(value, "ref: ")
		if !symbolic {
			h.commit = value
			break
		}
		h.branch, value = name, lookUp(name)
	}
	return h
}

// value returns what HEAD itself holds.
func (h head) value() string {
	if h.branch != "" {
		return "ref: " + h.branch
	}
	return h.commit
}

// String names it for a person.
func (h head) String() string {
	if h.branch != "" {
		return shortName(h.branch)
	}
	return "the commit " + h.commit[:min(len(h.commit), 10)]
}

const branches = "refs/heads/"

// Head returns the commit that a workspace has checked out now, or "".
func Head(git GitLayout) string {
	if git.GitDir == "" {
		return ""
	}
	common := commonDir(git.GitDir)
	forest := fstree.Forest{Main: common}
	own, _ := forest.Rel(git.GitDir)
	root, err := forest.Open(fstree.Read)
	if err != nil {
		return ""
	}
	defer root.Close()
	return headIn(func(dir string) gitdata.Dir { return diskDir{root, dir} }, own, "", gitdata.FormatOf(readSmall(common+"/config")))
}

// BaseCommit returns the commit that the run's snapshot has checked out, or "".
func (s *Stage) BaseCommit() string {
	w, err := s.load()
	gitDir, inside := s.project.Host.Rel(s.state.Git.GitDir)
	if err != nil || !inside {
		return ""
	}
	common, _ := s.project.Host.Rel(commonDir(s.state.Git.GitDir))
	return headIn(w.startDir, gitDir, common, w.formatOf(common))
}

// headIn reads no more than it must, as a repository may have many thousands of refs.
func headIn(open func(string) gitdata.Dir, gitDir, common string, format gitdata.Format) string {
	lookUp := func(dir, name string) string {
		data, _ := open(dir).ReadFile(name)
		if value, ok := gitdata.ParseRef(data); ok && value != "ref: refs/heads/.invalid" { // which is what a reftable leaves in HEAD
			return value
		}
		refs, _, _ := gitdata.ReadRefs(open(dir), format)
		return refs[name]
	}
	return headOf(lookUp(gitDir, "HEAD"), func(name string) string { return lookUp(common, name) }).commit
}

// runHead returns what the run has checked out in a git directory, known or not.
func (w *work) runHead(r *repo) head {
	switch {
	case r.known:
		return w.head(r, runValue)
	case r.linked():
		own, _, _ := gitdata.ReadRefs(w.runDir(r.GitDir), r.format)
		return headOf(own[keyHead], func(name string) string { return w.fact(r.Common, name, runValue) })
	}
	refs, _, _ := gitdata.ReadRefs(w.runDir(r.GitDir), r.format)
	return headOf(refs[keyHead], func(name string) string { return refs[name] })
}
