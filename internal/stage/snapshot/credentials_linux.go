package snapshot

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/base/version"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// Credentials says what becomes of the credentials in a workspace's files.
type Credentials struct {
	standin.Concealer
	Reveal    []string                // the globs of Revealed
	Revealed  func(path string) bool  // files that are shown as they are; may be nil
	IsStandIn func(value string) bool // values that need no other; may be nil
}

// terms covers all, apart from a file and git's index, on which its stand-ins depend.
func (c Credentials) terms() (string, error) {
	key, err := c.Key()
	mac := hmac.New(sha256.New, key[:])
	fmt.Fprintf(mac, "%s %q", version.Name(), c.Reveal)
	for _, r := range c.Held {
		r.AddTo(mac)
	}
	return string(mac.Sum(nil)), err
}

// A suspect is a file in which credentials were found.
type suspect struct {
	tracked bool
	records []standin.Record // none if it is revealed, or if git has the values anyway
}

// searched is what a reading of the workspace learned of credentials. Any other file that it read has none.
type searched struct {
	terms    string
	suspects map[string]suspect
	links    map[string]string // as Concealer has them
}

func (s *searched) code(c *manifest.Codec) {
	c.String(&s.terms)
	paths := slices.Sorted(maps.Keys(s.suspects))
	codeList(c, &paths, func(path *string) {
		c.String(path)
		found := s.suspects[*path]
		c.Bool(&found.tracked)
		codeList(c, &found.records, func(r *standin.Record) {
			r.Path = *path
			c.String(&r.Name)
			c.String(&r.Text)
			c.Bool(&r.Held)
			manifest.Number(c, &r.Size)
			manifest.Number(c, &r.Sum)
			c.Digest((*content.Digest)(&r.Digest))
		})
		s.suspects[*path] = found
	})
	targets := slices.Sorted(maps.Keys(s.links))
	codeList(c, &targets, func(target *string) {
		c.String(target)
		link := s.links[*target]
		c.String(&link)
		s.links[*target] = link
	})
}

func newSearched(terms string) searched {
	return searched{terms, map[string]suspect{}, map[string]string{}}
}

// settingsLinks finds the files that settings are kept in under another name, as when .env is a link to env/dev.
func settingsLinks(host fstree.Forest, files manifest.Manifest) map[string]string {
	links := map[string]string{}
	for i := range files {
		if e := &files[i]; e.Type == manifest.Link && standin.IsSettings(e.Path) {
			real, _ := filepath.EvalSymlinks(host.Abs(e.Path))
			if target, inside := host.Rel(real); inside && files.Node(target).Type == manifest.File && !standin.IsSettings(target) {
				links[target] = e.Path
			}
		}
	}
	return links
}

// codeList writes a list, or reads one into an empty list.
func codeList[T any](c *manifest.Codec, list *[]T, each func(*T)) {
	count := len(*list)
	manifest.Number(c, &count)
	for i := 0; i < count && c.Err() == nil; i++ {
		if i == len(*list) {
			*list = append(*list, *new(T))
		}
		each(&(*list)[i])
	}
}

func (s *searched) records() (all []standin.Record) {
	for _, path := range slices.Sorted(maps.Keys(s.suspects)) {
		all = append(all, s.suspects[path].records...)
	}
	return all
}

// A credentialReader gives stand-ins to the files of one reading. It is safe for concurrent use.
type credentialReader struct {
	Credentials
	before searched
	read   atomic.Int32

	mu    sync.Mutex
	now   searched
	shown map[string][]byte // if not nil, gets the content of each file with stand-ins
}

// stillHolds reports whether what was found at an earlier entry holds for e, which is the same file unchanged.
func (c *credentialReader) stillHolds(in hostFolder, e, earlier *manifest.Entry) bool {
	was, isSuspect := c.before.suspects[earlier.Path]
	sameTerms := c.before.terms == c.now.terms
	switch {
	case c.Links[e.Path] != "":
		return false
	case !isSuspect && earlier.Path != e.Path && standin.IsSettings(e.Path) && !standin.IsSettings(earlier.Path):
		return false
	case !isSuspect:
		return sameTerms || !c.searches(in, e)
	case !sameTerms || earlier.Path != e.Path || was.tracked != in.tracks(e.Path):
		return false
	case len(was.records) > 0 && (was.tracked || c.shown != nil): // its values may have been committed since
		return false
	case slices.ContainsFunc(was.records, func(r standin.Record) bool { return r.Held }): // each run has its own placeholders
		return false
	}
	c.note(e.Path, was, nil)
	return true
}

func (c *credentialReader) note(path string, found suspect, shown []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now.suspects[path] = found
	if shown != nil && c.shown != nil {
		c.shown[path] = shown
	}
}

// searches reports whether a file may need stand-ins.
func (c *credentialReader) searches(in hostFolder, e *manifest.Entry) bool {
	const worthTheIndex = 200 // files, beyond which it is quicker to ask git's index which are as committed
	switch {
	case !standin.IsSearched(e.Path, e.Stamp.Size):
		return false
	case in.rules == nil:
		return IsGitText(e.Path)
	case c.read.Add(1) <= worthTheIndex || c.Links[e.Path] != "" || standin.IsSettings(e.Path):
		return true
	}
	cached := in.rules.Cached(e.Path)
	return cached.Inode != uint32(e.Stamp.Inode) || cached.Ctime != e.Stamp.Ctime || cached.Mtime != e.Stamp.Mtime || cached.Size != uint32(e.Stamp.Size)
}

