// Package protected decides which workspace paths wait for the user's explicit consent.
//
// It does no I/O. Rules judges names only, and the caller tells it where links
// lead. JudgeIgnored also looks into files, which the caller reads for it.
// The built-in list covers what a host runs without being asked. It does not
// cover code that the user chooses to run, such as a Makefile or a test.
package protected

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/stage/fstree"
)

// Rules is the built-in list together with one run's own rules.
type Rules struct {
	globs  []glob
	paths  map[string]string // held with all below them
	routes map[string]string // folders on the way to paths
}

type glob struct {
	pattern, why string
	hide         bool
	literal      string // text that every path it covers has in it, to rule out most paths quickly
}

func newGlob(pattern, setting string, hide bool) glob {
	g := glob{pattern: path.Clean(pattern), why: fmt.Sprintf("%s lists %q", setting, pattern), hide: hide}
	if g.pattern == "." || strings.ContainsAny(g.pattern, `[{\`) || !utf8.ValidString(g.pattern) {
		return g
	}
	for part := range strings.FieldsFuncSeq(g.pattern, func(r rune) bool { return strings.ContainsRune("*?/\uFFFD", r) }) {
		if len(part) > len(g.literal) {
			g.literal = part
		}
	}
	return g
}

// New returns the rules for the given globs, which start at the workspace.
// A glob that matches a folder covers everything below it.
func New(protect, hide []string) (*Rules, error) {
	r := &Rules{paths: map[string]string{}, routes: map[string]string{}}
	for _, p := range protect {
		r.globs = append(r.globs, newGlob(p, "files.protect", false))
	}
	for _, p := range hide {
		r.globs = append(r.globs, newGlob(p, "files.hide", true))
	}
	return r, Validate(append(protect[:len(protect):len(protect)], hide...))
}

// Matcher returns a function that reports whether one of the globs covers a path, or nil if there are none.
func Matcher(globs []string) (func(rel string) bool, error) {
	if len(globs) == 0 {
		return nil, nil
	}
	rules, err := New(nil, globs)
	return rules.Hidden, err
}

// Validate reports the first glob that is malformed.
func Validate(globs []string) error {
	for _, g := range globs {
		if !doublestar.ValidatePattern(g) {
			return fmt.Errorf("%q is not a valid glob", g)
		}
	}
	return nil
}

// Add holds one path and everything below it. The path "." is the whole workspace.
func (r *Rules) Add(rel, why string) {
	if r.paths[rel] == "" {
		r.paths[rel] = why
	}
	r.AddRoute(path.Dir(rel), why)
}

// AddRoute holds a link that would stand in for dir or for a folder above it.
func (r *Rules) AddRoute(dir, why string) {
	for dir = path.Clean(dir); dir != "."; dir = path.Dir(dir) {
		r.routes[dir] = why
	}
}

// Reason says why a change to rel is held, or returns "". A link is also held
// where it would stand in for a folder on the way to a held path.
func (r *Rules) Reason(rel string, link bool) string {
	if why := r.Builtin(rel, link); why != "" {
		return why
	}
	return r.Own(rel, link)
}

// FolderReason is Reason for a path that is a folder, and was no file or link
// before. It differs for a folder named like an environment file, such as a
// Python environment in ".env", which Reason takes for a file.
func (r *Rules) FolderReason(rel string) string {
	if why := builtinReason(rel, folderKind); why != "" {
		return why
	}
	return r.Own(rel, false)
}

// Builtin is Reason for the built-in list alone.
func (r *Rules) Builtin(rel string, link bool) string {
	if link {
		return builtinReason(rel, linkKind)
	}
	return builtinReason(rel, fileKind)
}

// Own is Reason for the run's own rules alone. They apply from the top of the
// workspace, and again from the top of each checkout in an agent's worktree folder.
func (r *Rules) Own(rel string, link bool) string {
	why := r.ownFromTop(rel, link)
	for rel = inWorktree(rel); why == "" && rel != ""; rel = inWorktree(rel) {
		why = r.ownFromTop(rel, link)
	}
	return why
}

func (r *Rules) ownFromTop(rel string, link bool) string {
	if link && r.routes[rel] != "" {
		return r.routes[rel]
	}
	for _, g := range r.globs {
		if g.covers(rel) || link && g.passesThrough(rel) {
			return g.why
		}
	}
	for ; rel != ""; rel = fstree.Parent(rel) {
		if why := r.paths[rel]; why != "" {
			return why
		}
	}
	return r.paths["."]
}

// Hidden reports whether rel's content on the host must not be shown.
func (r *Rules) Hidden(rel string) bool {
	return slices.ContainsFunc(r.globs, func(g glob) bool { return g.hide && g.covers(rel) })
}

func (g glob) covers(rel string) bool {
	if !strings.Contains(rel, g.literal) {
		return false
	}
	for ; rel != ""; rel = fstree.Parent(rel) {
		if doublestar.MatchUnvalidated(g.pattern, rel) {
			return true
		}
	}
	return g.pattern == "."
}

// passesThrough reports whether the glob could match something below rel. A
// leading ** is passed over: such a glob matches the link's target as well.
func (g glob) passesThrough(rel string) bool {
	for prefix := path.Dir(g.pattern); prefix != "." && prefix != "/" && prefix != "**"; prefix = path.Dir(prefix) {
		if ok, err := doublestar.Match(closeBraces(prefix), rel); ok && err == nil {
			return true
		}
	}
	return false
}

// closeBraces mends a glob that was cut inside a list of alternatives.
func closeBraces(prefix string) string {
	return prefix + strings.Repeat("}", max(0, strings.Count(prefix, "{")-strings.Count(prefix, "}")))
}
