package admission

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// rereadAfter bounds how long a change goes unnoticed that does not show in the status of a catalog's files.
const rereadAfter = 5 * time.Second

// A Selection is a catalog's choice of the class that a gateway serves.
type Selection struct {
	Catalog *catalog.Catalog
	Detail  map[string]any // what a run's log says of it; it must not be changed
}

// A Watch tells a gateway whether the catalog that chose its contract still stands. It is safe for concurrent use.
type Watch struct {
	site  *statedir.Dir
	class string

	mu     sync.Mutex // guards the rest
	chosen Selection
	judged string // the digest of the catalog that was last found in force

	paths  []string      // of that catalog
	status []fs.FileInfo // of each of those before it was read, or nil for one that was not there
	until  time.Time     // when it must be read again, changed or not
}

// Watch returns nil if no catalog chose the contract.
func (p Preview) Watch(s *statedir.Dir) *Watch {
	if p.Catalog == nil {
		return nil
	}
	return &Watch{site: s, class: p.Class, chosen: selectionOf(p.Catalog, p.Class), judged: p.Catalog.Digest}
}

func selectionOf(c *catalog.Catalog, class string) Selection {
	detail := Describe(c)
	maps.Copy(detail, map[string]any{"uid": os.Getuid(), "class": class, "class_contract_digest": c.ClassDigest(class)})
	return Selection{c, detail}
}

// Check returns the selection, and an error if it has expired or if the installed catalog is missing,
// damaged or expired. While the catalog's files are unchanged, it only takes their status.
func (w *Watch) Check() (Selection, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, status := time.Now(), statusOf(w.paths)
	if !now.Before(w.until) || !slices.EqualFunc(status, w.status, sameStatus) {
		w.until = time.Time{}
		if err := w.reread(now, status); err != nil {
			return w.chosen, err
		}
	}
	if w.chosen.Catalog.CheckTime(now) != nil {
		return w.chosen, &catalog.Refusal{Code: catalog.Expired, Msg: "the catalog that chose this gateway's contract has expired; have an operator reload the gateway"}
	}
	return w.chosen, nil
}

func (w *Watch) reread(now time.Time, status []fs.FileInfo) error {
	dir, governs := CatalogDirInForce(w.site)
	paths, until := []string{dir.Dir}, now.Add(rereadAfter)
	if governs {
		c, err := dir.Current()
		if err != nil {
			return err
		}
		if c.Digest != w.judged && w.renews(c) {
			w.chosen = selectionOf(c, w.class)
		}
		w.judged = c.Digest
		paths = append(paths, filepath.Join(dir.Dir, catalogState), filepath.Join(dir.Dir, revisionFile(c.Revision())))
		until = now.Add(min(rereadAfter, c.Expires.Sub(now)))
	}
	if slices.Equal(paths, w.paths) { // or else status is of other files
		w.status, w.until = status, until
	}
	w.paths = paths
	return nil
}

// renews reports whether a reload under c would give this user the very same class.
func (w *Watch) renews(c *catalog.Catalog) bool {
	user, err := c.User(os.Getuid())
	if err != nil || !slices.Contains(user.Classes, w.class) || c.ClassDigest(w.class) != w.chosen.Catalog.ClassDigest(w.class) {
		return false
	}
	class, err := c.Contract(w.class, statedir.UserHome())
	return err == nil && checkClaim(w.site, c, w.class, class) == nil
}

func statusOf(paths []string) []fs.FileInfo {
	status := make([]fs.FileInfo, len(paths))
	for i, path := range paths {
		status[i], _ = os.Stat(path) // reading it says what is wrong
	}
	return status
}

func sameStatus(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}
