package stage

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// The git directories here are those that the snapshot does not have: ones that
// the run made, and ones in a part. They arrive as files, once found sound.

// otherRepos lists those with changes that wait.
func (w *work) otherRepos() (repos []*repo) {
	for _, c := range w.changes {
		if r := c.repo; r != nil && !r.known && r.held == "" && c.role == roleCarried && c.differs() && !slices.Contains(repos, r) {
			repos = append(repos, r)
		}
	}
	return repos
}

// A runDir is such a directory as the run left it.
type runDir struct {
	work *work
	dir  string
}

func (w *work) runDir(dir string) gitdata.Dir { return runDir{w, dir} }

func (d runDir) onHost(read func(diskDir) error) error {
	root, err := d.work.stage.project.Host.Open(fstree.Read)
	if err != nil {
		return fs.ErrNotExist
	}
	defer root.Close()
	return read(diskDir{root, d.dir})
}

func (d runDir) ReadFile(name string) (data []byte, err error) {
	path := fstree.Join(d.dir, name)
	if d.work.byPath[path] != nil || d.work.partOf(path) == "" {
		return d.work.read(d.work.node(path), gitdata.MaxIndexSize)
	}
	err = d.onHost(func(host diskDir) error {
		data, err = host.ReadFile(name)
		return err
	})
	return data, err
}

func (d runDir) Walk(folder string) (names []string, err error) {
	if d.work.partOf(d.dir) != "" {
		_ = d.onHost(func(host diskDir) error {
			names, err = host.Walk(folder)
			return nil
		})
	}
	for _, c := range below(d.work.changes, fstree.Join(d.dir, folder)) {
		names = append(names, fstree.Below(c.path, d.dir))
	}
	return slices.DeleteFunc(union(names, nil), func(name string) bool {
		c := d.work.byPath[fstree.Join(d.dir, name)]
		return c != nil && c.new.Type != manifest.File
	}), err
}

// stateOf returns the refs and the index of such a directory.
func (w *work) stateOf(r *repo) (gitdata.Facts, error) {
	facts, malformed, err := gitdata.ReadRefs(w.runDir(r.GitDir), r.format)
	if err != nil {
		return nil, err
	} else if len(malformed) > 0 {
		return nil, fmt.Errorf("%q is not a valid ref", malformed[0])
	}
	index, err := gitdata.ReadIndex(w.runDir(r.GitDir), r.format)
	for key, value := range index {
		facts[key] = value
	}
	return facts, err
}

// judgeOther holds the whole directory if it is unsound, or if git would write a held file from it.
func (w *work) judgeOther(r *repo) {
	why := w.whyOtherIsHeld(r)
	if why == "" && r.linked() {
		w.excuse(r, "", w.runHead(r).commit)
	}
	for _, c := range w.changes {
		if c.repo == r && c.role == roleCarried {
			c.held = cmp.Or(c.held, why)
		}
	}
}

func (w *work) whyOtherIsHeld(r *repo) string {
	facts, err := w.stateOf(r)
	if err != nil {
		return "git could not read this repository: " + err.Error()
	}
	h, commit := w.historyFor(r), w.runHead(r).commit
	files, err := h.filesOf(commit)
	if err != nil {
		return "git could not read this repository: " + err.Error()
	} else if !r.HasWorkTree {
		return ""
	}
	isHeld := func(name string, file gitdata.File) bool {
		c := w.byPath[fstree.Join(r.WorkTree, name)]
		if w.heldIn([]string{r.WorkTree}, name, file.Mode == gitdata.ModeLink) == "" || r.linked() && file == files[name] {
			return false
		}
		return c != nil && c.differs() || !h.isAsCommitted(w.node(fstree.Join(r.WorkTree, name)), file) && w.partOf(r.GitDir) == ""
	}
	var held []string
	if r.linked() {
		held = slices.Clone(h.heldBy(commit))
	}
	for name, file := range files {
		if isHeld(name, file) {
			held = append(held, name)
		}
	}
	for key, value := range facts {
		name, isEntry := strings.CutPrefix(key, keyIndex)
		if isEntry && slices.ContainsFunc(gitdata.IndexFiles(value), func(file gitdata.File) bool { return isHeld(name, file) }) {
			held = append(held, name)
		}
	}
	if len(held) > 0 {
		return "a checkout from this repository would write the held file " + slices.Min(held)
	}
	return ""
}

// checkOthers checks the objects of each such directory that the plan writes in.
func (p *planner) checkOthers() error {
	for _, r := range p.otherRepos() {
		writes := slices.ContainsFunc(below(p.changes, r.GitDir), func(c *change) bool { return c.repo == r && p.moves[c.path] != nil })
		if !writes || p.syncing {
			continue
		}
		facts, err := p.stateOf(r)
		if err == nil && r.linked() { // its objects arrive with the repository's
			p.extraFacts[r] = facts
		} else if h := p.historyFor(r); err == nil {
			_, err = h.needed(map[string]gitdata.Facts{r.GitDir: facts}, nil, tipsOf(h.hostRefs))
		}
		if err != nil {
			return &GitError{p.stage.show(r.GitDir), err}
		}
		p.nameDisplaced(r)
	}
	return nil
}

// stillHas reports whether what was found on the host is the expected version, though
// its node differs. That is so for the index of such a directory once git status has refreshed it.
func (p *planner) stillHas(c *change, found, expected node) bool {
	if c.role != roleCarried || c.path != c.repo.GitDir+"/index" {
		return p.host.holds(c.path, found, expected)
	}
	meaning := func(n node) string {
		data, _ := p.read(n, gitdata.MaxIndexSize)
		index, _ := gitdata.ParseIndex(data, c.repo.format, nil)
		return index.Meaning
	}
	was := meaning(expected)
	return was != "" && was == meaning(found)
}

// nameDisplaced tells of a ref in conflict by its value, as is done for a known repository.
func (p *planner) nameDisplaced(r *repo) {
	for _, c := range below(p.changes, r.GitDir+"/refs") {
		if m := p.moves[c.path]; m != nil && m.why != "" {
			m.displaced, _ = gitdata.ParseRef(p.small(m.from))
		}
	}
}
