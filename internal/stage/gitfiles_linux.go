package stage

import (
	"path"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/held"
)

// gitFiles says what becomes of each path in a git directory. The first row
// that matches the path, or a folder above it, decides. What no row matches is held.
var gitFiles = [...]struct {
	glob string
	role role
	why  string
}{
	{"HEAD", roleRef, "names the current commit"},
	{"packed-refs", roleRef, "holds refs"},
	{"refs/replace", rolePrivate, "it makes git show one object in place of another"},
	{"refs", roleRef, "holds refs"},
	{"logs", roleLog, "holds reflogs, and with them the stash"},
	{"index", roleIndex, "lists what is staged for the next commit"},
	{"sharedindex.*", roleObject, "is the immutable part of a split index"},

	{"objects/info/*alternates", rolePrivate, "it makes git read objects from elsewhere"},
	{"objects", roleObject, "holds objects; isObject picks them out from caches and leftovers"},
	{"lfs", roleObject, "holds large files, named by their content"},

	{"*_EDITMSG", roleScratch, "is the last message typed"},
	{"ORIG_HEAD", roleScratch, "is a note of the previous commit"},
	{"FETCH_HEAD", roleScratch, "is a note of the last fetch"},
	{"REBASE_HEAD", roleScratch, "is a note of the last commit replayed"},
	{"AUTO_MERGE", roleScratch, "is a note of the last merge"},
	{"MERGE_RR", roleScratch, "is a note of the last conflicts"},
	{"MERGE_MSG", roleScratch, "is a suggested message"},
	{"SQUASH_MSG", roleScratch, "is a suggested message"},
	{"rr-cache", roleScratch, "is a cache of resolved conflicts"},
	{"gc.*", roleScratch, "is left by git gc"},
	{"info/refs", roleScratch, "is a cache that git gc rewrites"},
	{"description", roleScratch, "comes from git's template"},
	{"hooks/*.sample", roleScratch, "comes from git's template and never runs"},

	{"hooks", rolePrivate, "git runs hooks on the host"},
	{"config*", rolePrivate, "git runs commands named in its configuration"},
	{"info", rolePrivate, "it changes what git ignores and how it filters files"},
	{"commondir", rolePrivate, "it makes git read its configuration from elsewhere"},
	{"reftable", rolePrivate, "Cordon cannot read refs in this format"},
}

// plainFolders may be made in a git directory. Empty, they mean nothing to git.
var plainFolders = [...]string{"", "branches", "hooks", "info", "modules", "worktrees"}

// gitRole looks up a path relative to its git directory. The reason is for a held path.
func gitRole(rel string) (role, string) {
	if strings.HasSuffix(rel, ".lock") {
		return roleScratch, ""
	}
	for _, row := range gitFiles {
		for at := rel; at != ""; at = fstree.Parent(at) {
			name := at
			if row.role == rolePrivate {
				name = held.Fold(at)
			}
			if ok, _ := path.Match(row.glob, name); !ok {
				continue
			}
			if row.role == rolePrivate {
				return rolePrivate, row.why
			}
			return row.role, ""
		}
	}
	return rolePrivate, "git obeys the files in its directory"
}

// isObject reports whether a path below objects/ or lfs/ is content, or a folder for it.
func isObject(rel string, dir bool) bool {
	parts := strings.Split(rel, "/")
	last := parts[len(parts)-1]
	switch {
	case len(parts) == 1:
		return dir || gitdata.IsID(strings.TrimPrefix(rel, "sharedindex."))
	case parts[0] == "lfs":
		return parts[1] == "objects" && gitdata.IsHex("0"+strings.Join(parts[2:], "")) && (dir || gitdata.IsID(last))
	case len(parts) == 2:
		return dir && (last == "pack" || last == "info" || len(last) == 2 && gitdata.IsHex(last))
	case len(parts) > 3 || dir:
		return false
	case parts[1] != "pack":
		return len(parts[1]) == 2 && gitdata.IsID(parts[1]+last)
	}
	stem, kind, _ := strings.Cut(last, ".")
	return gitdata.IsID(stem[strings.LastIndexByte(stem, '-')+1:]) &&
		(kind == "pack" || kind == "idx" || kind == "rev" || kind == "mtimes" || kind == "promisor")
}
