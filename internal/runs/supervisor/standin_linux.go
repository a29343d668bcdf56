package supervisor

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/sandbox"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/secrets/standin"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/live"
	"github.com/cordon-run/cordon/internal/stage/workspace"
	"github.com/cordon-run/cordon/internal/store"
)

// seesDirectly reports whether the run has the host's own file at a path of the workspace: all are so in a live one,
// and in any other those under files.write.
func (x *Run) seesDirectly(path string) bool {
	return x.Contract.Files.Workspace == contract.Live || slices.ContainsFunc(x.writtenDirectly(), func(dir string) bool { return layout.Within(path, dir) })
}

// writtenDirectly lists the paths of files.write that lie in the workspace.
func (x *Run) writtenDirectly() (paths []string) {
	for _, path := range x.Contract.Files.Write {
		if real, _ := layout.Follow(path); layout.Within(real, x.Place.Workspace) {
			paths = append(paths, real)
		}
	}
	return paths
}

// coverCredentials mounts a copy with stand-ins over each file that has credentials, and that the run sees directly.
func (x *Run) coverCredentials(options stage.Options, git workspace.GitLayout) (err error) {
	if x.Contract.Files.Workspace != contract.Live && len(x.writtenDirectly()) == 0 {
		return nil
	}
	if x.uncopied, err = live.OpenUncopied(x.state.Home, git, options); err != nil {
		return err
	}
	if x.covered, err = x.uncopied.Search(); err != nil {
		return err
	}
	maps.DeleteFunc(x.covered, func(path string, _ []byte) bool { return !x.seesDirectly(path) })
	for _, path := range slices.Sorted(maps.Keys(x.covered)) {
		x.layout.Root.Files = append(x.layout.Root.Files, sandbox.File{Path: path, Data: x.covered[path], Executable: strings.HasPrefix(string(x.covered[path]), "#!")})
	}
	return nil
}

// standIns lists what the run is shown in place of the workspace's credentials. For a live workspace it has only the paths.
func (x *Run) standIns() (records []standin.Record) {
	if x.staged != nil {
		return x.staged.StandIns()
	}
	for _, path := range slices.Sorted(maps.Keys(x.covered)) {
		relative, _ := filepath.Rel(x.Place.Workspace, path)
		records = append(records, standin.Record{Path: relative})
	}
	return records
}

// checkStandIns refuses a secret whose source is an environment file that the run would see as it is.
func (x *Run) checkStandIns() error {
	for _, s := range secret.Listed(x.Contract) {
		real, _ := layout.Follow(s.From.Value)
		if s.From.Variable == "" || !layout.Within(real, x.Place.Workspace) {
			continue
		}
		relative, _ := filepath.Rel(x.Place.Workspace, real)
		isPlaceholder := func(r standin.Record) bool { return r.Path == relative && r.Text == x.secrets.Placeholders()[s.Name] }
		if reach, _ := x.layout.Explain(real); reach != layout.Hidden && !slices.ContainsFunc(x.standIns(), isPlaceholder) {
			return &layout.Error{
				Msg:  fmt.Sprintf("%s, the source of secret %s, is committed or revealed, so the run could read the value", relative, s.Name),
				Hint: "take the value out of git and the file out of files.reveal, or keep the secret outside the workspace",
			}
		}
	}
	return nil
}

// tellOfStandIns says what is different inside. A value that the contract holds works there, so it needs no word.
func (x *Run) tellOfStandIns() error {
	records := slices.DeleteFunc(x.standIns(), func(r standin.Record) bool { return r.Held })
	if len(records) == 0 || x.Line == nil {
		return nil
	}
	var paths []string
	bind := "secrets: {NAME: {from: SOURCE, hosts: [HOST]}}"
	for _, r := range slices.Backward(records) {
		paths = append(paths, r.Path)
		if standin.IsEnvironment(r.Path) && r.Name != "" && !strings.Contains(r.Text, "\n") && !strings.Contains(r.Text, `\n`) {
			bind = fmt.Sprintf("secrets: {%s: {from: %q, hosts: [HOST]}}", r.Name, "dotenv:"+r.Path)
		}
	}
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	const most = 8
	list := strings.Join(paths[:min(len(paths), most)], ", ")
	if len(paths) > most {
		list += fmt.Sprintf(" and %d more", len(paths)-most)
	}
	x.state.Notify("the run sees stand-ins for the credentials in " + list)
	hint := "to let it use one, add to the contract " + bind
	if i := slices.IndexFunc(paths, filepath.IsLocal); i >= 0 { // a linked worktree's git directory cannot be revealed
		hint += fmt.Sprintf("; to show a file as it is, files: {reveal: [%q]}", layout.Literal(paths[i]))
	}
	x.state.Notify(hint)
	return nil
}

func (x *Run) standInProtection() store.Protection {
	p := store.Protection{Name: "credentials", Mechanism: "stand-ins in the run's copy of the workspace", Status: string(sandbox.Enforced)}
	if x.uncopied != nil {
		p.Status = string(sandbox.BestEffort)
		p.Mechanism += ", and mounted over its files under files.write a moment after they appear"
	}
	if x.Contract.Files.Workspace == contract.Live {
		p.Mechanism = "stand-ins mounted over a live workspace's files, and over later ones a moment after they appear"
	}
	if len(x.Contract.Files.Reveal) > 0 {
		p.Mechanism += ", apart from files.reveal"
	}
	return p
}
