package stage

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"maps"

	"cmp"

	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A work is a version, loaded.
type work struct {
	version
	stage *Stage
	store *content.Store
	files manifest.Manifest // the snapshot
	parts []string

	changes, facts []*change           // sorted
	byPath         map[string]*change  // both
	records        map[string]*applied // by path; set by complete

	repos   map[string]*repo // by folder; nil outside any git directory
	known   []*repo          // those of the snapshot that the run still has
	folded  map[string]bool  // the names that the run made that could make a git directory, in lower case
	rules   *protected.Rules // set by judge
	history map[string]*history

	displaced []standin.Record // set by displacedStandIns
}

func (s *Stage) newWork(taken *snapshot.Snapshot, epoch int) *work {
	return &work{
		version: version{Snapshot: taken.ID, Objects: taken.Objects, Taken: taken.Time, Clock: readClock(), Epoch: epoch},
		stage:   s, store: s.project.Store, files: taken.Files, parts: taken.Files.Parts(),
	}
}

// with returns a work on the same snapshot that has these changes and facts.
func (w *work) with(changes, facts []*change) *work {
	next := &work{version: w.version, stage: w.stage, store: w.store, files: w.files, parts: w.parts, known: w.known, changes: changes, facts: facts}
	next.index()
	return next
}

func (w *work) index() {
	w.byPath = make(map[string]*change, len(w.changes)+len(w.facts))
	for _, list := range [...][]*change{w.changes, w.facts} {
		sortChanges(list)
		w.enter(list)
	}
}

func (w *work) enter(list []*change) {
	for _, c := range list {
		w.byPath[c.path] = c
	}
}

// stored returns copies of what a list would keep of changes.
func stored(changes []*change) []*change {
	copies := make([]change, 0, len(changes))
	kept := make([]*change, 0, len(changes))
	for _, c := range changes {
		if c.worthStoring() {
			copies = append(copies, change{
				path: c.path, start: c.start, origin: c.origin, new: c.new, skip: c.skip,
				secret: c.secret, inherent: c.inherent, shown: c.shown, conceal: c.conceal,
			})
			kept = append(kept, &copies[len(copies)-1])
		}
	}
	return kept
}

// load returns the run's latest captured version.
func (s *Stage) load() (*work, error) {
	if s.work != nil {
		return s.work, nil
	}
	w, err := s.loadVersion(s.state.Now)
	if err == nil {
		w.classify()
		err = w.complete()
	}
	if err != nil {
		return nil, err
	}
	s.work = w
	return w, nil
}

// captured is load for a stage whose view has nothing that is yet to be read.
func (s *Stage) captured() (*work, error) {
	if s.state.Mounted && !s.live && s.loan == nil {
		return nil, ErrNotCaptured
	}
	return s.load()
}

// loadVersion gives a work with what is stored, and nothing that is worked out.
func (s *Stage) loadVersion(v version) (*work, error) {
	w := &work{version: v, stage: s, store: s.project.Store}
	var errs [3]error
	if s.work != nil && s.work.Snapshot == v.Snapshot {
		w.files = s.work.files
	} else {
		w.files, errs[0] = manifest.Entries.Load(w.store, v.Snapshot)
	}
	w.parts = w.files.Parts()
	w.changes, errs[1] = changeList.Load(w.store, v.Changes)
	w.facts, errs[2] = changeList.Load(w.store, v.Facts)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("open the stage: %w", err)
	}
	w.index()
	return w, nil
}

// complete works out what has been applied of each change. The work must be classified.
func (w *work) complete() error {
	records, err := appliedList.Load(w.store, w.stage.state.Applied)
	if err != nil {
		return fmt.Errorf("open the stage: %w", err)
	}
	for _, c := range slices.Concat(w.changes, w.facts) {
		c.base = c.origin
	}
	w.records = map[string]*applied{}
	for _, done := range records {
		w.records[done.path] = done
		if strings.HasSuffix(done.path, factPath("", keyCommit)) {
			continue
		}
		c := w.changeAt(done.path, done.fact, done.run)
		if c.ghost && done.took && done.epoch >= w.Epoch { // no sync has dropped it, so the run has taken its change back
			c.start, c.origin, c.base, c.new, c.ghost = done.start, done.start, done.start, done.start, false
		}
		c.done = done
		if done.movesBase(w.Epoch, c.start) {
			c.base = done.run
		}
	}
	if len(records) > 0 {
		w.index()
		w.classify()
	}
	return nil
}

