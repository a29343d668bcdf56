package revise

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
)

// A version that was made under laxer rules has credentials as they are. Before a run gets
// such a version, it is restated as if it had been made under the stage's present rules.

// The lengths from which a value is replaced even where the detector does not point to it.
const (
	distinctInItsFile = 8
	distinctAnywhere  = 16 // a shorter one may be an ordinary word
)

// A credential is a value of the user's, and its stand-in.
type credential struct {
	standin.Record
	value []byte
}

// A concealment restates one version. For a stage whose rules have never been laxer, it changes nothing.
type concealment struct {
	*stage.Changeset
	options     snapshot.Options
	host        *stage.Changeset // the workspace, as a new run would see it
	onHost      []standin.Record
	credentials []credential
	changed     bool
}

// conceal gives the user's credentials their stand-ins in a copy of w, and in the stage's record of what has been applied.
func conceal(w *stage.Changeset) (*concealment, error) {
	s, c := w.Of, &concealment{Changeset: w}
	if !s.Rec.WasLaxer {
		return c, nil
	}
	c.Changeset = w.With(stage.WorthKeeping(w.Paths), stage.WorthKeeping(w.GitFacts))
	c.Classify()
	defer c.Close()
	for _, step := range []func() error{c.readHost, c.findCredentials, c.replaceInVersion, c.replaceInApplied} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("give the run's files their stand-ins: %w", err)
		}
	}
	return c, nil
}

// concealLatest is conceal for the latest version of a stage that is not in use. What it replaces becomes a checkpoint.
func concealLatest(s *stage.Stage, why string) (*concealment, error) {
	w, err := s.CapturedChanges()
	if err != nil {
		return nil, err
	}
	c, err := conceal(w)
	if err != nil || !c.changed {
		return c, err
	}
	s.AddCheckpoint("", why)
	return c, s.Adopt(c.Changeset)
}

func (c *concealment) readHost() (err error) {
	s := c.Of
	if c.options, err = s.SnapshotOptions(s.Rec.Hide); err != nil {
		return err
	}
	taken, err := s.Project.Take(c.options)
	if err != nil {
		return err
	}
	c.host, c.onHost = s.NewChangeset(taken, 0), taken.StandIns
	root, err := s.Project.Host.Open(fstree.Read)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, r := range c.onHost {
		text, err := root.ReadFile(r.Path, standin.MaxSettingsSize)
		if err != nil {
			return err
		}
		if value := r.ValueIn(text); value != nil {
			c.credentials = append(c.credentials, credential{r, value})
		}
	}
	return nil
}

// findCredentials adds those that the user had when the version was made, and may since have changed, moved or hidden.
func (c *concealment) findCredentials() error {
	users := slices.Clone(c.Files)
	for _, e := range c.Paths {
		began := e.Origin
		if began.Type == manifest.File && !began.Readable() && c.PartOf(e.Path) == "" && !c.Of.IsHidden(e.Path) {
			began = e.New // there is no telling which of its values were the user's
		}
		users = append(users, manifest.Entry{Path: e.Path, Node: began})
	}
	for _, e := range users {
		text := c.textToSearch(e.Path, e.Node)
		found := slices.DeleteFunc(c.options.Find(e.Path, text), func(f standin.Found) bool {
			value := text[f.Start:f.End]
			return c.isStandIn(value) || c.isShownAnyway(e.Path, value)
		})
		_, records, err := c.options.Replace(e.Path, text, found)
		if err != nil {
			return err
		}
		for _, r := range records {
			if !slices.ContainsFunc(c.credentials, func(k credential) bool { return k.Record == r }) {
				c.credentials = append(c.credentials, credential{r, r.ValueIn(text)})
			}
		}
	}
	slices.SortStableFunc(c.credentials, func(a, b credential) int { return len(b.value) - len(a.value) }) // one may contain another
	return nil
}

// textToSearch returns nil for a file that is revealed, that a new run would see just so, or that never gets stand-ins.
func (c *concealment) textToSearch(path string, n stage.Node) []byte {
	if !n.Readable() || n.Same(c.host.Files.Node(path)) || c.options.Revealed != nil && c.options.Revealed(path) {
		return nil
	}
	hasStandIns := slices.ContainsFunc(c.onHost, func(r standin.Record) bool { return r.Path == path })
	if !hasStandIns && (!standin.IsSearched(path, n.Size) || c.RepoOf(fstree.Parent(path)) != nil && !snapshot.IsGitText(path)) {
		return nil
	}
	return c.TextOf(n)
}

func (c *concealment) isStandIn(value []byte) bool {
	return slices.ContainsFunc(c.Of.Rec.StandIns, func(r standin.Record) bool { return stage.HasStandIn(value, r) })
}

// isShownAnyway reports whether a new run would find a value in that file, or git's index had it there.
func (c *concealment) isShownAnyway(path string, value []byte) bool {
	if bytes.Contains(c.TextOf(c.host.Files.Node(path)), value) {
		return true
	}
	for _, r := range c.Known {
		if !r.HasWorkTree || !fstree.Within(path, r.WorkTree) {
			continue
		}
		for _, file := range gitstate.IndexFiles(c.StartIndex(r)[stage.KeyIndex+fstree.Below(path, r.WorkTree)]) {
			if staged, _ := c.HistoryFor(r).Content(file.ID); bytes.Contains(staged, value) {
				return true
			}
		}
	}
	return false
}

