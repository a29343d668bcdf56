package stage

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// writeGit checks the objects that the new facts need, and turns those facts into moves.
func (p *planner) writeGit() error {
	byDir := p.setsByDir()
	for _, r := range p.known {
		if !r.linked() {
			if err := p.findObjects(r, byDir); err != nil {
				return &GitError{p.stage.show(r.GitDir), err}
			}
		}
		if facts := byDir[r]; facts != nil {
			if err := p.editGitDir(r, facts); err != nil {
				return err
			}
		}
	}
	p.describeSets()
	return nil
}

func (p *planner) setsByDir() map[*repo]gitdata.Facts {
	byDir := map[*repo]gitdata.Facts{}
	for _, s := range p.sets {
		if byDir[s.repo] == nil {
			byDir[s.repo] = gitdata.Facts{}
		}
		byDir[s.repo][s.key] = s.to
	}
	return byDir
}

func (p *planner) findObjects(common *repo, byDir map[*repo]gitdata.Facts) (err error) {
	wanted := map[string]gitdata.Facts{}
	for _, group := range []map[*repo]gitdata.Facts{byDir, p.extraFacts} {
		for r, facts := range group {
			if r.Common == common.GitDir {
				wanted[r.GitDir] = facts
			}
		}
	}
	var tips []string // the commits that a merge or rebase in progress names
	for _, m := range p.moves {
		if c := m.change; c != nil && c.role == roleProgress && c.repo.Common == common.GitDir && m.writes() {
			tips = append(tips, p.commitsNamedIn(c.repo, m.to)...)
		}
	}
	if len(wanted)+len(tips) == 0 {
		return nil
	}
	refs, err := p.refsOnHost(common)
	if err == nil {
		p.objects[common], err = p.historyOf(common).needed(wanted, tips, tipsOf(refs))
	}
	return err
}

func (w *work) commitsNamedIn(r *repo, n node) []string {
	return slices.DeleteFunc(strings.Fields(string(w.small(n))), func(word string) bool { return !gitdata.IsID(word) || !w.historyFor(r).Has(word) })
}

func (p *planner) editGitDir(r *repo, facts gitdata.Facts) error {
	what := "apply"
	if p.undoing {
		what = "undo"
	}
	stamp := &gitdata.Stamp{Name: "Cordon", Email: "cordon@localhost", Time: time.Now(), Message: "cordon " + what + " " + cmp.Or(p.sel.Run, filepath.Base(p.stage.dir))}
	read := &notingDir{Dir: p.host.gitDir(r.GitDir), read: map[string][]byte{}}
	edit, err := gitdata.Change(read, r.format, facts, stamp)
	if clash, ok := errors.AsType[*gitdata.ClashError](err); ok { // which no flag can override
		p.plan.Conflicts = append(p.plan.Conflicts, Conflict{Path: p.stage.show(fstree.Join(r.GitDir, clash.Key)), Why: "git cannot have both it and " + clash.With})
		return nil
	} else if err != nil {
		return fmt.Errorf("change git's state in %s: %w", p.stage.show(r.GitDir), err)
	}
	for _, name := range slices.Concat(edit.Remove, keysOf(edit.Write)) {
		m := &move{path: fstree.Join(r.GitDir, name), ofGit: true}
		m.from, err = p.host.observe(m.path, node{})
		if err != nil {
			return err
		}
		// The edit is right only for the bytes that it was made from.
		if data, wasRead := read.read[name]; wasRead && m.from.Readable() {
			was := m.from
			m.from, err = p.put(data, was.Mode)
			if err != nil {
				return err
			}
			m.from.Mtime = was.Mtime
		}
		if data, written := edit.Write[name]; written {
			mode := p.modeIn(r)
			if m.from.Readable() {
				mode = m.from.Mode
			}
			m.to, err = p.put(data, mode)
			if err != nil {
				return err
			}
			if name == "index" { // git trusts the cached times of files that are older than the index
				m.to.Mtime = m.from.Mtime
			}
		}
		m.skip, p.moves[m.path] = m.from.Same(m.to), m
	}
	for _, lock := range edit.Locks {
		p.locks = append(p.locks, fstree.Join(r.GitDir, lock))
	}
	return nil
}

// modeIn returns the mode for a new file in a git directory, which may be shared with a group.
func (p *planner) modeIn(r *repo) uint32 { return p.files.Node(r.GitDir+"/HEAD").Mode&0o666 | 0o600 }

// A notingDir remembers what was read from it.
type notingDir struct {
	gitdata.Dir
	read map[string][]byte
}

func (d *notingDir) ReadFile(name string) ([]byte, error) {
	data, err := d.Dir.ReadFile(name)
	if _, seen := d.read[name]; err == nil && !seen {
		d.read[name] = slices.Clone(data)
	}
	return data, err
}

// describeSets lists in the plan what becomes of git's state.
func (p *planner) describeSets() {
	indexes := map[*repo]*IndexUpdate{}
	for _, s := range p.setsInOrder() {
		name := s.key
		if isIndexKey(s.key) {
			name = "index"
			if indexes[s.repo] != nil {
				indexes[s.repo].note(s.key, s.fact)
				continue
			}
			indexes[s.repo] = &IndexUpdate{Repo: p.stage.show(s.repo.GitDir)}
			indexes[s.repo].note(s.key, s.fact)
		} else if !isProgressKey(s.key) {
			p.plan.Refs = append(p.plan.Refs, p.describeRef(s.repo, s.key, s.from, s.to))
		}
		p.plan.Changes = append(p.plan.Changes, Change{Path: p.stage.show(fstree.Join(s.repo.GitDir, name)), Kind: Modified, Git: true, Repo: p.stage.show(s.repo.Common)})
	}
	for _, r := range p.known {
		if index := indexes[r]; index != nil && len(index.Held) > 0 {
			p.plan.Indexes = append(p.plan.Indexes, *index)
		}
	}
}

