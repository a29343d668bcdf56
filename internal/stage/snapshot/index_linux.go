package snapshot

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A Checkout is a git directory, and where its files are.
type Checkout struct {
	GitDir, Common string
	WorkTree       string
	HasWorkTree    bool // in the workspace
}

// Checkouts finds the git directories of a manifest. Read gives a small file's content, or nil.
func Checkouts(files manifest.Manifest, host fstree.Forest, read func(path string) []byte) (found []Checkout) {
	follow := func(dir, name, prefix string) (string, bool) {
		target, ok := strings.CutPrefix(strings.TrimSpace(string(read(fstree.Join(dir, name)))), prefix)
		if !filepath.IsAbs(target) {
			target = filepath.Join(host.Abs(dir), target)
		}
		path, inside := host.Rel(filepath.Clean(target))
		if real, err := filepath.EvalSymlinks(target); !inside && err == nil {
			path, inside = host.Rel(real)
		}
		return path, ok && inside
	}
	workTrees := map[string]string{}
	for i := range files {
		e := &files[i]
		if !strings.HasSuffix(e.Path, "HEAD") && !strings.HasSuffix(e.Path, ".git") {
			continue
		}
		switch dir, name := fstree.Split(e.Path); {
		case name == ".git" && e.IsDir():
			workTrees[e.Path] = dir
		case name == ".git" && e.Type == manifest.File:
			if gitDir, ok := follow(dir, name, "gitdir: "); ok {
				workTrees[gitDir] = dir
			}
		case name == "HEAD" && e.Readable() && LooksLikeGitDir(func(name string) bool { return files.Find(fstree.Join(dir, name)) != nil }):
			found = append(found, Checkout{GitDir: dir, Common: dir})
		}
	}
	for i := range found {
		c := &found[i]
		c.WorkTree, c.HasWorkTree = workTrees[c.GitDir]
		if above, name := fstree.Split(fstree.Parent(c.GitDir)); name == "worktrees" && files.Find(c.GitDir+"/commondir") != nil {
			c.Common = above
		}
	}
	return found
}

// refreshIndexes gives git's indexes the inodes and times of the copy. Otherwise
// the first git status would read every file. Want has the workspace's stamps.
func (c *checkout) refreshIndexes(want manifest.Manifest) error {
	const few = 20 // that git can as well read
	isIndex := func(e *manifest.Entry) bool { return strings.HasSuffix(e.Path, "/index") }
	if len(c.leaves) <= few && !slices.ContainsFunc(c.leaves, isIndex) {
		return nil
	}
	read := func(path string) []byte {
		var data []byte
		if n := want.Node(path); n.Readable() {
			data, _ = c.view.project.Store.Read(n.Digest, gitstate.MaxIndexSize)
		}
		return data
	}
	for _, repo := range Checkouts(want, c.view.project.Host, read) {
		path := fstree.Join(repo.GitDir, "index")
		index := want.Find(path)
		if !repo.HasWorkTree || index == nil || !index.Readable() || c.live && !slices.Contains(c.leaves, c.next.Find(path)) {
			continue
		}
		refresh := c.refresher(want, repo.WorkTree, index.Mtime)
		if err := c.replace(path, gitstate.RefreshIndex(read(path), gitdata.FormatOf(read(repo.Common+"/config")), refresh)); err != nil {
			return err
		}
	}
	return nil
}

// refresher vouches for a file only if git, on the host, would have trusted its entry without reading it. Any other
// entry loses its time: git may compare only seconds and sizes, and would take the newer index to settle the matter.
func (c *checkout) refresher(want manifest.Manifest, workTree string, written int64) func([]byte, gitstate.Stat) (gitstate.Stat, bool) {
	uid, gid := uint32(unix.Geteuid()), uint32(unix.Getegid())
	next := 0
	return func(name []byte, cached gitstate.Stat) (gitstate.Stat, bool) {
		// The two orders are much alike, so the file is usually one of the next few.
		i, path := next, fstree.Join(workTree, string(name))
		for i < len(want) && i < next+3 && want[i].Path != path {
			i++
		}
		if i == len(want) || want[i].Path != path {
			var found bool
			i, found = want.Search(path)
			if !found {
				return cached, false
			}
		}
		next = i + 1
		host, own := want[i].Stamp, c.next[i].Stamp
		trusted := cached.Inode == uint32(host.Inode) && cached.Ctime == host.Ctime && cached.Mtime == host.Mtime &&
			cached.Size == uint32(host.Size) && cached.Mtime < written && host.Inode != 0
		if !trusted {
			cached.Mtime = 0
			return cached, !want[i].Is(manifest.Unread) // git cannot read a hidden file
		}
		return gitstate.Stat{Ctime: own.Ctime, Mtime: own.Mtime, Dev: cached.Dev, Inode: uint32(own.Inode), UID: uid, GID: gid, Size: cached.Size}, true
	}
}

// replace gives a file other bytes with the same meaning, so its entry keeps its digest.
func (c *checkout) replace(path string, data []byte) error {
	e := c.next.Find(path)
	if err := c.root.RemoveAll(path); err != nil {
		return err
	}
	f, err := c.root.Create(path)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	var st unix.Stat_t
	// A time in the past, so that any later write shows in the stamp.
	err = errors.Join(err, unix.Fchmod(int(f.Fd()), e.Mode), f.Close(), c.root.SetMtime(path, Now()-1))
	if err == nil {
		st, err = c.root.Lstat(path)
	}
	e.Stamp, e.Unsure = manifest.StampOf(&st), false
	return err
}
