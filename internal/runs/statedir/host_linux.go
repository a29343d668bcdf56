package statedir

import (
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/sandbox/namespaces"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// UserName returns the name of the user who runs Cordon.
func UserName() string { return layout.CurrentHost().User }

// UserHome returns that user's home folder.
func UserHome() string { return layout.CurrentHost().Home }

func findWorkspace(dir string) (string, error) { return workspace.Find(dir) }

func Undumpable() error { return namespaces.Undumpable() }

// HoldName claims a run that has no sandbox.
func (s *Dir) HoldName(id string) (release func(), err error) {
	c, err := s.ClaimRun(id)
	return c.Release, err
}
