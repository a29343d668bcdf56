package run

import (
	"errors"
	"os"

	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/spawn"
	"github.com/cordon-run/cordon/internal/stage"
)

func userName() string { return layout.CurrentHost().User }

func userHome() string { return layout.CurrentHost().Home }

func findWorkspace(dir string) (string, error) { return stage.FindWorkspace(dir) }

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func undumpable() error { return spawn.Undumpable() }

// hold claims a run that has no sandbox.
func (s *Site) hold(id string) (release func(), err error) {
	c, err := s.claim(id)
	return c.release, err
}
