package stage

import (
	"path"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/protected"
)

// role is what a change is to git.
type role uint8

const (
	roleWork     role = iota // outside any git directory
	rolePrivate              // in one, and held
	roleScratch              // in one, and never applied
	roleObject               // an object, which arrives only if a ref or the index needs it
	roleFact                 // a ref, an entry of the stash or of the index
	roleCarried              // a file that arrives with the refs
	roleProgress             // the state of a merge or rebase, which arrives with HEAD and the index
	roleConfig               // held, apart from its harmless settings
)

const (
	unfinished = "it is an unfinished rebase or bisection, whose remaining steps can run commands"
	obeysFiles = "git obeys the files in its directory"
)

// gitFiles says what becomes of each path in a git directory. The first row
// that matches the path, or a folder above it, decides. What no row matches is held.
var gitFiles = [...]struct {
	glob string
	role role
	why  string // for a path that is held, the reason that a person is given
}{
	{"refs/replace", rolePrivate, "it makes git show one object in place of another"},
	{"objects/info/*alternates", rolePrivate, "it makes git read objects from elsewhere"},
	{"HEAD", roleFact, ""},
	{"packed-refs", roleFact, ""},
	{"refs", roleFact, ""},
	{"reftable", roleFact, ""},
	{"index", roleFact, ""},
	{"sharedindex.*", roleFact, ""},
	{"objects", roleObject, ""},
	{"lfs/objects", roleCarried, ""},
	{"shallow", roleCarried, ""},
	{"config", roleConfig, "git runs commands named in its configuration"},

	{"MERGE_HEAD", roleProgress, ""},
	{"MERGE_MODE", roleProgress, ""},
	{"MERGE_MSG", roleProgress, ""},
	{"MERGE_AUTOSTASH", roleProgress, ""},
	{"SQUASH_MSG", roleProgress, ""},
	{"CHERRY_PICK_HEAD", roleProgress, ""},
	{"REVERT_HEAD", roleProgress, ""},
	{"rebase-merge", roleProgress, unfinished},
	{"rebase-apply", roleProgress, unfinished},
	{"sequencer", roleProgress, unfinished},
	{"BISECT_*", roleProgress, unfinished},

	{"logs", roleScratch, ""}, // apply writes a line of its own for each ref that it moves
	{"lfs", roleScratch, ""},
	{"*_EDITMSG", roleScratch, ""},
	{"ORIG_HEAD", roleScratch, ""},
	{"FETCH_HEAD", roleScratch, ""},
	{"REBASE_HEAD", roleScratch, ""},
	{"AUTO_MERGE", roleScratch, ""},
	{"MERGE_RR", roleScratch, ""},
	{"rr-cache", roleScratch, ""},
	{"gc.*", roleScratch, ""},
	{"info/refs", roleScratch, ""},
	{"description", roleScratch, ""},
	{"hooks/*.sample", roleScratch, ""}, // from git's template, and never run

	{"hooks", rolePrivate, "git runs hooks on the host"},
	{"config*", rolePrivate, "git runs commands named in its configuration"},
	{"info", rolePrivate, "it changes what git ignores and how it filters files"},
	{"commondir", rolePrivate, "it makes git read its configuration from elsewhere"},
}

// progressMarks are the paths whose presence says that a merge, rebase or the like is under way.
var progressMarks = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_START", "sequencer/head", "rebase-merge/head-name", "rebase-apply/head-name", "rebase-apply/next"}

// gitRole looks up a path relative to its git directory.
func gitRole(name string) (role, string) {
	switch {
	case strings.HasSuffix(name, ".lock"):
		return roleScratch, ""
	case isObject(name): // most are
		return roleObject, ""
	}
	for _, row := range gitFiles {
		for at := name; at != ""; at = fstree.Parent(at) {
			spelled := at
			if row.role == rolePrivate {
				spelled = protected.Fold(at)
			}
			if ok, _ := path.Match(row.glob, spelled); ok {
				return row.role, row.why
			}
		}
	}
	return rolePrivate, obeysFiles
}

// isObject reports whether a path in a git directory is a loose object or part of a pack.
func isObject(name string) bool {
	rest, ok := strings.CutPrefix(name, "objects/")
	dir, last := fstree.Split(rest)
	if !ok || dir != "pack" {
		return ok && len(dir) == 2 && gitdata.IsID(dir+last)
	}
	stem, kind, _ := strings.Cut(last, ".")
	return gitdata.IsID(stem[strings.LastIndexByte(stem, '-')+1:]) &&
		(kind == "pack" || kind == "idx" || kind == "rev" || kind == "mtimes" || kind == "promisor")
}

func isDotGit(path string) bool {
	_, name := fstree.Split(path)
	return len(name) < 8 && protected.Fold(name) == ".git"
}
