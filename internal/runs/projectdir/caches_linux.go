package projectdir

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/packages"
)

// packagesDir, in a workspace's unnamed project, has that workspace's part of the host's
// caches. No workload writes it, so all of the workspace's runs and verifiers share it.
const packagesDir = "packages"

// SharedCaches are the host's packages that one sandbox may see.
type SharedCaches struct {
	ready   chan struct{} // closed once the fields below are set
	project *Project      // keeps gc off the views; nil if there are none
	views   map[string]string
	err     error
}

// ShareCaches works in the background, beside the staging of the workspace.
func ShareCaches(s *statedir.Dir, l *layout.Layout, place statedir.Place) *SharedCaches {
	c := &SharedCaches{ready: make(chan struct{}), views: map[string]string{}}
	caches := l.Caches()
	go func() {
		defer close(c.ready)
		if len(caches) == 0 {
			return
		}
		for name, locks := range packages.FindLocks(place.Workspace, place.Dir) {
			if caches[name] != "" && c.project == nil && c.err == nil {
				c.project, c.err = OpenProject(s, place.Workspace, "")
			}
			if caches[name] != "" && c.err == nil {
				c.views[name] = filepath.Join(c.project.Path, packagesDir, name)
				c.err = packages.Share(name, caches[name], c.views[name], locks)
			}
		}
	}()
	return c
}

// Show adds the caches to a layout. layer returns the folder that keeps a cache's changes.
func (c *SharedCaches) Show(l *layout.Layout, layer func(name string) (string, error)) error {
	<-c.ready
	if c.err != nil {
		return c.err
	}
	used := func(name string) bool { return c.views[name] != "" && packages.HasAny(c.views[name]) }
	return l.AddCaches(used, func(name string) (view, changes string, err error) {
		if changes, err = layer(name); err != nil {
			return "", "", err
		} else if c.views[name] != "" {
			packages.DropOlderIndexes(name, c.views[name], filepath.Join(changes, "upper"))
			return c.views[name], changes, nil
		}
		view = filepath.Join(changes, "empty") // the layer still has what earlier runs downloaded
		if err := os.Mkdir(view, 0o755); !errors.Is(err, os.ErrExist) {
			return view, changes, err
		}
		return view, changes, nil
	})
}

// Close lets gc have the views.
func (c *SharedCaches) Close() {
	if c != nil {
		<-c.ready
		c.project.Close()
	}
}
