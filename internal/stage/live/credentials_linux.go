package live

import (
	"path/filepath"

	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/snapshot"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// An Uncopied finds the credentials in a workspace whose own files a run is shown.
type Uncopied struct {
	project *snapshot.Project
	options snapshot.Options
}

// OpenUncopied takes from o the workspace, and what is hidden, revealed and held. Home is the state folder.
func OpenUncopied(home string, git workspace.GitLayout, o stage.Options) (*Uncopied, error) {
	options, err := stage.ReadOptions(home, o)
	st := stage.Record{Workspace: o.Workspace, Git: git}
	return &Uncopied{snapshot.Open(stage.ProjectDir(home, o.Workspace), st.Host()), options}, err
}

// Search returns, by absolute path, a copy with stand-ins of each file that has credentials.
func (u *Uncopied) Search() (map[string][]byte, error) {
	release, err := u.project.Hold()
	if err != nil {
		return nil, err
	}
	defer release()
	found, err := u.project.Search(u.options)
	shown := map[string][]byte{}
	for path, data := range found {
		shown[u.project.Host.Abs(path)] = data
	}
	return shown, err
}

// SearchFile is Search for one absolute path. It returns nil if the file needs no stand-ins. A value for which isStandIn is true needs none.
func (u *Uncopied) SearchFile(abs string, isStandIn func(value string) bool) ([]byte, error) {
	path, inside := u.project.Host.Rel(filepath.Clean(abs))
	if !inside || u.options.Hidden != nil && u.options.Hidden(path) {
		return nil, nil
	}
	credentials := u.options.Credentials
	credentials.IsStandIn = isStandIn
	return u.project.SearchFile(credentials, path)
}
