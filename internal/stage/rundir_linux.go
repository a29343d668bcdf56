package stage

import (
	"io/fs"

	"slices"

	"github.com/cordon-run/cordon/internal/stage/fstree"
	"github.com/cordon-run/cordon/internal/stage/gitdata"
	"github.com/cordon-run/cordon/internal/stage/manifest"
)

// A runDir is such a directory as the run left it.
type runDir struct {
	work *work
	dir  string
}

func (w *work) runDir(dir string) gitdata.Dir { return runDir{w, dir} }

func (d runDir) onHost(read func(diskDir) error) error {
	root, err := d.work.stage.project.Host.Open(fstree.Read)
	if err != nil {
		return fs.ErrNotExist
	}
	defer root.Close()
	return read(diskDir{root, d.dir})
}

func (d runDir) ReadFile(name string) (data []byte, err error) {
	path := fstree.Join(d.dir, name)
	if d.work.byPath[path] != nil || d.work.partOf(path) == "" {
		return d.work.read(d.work.node(path), gitdata.MaxIndexSize)
	}
	err = d.onHost(func(host diskDir) error {
		data, err = host.ReadFile(name)
		return err
	})
	return data, err
}

func (d runDir) Walk(folder string) (names []string, err error) {
	if d.work.partOf(d.dir) != "" {
		_ = d.onHost(func(host diskDir) error {
			names, err = host.Walk(folder)
			return nil
		})
	}
	for _, c := range below(d.work.changes, fstree.Join(d.dir, folder)) {
		names = append(names, fstree.Below(c.path, d.dir))
	}
	return slices.DeleteFunc(union(names, nil), func(name string) bool {
		c := d.work.byPath[fstree.Join(d.dir, name)]
		return c != nil && c.new.Type != manifest.File
	}), err
}