// replace gives versions of one file their stand-ins. A hidden file needs none, and could not be applied with them.
func (c *concealment) replace(path string, nodes ...*stage.Node) (err error) {
	if len(c.credentials) == 0 || c.Of.IsHidden(path) {
		return nil
	}
	for _, n := range nodes {
		was := c.textToSearch(path, *n)
		text := c.withStandIns(path, was)
		if bytes.Equal(text, was) {
			continue
		}
		c.changed, n.Size, n.Group = true, int64(len(text)), 0
		if n.Digest, err = c.Store.Put(text); err != nil {
			return err
		}
	}
	return nil
}

func (c *concealment) withStandIns(path string, text []byte) []byte {
	var own, copied []credential
	for _, k := range c.credentials {
		switch {
		case !bytes.Contains(text, k.value):
		case k.Path == path:
			own = append(own, k)
		case bytes.IndexByte(text, 0) < 0 && !c.isShownAnyway(path, k.value):
			copied = append(copied, k)
		}
	}
	present := slices.Concat(own, copied)
	if len(present) == 0 {
		return text
	}
	for _, f := range slices.Backward(c.options.Find(path, text)) {
		if i := slices.IndexFunc(present, func(k credential) bool { return bytes.Equal(k.value, text[f.Start:f.End]) }); i >= 0 {
			text = slices.Concat(text[:f.Start], []byte(present[i].Text), text[f.End:])
		}
	}
	for _, k := range present {
		if len(k.value) >= distinctAnywhere || k.Path == path && len(k.value) >= distinctInItsFile {
			text = bytes.ReplaceAll(text, k.value, []byte(k.Text))
		}
		if stage.HasStandIn(text, k.Record) && !slices.Contains(c.Of.Rec.StandIns, k.Record) {
			c.Of.Rec.StandIns = append(c.Of.Rec.StandIns, k.Record)
		}
	}
	return text
}

func (c *concealment) replaceInVersion() (err error) {
	c.Files = slices.Clone(c.Files)
	for i := range c.Files {
		if err := c.replace(c.Files[i].Path, &c.Files[i].Node); err != nil {
			return err
		}
	}
	if c.changed {
		if c.Snapshot, err = manifest.Entries.Save(c.Store, c.Files); err != nil {
			return err
		}
	}
	for _, e := range c.Paths {
		if err := c.replace(e.Path, &e.Start, &e.Origin, &e.New); err != nil {
			return err
		}
	}
	return nil
}

// replaceInApplied leaves Was and Now, which are the user's own files.
func (c *concealment) replaceInApplied() error {
	applied, err := stage.AppliedList.Load(c.Store, c.Of.Rec.Applied)
	if err != nil || len(applied) == 0 {
		return err
	}
	for _, done := range applied {
		if err := c.replace(done.Path, &done.Start, &done.From, &done.Run, &done.Rider); err != nil {
			return err
		}
	}
	c.Of.Rec.Applied, err = stage.AppliedList.Save(c.Store, applied)
	return err
}

// check refuses a version in which a run would find a credential where no stand-in can be put.
func (c *concealment) check(w *stage.Changeset) error {
	refuse := func(path, why string) error {
		return fmt.Errorf("the run cannot be given stand-ins for the credentials in %s, as %s; list that file under files.reveal, or start a new run", w.Of.Show(path), why)
	}
	for _, r := range c.onHost {
		if w.PartOf(r.Path) != "" && w.ByPath[r.Path] == nil {
			return refuse(r.Path, "the earlier run saw that folder directly")
		}
	}
	var values *redact.Redactor
	for _, k := range c.credentials {
		if len(k.value) >= distinctAnywhere {
			values = values.With(redact.Pair{Name: k.Path, Real: k.value, Stand: []byte(k.Text)})
		}
	}
	if values == nil {
		return nil
	}
	path, err := w.FindInObjects(values)
	if path != "" {
		return refuse(path, "the earlier run gave one to git")
	}
	return err
}

// keepHidden leaves a live run what it has at each path that was hidden only after next was made. To write there would lift the mask.
func keepHidden(next, now *stage.Changeset) (err error) {
	files, kept := map[string]stage.Node{}, map[string]bool{}
	for _, e := range next.Files {
		if e.Readable() && next.Of.IsHidden(e.Path) {
			files[e.Path], kept[e.Path] = now.Files.Node(e.Path), true
		}
	}
	for _, e := range next.Paths {
		if (e.Origin.Readable() || now.NodeAt(e.Path).Exists()) && e.New.Readable() && next.Of.IsHidden(e.Path) {
			kept[e.Path] = true
		}
	}
	if len(kept) == 0 {
		return nil
	}
	next.Paths = slices.Concat(
		slices.DeleteFunc(next.Paths, func(e *stage.Entry) bool { return kept[e.Path] }),
		slices.DeleteFunc(stage.WorthKeeping(now.Paths), func(e *stage.Entry) bool { return !kept[e.Path] }))
	next.Files = stage.Overlaid(next.Files, files)
	next.Index()
	next.AddParents(now)
	next.Classify()
	next.Snapshot, err = manifest.Entries.Save(next.Store, next.Files)
	return err
}