// changeAt returns the change at a path, or adds one that changes nothing. The
// snapshot does not list a path in a part, so assumed stands for that. The caller then calls index.
func (w *work) changeAt(path string, fact bool, assumed node) *change {
	if c := w.byPath[path]; c != nil {
		return c
	}
	c, list := &change{path: path}, &w.changes
	switch {
	case fact:
		c.start, list = valueNode(w.startFact(splitFact(path))), &w.facts
	case w.partOf(path) != "":
		c.start, c.ghost = assumed, true
	default:
		c.start = w.files.Node(path)
	}
	c.origin, c.base, c.new = c.start, c.start, c.start
	w.byPath[path], *list = c, append(*list, c)
	return c
}

// adopt makes w the run's latest version. The caller saves the record.
func (s *Stage) adopt(w *work) error {
	w = w.with(stored(w.changes), stored(w.facts))
	w.classify()
	return s.adoptOwn(w)
}

// adoptOwn is adopt for a classified work whose changes no other has, and are all worth storing.
func (s *Stage) adoptOwn(w *work) error {
	var errs [2]error
	var saving sync.WaitGroup
	saving.Go(func() { w.Facts, errs[1] = changeList.Save(w.store, w.facts) })
	w.Changes, errs[0] = changeList.Save(w.store, w.changes)
	saving.Wait()
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if err := w.complete(); err != nil {
		return err
	}
	s.work.close()
	s.state.Now, s.work = w.version, w
	return nil
}

// partOf returns the part that a path is or lies in, or "".
func (w *work) partOf(path string) string {
	for _, part := range w.parts {
		if fstree.Within(path, part) {
			return part
		}
	}
	return ""
}

// node returns what the run has at a path. In a part, it knows only what the run changed.
func (w *work) node(path string) node {
	if c := w.byPath[path]; c != nil {
		return c.new
	}
	return w.files.Node(path)
}

// read returns the content of a file, and fs.ErrNotExist for anything else.
func (w *work) read(n node, limit int64) ([]byte, error) {
	switch {
	case n.Type != manifest.File:
		return nil, fs.ErrNotExist
	case !n.Readable():
		return nil, errUnread
	}
	return w.store.Read(n.Digest, limit)
}

var errUnread = errors.New("its content was not kept")

// small returns the content of a small file, or nil.
func (w *work) small(n node) []byte {
	data, _ := w.read(n, maxConfigSize)
	return data
}

// put stores data as a file.
func (w *work) put(data []byte, mode uint32) (node, error) {
	digest, err := w.store.Put(data)
	return node{Type: manifest.File, Mode: mode, Size: int64(len(data)), Digest: digest}, err
}

// nameOf returns a change's path for a person. A fact's is that of a file in its git directory.
func (w *work) nameOf(c *change) string {
	if isFactPath(c.path) {
		return w.stage.show(fstree.Join(splitFact(c.path)))
	}
	return w.stage.show(c.path)
}

// describe gives a change as a caller sees it.
func (w *work) describe(c *change, from, to node) Change {
	out := Change{
		Path: w.nameOf(c), Kind: Modified, Held: c.held != "", Reason: c.held, Git: c.role != roleWork && c.held == "",
		Applied: !c.pending(), Dir: !from.IsLeaf() && !to.IsLeaf(), Size: to.Size,
	}
	if c.repo != nil {
		out.Repo = w.stage.show(c.repo.Common)
	}
	if c.secret != "" {
		out.Held, out.Secret, out.Reason = true, true, c.secret
	}
	if c.shown != "" {
		out.Path, out.Repo = c.shown, ""
	}
	if !to.Exists() {
		out.Kind = Deleted
	} else if !from.Exists() {
		out.Kind = Added
	}
	return out
}

// Pending reports whether there is unapplied work, held changes included.
func (s *Stage) Pending() (bool, error) {
	w, err := s.captured()
	if err != nil {
		return true, err
	}
	return slices.ContainsFunc(w.changes, (*change).pending) || slices.ContainsFunc(w.facts, (*change).pending), nil
}

