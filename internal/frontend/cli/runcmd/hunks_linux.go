package runcmd

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/runs/changes"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/store"
)

const hunkHelp = "y takes it, n leaves it, a takes the rest of this file, d leaves the rest of this file, q leaves all the rest"

// chooseHunks asks about each change to a file, and narrows the selection to the answers. It reports whether any was taken.
func chooseHunks(a *invoke.Invocation, r store.Run, selection *apply.Selection) (some bool, err error) {
	if !canAsk() {
		return false, &statedir.InputError{Msg: "--patch asks questions, and there is no terminal", Hint: "name the paths to apply"}
	}
	files, err := changes.Hunks(a.State, r.ID, selection.Paths)
	if err != nil {
		return false, err
	}
	c := hunkChooser{colours: invoke.UseColour("auto"), groups: map[string]bool{}}
	selection.Paths, selection.Hunks, selection.FilesOnly = nil, map[string]apply.HunkChoice{}, true
	for _, file := range listedHunks(files, selection.IncludeHeld) {
		if take := c.choose(file); slices.Contains(take, true) {
			selection.Paths = append(selection.Paths, filepath.Join(r.Workspace, file.Path))
			selection.Hunks[file.Path] = apply.HunkChoice{Version: file.Version, Take: take}
		}
	}
	if len(selection.Paths) == 0 {
		invoke.Say("nothing was chosen, so nothing was applied")
	}
	return len(selection.Paths) > 0, nil
}

func listedHunks(files []apply.FileHunks, includeHeld bool) []apply.FileHunks {
	var changes []stage.Change
	for _, file := range files {
		changes = append(changes, file.Change)
	}
	listed := map[string]bool{}
	for _, change := range diff.Listed(changes) {
		listed[change.Path] = !change.Held || includeHeld
	}
	return slices.DeleteFunc(files, func(file apply.FileHunks) bool { return !listed[file.Path] })
}

type hunkChooser struct {
	colours invoke.Palette
	groups  map[string]bool // the answer for each ignored folder
	quit    bool
}

func (c *hunkChooser) choose(file apply.FileHunks) []bool {
	if c.quit {
		return nil
	}
	title := fmt.Sprintf("%s  %s%s", file.Kind, invoke.Escape(file.Path), noteOn(file.Change))
	if group := file.Ignored; group != "" && group != file.Path && !file.Held {
		if _, asked := c.groups[group]; !asked {
			fmt.Println(c.colours.Paint(invoke.Bold, "ignored  "+invoke.Escape(group)+"/"))
			c.groups[group], _ = c.ask("apply all the changes in this folder?")
		}
		return []bool{c.groups[group]}
	}
	fmt.Println(c.colours.Paint(invoke.Bold, title))
	take := make([]bool, max(1, len(file.Hunks)))
	for i, settled := 0, false; i < len(take); i++ {
		question := "apply this change?"
		if settled {
			take[i] = take[i-1]
			continue
		} else if len(file.Hunks) > 0 {
			_ = invoke.PrintPatch(os.Stdout, strings.NewReader(file.Hunks[i]), c.colours) // a terminal that has gone ends the questions too
			question = fmt.Sprintf("(%d of %d) apply this hunk?", i+1, len(take))
		}
		take[i], settled = c.ask(question)
	}
	return take
}

// ask reports the answer, and whether it holds for the rest of the file.
func (c *hunkChooser) ask(question string) (take, rest bool) {
	for {
		switch answer, ok := ask(question + " [y,n,a,d,q,?]"); {
		case answer == "y" || answer == "n":
			return answer == "y", false
		case answer == "a" || answer == "d":
			return answer == "a", true
		case answer == "q" || !ok:
			c.quit = true
			return false, true
		}
		invoke.Say("%s", hunkHelp)
	}
}