func (u *IndexUpdate) note(key string, f *change) {
	if f != nil && f.held != "" {
		u.Held = append(u.Held, strings.TrimPrefix(key, keyIndex))
	}
}

// checkGit compares values under git's locks, as a ref may have been moved and packed with no trace in its own file.
func (p *planner) checkGit() error {
	found := map[*repo]gitdata.Facts{}
	for _, s := range slices.Concat(slices.Collect(maps.Values(p.sets)), p.watched) {
		if isIndexKey(s.key) {
			continue
		}
		if found[s.repo] == nil {
			refs, _, err := gitdata.ReadRefs(p.host.gitDir(s.repo.GitDir), s.repo.format)
			if err != nil {
				return err
			}
			found[s.repo] = refs
		}
		if found[s.repo][s.key] != s.from {
			return &ConflictError{Conflicts: []Conflict{{Path: p.stage.show(fstree.Join(s.repo.GitDir, s.key)), Why: "this ref has just been moved on the host", Ref: s.key}}}
		}
	}
	return nil
}

// writeObjects adds to the host's repositories the objects that the plan has checked.
// They go ahead of the transaction and are never taken back: until a ref names them, they mean nothing.
func (p *planner) writeObjects(root *fstree.Root) error {
	for common, needed := range p.objects {
		if len(needed) == 0 {
			continue
		}
		var written []string
		err := p.historyOf(common).WriteObjects(needed, p.stage.dir, func(name string, content io.Reader, _ int64) error {
			path := common.GitDir + "/objects/" + name
			written = append(written, path, fstree.Parent(path))
			return writeObject(root, path, content)
		})
		if err == nil {
			err = root.Sync(written)
		}
		if err != nil {
			return fmt.Errorf("add git's objects to %s: %w", p.stage.show(common.GitDir), err)
		}
	}
	return nil
}

func writeObject(root *fstree.Root, path string, content io.Reader) error {
	dir, name := fstree.Split(path)
	if st, _ := root.Lstat(path); st.Size > 0 {
		_ = root.SetMtime(path, time.Now().UnixNano()) // as git does, so that it is not pruned meanwhile
		return nil
	}
	objects, err := root.Lstat(fstree.Parent(dir))
	if err != nil {
		return err
	}
	if !root.Exists(dir) {
		err := errors.Join(root.Mkdir(dir), root.Chown(dir, objects.Uid, objects.Gid), root.Chmod(dir, objects.Mode&0o7777))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	temp := dir + "/tmp_obj_" + rand.Text()[:8] // which git gc would remove
	out, err := root.Create(temp)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, content)
	err = errors.Join(err, unix.Fchmod(int(out.Fd()), objects.Mode&0o444), out.Sync(), out.Close(), root.Chown(temp, objects.Uid, objects.Gid))
	if err == nil {
		err = root.Rename(temp, name, true)
	}
	if err != nil {
		return errors.Join(err, root.RemoveAll(temp))
	}
	return nil
}

// describeRef reads what a ref gains and loses. A new ref gains only the commits that the user never had.
func (w *work) describeRef(r *repo, key, from, to string) RefUpdate {
	u, h := bareRef(w.stage.show(r.GitDir), key, from, to), w.historyFor(r)
	list := func(tip string, known []string) ([]Commit, int) {
		if !gitdata.IsID(tip) {
			return nil, 0
		}
		found, err := h.Commits([]string{tip}, ids(known))
		if err != nil {
			u.Incomplete = err.Error()
		}
		var commits []Commit
		for _, c := range found[:min(len(found), maxListed)] {
			commits = append(commits, Commit{c.ID, c.Author, c.Subject})
		}
		return commits, len(found)
	}
	switch {
	case !gitdata.IsID(u.Old):
		u.Commits, u.Gained = list(u.New, slices.Clone(h.accepted))
	case u.New == "":
		u.Dropped, u.Lost = list(u.Old, slices.DeleteFunc(slices.Clone(h.accepted), func(id string) bool { return id == u.Old }))
	case gitdata.IsID(u.New):
		u.Commits, u.Gained = list(u.New, []string{u.Old})
		u.Dropped, u.Lost = list(u.Old, []string{u.New})
	}
	if w.rules != nil {
		u.Held = h.heldBy(u.New)
		if h.freshCommits().err != nil {
			u.Incomplete = h.freshCommits().err.Error()
		}
	}
	return u
}

// bareRef names an entry of the stash as git's own ref does, by its commit.
func bareRef(repo, key, from, to string) RefUpdate {
	if strings.HasPrefix(key, keyStash) {
		return RefUpdate{Repo: repo, Name: "refs/stash", Old: tipOf(key, from), New: tipOf(key, to)}
	}
	return RefUpdate{Repo: repo, Name: key, Old: from, New: to}
}

// maxListed bounds the commits that are listed for one ref, and the paths for one commit.
const maxListed = 100
