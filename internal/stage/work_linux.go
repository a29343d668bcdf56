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
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// A Changeset is a version, loaded.
type Changeset struct {
	Version
	Of    *Stage
	Store *content.Store
	Files manifest.Manifest // the snapshot
	Parts []string

	Paths, GitFacts []*Entry                // sorted
	ByPath          map[string]*Entry       // both
	AppliedPaths    map[string]*AppliedPath // by path; set by complete

	ReposByDir map[string]*Repo // by folder; nil outside any git directory
	Known      []*Repo          // those of the snapshot that the run still has
	folded     map[string]bool  // the names that the run made that could make a git directory, in lower case
	Rules      *protected.Rules // set by judge
	Histories  map[string]*History

	Displaced []standin.Record // set by displacedStandIns
}

// NewChangeset returns a snapshot with no changes yet.
func (s *Stage) NewChangeset(taken *snapshot.Snapshot, epoch int) *Changeset {
	return &Changeset{
		Version: Version{Snapshot: taken.ID, Objects: taken.Objects, Taken: taken.Time, Clock: readClock(), Epoch: epoch},
		Of:      s, Store: s.Project.Store, Files: taken.Files, Parts: taken.Files.Parts(),
	}
}

// With returns a changeset on the same snapshot that has these changes and facts.
func (w *Changeset) With(changes, facts []*Entry) *Changeset {
	next := &Changeset{Version: w.Version, Of: w.Of, Store: w.Store, Files: w.Files, Parts: w.Parts, Known: w.Known, Paths: changes, GitFacts: facts}
	next.Index()
	return next
}

// Index sorts the entries, and makes them findable by path.
func (w *Changeset) Index() {
	w.ByPath = make(map[string]*Entry, len(w.Paths)+len(w.GitFacts))
	for _, list := range [...][]*Entry{w.Paths, w.GitFacts} {
		sortChanges(list)
		w.enter(list)
	}
}

func (w *Changeset) enter(list []*Entry) {
	for _, c := range list {
		w.ByPath[c.Path] = c
	}
}

// WorthKeeping returns copies of what a list would keep of changes.
func WorthKeeping(changes []*Entry) []*Entry {
	copies := make([]Entry, 0, len(changes))
	kept := make([]*Entry, 0, len(changes))
	for _, c := range changes {
		if c.worthStoring() {
			copies = append(copies, Entry{
				Path: c.Path, Start: c.Start, Origin: c.Origin, New: c.New, Skip: c.Skip,
				Secret: c.Secret, Inherent: c.Inherent, Shown: c.Shown, Conceal: c.Conceal,
			})
			kept = append(kept, &copies[len(copies)-1])
		}
	}
	return kept
}

// load returns the run's latest captured version.
func (s *Stage) load() (*Changeset, error) {
	if s.Latest != nil {
		return s.Latest, nil
	}
	w, err := s.LoadVersion(s.Rec.Now)
	if err == nil {
		w.Classify()
		err = w.Complete()
	}
	if err != nil {
		return nil, err
	}
	s.Latest = w
	return w, nil
}

// CapturedChanges is load for a stage whose view has nothing that is yet to be read.
func (s *Stage) CapturedChanges() (*Changeset, error) {
	if s.Rec.Mounted && !s.IsLive && s.Loan == nil {
		return nil, ErrNotCaptured
	}
	return s.load()
}

// LoadVersion gives a changeset with what is stored, and nothing that is worked out.
func (s *Stage) LoadVersion(v Version) (*Changeset, error) {
	w := &Changeset{Version: v, Of: s, Store: s.Project.Store}
	var errs [3]error
	if s.Latest != nil && s.Latest.Snapshot == v.Snapshot {
		w.Files = s.Latest.Files
	} else {
		w.Files, errs[0] = manifest.Entries.Load(w.Store, v.Snapshot)
	}
	w.Parts = w.Files.Parts()
	w.Paths, errs[1] = ChangeList.Load(w.Store, v.Changes)
	w.GitFacts, errs[2] = ChangeList.Load(w.Store, v.Facts)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("open the stage: %w", err)
	}
	w.Index()
	return w, nil
}

// Complete works out what has been applied of each change. The changeset must be classified.
func (w *Changeset) Complete() error {
	records, err := AppliedList.Load(w.Store, w.Of.Rec.Applied)
	if err != nil {
		return fmt.Errorf("open the stage: %w", err)
	}
	for _, c := range slices.Concat(w.Paths, w.GitFacts) {
		c.Base = c.Origin
	}
	w.AppliedPaths = map[string]*AppliedPath{}
	for _, done := range records {
		w.AppliedPaths[done.Path] = done
		if strings.HasSuffix(done.Path, FactPath("", keyCommit)) {
			continue
		}
		c := w.ChangeAt(done.Path, done.Fact, done.Run)
		if c.OnlyApplied && done.Took && done.Epoch >= w.Epoch { // no sync has dropped it, so the run has taken its change back
			c.Start, c.Origin, c.Base, c.New, c.OnlyApplied = done.Start, done.Start, done.Start, done.Start, false
		}
		c.Done = done
		if done.MovesBase(w.Epoch, c.Start) {
			c.Base = done.Run
		}
	}
	if len(records) > 0 {
		w.Index()
		w.Classify()
	}
	return nil
}

