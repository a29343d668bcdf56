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

// Secrets lists the sources of the secrets that any round has held.
func (s *Stage) Secrets() []SecretSource { return s.state.Secrets }

// SearchWith gives the stage the values to search for. It must cover Secrets.
func (s *Stage) SearchWith(values ...*redact.Redactor) {
	if !slices.Equal(s.values, values) {
		s.values, s.clean = values, map[searched]bool{}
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

func (v values) in(data []byte) string {
	name, _ := v.find(func() (io.Reader, error) { return bytes.NewReader(data), nil })
	return name
}

func (v values) conceal(text string) string {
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

// search bars each change that contains a secret, and what is no good without it.
func (w *work) search(earlier *work) error {
	s := w.stage
	if len(s.state.Secrets) == 0 {
		return nil
	} else if len(s.values) == 0 {
		return ErrNotSearched
	}
	found := map[node]string{} // a value may have been replaced since, and the file moved
	for _, c := range earlier.changes {
		if c.inherent {
			found[contentOf(c.new)] = c.secret
		}
	}
	objects := objectSearch{work: w, open: map[string]*gitdata.Search{}}
	defer objects.close()
	barred := map[string]string{}
	for _, c := range slices.Concat(w.changes, w.facts) {
		c.secret, c.inherent, c.shown = "", false, ""
		if c.origin.Same(c.new) && c.start.Same(c.new) {
			continue
		}
		c.secret = found[contentOf(c.new)]
		if c.secret != "" {
			c.inherent = true
		} else if err := w.searchChange(c, &objects); err != nil {
			return err
		}
		w.searchName(c)
		if c.secret != "" && c.repo != nil && (c.role == roleObject || c.role == roleFact || c.role == roleCarried || c.repo.fresh || isStored(c)) {
			barred[c.repo.Common] = cmp.Or(barred[c.repo.Common], c.secret)
		}
	}
	for _, c := range slices.Concat(w.changes, w.facts) {
		if c.repo != nil && barred[c.repo.Common] != "" {
			c.secret = cmp.Or(c.secret, barred[c.repo.Common])
		}
	}
	w.barMoves()
	return nil
}

func contentOf(n node) node { return node{Type: n.Type, Digest: n.Digest, Target: n.Target} }

func isStored(c *change) bool {
	return c.repo != nil && fstree.Within(c.path, c.repo.GitDir) && isObject(fstree.Below(c.path, c.repo.GitDir))
}

// secretIn returns the name of a secret in a file or link, or "".
func (s *Stage) secretIn(n node) (string, error) {
	if !n.Readable() {
		return s.values.in([]byte(n.Target)), nil
	} else if s.clean[searched{n.Digest, false}] {
		return "", nil
	}
	blob, err := s.project.Store.Get(n.Digest)
	if err != nil {
		return "", err
	}
	defer blob.Close()
	name, err := s.values.find(func() (io.Reader, error) { return blob.Data(), nil })
	s.clean[searched{n.Digest, false}] = name == "" && err == nil
	return name, err
}

func (w *work) searchChange(c *change, objects *objectSearch) error {
	s := w.stage
	name, err := s.secretIn(c.new)
	if err != nil {
		return err
	}
	if name == "" && c.new.Readable() && isStored(c) && !s.clean[searched{c.new.Digest, true}] {
		if name, err = objects.search(c); err != nil { // not inherent, so that a later round tries again
			c.secret = "it could not be searched for secrets: " + s.values.conceal(err.Error())
			return nil
		}
	}
	c.secret, c.inherent = contains(name), name != ""
	if name == "" && isStored(c) {
		s.clean[searched{c.new.Digest, true}] = true
	}
	if c.origin.Size <= maxTextSize && c.origin.Type == manifest.File {
		name, err = s.secretIn(c.origin)
		c.conceal = c.conceal || name != ""
	}
	return err
}

func (w *work) searchName(c *change) {
	v, path := w.stage.values, w.nameOf(c)
	if shown := v.conceal(path); shown != path {
		c.shown = shown
	}
	switch {
	case c.secret != "":
	case c.shown != "":
		c.secret = "its name contains a secret"
	case v.conceal(c.origin.Target) != c.origin.Target: // a patch could not leave that out
		c.secret = "it changes a link that contains a secret"
	}
}

// barMoves keeps a file in its old place when it cannot arrive in the new one.
func (w *work) barMoves() {
	barred, sizes := map[content.Digest]bool{}, map[int64]bool{}
	for _, c := range w.changes {
		if c.secret != "" && c.role == roleWork && c.new.Type == manifest.File {
			barred[c.new.Digest], sizes[c.new.Size] = true, true
		}
	}
	for _, c := range w.changes {
		moved := barred[c.origin.Digest] || c.origin.Is(manifest.Unread) && sizes[c.origin.Size]
		if c.origin.Type == manifest.File && !c.new.Exists() && c.secret == "" && moved {
			c.secret = "it was moved, and the new file cannot be applied"
		}
	}
	for _, c := range slices.Backward(w.changes) {
		if p := w.byPath[fstree.Parent(c.path)]; p != nil && c.secret != "" && p.secret == "" && !p.new.IsDir() {
			p.secret = "it removes a folder with a path in it that must stay"
		}
	}
}

// An objectSearch opens each repository's objects once.
type objectSearch struct {
	*work
	open    map[string]*gitdata.Search
	closers []func()
}

func (o *objectSearch) search(c *change) (string, error) {
	packed := strings.HasSuffix(c.path, ".pack")
	if !packed && strings.HasSuffix(fstree.Parent(c.path), "/pack") {
		return "", nil
	}
	blob, err := o.store.Get(c.new.Digest)
	if err != nil {
		return "", err
	}
	defer blob.Close()
	dir := c.repo.GitDir + "/objects"
	if o.open[dir] == nil {
		had, done := o.snapshotObjects(dir)
		o.open[dir] = gitdata.NewSearch(c.repo.format, historyBudget, o.stage.values.find, had, o.runObjects(dir))
		o.closers = append(o.closers, o.open[dir].Close, done)
	}
	if packed {
		return o.open[dir].Pack(blob)
	}
	return o.open[dir].Loose(blob)
}

func (o *objectSearch) close() {
	for _, f := range o.closers {
		f()
	}
}
