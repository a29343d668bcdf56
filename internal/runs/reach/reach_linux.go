package reach

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/secrets/secret"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/live"
	"github.com/cordon-run/cordon/internal/stage/protected"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// LayoutFor says what a contract shows, and refuses one that reaches around the gate.
func LayoutFor(s *statedir.Dir, c *contract.Contract, place statedir.Place) (*layout.Layout, error) {
	return LayoutWithSecrets(s, c, place, nil)
}

// LayoutWithSecrets is layout for a real run, which has secrets.
func LayoutWithSecrets(s *statedir.Dir, c *contract.Contract, place statedir.Place, secrets *secret.Set) (*layout.Layout, error) {
	guards, inWorkspace, err := guardSources(c, place, SecretOptions(s, c, place))
	if err != nil {
		return nil, err
	}
	destination, err := guardDestination(s, c, place)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(guardTargets(c, place), RefuseOperatorPorts(c, s.Store.Occupied), RefuseDatabase(s, c)); err != nil {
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
	in := layout.Input{Host: layout.CurrentHost(), Contract: c, Workspace: place.Workspace, Guards: guards}
	if filepath.Dir(place.Workspace) == s.RecipeWorkspaces() {
		in.Made = filepath.Dir(s.RecipeWorkspaces())
	}
	if secrets != nil {
		in.Placeholders, in.Conceal, in.StandIns = secrets.Placeholders(), secrets.Redactor().Bytes, secrets.StandIns()
	}
	l, err := layout.New(in)
	if err != nil {
		return nil, err
	}
	return l, requireHidden(l, c, place, inWorkspace)
}

func StageOptions(c *contract.Contract, place statedir.Place) stage.Options {
	o := stage.Options{Workspace: place.Workspace, Protect: c.Files.Protect, Hide: c.Files.Hide, Reveal: c.Files.Reveal}
	for _, source := range c.Sources {
		o.Hold = append(o.Hold, source.Path)
	}
	for _, t := range c.Targets {
		o.Hold = append(o.Hold, namedFiles(t)...)
	}
	return o
}

// Check holds a contract against this host. An error would stop a run; a
// warning is something that is probably not meant.
func Check(s *statedir.Dir, c *contract.Contract, place statedir.Place) (warnings []string, err error) {
	if _, err := LayoutFor(s, c, place); err != nil {
		return nil, err
	}
	for _, t := range c.Targets {
		if t.Command == nil {
			continue
		} else if err := CheckServer(s, c, t); err != nil {
			return nil, fmt.Errorf("targets.%s: %w", t.Name, err)
		} else if _, err := findProgram(t.Command[0], os.Getenv("PATH"), t.Dir); err != nil {
			warnings = append(warnings, fmt.Sprintf("targets.%s: %v", t.Name, err))
		}
	}
	for _, command := range c.Commands {
		if _, err := exec.LookPath(command); err != nil && !strings.Contains(command, "/") {
			warnings = append(warnings, fmt.Sprintf("commands: %s is not on PATH", command))
		}
	}
	for _, path := range c.Files.Home {
		if _, err := os.Stat(path); err != nil {
			warnings = append(warnings, fmt.Sprintf("files.home: %s is missing, and will be passed over", path))
		}
	}
	for _, glob := range c.Files.Hide {
		if strings.Contains(strings.TrimSuffix(glob, "/**"), "**") {
			warnings = append(warnings, fmt.Sprintf("files.hide: %q makes each run search the folders below it; name them to start faster", glob))
		}
	}
	return warnings, nil
}

// WhyPath answers for a path on the host.
func WhyPath(s *statedir.Dir, c *contract.Contract, place statedir.Place, path string) (Answer, error) {
	l, err := LayoutFor(s, c, place)
	if err != nil {
		return Answer{}, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return Answer{}, err
	}
	reach, why := l.Explain(path)
	answer := Answer{Resource: path, Access: string(reach), Decision: policy.Decision{Verdict: policy.Allow, Reason: why}}
	if real, _ := layout.Follow(path); reach != layout.Hidden && layout.Within(real, place.Workspace) {
		shown, err := filesWithStandIns(s, c, place)
		if err != nil {
			return Answer{}, err
		} else if shown[real] != nil {
			answer.Reason += "; its credentials have stand-ins, unless files.reveal lists it"
		}
	}
	switch reach {
	case layout.Absent:
		answer.Decision = policy.Denying(policy.PolicyDenied, why, fmt.Sprintf("add %q under files.read", path))
	case layout.Barred:
		answer.Decision = policy.Denying(policy.PolicyDenied, why, "")
	case layout.Hidden:
		answer.Decision = policy.Denying(policy.PolicyDenied, why, "take that entry out of files.hide")
	case layout.Staged:
		rules, err := HeldRules(StageOptions(c, place))
		if err != nil {
			return Answer{}, err
		}
		real, _ := layout.Follow(path)
		relative, _ := filepath.Rel(place.Workspace, real)
		if why := rules.Reason(relative, false); why != "" {
			answer.Reason += "; a change to it is held at apply: " + why
		} else if slices.Contains(strings.Split(relative, "/"), ".git") {
			answer.Reason += "; of a git folder, all but objects, refs, reflogs, HEAD and the index is held at apply"
		}
	}
	return answer, nil
}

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
	if runsCanChoose(s, c.Promote.To, place, c) {
		return nil, &statedir.InputError{Msg: "promote.to, " + c.Promote.To + ", lies where a run can write", Hint: "name a folder outside the workspace and files.write"}
	}
	return []layout.Guard{{Path: c.Promote.To, What: "the destination, promote.to"}}, nil
}

// filesWithStandIns returns, by absolute path, what a run would see in place of each file that has credentials.
func filesWithStandIns(s *statedir.Dir, c *contract.Contract, place statedir.Place, held ...*redact.Redactor) (map[string][]byte, error) {
	git, err := workspace.FindGit(place.Workspace)
	if err != nil {
		return nil, err
	}
	options := StageOptions(c, place)
	options.Held = held
	uncopied, err := live.OpenUncopied(s.Home, git, options)
	if err != nil {
		return nil, err
	}
	return uncopied.Search()
}
