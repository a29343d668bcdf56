package contractfile

import (
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A place is a path together with the way the contract arrived at it.
type place struct {
	abs    string
	anchor string // "." for the main contract's folder, "~" for the home folder, or "" for the root
	rel    string // from the anchor, with forward slashes
}

func (p place) join(rel string) place {
	return place{filepath.Join(p.abs, filepath.FromSlash(rel)), p.anchor, path.Join(p.rel, rel)}
}

// spelling is the same wherever the checkout and the home folder lie.
func (p place) spelling() string {
	switch {
	case p.anchor == "", p.anchor == "." && strings.HasPrefix(p.rel, "../"):
		return p.rel
	case p.rel == ".":
		return p.anchor
	default:
		return p.anchor + "/" + p.rel
	}
}

func checkPath(s string) error {
	switch {
	case strings.TrimSpace(s) == "":
		return problem("the path is empty", "name a file or folder, or remove the entry")
	case len(s) > maxPathSize:
		return problem(fmt.Sprintf("the path is over the size limit of %d bytes", maxPathSize), "shorten it")
	case strings.ContainsFunc(s, unicode.IsControl):
		return problem(quote(s)+" contains a control character", "remove it; in double quotes, a backslash starts an escape")
	case s[0] == '$':
		return problem("variables are not expanded in "+quote(s), "write ~/ for the home folder, or ./ before a name that starts with $")
	case s[0] == '~' && s != "~" && s[1] != '/':
		return problem(quote(s)+" names another user's home folder", "write ~/ for your own, or an absolute path")
	}
	return nil
}

// resolve finds the place that s names in this file.
func (f *file) resolve(s string) (place, error) {
	if err := checkPath(s); err != nil {
		return place{}, err
	}
	switch {
	case s[0] == '~' && !filepath.IsAbs(f.home):
		return place{}, problem("the home folder is not known, so "+quote(s)+" has no meaning", "set HOME, or write an absolute path")
	case s[0] == '~':
		return place{f.home, "~", "."}.join("." + s[1:]), nil
	case s[0] == '/' || filepath.IsAbs(s):
		return place{filepath.Clean(s), "", path.Clean(s)}, nil
	default:
		return f.dir.join(s), nil
	}
}

func (f *file) addPath(name string, paths *[]string, s string) error {
	if strings.Contains(s, "*") {
		return problem(name+" takes paths, and "+quote(s)+" is a glob", "name the folder; everything under it is included")
	}
	p, err := f.resolve(s)
	if err == nil && paths != &f.Network.CAFiles { // those are embedded
		err = f.checkPortable(p)
	}
	if err == nil {
		*paths = contract.AddNew(*paths, p.abs)
		f.AddSpelling(name, p.abs, p.spelling())
	}
	return err
}

func (f *file) addRead(s string) error  { return f.addPath("files.read", &f.Files.Read, s) }
func (f *file) addWrite(s string) error { return f.addPath("files.write", &f.Files.Write, s) }

func (f *file) addHome(s string) error { return f.addCopied("files.home", &f.Files.Home, s) }
func (f *file) addSettings(s string) error {
	return f.addCopied("files.settings", &f.Files.Settings, s)
}

func (f *file) addCopied(name string, paths *[]string, s string) error {
	p, err := f.resolve(s)
	if err != nil {
		return err
	}
	if rel, err := filepath.Rel(f.home, p.abs); err != nil || rel == "." || !filepath.IsLocal(rel) {
		return problem(quote(s)+" does not lie under the home folder", "start it with ~/, as in ~/.vimrc; for other paths use files.read")
	}
	return f.addPath(name, paths, s)
}

// seedPath returns a path from the home folder, which s may start with ~/.
func seedPath(s string) (string, error) {
	if err := checkPath(s); err != nil {
		return "", err
	}
	rel := path.Clean(strings.TrimPrefix(s, "~/"))
	if !fs.ValidPath(rel) || rel == "." || rel == "~" {
		return "", problem(quote(s)+" does not lie under the home folder", "start it with ~/, as in ~/.toolrc")
	}
	return rel, nil
}

func (f *file) setSeed(name, text string) error {
	for other := range f.Files.Seed {
		if strings.HasPrefix(other, name+"/") || strings.HasPrefix(name, other+"/") {
			return problem("the seeds "+quote(name)+" and "+quote(other)+" lie one inside the other", "keep one of the two")
		}
	}
	if f.Files.Seed == nil {
		f.Files.Seed = map[string]string{}
	}
	f.Files.Seed[name] = text
	return nil
}

func (f *file) addCommand(s string) error {
	if strings.Contains(s, "/") || strings.HasPrefix(s, "~") {
		return f.addPath("commands", &f.Commands, s)
	}
	if strings.Trim(s, ".") == "" || strings.ContainsFunc(s, func(r rune) bool { return r == '*' || r == ' ' || !unicode.IsPrint(r) }) {
		return problem(quote(s)+" is not the name of a program", "list each program by its name alone, as in git, or by a path with a slash")
	}
	f.Commands = contract.AddNew(f.Commands, s)
	return nil
}

func (f *file) addHide(s string) error {
	glob, err := cleanGlob(s)
	if err != nil {
		return err
	}
	spelling := glob
	if s[0] == '~' {
		home, err := f.resolve("~")
		if err != nil {
			return err
		}
		glob = path.Join(contract.EscapeGlob(filepath.ToSlash(home.abs)), glob[1:])
	} else if strings.ContainsAny(glob[:1], "~$!") {
		spelling = "./" + glob
	}
	f.Files.Hide = contract.AddNew(f.Files.Hide, glob)
	f.AddSpelling("files.hide", glob, spelling)
	return nil
}

func (f *file) addProtect(s string) error { return addWorkspaceGlob(&f.Files.Protect, s) }

func (f *file) addReveal(s string) error { return addWorkspaceGlob(&f.Files.Reveal, s) }

func addWorkspaceGlob(list *[]string, s string) error {
	glob, err := cleanGlob(s)
	if err != nil {
		return err
	}
	if s[0] == '/' || s[0] == '~' {
		return problem(quote(s)+" does not start at the workspace", `write it with no leading / or ~, as in "deploy/**"`)
	}
	*list = contract.AddNew(*list, glob)
	return nil
}

// cleanGlob refuses the globs that would silently match nothing.
func cleanGlob(s string) (string, error) {
	if err := checkPath(s); err != nil {
		return "", err
	}
	switch {
	case s[0] == '!':
		return "", problem(quote(s)+" is a negated glob, which is not supported", "list only what should match")
	case strings.Contains("/"+s+"/", "/../"):
		return "", problem(quote(s)+" contains ..", "write the path without it")
	case path.Clean(s) == ".":
		return "", problem(quote(s)+" names the workspace itself", `write "**" for everything in it`)
	case strings.Count(s, "{") > maxBraces:
		return "", problem(fmt.Sprintf("the glob is over the limit of %d {a,b} groups", maxBraces), "split it into several")
	case !doublestar.ValidatePattern(s):
		return "", problem(quote(s)+" is not a valid glob", "close each [ and {, or put a backslash before it")
	}
	return path.Clean(s), nil
}
