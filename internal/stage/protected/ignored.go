package protected

import (
	"path"
	"slices"
	"strings"
)

// An IgnoredChange is a change to a file or link that git ignores.
type IgnoredChange struct {
	Path    string // from the workspace
	Existed bool   // a file or link was there before
	Exists  bool   // one is there after
}

// A Tree is the workspace before and after a run.
type Tree interface {
	// Before returns the first bytes of a regular file, or nil if there is none.
	Before(path string, limit int) []byte
	// After is Before for the workspace as the run left it.
	After(path string, limit int) []byte
	// Existed reports whether anything was there before, a folder too.
	Existed(path string) bool
}

// A Verdict is the decision on one change. If both fields are empty, it is applied without remark.
type Verdict struct {
	Held    string // why the change is held, or ""
	Package string // if not held: the folder of the existing dependency that it replaces or removes
}

const (
	lostFile     = "git ignores this file, so it cannot bring it back"
	lostDatabase = "git ignores this database, so it cannot bring it back"
	editedCode   = "it changes an installed dependency, and no install accounts for that"
	shadowsCode  = "it would be loaded in place of an installed dependency"
	editedBin    = "it changes the commands of installed packages, and no install accounts for that"
	editedEnv    = "it changes a Python environment, and no install accounts for that"
)

// maxListSize bounds the reading of a package's manifest or list of files.
const maxListSize = 32 << 20

// JudgeIgnored returns one verdict for each of a run's changes to ignored files and links.
//
// It holds the change or deletion of a file that no tool makes again, and an
// edit to an installed dependency that no install accounts for. A run can forge
// the records of an install, so all that those earn is to be named in Package
// instead of held. New packages, build output and caches pass unnamed, whatever is in them.
func JudgeIgnored(changes []IgnoredChange, tree Tree) []Verdict {
	j := newJudge(changes, tree)
	node, python := newNodeJudge(j), newPythonJudge(j)
	verdicts := make([]Verdict, len(changes))
	for i, c := range changes {
		switch environment := python.environmentOf(c.Path); {
		case environment != "":
			verdicts[i] = python.verdict(c, environment)
		case strings.Contains("/"+c.Path, "/node_modules/"):
			verdicts[i] = node.verdict(c)
		case path.Base(c.Path) == "node_modules":
			verdicts[i] = node.judgeLinkedModules(c)
		default:
			verdicts[i] = j.fileVerdict(c)
		}
	}
	return verdicts
}

// A judge knows the changes of one run, and remembers what it has asked the tree.
type judge struct {
	tree          Tree
	changes       []IgnoredChange
	byPath        map[string]IgnoredChange
	existed       func(path string) bool
	inBuildFolder func(dir string) bool
}

func newJudge(changes []IgnoredChange, tree Tree) *judge {
	j := &judge{tree: tree, changes: slices.Clone(changes), byPath: make(map[string]IgnoredChange, len(changes))}
	slices.SortFunc(j.changes, comparePaths) // by bytes, which the caller's order need not be
	for _, c := range changes {
		j.byPath[c.Path] = c
	}
	j.existed = remember(func(rel string) bool {
		return rel == "." || j.existed(path.Dir(rel)) && tree.Existed(rel)
	})
	j.inBuildFolder = remember(j.findBuildFolder)
	return j
}

func (j *judge) changed(rel string) bool {
	_, ok := j.byPath[rel]
	return ok
}

// changesBelow returns the changes inside a folder.
func (j *judge) changesBelow(dir string) []IgnoredChange {
	if dir == "." {
		return j.changes
	}
	from, _ := slices.BinarySearchFunc(j.changes, IgnoredChange{Path: dir + "/"}, comparePaths)
	to, _ := slices.BinarySearchFunc(j.changes, IgnoredChange{Path: dir + "0"}, comparePaths) // "0" follows "/"
	return j.changes[from:to]
}

func comparePaths(a, b IgnoredChange) int { return strings.Compare(a.Path, b.Path) }

// remember returns f with a memory of its answers.
func remember[V any](f func(string) V) func(string) V {
	answers := map[string]V{}
	return func(key string) V {
		answer, known := answers[key]
		if !known {
			answer = f(key)
			answers[key] = answer
		}
		return answer
	}
}
