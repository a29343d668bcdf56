package admission

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/catalog"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/preset"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// DefaultsPath is where the user's own defaults are, or would be.
func DefaultsPath() string {
	dir := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(statedir.UserHome(), ".config")
	}
	return filepath.Join(dir, "cordon", contract.FileName)
}

// defaultsBeside returns the file of the user's defaults, unless there is none or it is the main one.
// One that cannot be read counts, so that it is reported.
func defaultsBeside(main string) string {
	path := DefaultsPath()
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) || !filepath.IsAbs(path) {
		return ""
	}
	own, ownErr := os.Stat(path)
	if other, err := os.Stat(main); err == nil && ownErr == nil && os.SameFile(own, other) {
		return ""
	}
	return path
}

// personalise returns the project's contract with the chosen presets and the user's defaults beneath it.
// Neither needs trust: a repository can supply neither. It returns project itself if they add nothing.
func (choice Choice) personalise(project *contract.Contract, place statedir.Place) (c *contract.Contract, notes []string, err error) {
	main := ""
	if len(project.Sources) > 0 {
		main = project.Sources[0].Path
	}
	c, options := project, contractfile.Options{Home: statedir.UserHome()}
	if choice.Defaults {
		options.Defaults = defaultsBeside(main)
	}
	if options.Defaults != "" {
		if c, err = choice.read(options, main, place); err != nil {
			return nil, nil, err
		}
	}
	if missing := slices.DeleteFunc(slices.Clone(choice.Presets), func(name string) bool { return preset.Has(c, name) }); len(missing) > 0 {
		plan, err := preset.Draft(PresetHost(place), missing)
		if err != nil {
			return nil, nil, err
		}
		options.Drafted, notes = string(plan.Bare()), plan.Notes
		if c, err = choice.read(options, main, place); err != nil {
			return nil, nil, err
		}
		c.FlagPresets = slices.Compact(slices.Sorted(slices.Values(missing)))
	}
	// What is trusted is the first reading of the project's files.
	if slices.ContainsFunc(c.Sources, func(s contract.Source) bool { return !slices.Contains(project.Sources, s) }) {
		return nil, nil, &statedir.StateError{Msg: main + " changed while it was being read", Hint: "try again"}
	}
	return c, notes, nil
}

// Own is the contract that a person brings to a run.
type Own struct {
	project *contract.Contract // the file, or the default; trust is in this alone
	whole   *contract.Contract // with the presets and defaults beneath it
	notes   []string
}

// LoadOwn leaves the defaults out if a digest pins the contract without them. It compares no digest.
func (choice Choice) LoadOwn(place statedir.Place) (own Own, err error) {
	unpinned := choice
	unpinned.Digest = ""
	if own.project, err = unpinned.Load(place); err != nil {
		return own, err
	}
	if choice.Defaults && choice.pins(own.project) && defaultsBeside(statedir.MainFile(own.project)) != "" {
		choice.Defaults, own.notes = false, []string{"your defaults are left out, since --contract-digest pins the contract without them"}
	}
	whole, notes, err := choice.personalise(own.project, place)
	own.whole, own.notes = whole, append(own.notes, notes...)
	return own, err
}

// Hidden returns the globs of the files that it hides.
func (o Own) Hidden() []string { return o.whole.Files.Hide }

// narrow is catalog.Narrow, with a way out if the user's defaults are to blame.
func (o Own) narrow(class *contract.Contract) error {
	from := slices.Clone(o.whole.DefaultSources)
	err := catalog.Narrow(class, o.whole)
	if refusal, ok := errors.AsType[*catalog.Refusal](err); ok && len(from) > 0 {
		refusal.Msg += fmt.Sprintf("\nthat includes your defaults in %s, which --no-defaults leaves out", from[0].Path)
	}
	return err
}

// InitDefaults writes the user's own defaults, with the named presets.
func InitDefaults(place statedir.Place, presets []string) (c *contract.Contract, plan *preset.Plan, err error) {
	plan = &preset.Plan{}
	if len(presets) > 0 {
		if plan, err = preset.Draft(PresetHost(place), presets); err != nil {
			return nil, nil, err
		}
	}
	path := DefaultsPath()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, nil, err
	}
	const head = "# Your own defaults, which every \"cordon run\" includes. \"cordon check\" shows the result.\n"
	c, err = create(path, slices.Concat([]byte(head), plan.Bare()), place)
	return c, plan, err
}