// ChangeAt returns the change at a path, or adds one that changes nothing. The
// snapshot does not list a path in a part, so assumed stands for that. The caller then calls index.
func (w *Changeset) ChangeAt(path string, fact bool, assumed Node) *Entry {
	if c := w.ByPath[path]; c != nil {
		return c
	}
	c, list := &Entry{Path: path}, &w.Paths
	switch {
	case fact:
		c.Start, list = ValueNode(w.startFact(SplitFact(path))), &w.GitFacts
	case w.PartOf(path) != "":
		c.Start, c.OnlyApplied = assumed, true
	default:
		c.Start = w.Files.Node(path)
	}
	c.Origin, c.Base, c.New = c.Start, c.Start, c.Start
	w.ByPath[path], *list = c, append(*list, c)
	return c
}

// Adopt makes w the run's latest version. The caller saves the record.
func (s *Stage) Adopt(w *Changeset) error {
	w = w.With(WorthKeeping(w.Paths), WorthKeeping(w.GitFacts))
	w.Classify()
	return s.adoptOwn(w)
}

// adoptOwn is adopt for a classified changeset whose changes no other has, and are all worth storing.
func (s *Stage) adoptOwn(w *Changeset) error {
	var errs [2]error
	var saving sync.WaitGroup
	saving.Go(func() { w.Facts, errs[1] = ChangeList.Save(w.Store, w.GitFacts) })
	w.Changes, errs[0] = ChangeList.Save(w.Store, w.Paths)
	saving.Wait()
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	if err := w.Complete(); err != nil {
		return err
	}
	s.Latest.Close()
	s.Rec.Now, s.Latest = w.Version, w
	return nil
}

// PartOf returns the part that a path is or lies in, or "".
func (w *Changeset) PartOf(path string) string {
	for _, part := range w.Parts {
		if fstree.Within(path, part) {
			return part
		}
	}
	return ""
}

// NodeAt returns what the run has at a path. In a part, it knows only what the run changed.
func (w *Changeset) NodeAt(path string) Node {
	if c := w.ByPath[path]; c != nil {
		return c.New
	}
	return w.Files.Node(path)
}

// Read returns the content of a file, and fs.ErrNotExist for anything else.
func (w *Changeset) Read(n Node, limit int64) ([]byte, error) {
	switch {
	case n.Type != manifest.File:
		return nil, fs.ErrNotExist
	case !n.Readable():
		return nil, ErrUnread
	}
	return w.Store.Read(n.Digest, limit)
}

// ErrUnread means that a file is known only by its size and time.
var ErrUnread = errors.New("its content was not kept")

// Small returns the content of a small file, or nil.
func (w *Changeset) Small(n Node) []byte {
	data, _ := w.Read(n, workspace.MaxConfigSize)
	return data
}

// Put stores data as a file.
func (w *Changeset) Put(data []byte, mode uint32) (Node, error) {
	digest, err := w.Store.Put(data)
	return Node{Type: manifest.File, Mode: mode, Size: int64(len(data)), Digest: digest}, err
}

// NameOf returns a change's path for a person. A fact's is that of a file in its git directory.
func (w *Changeset) NameOf(c *Entry) string {
	if IsFactPath(c.Path) {
		return w.Of.Show(fstree.Join(SplitFact(c.Path)))
	}
	return w.Of.Show(c.Path)
}

// Describe gives a change as a caller sees it.
func (w *Changeset) Describe(c *Entry, from, to Node) Change {
	out := Change{
		Path: w.NameOf(c), Kind: Modified, Held: c.Held != "", Reason: c.Held, Git: c.Role != RoleWork && c.Held == "",
		Applied: !c.Pending(), Dir: !from.IsLeaf() && !to.IsLeaf(), Size: to.Size,
	}
	if c.Repo != nil {
		out.Repo = w.Of.Show(c.Repo.Common)
	}
	if c.Secret != "" {
		out.Held, out.Secret, out.Reason = true, true, c.Secret
	}
	if c.Shown != "" {
		out.Path, out.Repo = c.Shown, ""
	}
	if !to.Exists() {
		out.Kind = Deleted
	} else if !from.Exists() {
		out.Kind = Added
	}
	return out
}

