package reach

import (
	"os"
	"path/filepath"
	"strings"

	"slices"

	"fmt"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

const (
	// ServerWorkspace is an empty folder, as a target's command has no workspace.
	ServerWorkspace = "/target"
	// ServerTenant can be no agent's, since a shared server works for all tenants.
	ServerTenant = "(targets)"
)

// namedFiles returns the files that words of a target's command name, such as its script.
func namedFiles(t *contract.Target) (files []string) {
	for i, word := range t.Command {
		path := word
		if !filepath.IsAbs(word) {
			path = filepath.Join(t.Dir, word)
			if t.Dir == "" || i == 0 && !strings.Contains(word, "/") {
				continue
			}
		}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			files = append(files, path)
		}
	}
	return files
}

// ServerContract is a target's reach, with the files that its command names,
// and with every secret's source out of sight.
func ServerContract(s *statedir.Dir, c *contract.Contract, t *contract.Target) (*contract.Contract, error) {
	reach := *t.Reach
	writable := secret.Options{Writable: reach.Files.Write}.CanWrite // such as its data, which files.read would make read-only
	reach.Files.Read, reach.Promote = slices.Concat(reach.Files.Read, slices.DeleteFunc(namedFiles(t), writable)), nil
	reach.Files.Hide = slices.Clone(reach.Files.Hide)
	for _, file := range secret.Files(c, SecretOptions(s, c, statedir.Place{Workspace: s.Home})) {
		real, _ := layout.Follow(file.Path)
		if err := refuseReach(&reach, layout.Guard{Path: real, What: "the source of secret " + file.Name}); err != nil {
			return nil, err
		}
		reach.Files.Hide = append(reach.Files.Hide, contract.EscapeGlob(real))
	}
	own := namedFiles(t)
	own = own[:min(1, len(own))] // the program or its script; later words may be its data
	for _, source := range c.AllSources() {
		own = append(own, source.Path)
	}
	for _, path := range own {
		if writable(path) {
			return nil, &statedir.InputError{Msg: "reach.files.write covers " + path + ", so a tool call could change what Cordon runs", Hint: "keep the target's data in a folder of its own"}
		}
	}
	return &reach, nil
}

// CheckServer finds at load what would keep a target's sandbox from starting.
func CheckServer(s *statedir.Dir, c *contract.Contract, t *contract.Target) error {
	reach, err := ServerContract(s, c, t)
	if err == nil {
		_, err = LayoutFor(s, reach, statedir.Place{Workspace: ServerWorkspace})
	}
	return err
}

// guardTargets refuses a contract under which a workload could change a target, or its data, past the gate.
func guardTargets(c *contract.Contract, place statedir.Place) error {
	direct := secret.Options{Writable: slices.Clone(c.Files.Write)}
	if c.Files.Workspace == contract.Live {
		direct.Writable = append(direct.Writable, place.Workspace)
	}
	for _, t := range c.Targets {
		if t.Command == nil {
			continue
		}
		paths := slices.Concat(namedFiles(t), t.Reach.Files.Write)
		if program, err := FindProgram(t.Command[0], os.Getenv("PATH"), t.Dir); err == nil {
			paths = append(paths, program)
		}
		if i := slices.IndexFunc(paths, direct.CanWrite); i >= 0 {
			return &statedir.InputError{Msg: fmt.Sprintf("%s belongs to the target %s, and lies where the run writes directly", paths[i], t.Name), Hint: "keep it elsewhere"}
		}
	}
	return nil
}