// IsGitText is true of the files in a git directory in which a remote's URL or a token may stand.
func IsGitText(path string) bool {
	dir, name := fstree.Split(path)
	switch {
	case strings.Contains(path, "/logs/"):
		return !strings.HasSuffix(path, "/logs/refs/stash") // whose lines are carried back
	case strings.Contains(path, "/refs/"), strings.Contains(path, "/objects/"):
		return false
	}
	return name == "FETCH_HEAD" || strings.HasSuffix(dir, "/hooks") && !strings.HasSuffix(name, ".sample") || standin.IsSettings(path)
}

func (in hostFolder) tracks(path string) bool { return in.rules != nil && in.rules.Tracks(path) }

// conceal returns a file's content as a run is to see it. It returns nil for a file that the user cannot read.
func (c *credentialReader) conceal(root *fstree.Root, in hostFolder, e *manifest.Entry) ([]byte, error) {
	f, err := root.Open(e.Path)
	if errors.Is(err, fs.ErrPermission) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, e.Stamp.Size)
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, root.Fail("read", e.Path, err)
	}
	data = data[:n]
	found := c.Find(e.Path, data)
	if c.IsStandIn != nil {
		found = slices.DeleteFunc(found, func(f standin.Found) bool { return c.IsStandIn(f.Value) })
	}
	if len(found) == 0 {
		return data, nil
	}
	result := suspect{tracked: in.tracks(e.Path)}
	if c.Revealed != nil && (c.Revealed(e.Path) || c.Links[e.Path] != "" && c.Revealed(c.Links[e.Path])) {
		found = nil
	} else if result.tracked {
		// What git has is in reach anyway, and its stand-in would show as an edit and be committed.
		staged := in.rules.Staged(e.Path)
		found = slices.DeleteFunc(found, func(f standin.Found) bool {
			firstLine, _, _ := strings.Cut(f.Value, "\r") // git may have changed the line ends
			return bytes.Contains(staged, []byte(firstLine))
		})
	}
	data, result.records, err = c.Replace(e.Path, data, found)
	if len(found) == 0 {
		c.note(e.Path, result, nil)
	} else {
		c.note(e.Path, result, data)
	}
	return data, err
}

// hasCredentials reports whether a folder that would show through unread must be read after all. It
// looks where tools copy settings to, as in .next/standalone/.env, which is near the top.
func (c *credentialReader) hasCredentials(root *fstree.Root, dir string) bool {
	for path, was := range c.before.suspects { // so that a run cannot uncover a file by filling its folder
		if len(was.records) > 0 && fstree.Within(path, dir) && root.Exists(path) {
			return true
		}
	}
	budget := 64 // folders
	return c.hasCredentialsNear(root, dir, 1, &budget)
}

// hasCredentialsNear goes depth folders down. A git directory and a folder of worktrees do not count as a step.
func (c *credentialReader) hasCredentialsNear(root *fstree.Root, dir string, depth int, budget *int) bool {
	const mostNames = 200
	_, name := fstree.Split(dir)
	if standin.IsInstalled(name) || *budget == 0 {
		return false
	}
	*budget--
	entries, _, _ := root.ListSome(dir, mostNames)
	return slices.ContainsFunc(entries, func(e fstree.Entry) bool {
		switch path := fstree.Join(dir, e.Name); {
		case !e.Dir:
			return !e.Link && standin.IsSettings(path) && c.needsStandIns(root, path)
		case name != ".git" && (e.Name == ".git" || e.Name == "worktrees"):
			return c.hasCredentialsNear(root, path, depth, budget)
		default:
			return depth > 0 && c.hasCredentialsNear(root, path, depth-1, budget)
		}
	})
}

func (c *credentialReader) needsStandIns(root *fstree.Root, path string) bool {
	const small = 64 << 10 // as it is read at each start
	if c.Revealed != nil && c.Revealed(path) {
		return false
	}
	data, err := root.ReadFile(path, small)
	return err == nil && len(c.Find(path, data)) > 0
}

// Search looks for credentials as Take does, for those who show the workspace's own files. It stores
// no content, and returns by path that of each file with stand-ins.
func (p *Project) Search(o Options) (map[string][]byte, error) {
	alone, err := lock(p.path(viewsDir), unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer fstree.Unlock(alone)
	root, err := p.Host.Open(fstree.Read)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	last, found := p.readIndex(searchFile), map[string][]byte{}
	s, err := p.read(root, last, &hostReader{Options: o, credentials: &credentialReader{shown: found}})
	if err != nil {
		return nil, err
	}
	if last.has(s) {
		return found, nil
	}
	return found, p.writeIndex(searchFile, s)
}

// SearchFile is Search for one path. It returns nil if the file needs no stand-ins.
func (p *Project) SearchFile(c Credentials, path string) ([]byte, error) {
	c.Links = p.readIndex(searchFile).searched.links
	root, err := p.Host.Open(0)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	e, err := manifest.Stat(root, path)
	if err != nil || e.Type != manifest.File {
		return nil, err
	}
	reader := credentialReader{Credentials: c, now: newSearched(""), shown: map[string][]byte{}}
	if in := p.folderAt(root, fstree.Parent(path)); reader.searches(in, &e) {
		_, err = reader.conceal(root, in, &e)
	}
	if fstree.Absent(err) {
		return nil, nil
	}
	return reader.shown[path], err
}

func (p *Project) folderAt(root *fstree.Root, dir string) hostFolder {
	var outer hostFolder
	if dir == "" {
		outer.rules = hostRules(p.Host).Top()
	} else {
		outer = p.folderAt(root, fstree.Parent(dir))
	}
	return outer.enter(dir, func(name string) bool { return root.Exists(fstree.Join(dir, name)) })
}
