package gitconfig

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/base/hostfs"
)

// holds evaluates the condition of an includeIf section in file. As in git, an unknown one is false.
func (l *loader) holds(condition, file string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	switch kind {
	case "onbranch":
		if l.gitDir == "" {
			return false
		}
		head := strings.TrimSpace(string(ReadFile(l.gitDir + "/HEAD")))
		branch, onBranch := strings.CutPrefix(head, "ref: refs/heads/")
		return onBranch && match(withAllBelow(pattern), branch)
	case "hasconfig":
		glob, known := strings.CutPrefix(pattern, "remote.*.url:")
		l.needsRemotes = true
		return known && slices.ContainsFunc(l.remoteURLs, func(url string) bool { return match(glob, url) })
	}
	return l.matchesGitDir(condition, file)
}

// matchesGitDir reports whether condition, from an includeIf section in file,
// is of the kind "gitdir:" or "gitdir/i:" and holds.
func (l *loader) matchesGitDir(condition, file string) bool {
	home, gitDir := l.env.get("HOME"), l.gitDir
	kind, pattern, _ := strings.Cut(condition, ":")
	if kind != "gitdir" && kind != "gitdir/i" || gitDir == "" {
		return false
	}
	switch {
	case strings.HasPrefix(pattern, "~/"):
		pattern = hostfs.Resolved(home) + pattern[1:]
	case strings.HasPrefix(pattern, "./"):
		pattern = quoteGlob.Replace(filepath.Dir(hostfs.Resolved(file))) + pattern[1:]
	case strings.HasPrefix(pattern, "~"):
		pattern, _ = l.env.ExpandPath(pattern, "")
	case !filepath.IsAbs(pattern):
		pattern = "**/" + pattern
	}
	return slices.ContainsFunc([]string{gitDir, hostfs.Resolved(gitDir)}, func(dir string) bool {
		if kind == "gitdir/i" {
			return match(strings.ToLower(withAllBelow(pattern)), strings.ToLower(dir))
		}
		return match(withAllBelow(pattern), dir)
	})
}

var (
	quoteGlob   = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	quoteBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)
)

// match is git's globbing, which has no braces, and in which "a/**" does not match "a".
func match(pattern, text string) bool {
	if strings.HasSuffix(pattern, "/**") {
		pattern += "/*"
	}
	return doublestar.MatchUnvalidated(quoteBraces.Replace(pattern), text)
}

// withAllBelow makes a pattern that ends in a slash match all that is below it.
func withAllBelow(pattern string) string {
	if strings.HasSuffix(pattern, "/") {
		return pattern + "**"
	}
	return pattern
}
