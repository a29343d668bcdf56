package revise

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

var errNoTwins = errors.New("the user has signed nothing of the run's")

// TakeSignatures replaces each of the run's commits and tags by the signed twin that the user has
// of it, and moves the run's later commits onto those. What was applied then counts as applied in its
// signed form. No file changes. Its conditions and announce are as for Sync.
func TakeSignatures(s *stage.Stage, announce func() error) error {
	var t *twinning
	err := replaceLatest(s, "before signing", func() error {
		applied, err := t.next.SaveRecords(t.records)
		if err != nil {
			return err
		} else if err := announce(); err != nil {
			return err
		}
		s.Rec.Applied = applied
		return nil
	}, func() (*stage.Changeset, error) {
		host, err := apply.OpenTarget(s)
		if err != nil {
			return nil, err
		}
		defer host.Root.Close()
		now := s.Latest
		now.Close() // its history may be from before the signing
		t = &twinning{now: now, host: host, records: maps.Clone(now.AppliedPaths), next: now.With(stage.WorthKeeping(now.Paths), stage.WorthKeeping(now.GitFacts))}
		return t.result()
	})
	if errors.Is(err, errNoTwins) {
		return nil
	}
	return err
}

// A twinning makes the version that has the user's signatures.
type twinning struct {
	now, next *stage.Changeset
	host      apply.Target
	records   map[string]*stage.AppliedPath
	changed   bool

	// Of the repository at hand:
	history *stage.History
	signed  map[string]string // the user's signed objects, by their essence
	becomes map[string]string
}

func (t *twinning) result() (*stage.Changeset, error) {
	t.next.Classify()
	for _, common := range t.now.Known {
		if common.Linked() || !t.host.Exists(common.GitDir+"/HEAD") {
			continue
		}
		repos := slices.DeleteFunc(slices.Clone(t.now.Known), func(r *stage.Repo) bool { return r.Common != common.GitDir })
		t.history, t.signed, t.becomes = t.now.HistoryOf(common), map[string]string{}, map[string]string{}
		if err := t.pair(repos); err != nil {
			return nil, &stage.GitError{Repo: t.now.Of.Show(common.GitDir), Err: err}
		}
		for _, r := range repos {
			if err := t.follow(r); err != nil {
				return nil, err
			}
		}
	}
	if !t.changed {
		return nil, errNoTwins
	}
	t.next.Index()
	t.next.AddParents(t.now)
	t.next.Classify()
	return t.next, t.next.Search(t.now)
}

func isSignedRef(key string) bool {
	return key == stage.KeyHead || strings.HasPrefix(key, stage.Branches) || strings.HasPrefix(key, "refs/tags/")
}

// keysOf lists the refs of a git directory that can follow a signature.
func (t *twinning) keysOf(r *stage.Repo) []string {
	keys := stage.KeysOf(t.now.StartRefs(r))
	for _, f := range t.now.FactsOf(r) {
		keys = append(keys, f.Key())
	}
	return slices.DeleteFunc(stage.Union(keys, nil), func(key string) bool { return !isSignedRef(key) })
}

// pair works out what becomes of each commit and tag that the run has and the user no longer does.
func (t *twinning) pair(repos []*stage.Repo) error {
	var users, runs []string
	for _, r := range repos {
		refs, err := t.host.ReadRefs(r)
		if err != nil {
			return err
		}
		for key, value := range refs {
			if isSignedRef(key) {
				users = append(users, value)
			}
		}
		for _, key := range t.keysOf(r) {
			runs = append(runs, t.now.Fact(r.GitDir, key, stage.RunValue), t.now.Fact(r.GitDir, key, stage.BaseValue))
		}
	}
	lost := func(id string) bool { return !gitdata.IsID(id) || !t.history.Has(id) }
	users, runs = slices.DeleteFunc(stage.Ids(users), lost), slices.DeleteFunc(stage.Ids(runs), lost)
	err := t.eachOnlyIn(users, runs, func(id string, o *gitdata.Signable) error {
		if o.Signed {
			t.signed[o.Essence(o.Links)] = id
		}
		return nil
	})
	if err != nil || len(t.signed) == 0 {
		return err
	}
	return t.eachOnlyIn(runs, users, t.replace)
}

