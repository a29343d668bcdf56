package explain

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// A search looks for the values of a set where a run could read them.
type search struct {
	*Audit
	ctx       context.Context
	bounds    bounds
	set       *secret.Set
	each      map[string]*redact.Redactor
	layout    *layout.Layout
	workspace string

	withStandIns map[string][]byte // what a run sees in place of these files
	seen         map[string]bool   // the folders that were entered
	histories    []string          // the objects directories among them
	large        int
}

// A root is a file or folder that a run is shown.
type root struct {
	path string
	// public is for what a run of root's reads as nobody. copied is for a copy, whose files have placeholders.
	public, copied bool
}

func (s *search) roots(c *contract.Contract, git workspace.GitLayout) []root {
	all := []root{{path: s.workspace}}
	add := func(kind root, paths ...string) {
		for _, path := range paths {
			kind.path, _ = layout.Follow(path)
			all = append(all, kind)
		}
	}
	add(root{}, git.Dirs...)
	if s.bounds.grants {
		add(root{}, c.Files.Write...)
		add(root{public: os.Geteuid() == 0}, c.Files.Read...)
		add(root{copied: true}, c.Files.Home...)
	}
	return all
}

// names returns each secret that some content holds. Most holds none, and is read once.
func (s *search) names(open func() (io.Reader, error)) (names []string, err error) {
	holds := func(r *redact.Redactor) bool {
		name := ""
		content, failure := open()
		if failure == nil {
			name, failure = r.Find(content)
		}
		err = errors.Join(err, failure)
		return name != ""
	}
	if holds(s.set.Redactor()) {
		names = slices.DeleteFunc(slices.Sorted(maps.Keys(s.each)), func(name string) bool { return !holds(s.each[name]) })
	}
	return names, err
}

func (s *search) namesIn(text []byte) []string {
	names, _ := s.names(func() (io.Reader, error) { return bytes.NewReader(text), nil })
	return names
}

func (s *search) expose(names []string, e Exposure) {
	e.Path, e.Variable, e.Fix = s.set.Conceal(e.Path), s.set.Conceal(e.Variable), s.set.Conceal(e.Fix)
	for _, e.Secret = range names {
		s.Exposures = append(s.Exposures, e)
	}
}

func (s *search) miss(format string, args ...any) {
	s.Unsearched = contract.AddNew(s.Unsearched, s.set.Conceal(fmt.Sprintf(format, args...)))
}

func (s *search) stopped() bool {
	if s.ctx.Err() != nil {
		s.miss("the search for secrets stopped after %s, before its end", s.bounds.time)
	} else if len(s.Exposures) >= auditExposures {
		s.miss("the search for secrets stopped at %d findings", auditExposures)
	}
	return s.ctx.Err() != nil || len(s.Exposures) >= auditExposures
}

func (s *search) shown(path string) string {
	if relative, _ := filepath.Rel(s.workspace, path); filepath.IsLocal(relative) {
		return relative
	}
	return path
}

func (s *search) hidden(path string) bool {
	reach, _ := s.layout.Explain(path)
	return reach == layout.Hidden || reach == layout.Barred
}

func (s *search) variables(c *contract.Contract) {
	placeholders := s.set.Placeholders()
	for _, entry := range s.layout.Env {
		variable, _, _ := strings.Cut(entry, "=")
		if placeholders[variable] != "" {
			continue
		}
		fix := "take " + variable + " out of env.pass"
		if _, ok := c.Env.Set[variable]; ok {
			fix = "take " + variable + " out of env.set"
		} else if !slices.Contains(c.Env.Pass, variable) {
			fix = "unset " + variable + " before starting Cordon"
		}
		s.expose(s.namesIn([]byte(entry)), Exposure{Variable: variable, Fix: fix})
	}
}

// files goes breadth first, so that a bound cuts off the deepest files. It follows no link.
func (s *search) files(r root) {
	for queue := []string{r.path}; len(queue) > 0 && !s.stopped(); queue = queue[1:] {
		path := queue[0]
		info, err := os.Lstat(path)
		switch {
		case err != nil:
			s.unread(path, err)
		case r.public && info.Mode()&0o005 == 0, s.seen[path]:
		case !info.IsDir():
			s.file(r, path, info)
		case s.hidden(path):
		case isObjects(path):
			s.seen[path], s.histories = true, append(s.histories, path)
		default:
			s.seen[path] = true
			entries, err := os.ReadDir(path)
			s.unread(path, err)
			for _, entry := range entries {
				queue = append(queue, filepath.Join(path, entry.Name()))
			}
		}
	}
}

// unread passes over what is gone, and what the user may not read, since a workload may not either.
func (s *search) unread(path string, err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		s.miss("%s could not be searched for secrets: %v", s.shown(path), err)
	}
}

func isObjects(dir string) bool {
	if filepath.Base(dir) != "objects" {
		return false
	}
	_, err := os.Lstat(filepath.Join(dir, "..", "HEAD"))
	return err == nil
}

func (s *search) file(r root, path string, info fs.FileInfo) {
	if r.copied {
		return
	}
	target, _ := os.Readlink(path)
	s.expose(s.namesIn([]byte(s.shown(path)+"\x00"+target)), Exposure{Path: s.shown(path), Fix: "it is in its name, or in where it leads; rename it"})
	if !info.Mode().IsRegular() {
		return
	}
	names, err := s.namesInFile(path)
	if len(names) == 0 && err == nil && info.Size() <= s.bounds.fileSize || s.hidden(path) {
		return
	} else if len(names) == 0 && err == nil {
		s.large++
	}
	s.unread(path, err)
	s.expose(names, Exposure{Path: s.shown(path), Fix: fmt.Sprintf("add %q under files.hide", layout.Literal(s.shown(path)))})
}

func (s *search) namesInFile(path string) ([]string, error) {
	if shown, has := s.withStandIns[path]; has {
		return s.namesIn(shown), nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return s.names(func() (io.Reader, error) { return until{s.ctx, io.NewSectionReader(file, 0, s.bounds.fileSize)}, nil })
}

// An until is a reader that fails once its context has ended.
type until struct {
	ctx context.Context
	io.Reader
}

func (u until) Read(p []byte) (int, error) {
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	return u.Reader.Read(p)
}

// history searches every object, as a run can read each by its id: those of a stash, of any ref and of none.
func (s *search) history(objects string) {
	format := gitdata.FormatOf(workspace.ReadSmall(filepath.Join(objects, "..", "config")))
	found, err := gitdata.Survey(s.ctx, objects, format, auditExposures, s.names)
	for _, o := range found {
		e := Exposure{Path: s.shown(objects), Commit: o.Commit, Object: o.Kind + " " + o.ID, Fix: "git's history has it, so give the secret a new value"}
		if o.Commit != "" {
			e.Path = s.pathIn(objects, o.Path)
		}
		s.expose(o.Names, e)
	}
	if !s.stopped() && err != nil {
		s.miss("%s could not be searched for secrets to its end: %v", s.shown(objects), err)
	}
}

// pathIn names a file of the repository that has these objects.
func (s *search) pathIn(objects, path string) string {
	if top, ordinary := strings.CutSuffix(objects, "/.git/objects"); ordinary {
		return s.shown(filepath.Join(top, path))
	}
	return path + " of " + s.shown(filepath.Dir(objects))
}
