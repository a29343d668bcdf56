package stage

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/held"
	"github.com/cordon-run/cordon/internal/stage/merge"
)

// unmergeable says why two versions cannot be joined. It is empty if they are not both plain files.
type unmergeable string

func (u unmergeable) Error() string { return string(u) }

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// mergeFile returns the run's version of a file joined with the host's present one.
func (s *Stage) mergeFile(e *entry, host node, hosts, staged roots) (merged []byte, mode uint32, err error) {
	rules, err := held.New(nil, s.setup.Hide)
	switch {
	case err != nil:
		return nil, 0, err
	case e.Role != roleWork || e.Secret != "" || host.Type != typeFile || e.New.Type != typeFile || e.expected().Type != typeFile:
		return nil, 0, unmergeable("")
	case rules.Hidden(e.At.Rel):
		return nil, 0, unmergeable("a hidden file is never merged")
	case max(host.Size, e.New.Size) > merge.MaxSize:
		return nil, 0, unmergeable(merge.ErrTooLarge.Error())
	}
	ours, err := hosts[e.At.Tree].ReadFile(e.At.Rel, merge.MaxSize)
	if unreadable(err) {
		return nil, 0, unmergeable("it cannot be read")
	}
	theirs, stagedErr := staged[e.At.Tree].ReadFile(e.At.Rel, merge.MaxSize)
	if err = errors.Join(err, stagedErr); err != nil {
		return nil, 0, err
	} else if digestOf(theirs) != e.New.Digest {
		return nil, 0, ErrStalePlan
	} else if digestOf(ours) != host.Digest {
		return nil, 0, unmergeable("it is being written")
	}
	was, base, known := s.ancestor(e)
	switch {
	case host.Digest == was.Digest:
		merged = theirs
	case e.New.Digest == was.Digest, e.New.Digest == host.Digest && was.Digest != "":
		merged = ours
	case !isText(ours) || !isText(theirs):
		return nil, 0, unmergeable(merge.ErrNotText.Error())
	case !known:
		return nil, 0, unmergeable("the version that the run began from is not known, so it cannot be merged")
	default:
		if merged, err = merge.Text(base, ours, theirs); err != nil {
			return nil, 0, unmergeable(err.Error())
		}
	}
	switch {
	case host.perm() == was.perm():
		return merged, e.New.perm(), nil
	case e.New.perm() == was.perm(), e.New.perm() == host.perm():
		return merged, host.perm(), nil
	}
	return nil, 0, unmergeable("both versions change its mode")
}

// ancestor returns the version that the run's unapplied change began from, and its content if that was kept.
func (s *Stage) ancestor(e *entry) (was node, text []byte, known bool) {
	switch {
	case e.Done != nil:
		text, known = s.kept(e.Done.Text)
		return e.Done.Now, text, known && (e.Role == roleIndex || digestOf(text) == e.Done.Now.Digest)
	case e.Stale == "" && e.Role != roleIndex:
		text, known = s.kept(e.Text)
		return e.Base, text, known && digestOf(text) == e.Base.Digest
	}
	if text, known = s.kept(e.Start); known {
		was = node{Type: typeFile, Mode: e.StartMode, Digest: digestOf(text)}
	}
	return was, text, known
}

// rebase makes the host's present version the base of e, with its text unless that is nil.
// What was applied of e becomes final. The caller writes the manifest.
func (s *Stage) rebase(e *entry, host node, text []byte) error {
	e.Base, e.Done, e.Stale, e.Restored = host, nil, "", true
	e.Text, e.Start, e.BaseID = span{}, span{}, ""
	if text == nil {
		return nil
	}
	if e.Base.Digest == "" {
		e.Base.Digest = digestOf(text)
	}
	id := s.format().NewHash("blob", int64(len(text)))
	id.Write(text)
	e.BaseID = fmt.Sprintf("%x", id.Sum(nil))
	rules, err := held.New(nil, s.setup.Hide)
	if err != nil || rules.Hidden(e.At.Rel) || !isText(text) || s.values.in(text) != "" {
		return err
	}
	return s.appendBases(func(out *baseWriter) (err error) {
		e.Text, err = out.add(text)
		return err
	})
}

