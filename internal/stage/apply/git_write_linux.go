package apply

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

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/hold"
)

// writeGit checks the objects that the new facts need, and turns those facts into moves.
func (p *GitPlanner) writeGit() error {
	byDir := p.SetsByDir()
	for _, r := range p.Known {
		if !r.Linked() {
			if err := p.findObjects(r, byDir); err != nil {
				return &stage.GitError{Repo: p.Of.Show(r.GitDir), Err: err}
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

// SetsByDir groups by repository the facts that the plan sets.
func (p *GitPlanner) SetsByDir() map[*stage.Repo]gitstate.Facts {
	byDir := map[*stage.Repo]gitstate.Facts{}
	for _, s := range p.Sets {
		if byDir[s.Repo] == nil {
			byDir[s.Repo] = gitstate.Facts{}
		}
		byDir[s.Repo][s.Key] = s.To
	}
	return byDir
}

func (p *GitPlanner) findObjects(common *stage.Repo, byDir map[*stage.Repo]gitstate.Facts) (err error) {
	wanted := map[string]gitstate.Facts{}
	for _, group := range []map[*stage.Repo]gitstate.Facts{byDir, p.extraFacts} {
		for r, facts := range group {
			if r.Common == common.GitDir {
				wanted[r.GitDir] = facts
			}
		}
	}
	var tips []string // the commits that a merge or rebase in progress names
	for _, m := range p.Moves {
		if c := m.Change; c != nil && c.Role == stage.RoleProgress && c.Repo.Common == common.GitDir && m.writes() {
			tips = append(tips, commitsNamedIn(p.Changeset, c.Repo, m.To)...)
		}
	}
	if len(wanted)+len(tips) == 0 {
		return nil
	}
	refs, err := p.Host.ReadRefs(common)
	if err == nil {
		p.objects[common], err = p.HistoryOf(common).Needed(wanted, tips, stage.TipsOf(refs))
	}
	return err
}

func commitsNamedIn(w *stage.Changeset, r *stage.Repo, n stage.Node) []string {
	return slices.DeleteFunc(strings.Fields(string(w.Small(n))), func(word string) bool { return !gitdata.IsID(word) || !w.HistoryFor(r).Has(word) })
}

func (p *GitPlanner) editGitDir(r *stage.Repo, facts gitstate.Facts) error {
	what := "apply"
	if p.Undoing {
		what = "undo"
	}
	stamp := &gitstate.Stamp{Name: "Cordon", Email: "cordon@localhost", Time: time.Now(), Message: "cordon " + what + " " + cmp.Or(p.Sel.Run, filepath.Base(p.Of.Dir))}
	read := &notingDir{Dir: p.Host.gitDir(r.GitDir), read: map[string][]byte{}}
	edit, err := gitstate.Change(read, r.Format, facts, stamp)
	if clash, ok := errors.AsType[*gitstate.ClashError](err); ok { // which no flag can override
		p.plan.Conflicts = append(p.plan.Conflicts, Conflict{Path: p.Of.Show(fstree.Join(r.GitDir, clash.Key)), Why: "git cannot have both it and " + clash.With})
		return nil
	} else if err != nil {
		return fmt.Errorf("change git's state in %s: %w", p.Of.Show(r.GitDir), err)
	}
	for _, name := range slices.Concat(edit.Remove, stage.KeysOf(edit.Write)) {
		m := &Move{Path: fstree.Join(r.GitDir, name), OfGit: true}
		m.From, err = p.Host.Observe(m.Path, stage.Node{})
		if err != nil {
			return err
		}
		// The edit is right only for the bytes that it was made from.
		if data, wasRead := read.read[name]; wasRead && m.From.Readable() {
			was := m.From
			m.From, err = p.Put(data, was.Mode)
			if err != nil {
				return err
			}
			m.From.Mtime = was.Mtime
		}
		if data, written := edit.Write[name]; written {
			mode := p.modeIn(r)
			if m.From.Readable() {
				mode = m.From.Mode
			}
			m.To, err = p.Put(data, mode)
			if err != nil {
				return err
			}
			if name == "index" { // git trusts the cached times of files that are older than the index
				m.To.Mtime = m.From.Mtime
			}
		}
		m.Skip, p.Moves[m.Path] = m.From.Same(m.To), m
	}
	for _, lock := range edit.Locks {
		p.locks = append(p.locks, fstree.Join(r.GitDir, lock))
	}
	return nil
}

// modeIn returns the mode for a new file in a git directory, which may be shared with a group.
func (p *GitPlanner) modeIn(r *stage.Repo) uint32 {
	return p.Files.Node(r.GitDir+"/HEAD").Mode&0o666 | 0o600
}

// A notingDir remembers what was read from it.
type notingDir struct {
	gitstate.Dir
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
func (p *GitPlanner) describeSets() {
	indexes := map[*stage.Repo]*IndexUpdate{}
	for _, s := range p.SetsInOrder() {
		name := s.Key
		if stage.IsIndexKey(s.Key) {
			name = "index"
			if indexes[s.Repo] != nil {
				indexes[s.Repo].Note(s.Key, s.fact)
				continue
			}
			indexes[s.Repo] = &IndexUpdate{Repo: p.Of.Show(s.Repo.GitDir)}
			indexes[s.Repo].Note(s.Key, s.fact)
		} else if !stage.IsProgressKey(s.Key) {
			p.plan.Refs = append(p.plan.Refs, DescribeRef(p.Changeset, s.Repo, s.Key, s.from, s.To))
		}
		p.plan.Changes = append(p.plan.Changes, stage.Change{Path: p.Of.Show(fstree.Join(s.Repo.GitDir, name)), Kind: stage.Modified, Git: true, Repo: p.Of.Show(s.Repo.Common)})
	}
	for _, r := range p.Known {
		if index := indexes[r]; index != nil && len(index.Held) > 0 {
			p.plan.Indexes = append(p.plan.Indexes, *index)
		}
	}
}

// Note adds an entry of the index to the held ones, if it is held.
func (u *IndexUpdate) Note(key string, f *stage.Entry) {
	if f != nil && f.Held != "" {
		u.Held = append(u.Held, strings.TrimPrefix(key, stage.KeyIndex))
	}
}

// checkGit compares values under git's locks, as a ref may have been moved and packed with no trace in its own file.
func (p *GitPlanner) checkGit() error {
	found := map[*stage.Repo]gitstate.Facts{}
	for _, s := range slices.Concat(slices.Collect(maps.Values(p.Sets)), p.watched) {
		if stage.IsIndexKey(s.Key) {
			continue
		}
		if found[s.Repo] == nil {
			refs, _, err := gitstate.ReadRefs(p.Host.gitDir(s.Repo.GitDir), s.Repo.Format)
			if err != nil {
				return err
			}
			found[s.Repo] = refs
		}
		if found[s.Repo][s.Key] != s.from {
			return &ConflictError{Conflicts: []Conflict{{Path: p.Of.Show(fstree.Join(s.Repo.GitDir, s.Key)), Why: "this ref has just been moved on the host", Ref: s.Key}}}
		}
	}
	return nil
}

// WriteObjects adds to the host's repositories the objects that the plan has checked.
// They go ahead of the transaction and are never taken back: until a ref names them, they mean nothing.
func (p *GitPlanner) WriteObjects(root *fstree.Root) error {
	for common, needed := range p.objects {
		if len(needed) == 0 {
			continue
		}
		var written []string
		err := p.HistoryOf(common).WriteObjects(needed, p.Of.Dir, func(name string, content io.Reader, _ int64) error {
			path := common.GitDir + "/objects/" + name
			written = append(written, path, fstree.Parent(path))
			return WriteObject(root, path, content)
		})
		if err == nil {
			err = root.Sync(written)
		}
		if err != nil {
			return fmt.Errorf("add git's objects to %s: %w", p.Of.Show(common.GitDir), err)
		}
	}
	return nil
}

// WriteObject adds a file to git's objects, unless it is there already.
func WriteObject(root *fstree.Root, path string, content io.Reader) error {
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

// DescribeRef reads what a ref gains and loses. A new ref gains only the commits that the user never had.
func DescribeRef(w *stage.Changeset, r *stage.Repo, key, from, to string) stage.RefUpdate {
	u, h := BareRef(w.Of.Show(r.GitDir), key, from, to), w.HistoryFor(r)
	list := func(tip string, known []string) ([]stage.Commit, int) {
		if !gitdata.IsID(tip) {
			return nil, 0
		}
		found, err := h.Commits([]string{tip}, stage.Ids(known))
		if err != nil {
			u.Incomplete = err.Error()
		}
		var commits []stage.Commit
		for _, c := range found[:min(len(found), MaxListed)] {
			commits = append(commits, stage.Commit{ID: c.ID, Author: c.Author, Subject: c.Subject})
		}
		return commits, len(found)
	}
	switch {
	case !gitdata.IsID(u.Old):
		u.Commits, u.Gained = list(u.New, slices.Clone(h.Accepted))
	case u.New == "":
		u.Dropped, u.Lost = list(u.Old, slices.DeleteFunc(slices.Clone(h.Accepted), func(id string) bool { return id == u.Old }))
	case gitdata.IsID(u.New):
		u.Commits, u.Gained = list(u.New, []string{u.Old})
		u.Dropped, u.Lost = list(u.Old, []string{u.New})
	}
	if w.Rules != nil {
		u.Held = hold.HeldBy(h, u.New)
		if hold.FreshCommits(h).Err != nil {
			u.Incomplete = hold.FreshCommits(h).Err.Error()
		}
	}
	return u
}

// BareRef names an entry of the stash as git's own ref does, by its commit.
func BareRef(repo, key, from, to string) stage.RefUpdate {
	if strings.HasPrefix(key, stage.KeyStash) {
		return stage.RefUpdate{Repo: repo, Name: "refs/stash", Old: stage.TipOf(key, from), New: stage.TipOf(key, to)}
	}
	return stage.RefUpdate{Repo: repo, Name: key, Old: from, New: to}
}

// MaxListed bounds the commits that are listed for one ref, and the paths for one commit.
const MaxListed = 100

// checkOthers checks the objects of each such directory that the plan writes in.
func (p *Planner) checkOthers() error {
	for _, r := range hold.OtherRepos(p.Changeset) {
		writes := slices.ContainsFunc(stage.Below(p.Paths, r.GitDir), func(c *stage.Entry) bool { return c.Repo == r && p.Moves[c.Path] != nil })
		if !writes || p.Syncing {
			continue
		}
		facts, err := hold.StateOf(p.Changeset, r)
		if err == nil && r.Linked() { // its objects arrive with the repository's
			p.Git.extraFacts[r] = facts
		} else if h := p.HistoryFor(r); err == nil {
			_, err = h.Needed(map[string]gitstate.Facts{r.GitDir: facts}, nil, stage.TipsOf(h.HostRefs))
		}
		if err != nil {
			return &stage.GitError{Repo: p.Of.Show(r.GitDir), Err: err}
		}
		p.nameDisplaced(r)
	}
	return nil
}

// StillHas reports whether what was found on the host is the expected version, though
// its node differs. That is so for the index of such a directory once git status has refreshed it.
func (p *draft) StillHas(c *stage.Entry, found, expected stage.Node) bool {
	if c.Role != stage.RoleCarried || c.Path != c.Repo.GitDir+"/index" {
		return p.Host.holds(c.Path, found, expected)
	}
	meaning := func(n stage.Node) string {
		data, _ := p.Read(n, gitstate.MaxIndexSize)
		index, _ := gitstate.ParseIndex(data, c.Repo.Format, nil)
		return index.Meaning
	}
	was := meaning(expected)
	return was != "" && was == meaning(found)
}

// nameDisplaced tells of a ref in conflict by its value, as is done for a known repository.
func (p *Planner) nameDisplaced(r *stage.Repo) {
	for _, c := range stage.Below(p.Paths, r.GitDir+"/refs") {
		if m := p.Moves[c.Path]; m != nil && m.Why != "" {
			m.displaced, _ = gitdata.ParseRef(p.Small(m.From))
		}
	}
}
