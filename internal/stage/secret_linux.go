package stage

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/redact"
	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
)

// searchBudget bounds the bytes inflated to search one repository's new objects.
const searchBudget = 32 << 30

// Secrets lists the sources of the secrets that any round has held.
func (s *Stage) Secrets() []SecretSource { return s.setup.Secrets }

// SearchWith gives Capture the values to search for. It must cover Secrets.
func (s *Stage) SearchWith(values ...*redact.Redactor) { s.values = values }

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

// search bars each change that contains a secret, and what is no good without it.
func (c *capture) search() error {
	if len(c.stage.setup.Secrets) == 0 {
		return nil
	}
	earlier := map[string]string{} // a value may have been replaced since, and the file moved
	for _, e := range c.previous.Entries {
		if content := e.New.Digest + e.New.Target; e.Found != "" && content != "" {
			earlier[content] = e.Found
		}
	}
	objects := objectStores{capture: c, open: map[place]*gitdata.Search{}}
	defer objects.close()
	barred := map[place]string{}
	for _, e := range c.next.Entries {
		if e.Found, e.Secret = earlier[e.New.Digest+e.New.Target], ""; e.Found == "" {
			if err := c.searchEntry(e, &objects); err != nil {
				return err
			}
		}
		c.searchName(e)
		if e.Secret != "" && (e.Role >= roleObject || e.isStoredObject() || e.NewRepo) {
			barred[e.commonRepo()] = cmp.Or(barred[e.commonRepo()], e.Secret)
		}
	}
	for repo, why := range barred {
		c.next.Barred = append(c.next.Barred, repo)
		for _, e := range c.next.Entries {
			if e.Role != roleWork && e.At.within(repo) {
				e.Secret = why
			}
		}
	}
	return errors.Join(c.barMoves(), c.dropBases())
}

func (e *entry) isStoredObject() bool {
	return e.Role != roleWork && fstree.Within(fstree.Below(e.At.Rel, e.Repo), "objects")
}

func contains(name string) string {
	if name == "" {
		return ""
	}
	return "it contains the secret " + name
}

func (c *capture) searchEntry(e *entry, objects *objectStores) error {
	if e.New.Type != typeFile {
		e.Found = contains(c.stage.values.in([]byte(e.New.Target)))
		return nil
	}
	f, err := c.staged[e.At.Tree].Open(e.At.Rel)
	if err != nil {
		return err
	}
	defer f.Close()
	name, err := c.stage.values.find(func() (io.Reader, error) { return fstree.Data(f, e.New.Size), nil })
	if e.Found = contains(name); err != nil || name != "" || !e.isStoredObject() {
		return err
	}
	if name, err = objects.search(e, f); err != nil { // not Found, so that a later round tries again
		e.Secret = "it could not be searched for secrets: " + c.stage.values.conceal(err.Error())
	}
	e.Found = contains(name)
	return nil
}

func (c *capture) searchName(e *entry) {
	v, path := c.stage.values, c.stage.display(e.At)
	if shown := v.conceal(path); shown != path {
		e.Shown = shown
	}
	switch {
	case e.Found != "":
		e.Secret = e.Found
	case e.Shown != "":
		e.Secret = "its name contains a secret"
	case v.conceal(e.Base.Target) != e.Base.Target: // a patch could not leave that out
		e.Secret = "it changes a link that contains a secret"
	}
}

// barMoves keeps a file in its old place when it cannot arrive in the new one.
func (c *capture) barMoves() error {
	digests := map[int64][]string{}
	for _, e := range c.next.Entries {
		if e.Secret != "" && e.Role == roleWork && e.New.Type == typeFile {
			digests[e.New.Size] = append(digests[e.New.Size], e.New.Digest)
		}
	}
	for _, e := range c.next.Entries {
		if e.Base.Type != typeFile || e.New.exists() || e.Secret != "" || digests[e.Base.Size] == nil {
			continue
		}
		if err := e.Base.hash(c.hosts[e.At.Tree], e.At.Rel); err != nil && !fstree.Absent(err) {
			return err
		}
		if slices.Contains(digests[e.Base.Size], e.Base.Digest) {
			e.Secret = "it was moved, and the new file cannot be applied"
		}
	}
	for _, e := range slices.Backward(c.next.Entries) {
		if p := c.entries[e.At.parent()]; p != nil && e.Secret != "" && p.Secret == "" && !p.New.isDir() {
			p.Secret = "it removes a folder with a path in it that must stay"
		}
	}
	return nil
}

// dropBases erases the host's text that a round without these secrets has kept.
func (c *capture) dropBases() error {
	var kept []*span
	for _, e := range c.next.Entries {
		kept = append(kept, &e.Text, &e.Start)
		for done := e.Done; done != nil; done = done.Before {
			kept = append(kept, &done.Text)
		}
	}
	if kept = slices.DeleteFunc(kept, func(at *span) bool { return !at.Kept }); len(kept) == 0 {
		return nil
	}
	f, err := os.OpenFile(c.stage.path(baseFile), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	for _, at := range kept {
		text := make([]byte, at.Size)
		if _, err := f.ReadAt(text, at.Offset); err != nil {
			return err
		} else if c.stage.values.in(text) == "" {
			continue
		}
		clear(text)
		if _, err := f.WriteAt(text, at.Offset); err != nil {
			return err
		}
		*at = span{}
	}
	return nil
}

// objectStores opens each repository's objects once.
type objectStores struct {
	*capture
	open map[place]*gitdata.Search
}

func (o *objectStores) search(e *entry, f *os.File) (string, error) {
	rel := fstree.Below(e.At.Rel, e.Repo)
	packed := strings.HasSuffix(rel, ".pack")
	if !packed && (!isObject(rel, false) || strings.HasPrefix(rel, "objects/pack/")) {
		return "", nil
	}
	s := o.open[e.repo()]
	if s == nil {
		dir := e.repo().join("objects").Rel
		s = gitdata.NewSearch(o.repos[e.repo()].format, searchBudget, o.stage.values.find,
			objectFolder(o.hosts[e.At.Tree], dir), objectFolder(o.staged[e.At.Tree], dir))
		o.open[e.repo()] = s
	}
	if packed {
		return s.Pack(gitdata.FileBlob(f))
	}
	return s.Loose(gitdata.FileBlob(f))
}

func (o *objectStores) close() {
	for _, s := range o.open {
		s.Close()
	}
}