// eachOnlyIn visits the commits that tips have and others lack, parents first, and then the tags.
func (t *twinning) eachOnlyIn(tips, others []string, visit func(id string, o *gitdata.Signable) error) error {
	commits, err := t.history.Commits(tips, others)
	if err != nil {
		return err
	}
	var ids []string
	for _, c := range slices.Backward(commits) {
		ids = append(ids, c.ID)
	}
	for _, id := range tips {
		_, shared := slices.BinarySearch(others, id)
		if commit, _ := t.history.Peel(id); !shared && commit != "" && commit != id {
			ids = append(ids, id)
		}
	}
	for _, id := range ids {
		o, err := t.history.Signable(id)
		if err == nil {
			err = visit(id, o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// replace gives the run an object's twin, or else the same object on its parents' twins.
func (t *twinning) replace(id string, o *gitdata.Signable) error {
	var links []string
	for _, link := range o.Links {
		links = append(links, cmp.Or(t.becomes[link], link))
	}
	var loose []byte
	twin := t.signed[o.Essence(links)]
	switch {
	case twin != "":
		signed, err := t.history.Signable(twin)
		if err != nil {
			return err
		}
		loose = signed.Loose()
	case slices.Equal(links, o.Links):
		return nil
	default:
		twin, loose = o.Relinked(t.history.Repo.Format, links)
	}
	t.becomes[id] = twin
	path := fstree.Join(t.history.Repo.GitDir, "objects/"+twin[:2]+"/"+twin[2:])
	if t.now.HadObject(path) {
		return nil
	}
	var packed bytes.Buffer
	z := zlib.NewWriter(&packed)
	_, _ = z.Write(loose) // a buffer takes it all
	_ = z.Close()
	file, err := t.next.Put(packed.Bytes(), 0o444)
	c := t.next.ChangeAt(path, false, stage.Node{})
	c.New, c.OnlyApplied = file, false
	return err
}

func (t *twinning) moved(n stage.Node) stage.Node {
	if twin := t.becomes[n.Target]; twin != "" {
		return stage.ValueNode(twin)
	}
	return n
}

// follow moves a git directory's refs, and the record of what was applied of them.
func (t *twinning) follow(r *stage.Repo) error {
	if len(t.becomes) == 0 {
		return nil
	} else if slices.ContainsFunc(stage.ProgressMarks, func(mark string) bool { return t.now.NodeAt(r.GitDir + "/" + mark).Exists() }) {
		return &SyncError{Why: "the run is in the middle of a merge, a rebase or the like in " + t.now.Of.Show(r.GitDir), Hint: "have it finish that"}
	}
	for _, key := range t.keysOf(r) {
		path, run := stage.FactPath(r.GitDir, key), stage.ValueNode(t.now.Fact(r.GitDir, key, stage.RunValue))
		was := t.now.ByPath[path]
		if was == nil {
			was = &stage.Entry{Path: path, Start: run, Base: run}
		}
		if t.moved(run) != run {
			t.next.ChangeAt(path, true, stage.Node{}).New, t.changed = t.moved(run), true
		}
		t.followRecord(was)
	}
	t.followRecord(t.now.BaseCommit(r))
	return nil
}

func (t *twinning) followRecord(c *stage.Entry) {
	base := t.moved(c.Base)
	if c.Done == nil && base == c.Base {
		return
	}
	done := stage.RecordOf(t.records, c.Path, true)
	for _, n := range []*stage.Node{&done.Run, &done.Rider, &done.Was, &done.Now} {
		*n = t.moved(*n)
	}
	if base != c.Base && !done.MovesBase(t.now.Epoch, c.Start) { // a sync has put the unsigned one in the snapshot
		done.Took, done.Undone, done.Epoch, done.Start, done.From, done.Run = true, false, t.now.Epoch, c.Start, base, base
	}
	t.changed = t.changed || base != c.Base
}