// SaveRecords stores a list of what has been applied, and returns its digest.
func (w *Changeset) SaveRecords(records map[string]*AppliedPath) (content.Digest, error) {
	return AppliedList.Save(w.Store, slices.SortedFunc(maps.Values(records), func(a, b *AppliedPath) int { return fstree.Compare(a.Path, b.Path) }))
}

// RecordOf returns a copy of what is on record for a path, and puts it in place of the original.
func RecordOf(records map[string]*AppliedPath, path string, fact bool) *AppliedPath {
	done := AppliedPath{Path: path, Fact: fact}
	if earlier := records[path]; earlier != nil {
		done = *earlier
	}
	records[path] = &done
	return &done
}

// AddParents gives w the folders that its changes need. They get the modes that they have in like.
func (w *Changeset) AddParents(like *Changeset) {
	for _, c := range slices.Clone(w.Paths) {
		for dir := fstree.Parent(c.Path); dir != "" && c.New.Exists() && !w.NodeAt(dir).IsDir(); dir = fstree.Parent(dir) {
			if w.ByPath[dir] == nil && w.PartOf(dir) != "" { // it shows through, or is made on the way
				continue
			}
			parent := w.ChangeAt(dir, false, Node{})
			parent.New = like.NodeAt(dir)
			if !parent.New.IsDir() {
				parent.New = Node{Type: manifest.Dir, Mode: 0o755}
			}
			parent.New.Flags = 0
			began := like.Files.Node(dir)
			if earlier := like.ByPath[dir]; earlier != nil { // as an earlier sync may have left it
				began = earlier.Origin
			}
			if parent.Start.IsLeaf() && parent.Origin.Same(parent.Start) && began.IsDir() {
				parent.Origin = parent.New // the file in its place is the user's doing, which apply will find in the way
			}
		}
	}
	w.Index()
}

// Format returns the object format of the workspace's own repository.
func (w *Changeset) Format() gitdata.Format {
	if i := slices.IndexFunc(w.Known, func(r *Repo) bool { return r.HasWorkTree && r.WorkTree == "" }); i >= 0 {
		return w.Known[i].Format
	}
	return gitdata.SHA1
}

// Between returns a changeset whose changes lead from one version to another.
func Between(from, to *Changeset) *Changeset {
	paths := slices.Concat(KeysOf(from.ByPath), KeysOf(to.ByPath))
	if from.Snapshot != to.Snapshot {
		for a, b := range manifest.Pairs(from.Files, to.Files) {
			if a == nil || b == nil || !a.Same(b.Node) {
				paths = append(paths, cmp.Or(a, b).Path)
			}
		}
		for _, w := range []*Changeset{from, to} {
			for _, r := range w.Known {
				for _, key := range slices.Concat(KeysOf(w.StartRefs(r)), KeysOf(w.StartIndex(r))) {
					paths = append(paths, FactPath(r.GitDir, key))
				}
			}
		}
	}
	var changes, facts []*Entry
	for _, path := range Union(paths, nil) {
		c := &Entry{Path: path, Start: from.At(path, to), New: to.At(path, from)}
		c.Origin, c.Base = c.Start, c.Start
		for _, known := range []*Entry{from.ByPath[path], to.ByPath[path]} {
			if known != nil {
				c.Secret, c.Shown, c.Conceal = cmp.Or(c.Secret, known.Secret), cmp.Or(c.Shown, known.Shown), c.Conceal || known.Conceal
			}
		}
		c.Conceal = c.Conceal || len(from.Of.Rec.Secrets) > 0 && from.Snapshot != to.Snapshot && to.ByPath[path] == nil
		if c.Conceal && to.ByPath[path] == nil {
			c.Secret = cmp.Or(c.Secret, "it is a version of yours, which may contain a secret")
		}
		if IsFactPath(path) {
			facts = append(facts, c)
		} else {
			changes = append(changes, c)
		}
	}
	w := from.With(changes, facts)
	w.Classify()
	w.Paths = slices.DeleteFunc(w.Paths, func(c *Entry) bool {
		if c.Role == RoleObject && !c.New.Exists() { // history must still be able to read it
			c.New = c.Start
		}
		return c.Role == RoleFact
	})
	w.Index()
	return w
}

// At returns what a version has at a path or for a fact. Of a path in a part that it has not changed, only other may know.
func (w *Changeset) At(path string, other *Changeset) Node {
	switch c, theirs := w.ByPath[path], other.ByPath[path]; {
	case c != nil:
		return c.New
	case IsFactPath(path):
		return ValueNode(w.startFact(SplitFact(path)))
	case w.PartOf(path) == "":
		return w.Files.Node(path)
	case theirs != nil:
		return theirs.Start
	}
	return other.Files.Node(path)
}
