package stage

import (
	"bytes"
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/stage/content"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// SearchWith gives the stage the values to search for. It must cover Rec.Secrets.
func (s *Stage) SearchWith(values ...*redact.Redactor) {
	if !slices.Equal(s.HeldValues, values) {
		s.HeldValues, s.clean = values, map[searched]bool{}
	}
}

// A searched is a content, taken as it is or as git's compressed objects.
type searched struct {
	digest   content.Digest
	inflated bool
}

// values is what a capture searches for.
type values []*redact.Redactor

// find returns the name of a secret in what open gives, or "".
func (v values) find(open func() (io.Reader, error)) (string, error) {
	for _, r := range v {
		in, err := open()
		if err != nil {
			return "", err
		}
		if name, err := r.Find(in); name != "" || err != nil {
			return name, err
		}
	}
	return "", nil
}

func (v values) In(data []byte) string {
	name, _ := v.find(func() (io.Reader, error) { return bytes.NewReader(data), nil })
	return name
}

func (v values) Conceal(text string) string {
	for _, r := range v {
		text = r.String(text)
	}
	return text
}

func contains(name string) string {
	if name == "" {
		return ""
	}
	return "it contains the secret " + name
}

// Search bars each change that contains a secret, and what is no good without it.
func (w *Changeset) Search(earlier *Changeset) error {
	s := w.Of
	if len(s.Rec.Secrets) == 0 {
		return nil
	} else if len(s.HeldValues) == 0 {
		return ErrNotSearched
	}
	found := map[Node]string{} // a value may have been replaced since, and the file moved
	for _, c := range earlier.Paths {
		if c.Inherent {
			found[contentOf(c.New)] = c.Secret
		}
	}
	search := secretSearch{Changeset: w, values: s.HeldValues, open: map[string]*gitdata.Search{}}
	defer search.close()
	barred := map[string]string{}
	for _, c := range slices.Concat(w.Paths, w.GitFacts) {
		c.Secret, c.Inherent, c.Shown = "", false, ""
		if c.Origin.Same(c.New) && c.Start.Same(c.New) {
			continue
		}
		c.Secret = found[contentOf(c.New)]
		if c.Secret != "" {
			c.Inherent = true
		} else if err := search.searchChange(c); err != nil {
			return err
		}
		search.searchName(c)
		if c.Secret != "" && c.Repo != nil && (c.Role == RoleObject || c.Role == RoleFact || c.Role == RoleCarried || c.Repo.Fresh || IsStored(c)) {
			barred[c.Repo.Common] = cmp.Or(barred[c.Repo.Common], c.Secret)
		}
	}
	for _, c := range slices.Concat(w.Paths, w.GitFacts) {
		if c.Repo != nil && barred[c.Repo.Common] != "" {
			c.Secret = cmp.Or(c.Secret, barred[c.Repo.Common])
		}
	}
	search.barMoves()
	return nil
}

// FindInObjects returns the name of a value that is in one of the run's new git objects, or "".
func (w *Changeset) FindInObjects(r *redact.Redactor) (name string, err error) {
	search := secretSearch{Changeset: w, values: values{r}, open: map[string]*gitdata.Search{}}
	defer search.close()
	for _, c := range w.Paths {
		if !c.New.Readable() || !IsStored(c) || c.Start.Same(c.New) {
			continue
		}
		if name, err = search.searchObjects(c); name != "" || err != nil {
			break
		}
	}
	return name, err
}

func contentOf(n Node) Node { return Node{Type: n.Type, Digest: n.Digest, Target: n.Target} }

// IsStored reports whether an entry is a file of git's objects.
func IsStored(c *Entry) bool {
	return c.Repo != nil && fstree.Within(c.Path, c.Repo.GitDir) && isObject(fstree.Below(c.Path, c.Repo.GitDir))
}

// secretIn returns the name of a secret in a file or link, or "".
func (o *secretSearch) secretIn(n Node) (string, error) {
	s := o.Of
	if !n.Readable() {
		return s.HeldValues.In([]byte(n.Target)), nil
	} else if s.clean[searched{n.Digest, false}] {
		return "", nil
	}
	blob, err := s.Project.Store.Get(n.Digest)
	if err != nil {
		return "", err
	}
	defer blob.Close()
	name, err := s.HeldValues.find(func() (io.Reader, error) { return blob.Data(), nil })
	s.clean[searched{n.Digest, false}] = name == "" && err == nil
	return name, err
}

func (o *secretSearch) searchChange(c *Entry) error {
	s := o.Of
	name, err := o.secretIn(c.New)
	if err != nil {
		return err
	}
	if name == "" && c.New.Readable() && IsStored(c) && !s.clean[searched{c.New.Digest, true}] {
		if name, err = o.searchObjects(c); err != nil { // not inherent, so that a later round tries again
			c.Secret = "it could not be searched for secrets: " + s.HeldValues.Conceal(err.Error())
			return nil
		}
	}
	c.Secret, c.Inherent = contains(name), name != ""
	if name == "" && IsStored(c) {
		s.clean[searched{c.New.Digest, true}] = true
	}
	if c.Origin.Size <= MaxTextSize && c.Origin.Type == manifest.File {
		name, err = o.secretIn(c.Origin)
		c.Conceal = c.Conceal || name != ""
	}
	return err
}

func (o *secretSearch) searchName(c *Entry) {
	v, path := o.Of.HeldValues, o.NameOf(c)
	if shown := v.Conceal(path); shown != path {
		c.Shown = shown
	}
	switch {
	case c.Secret != "":
	case c.Shown != "":
		c.Secret = "its name contains a secret"
	case v.Conceal(c.Origin.Target) != c.Origin.Target: // a patch could not leave that out
		c.Secret = "it changes a link that contains a secret"
	}
}

// barMoves keeps a file in its old place when it cannot arrive in the new one.
func (o *secretSearch) barMoves() {
	barred, sizes := map[content.Digest]bool{}, map[int64]bool{}
	for _, c := range o.Paths {
		if c.Secret != "" && c.Role == RoleWork && c.New.Type == manifest.File {
			barred[c.New.Digest], sizes[c.New.Size] = true, true
		}
	}
	for _, c := range o.Paths {
		moved := barred[c.Origin.Digest] || c.Origin.Is(manifest.Unread) && sizes[c.Origin.Size]
		if c.Origin.Type == manifest.File && !c.New.Exists() && c.Secret == "" && moved {
			c.Secret = "it was moved, and the new file cannot be applied"
		}
	}
	for _, c := range slices.Backward(o.Paths) {
		if p := o.ByPath[fstree.Parent(c.Path)]; p != nil && c.Secret != "" && p.Secret == "" && !p.New.IsDir() {
			p.Secret = "it removes a folder with a path in it that must stay"
		}
	}
}

// A secretSearch goes through one version's changes. It opens each repository's objects once.
type secretSearch struct {
	*Changeset
	values  values
	open    map[string]*gitdata.Search
	closers []func()
}

func (o *secretSearch) searchObjects(c *Entry) (string, error) {
	packed := strings.HasSuffix(c.Path, ".pack")
	if !packed && strings.HasSuffix(fstree.Parent(c.Path), "/pack") {
		return "", nil
	}
	blob, err := o.Store.Get(c.New.Digest)
	if err != nil {
		return "", err
	}
	defer blob.Close()
	dir := c.Repo.GitDir + "/objects"
	if o.open[dir] == nil {
		had, done := o.SnapshotObjects(dir)
		o.open[dir] = gitdata.NewSearch(c.Repo.Format, historyBudget, o.values.find, had, o.RunObjects(dir))
		o.closers = append(o.closers, o.open[dir].Close, done)
	}
	if packed {
		return o.open[dir].Pack(blob)
	}
	return o.open[dir].Loose(blob)
}

func (o *secretSearch) close() {
	for _, f := range o.closers {
		f()
	}
}
