package reach

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// guardSources refuses a contract that reaches a secret's file. It returns
// guards for the files outside the workspace, and the others, which must be hidden.
func guardSources(c *contract.Contract, place statedir.Place, o secret.Options) (guards, inWorkspace []layout.Guard, err error) {
	all := *c
	all.Secrets = slices.Concat(c.Secrets, c.Withheld)
	direct := contract.Contract{Files: contract.Files{Read: c.Files.Read, Write: c.Files.Write}}
	for _, file := range secret.SettingsFiles(&all, o) {
		real, _ := layout.Follow(file.Path)
		if err := refuseReach(&direct, layout.Guard{Path: real, What: "the source of secret " + file.Name}); err != nil {
			return nil, nil, err
		}
	}
	for _, file := range secret.Files(&all, o) {
		real, links := layout.Follow(file.Path)
		guard := layout.Guard{Path: real, What: "the source of secret " + file.Name}
		for _, link := range links {
			if dir, _ := layout.Follow(filepath.Dir(link.Path)); (secret.Options{Writable: o.Writable}).CanWrite(dir) {
				return nil, nil, &layout.Error{
					Msg: fmt.Sprintf("%s, %s, goes through a link that a run could change", file.Path, guard.What), Hint: "name the place it leads to: " + real,
				}
			}
		}
		if err := refuseReach(c, guard); err != nil {
			return nil, nil, err
		}
		switch {
		case !layout.Within(real, place.Workspace):
			guards = append(guards, guard)
		case !file.Shared || c.Files.Workspace == contract.Live: // else the run's copy has the placeholder
			inWorkspace = append(inWorkspace, guard)
		}
	}
	return guards, inWorkspace, nil
}

func refuseReach(c *contract.Contract, guard layout.Guard) error {
	for _, list := range []struct {
		key   string
		paths []string
	}{{"read", c.Files.Read}, {"write", c.Files.Write}, {"home", c.Files.Home}, {"settings", c.Files.Settings}} {
		if i := slices.IndexFunc(list.paths, func(path string) bool {
			real, _ := layout.Follow(path)
			return layout.Within(guard.Path, real)
		}); i >= 0 {
			return &layout.Error{
				Msg:  fmt.Sprintf("files.%s: %s contains %s", list.key, list.paths[i], guard.What),
				Hint: "name only what is needed in it, or keep the secret elsewhere",
			}
		}
	}
	return nil
}

// requireHidden accepts a source in the workspace only behind a mask that a workload cannot move.
func requireHidden(l *layout.Layout, c *contract.Contract, place statedir.Place, sources []layout.Guard) error {
	for _, source := range sources {
		relative, _ := filepath.Rel(place.Workspace, source.Path)
		if c.Files.Workspace == contract.Live {
			return &layout.Error{Msg: fmt.Sprintf("%s, %s, is in a live workspace", relative, source.What), Hint: "keep it outside the workspace"}
		}
		if reach, _ := l.Explain(source.Path); reach != layout.Hidden {
			return &layout.Error{
				Msg:  fmt.Sprintf("%s, %s, is in the workspace", relative, source.What),
				Hint: fmt.Sprintf("add %q under files.hide, or keep it outside the workspace", layout.Literal(relative)),
			}
		}
	}
	return nil
}
