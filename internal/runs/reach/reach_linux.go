package reach

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/merge"
	"github.com/cordon-run/cordon/internal/stage/protected"
)

// LayoutFor says what a contract shows, and refuses one that reaches around the gate.
func LayoutFor(s *statedir.Dir, c *contract.Contract, place statedir.Place) (*layout.Layout, error) {
	return LayoutWithSecrets(s, c, place, nil)
}

// LayoutWithSecrets is LayoutFor for a real run, which has secrets.
func LayoutWithSecrets(s *statedir.Dir, c *contract.Contract, place statedir.Place, secrets *secret.Set) (*layout.Layout, error) {
	guards, inWorkspace, err := guardSources(c, place, SecretOptions(s, c, place))
	if err != nil {
		return nil, err
	}
	destination, err := guardDestination(s, c, place)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(guardTargets(c, place), RefuseOperatorPorts(c, s.Store.Peers.Occupied), RefuseDatabase(s, c)); err != nil {
		return nil, err
	}
	guards = append(append(guards, destination...), layout.Guard{Path: s.Home, What: "Cordon's state"})
	for _, path := range s.Store.Address().Files {
		guard := layout.Guard{Path: path, What: "a way into Cordon's database"}
		guard.Path, _ = layout.Follow(path)
		if err := refuseReach(c, guard); err != nil {
			return nil, err
		}
		guards = append(guards, guard)
	}
	for _, variable := range []layout.Guard{{Path: "CORDON_KEY_FILE", What: "the host key"}, {Path: "SSH_AUTH_SOCK", What: "the socket of ssh-agent"}} {
		if value := os.Getenv(variable.Path); value != "" {
			path, err := filepath.Abs(value)
			if err != nil {
				return nil, err
			}
			guards = append(guards, layout.Guard{Path: path, What: variable.What})
		}
	}
	in := layout.Input{Host: layout.CurrentHost(), Contract: c, Workspace: place.Workspace, Guards: guards, Image: ImageOf(s, c)}
	if filepath.Dir(place.Workspace) == s.RecipeWorkspaces() {
		in.Made = filepath.Dir(s.RecipeWorkspaces())
	}
	if secrets != nil {
		in.Placeholders, in.Conceal, in.StandIns = secrets.Placeholders(), secrets.Redactor().Bytes, secrets.StandIns()
	}
	in.MergeText = merge.Text
	l, err := layout.New(in)
	if err != nil {
		return nil, err
	}
	return l, requireHidden(l, c, place, inWorkspace)
}

// StageOptions has a stage hold back changes to the contract's own files and to its targets' scripts, which would run outside the sandbox.
func StageOptions(c *contract.Contract, place statedir.Place) stage.Options {
	o := stage.Options{Workspace: place.Workspace, Protect: c.Files.Protect, Hide: c.Files.Hide, Reveal: c.Files.Reveal}
	for _, source := range c.AllSources() {
		o.Hold = append(o.Hold, source.Path)
	}
	if c.Image.Form != "" { // the next trust would pin it
		o.Hold = append(o.Hold, c.Image.Name)
	}
	for _, t := range c.Targets {
		o.Hold = append(o.Hold, namedFiles(t)...)
	}
	return o
}

// HeldRules returns the rules by which a stage with these options holds changes back.
func HeldRules(o stage.Options) (*protected.Rules, error) {
	rules, err := protected.New(o.Protect, o.Hide)
	for _, path := range o.Hold {
		if relative, _ := filepath.Rel(o.Workspace, path); filepath.IsLocal(relative) {
			rules.Add(relative, "the contract is this file or references it")
		}
	}
	return rules, err
}

// guardDestination keeps promote.to out of every sandbox's reach.
func guardDestination(s *statedir.Dir, c *contract.Contract, place statedir.Place) ([]layout.Guard, error) {
	if c.Promote == nil {
		return nil, nil
	}
	if RunsCanChoose(s, c.Promote.To, place, c) {
		return nil, &statedir.InputError{Msg: "promote.to, " + c.Promote.To + ", lies where a run can write", Hint: "name a folder outside the workspace and files.write"}
	}
	return []layout.Guard{{Path: c.Promote.To, What: "the destination, promote.to"}}, nil
}
