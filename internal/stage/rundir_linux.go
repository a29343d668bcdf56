package stage

import (
	"io/fs"
	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitstate"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A runDir is such a directory as the run left it.
type runDir struct {
	work *Changeset
	dir  string
}

// RunDir reads a git directory as the run left it.
func (w *Changeset) RunDir(dir string) gitstate.Dir { return runDir{w, dir} }

func (d runDir) onHost(read func(DiskDir) error) error {
	root, err := d.work.Of.Project.Host.Open(fstree.Read)
	if err != nil {
		return fs.ErrNotExist
	}
	defer root.Close()
	return read(DiskDir{root, d.dir})
}

func (d runDir) ReadFile(name string) (data []byte, err error) {
	path := fstree.Join(d.dir, name)
	if d.work.ByPath[path] != nil || d.work.PartOf(path) == "" {
		return d.work.Read(d.work.NodeAt(path), gitstate.MaxIndexSize)
	}
	err = d.onHost(func(host DiskDir) error {
		data, err = host.ReadFile(name)
		return err
	})
	return data, err
}

func (d runDir) Walk(folder string) (names []string, err error) {
	if d.work.PartOf(d.dir) != "" {
		_ = d.onHost(func(host DiskDir) error {
			names, err = host.Walk(folder)
			return nil
		})
	}
	for _, c := range Below(d.work.Paths, fstree.Join(d.dir, folder)) {
		names = append(names, fstree.Below(c.Path, d.dir))
	}
	return slices.DeleteFunc(Union(names, nil), func(name string) bool {
		c := d.work.ByPath[fstree.Join(d.dir, name)]
		return c != nil && c.New.Type != manifest.File
	}), err
}
