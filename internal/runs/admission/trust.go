package admission

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"errors"
	"path/filepath"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/preset"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
)

// A Choice is how a person names a contract.
type Choice struct {
	File      string   // empty: the cordon.yaml here or above, else the default
	Digest    string   // if not empty, the digest that it must have
	Allow     []string // endpoints to allow besides
	Isolation string   // in place of the contract's
	Image     string   // likewise
	Live      bool     // write straight to the workspace
	Class     string   // under a catalog, the class asked for

	Publish  []string // ports to publish besides
	Presets  []string // to add, as cordon init would
	Defaults bool     // add the user's own defaults

	Stored  bool // it is that of a run on record
	BuiltIn bool // its presets do not follow the user's settings, as under a catalog
}

// Load reads the chosen contract, trusted or not, and without Allow, Presets or Defaults.
func (choice Choice) Load(place statedir.Place) (*contract.Contract, error) {
	path, found := choice.File, choice.File != ""
	if !found {
		path, found = contractfile.Find(place.Dir)
	}
	c := contract.Default()
	if found {
		var err error
		reading := contractfile.Options{Home: statedir.UserHome(), Stored: choice.Stored}
		if c, err = choice.read(reading, path, place); err != nil {
			return nil, err
		}
	}
	if err := choice.checkDigest(c); err != nil {
		return nil, err
	}
	return c, nil
}

func (choice Choice) read(options contractfile.Options, path string, place statedir.Place) (*contract.Contract, error) {
	if choice.Stored || choice.BuiltIn {
		return options.Load(path)
	}
	return PresetHost(place).LoadWith(options, path)
}

func PresetHost(place statedir.Place) preset.Host {
	return preset.Host{Home: statedir.UserHome(), Workspace: place.Workspace, Env: os.Environ()}
}

func (choice Choice) pins(c *contract.Contract) bool {
	return choice.Digest != "" && (choice.Digest == c.Digest() || "sha256:"+choice.Digest == c.Digest())
}

func (choice Choice) checkDigest(c *contract.Contract) error {
	if choice.Digest != "" && !choice.pins(c) {
		return &statedir.InputError{
			Msg:  fmt.Sprintf("the contract's digest is %s, not %s", c.Digest(), choice.Digest),
			Hint: "review it with: cordon check",
		}
	}
	return nil
}

// Widen adds Allow, Publish and Live to a contract.
func (choice Choice) Widen(c *contract.Contract) error {
	if choice.Live && c.Files.Workspace == contract.ReadOnly {
		return &statedir.InputError{Msg: "--live would write to a workspace that the contract makes readonly"}
	} else if choice.Live {
		c.Files.Workspace = contract.Live
		if c.CheckStaged() != nil {
			return &statedir.InputError{Msg: "--live would go round the contract's verify and promote", Hint: "leave it out; cordon apply also works while a run goes on"}
		}
	}
	for _, text := range choice.Publish {
		port, err := contract.ParsePort(text)
		if err == nil {
			err = c.Network.AddPublish(port)
		}
		if err != nil {
			return fmt.Errorf("--publish: %w", err)
		}
	}
	if err := cmp.Or(choice.isolate(c), choice.replaceImage(c)); err != nil {
		return err
	}
	for _, spec := range choice.Allow {
		if err := c.Allow(spec); err != nil {
			return fmt.Errorf("--allow: %w", err)
		}
	}
	return nil
}

func (choice Choice) isolate(c *contract.Contract) error {
	kind := contract.Isolation(choice.Isolation)
	if kind != "" && !slices.Contains(contract.Isolations, kind) {
		return &statedir.InputError{Msg: fmt.Sprintf("--isolation cannot be %q", kind), Hint: "choose auto, namespaces, landlock or gvisor"}
	}
	c.Isolation = cmp.Or(kind, c.Isolation)
	return nil
}

// An UntrustedError stops a run whose contract nobody has accepted as it is now.
type UntrustedError struct {
	Path       string
	Changed    bool   // it was trusted in another form
	Difference string // from that form, or from the default
}

func (e *UntrustedError) Error() string {
	if e.Changed {
		return e.Path + " has changed since it was trusted"
	}
	return e.Path + " is new, and has not been trusted"
}

// accept says whether a contract file may govern a run. A cloned repository or an agent can write one,
// so it counts only once a person has named, pinned or trusted it. The caller compares the digest.
func accept(s *statedir.Dir, choice Choice, c *contract.Contract, place statedir.Place) (err error) {
	inWorkspace := func(source contract.Source) bool { return statedir.LeadsThrough(source.Path, place.Workspace) }
	switch {
	case choice.Digest != "":
	case choice.File == "":
		err = CheckTrust(s, c)
	case os.Getenv("CI") != "" && slices.ContainsFunc(c.Sources, inWorkspace):
		err = &statedir.InputError{
			Msg:  "in CI, a contract inside the workspace could come from the change under test",
			Hint: "review it, and pin it with --contract-digest; cordon check prints its digest",
		}
	}
	return err
}

// CheckTrust returns an *UntrustedError unless c is the default or is trusted as it is.
func CheckTrust(s *statedir.Dir, c *contract.Contract) error {
	if len(c.Sources) == 0 {
		return nil
	}
	path := statedir.MainFile(c)
	digest, text, known, err := s.Store.Trusted(path)
	if err != nil || known && digest == c.Digest() {
		return err
	}
	if err := runsecrets.CheckBeforeTrust(c); err != nil { // the difference would show the value
		return err
	}
	label := "trusted"
	if !known {
		label, text = "no contract", contract.Default().Text()
	}
	return &UntrustedError{Path: path, Changed: known, Difference: udiff.Unified(label, path, text, c.Text())}
}

// Trust accepts a contract as it is now.
func Trust(s *statedir.Dir, c *contract.Contract) error {
	if err := runsecrets.CheckBeforeTrust(c); err != nil {
		return err
	}
	if err := s.Store.Trust(statedir.MainFile(c), c.Digest(), c.Text()); err != nil {
		return err
	}
	reach.UnpinOthers(s, c)
	return nil
}

func LoadText(s *statedir.Dir, text string, choice Choice, place statedir.Place) (*contract.Contract, error) {
	dir, err := os.MkdirTemp(s.Home, "recipe")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, contract.FileName)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return nil, err
	}
	choice.File = file
	c, err := choice.Load(place)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), file, "contract"))
	}
	c.Sources = c.Sources[1:]
	return c, nil
}
