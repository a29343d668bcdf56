package protected

import (
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

var builtinTable = sync.OnceValue(func() *table { return newTable(builtin[:]) })

// A kind is what a path is, as far as the built-in list cares.
type kind int

const (
	fileKind kind = iota
	linkKind
	folderKind
)

// builtinReason says why the built-in list holds rel, or returns "".
func builtinReason(rel string, k kind) string {
	rows := builtinTable()
	folder, installed := "", false
	for rest := Fold(rel); rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		if isWorktrees(name, rest) {
			// A link in the place of the folder, or of one checkout, could lead anywhere.
			if k == linkKind && strings.Count(rest, "/") <= 1 {
				return agentSettings
			}
			name, rest, _ = strings.Cut(rest, "/")
		}
		why := rows.find(folder, name)
		if why != "" && (!installed || obeyedInPackages(why)) {
			return why
		}
		folder, installed = name, installed || slices.Contains(packageFolders, name)
	}
	last := folder
	switch {
	case installed && last != ".github":
	case k != folderKind && isEnvFile(last):
		return envFile
	case k == linkKind:
		return rows.folders[last]
	}
	return ""
}

// isWorktrees reports whether name, followed by rest, is an agent's folder of checkouts or lies in one.
func isWorktrees(name, rest string) bool {
	return (rest == "worktrees" || strings.HasPrefix(rest, "worktrees/")) && slices.Contains(worktreeParents, name)
}

// inWorktree returns the part of rel below the first checkout that an agent made, or "".
func inWorktree(rel string) string {
	if !strings.Contains(rel, "/worktrees/") {
		return ""
	}
	for rest := rel; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		if isWorktrees(name, rest) {
			_, below, _ := strings.Cut(strings.TrimPrefix(rest, "worktrees/"), "/")
			return below
		}
	}
	return ""
}

// AtTop returns those of names, the entries of a workspace's own folder, that
// the built-in list covers, and the built-in paths that lie just below them.
// It leaves out ".env" and the rows with a "*" below a folder, since names alone
// do not tell whether those match.
func (r *Rules) AtTop(names []string) (paths []string) {
	for _, name := range names {
		folded := Fold(name)
		if builtinTable().find("", folded) != "" || isEnvFile(folded) && folded != ".env" {
			paths = append(paths, name)
			continue
		}
		for _, row := range builtin {
			rest, below := strings.CutPrefix(row.name, folded+"/")
			if below && !strings.Contains(rest, "*") {
				paths = append(paths, name+"/"+rest)
			}
		}
	}
	return paths
}

// Fold returns the spelling under which a filesystem that ignores case finds a name.
// Going through upper case catches letters such as the long s.
func Fold(name string) string {
	for i := range len(name) {
		if name[i] >= utf8.RuneSelf {
			return strings.ToLower(strings.ToUpper(name))
		}
	}
	return strings.ToLower(name)
}
