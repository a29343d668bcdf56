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
	RoleWork     role = iota // outside any git directory
	RolePrivate              // in one, and held
	RoleScratch              // in one, and never applied
	RoleObject               // an object, which arrives only if a ref or the index needs it
	RoleFact                 // a ref, an entry of the stash or of the index
	RoleCarried              // a file that arrives with the refs
	RoleProgress             // the state of a merge or rebase, which arrives with HEAD and the index
	RoleConfig               // held, apart from its harmless settings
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
	{"refs/replace", RolePrivate, "it makes git show one object in place of another"},
	{"objects/info/*alternates", RolePrivate, "it makes git read objects from elsewhere"},
	{"HEAD", RoleFact, ""},
	{"packed-refs", RoleFact, ""},
	{"refs", RoleFact, ""},
	{"reftable", RoleFact, ""},
	{"index", RoleFact, ""},
	{"sharedindex.*", RoleFact, ""},
	{"objects", RoleObject, ""},
	{"lfs/objects", RoleCarried, ""},
	{"shallow", RoleCarried, ""},
	{"config", RoleConfig, "git runs commands named in its configuration"},

	{"MERGE_HEAD", RoleProgress, ""},
	{"MERGE_MODE", RoleProgress, ""},
	{"MERGE_MSG", RoleProgress, ""},
	{"MERGE_AUTOSTASH", RoleProgress, ""},
	{"SQUASH_MSG", RoleProgress, ""},
	{"CHERRY_PICK_HEAD", RoleProgress, ""},
	{"REVERT_HEAD", RoleProgress, ""},
	{"rebase-merge", RoleProgress, unfinished},
	{"rebase-apply", RoleProgress, unfinished},
	{"sequencer", RoleProgress, unfinished},
	{"BISECT_*", RoleProgress, unfinished},

	{"logs", RoleScratch, ""}, // apply writes a line of its own for each ref that it moves
	{"lfs", RoleScratch, ""},
	{"*_EDITMSG", RoleScratch, ""},
	{"ORIG_HEAD", RoleScratch, ""},
	{"FETCH_HEAD", RoleScratch, ""},
	{"REBASE_HEAD", RoleScratch, ""},
	{"AUTO_MERGE", RoleScratch, ""},
	{"MERGE_RR", RoleScratch, ""},
	{"rr-cache", RoleScratch, ""},
	{"gc.*", RoleScratch, ""},
	{"info/refs", RoleScratch, ""},
	{"description", RoleScratch, ""},
	{"hooks/*.sample", RoleScratch, ""}, // from git's template, and never run

	{"hooks", RolePrivate, "git runs hooks on the host"},
	{"config*", RolePrivate, "git runs commands named in its configuration"},
	{"info", RolePrivate, "it changes what git ignores and how it filters files"},
	{"commondir", RolePrivate, "it makes git read its configuration from elsewhere"},
}

// ProgressMarks are the paths whose presence says that a merge, rebase or the like is under way.
var ProgressMarks = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_START", "sequencer/head", "rebase-merge/head-name", "rebase-apply/head-name", "rebase-apply/next"}

// gitRole looks up a path relative to its git directory.
func gitRole(name string) (role, string) {
	switch {
	case strings.HasSuffix(name, ".lock"):
		return RoleScratch, ""
	case isObject(name): // most are
		return RoleObject, ""
	}
	for _, row := range gitFiles {
		for at := name; at != ""; at = fstree.Parent(at) {
			spelled := at
			if row.role == RolePrivate {
				spelled = protected.Fold(at)
			}
			if ok, _ := path.Match(row.glob, spelled); ok {
				return row.role, row.why
			}
		}
	}
	return RolePrivate, obeysFiles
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

// IsDotGit reports whether a path's last element is one that git would take for .git.
func IsDotGit(path string) bool {
	_, name := fstree.Split(path)
	return len(name) < 8 && protected.Fold(name) == ".git"
}