func (w *work) saveRecords(records map[string]*applied) (content.Digest, error) {
	return appliedList.Save(w.store, slices.SortedFunc(maps.Values(records), func(a, b *applied) int { return fstree.Compare(a.path, b.path) }))
}

// recordOf returns a copy of what is on record for a path, and puts it in place of the original.
func recordOf(records map[string]*applied, path string, fact bool) *applied {
	done := applied{path: path, fact: fact}
	if earlier := records[path]; earlier != nil {
		done = *earlier
	}
	records[path] = &done
	return &done
}

// addParents gives w the folders that its changes need. They get the modes that they have in like.
func (w *work) addParents(like *work) {
	for _, c := range slices.Clone(w.changes) {
		for dir := fstree.Parent(c.path); dir != "" && c.new.Exists() && !w.node(dir).IsDir(); dir = fstree.Parent(dir) {
			if w.byPath[dir] == nil && w.partOf(dir) != "" { // it shows through, or is made on the way
				continue
			}
			parent := w.changeAt(dir, false, node{})
			parent.new = like.node(dir)
			if !parent.new.IsDir() {
				parent.new = node{Type: manifest.Dir, Mode: 0o755}
			}
			parent.new.Flags = 0
			began := like.files.Node(dir)
			if earlier := like.byPath[dir]; earlier != nil { // as an earlier sync may have left it
				began = earlier.origin
			}
			if parent.start.IsLeaf() && parent.origin.Same(parent.start) && began.IsDir() {
				parent.origin = parent.new // the file in its place is the user's doing, which apply will find in the way
			}
		}
	}
	w.index()
}

// format returns the object format of the workspace's own repository.
func (w *work) format() gitdata.Format {
	if i := slices.IndexFunc(w.known, func(r *repo) bool { return r.HasWorkTree && r.WorkTree == "" }); i >= 0 {
		return w.known[i].format
	}
	return gitdata.SHA1
}

// between returns a work whose changes lead from one version to another.
func between(from, to *work) *work {
	paths := slices.Concat(keysOf(from.byPath), keysOf(to.byPath))
	if from.Snapshot != to.Snapshot {
		for a, b := range manifest.Pairs(from.files, to.files) {
			if a == nil || b == nil || !a.Same(b.Node) {
				paths = append(paths, cmp.Or(a, b).Path)
			}
		}
		for _, w := range []*work{from, to} {
			for _, r := range w.known {
				for _, key := range slices.Concat(keysOf(w.startRefs(r)), keysOf(w.startIndex(r))) {
					paths = append(paths, factPath(r.GitDir, key))
				}
			}
		}
	}
	var changes, facts []*change
	for _, path := range union(paths, nil) {
		c := &change{path: path, start: from.at(path, to), new: to.at(path, from)}
		c.origin, c.base = c.start, c.start
		for _, known := range []*change{from.byPath[path], to.byPath[path]} {
			if known != nil {
				c.secret, c.shown, c.conceal = cmp.Or(c.secret, known.secret), cmp.Or(c.shown, known.shown), c.conceal || known.conceal
			}
		}
		c.conceal = c.conceal || len(from.stage.state.Secrets) > 0 && from.Snapshot != to.Snapshot && to.byPath[path] == nil
		if c.conceal && to.byPath[path] == nil {
			c.secret = cmp.Or(c.secret, "it is a version of yours, which may contain a secret")
		}
		if isFactPath(path) {
			facts = append(facts, c)
		} else {
			changes = append(changes, c)
		}
	}
	w := from.with(changes, facts)
	w.classify()
	w.changes = slices.DeleteFunc(w.changes, func(c *change) bool {
		if c.role == roleObject && !c.new.Exists() { // history must still be able to read it
			c.new = c.start
		}
		return c.role == roleFact
	})
	w.index()
	return w
}

// at returns what a version has at a path or for a fact. Of a path in a part that it has not changed, only other may know.
func (w *work) at(path string, other *work) node {
	switch c, theirs := w.byPath[path], other.byPath[path]; {
	case c != nil:
		return c.new
	case isFactPath(path):
		return valueNode(w.startFact(splitFact(path)))
	case w.partOf(path) == "":
		return w.files.Node(path)
	case theirs != nil:
		return theirs.start
	}
	return other.files.Node(path)
}