// merge settles a path that both sides have changed, or leaves in m why it cannot.
func (p *planner) merge(m *move) (err error) {
	e, mode := m.entry, m.from.perm()
	var merged []byte
	switch dir, name := fstree.Split(e.At.Rel); {
	case m.why == "" || p.plan.undo || p.plan.selection.Verbatim:
		return nil
	case e.Role == roleIndex:
		merged, err = p.mergeIndex(m)
	case m.from.Type == typeFile && m.to.Type == typeFile && strings.HasSuffix(name, ".pyc") && strings.HasSuffix("/"+dir, "/__pycache__"):
		m.why, m.skip, m.merged, m.to = "", true, true, m.from // Python makes it again if it is out of date
		return nil
	default:
		merged, mode, err = p.stage.mergeFile(e, m.from, p.hosts, p.staged)
	}
	if why := unmergeable(""); errors.As(err, &why) {
		m.why = strings.TrimSuffix(m.why+"; "+string(why), "; ")
		return nil
	} else if err != nil {
		return err
	}
	m.why, m.merged, m.lines = "", true, merged
	m.to = node{Type: typeFile, Mode: m.from.Mode&^0o7777 | mode, Size: int64(len(merged)), Digest: digestOf(merged)}
	if e.Role == roleIndex {
		index, _ := gitdata.ParseIndex(merged, e.Format, nil)
		// Git trusts the cached times of files that are older than the index.
		m.to.Meaning, m.to.Mtime = index.Meaning, m.from.Mtime
	}
	m.skip = m.from.same(m.to)
	return nil
}

func (p *planner) mergeIndex(m *move) ([]byte, error) {
	e := m.entry
	if m.from.Meaning == "" || e.New.Meaning == "" {
		return nil, unmergeable("")
	}
	read := func(r roots) ([]gitdata.Cached, error) {
		data, err := r[e.At.Tree].ReadFile(e.At.Rel, gitdata.MaxIndexSize)
		if err != nil {
			return nil, err
		}
		return gitdata.ReadEntries(data, e.Format)
	}
	base, err1 := p.indexBase(e)
	ours, err2 := read(p.hosts)
	theirs, err3 := read(p.staged)
	for _, err := range []error{err1, err2, err3} {
		if err != nil {
			return nil, unmergeable(err.Error())
		}
	}
	// A file that the run left alone differs only because the run saw an earlier git add of the user's.
	prefix, _ := p.stage.workTreeOf(e.repo())
	merged, err := gitdata.MergeIndexes(base, ours, theirs, e.Format, func(path string) bool {
		return p.entries[place{0, fstree.Join(prefix, path)}] == nil
	})
	if err != nil {
		return nil, unmergeable(p.stage.values.conceal(err.Error()))
	}
	return merged, nil
}

// indexBase falls back on the last commit that both sides have.
func (p *planner) indexBase(e *entry) ([]gitdata.Cached, error) {
	if _, data, known := p.stage.ancestor(e); known {
		return gitdata.ReadEntries(data, e.Format)
	}
	repo, host := e.commonRepo(), p.hosts[e.At.Tree]
	ours := looseRef(host, e.repo().join("HEAD").Rel)
	if name, ok := strings.CutPrefix(ours, "ref: "); ok {
		ours = p.hostRef(repo, name)
	}
	commit, known := ours, true
	if theirs := p.runHead(e.repo()); theirs != "" && ours != "" {
		commit, known = p.mergeBase(repo, ours, theirs)
	}
	if !known {
		return nil, errors.New("the index that the run began from is not known")
	}
	files, err := p.objects(repo).Files(commit)
	return gitdata.EntriesOf(files), err
}
