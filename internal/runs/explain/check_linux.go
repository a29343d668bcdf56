package explain

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/images"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/stage/live"
	"github.com/cordon-run/cordon/internal/stage/workspace"
)

// Check holds a contract against this host. An error would stop a run; a
// warning is something that is probably not meant.
func Check(s *statedir.Dir, c *contract.Contract, place statedir.Place) (warnings []string, err error) {
	l, err := layoutWithGit(s, c, place)
	if err != nil {
		return nil, err
	}
	if l.Image != nil {
		warnings = append(warnings, describePin(s, c))
	}
	for _, gap := range l.Gaps {
		warnings = append(warnings, gap.Text)
	}
	for _, t := range c.Targets {
		if t.Command == nil {
			continue
		} else if err := reach.CheckServer(s, c, t); err != nil {
			return nil, fmt.Errorf("targets.%s: %w", t.Name, err)
		} else if _, err := reach.FindProgram(t.Command[0], os.Getenv("PATH"), t.Dir); err != nil {
			warnings = append(warnings, fmt.Sprintf("targets.%s: %v", t.Name, err))
		}
	}
	for _, command := range c.Commands {
		_, err := exec.LookPath(command)
		missing := err != nil
		if l.Image != nil {
			missing = l.Image.Dir != "" && l.Image.Program(command, l.Get("PATH")) == ""
		}
		if missing && !strings.Contains(command, "/") {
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

func describePin(s *statedir.Dir, c *contract.Contract) string {
	if digest := images.Pinned(s, c.Image); digest != "" {
		return "its image is pinned to " + digest + "; to pin what the name stands for now, run: " + images.TrustCommand(c.Image)
	}
	return "its image has not been pulled, so nothing in that was checked"
}

// layoutWithGit has what git's settings name too.
func layoutWithGit(s *statedir.Dir, c *contract.Contract, place statedir.Place) (*layout.Layout, error) {
	l, err := reach.LayoutFor(s, c, place)
	if err != nil {
		return nil, err
	}
	git, _ := workspace.FindGit(place.Workspace) // with no repository, the user's own settings still hold
	l.AddToolSettings()
	l.AddGit(git.GitDir)
	return l, nil
}

// refusal returns why a run under a contract would not start, as far as its reach decides that.
func refusal(s *statedir.Dir, c *contract.Contract, place statedir.Place) error {
	_, err := reach.LayoutFor(s, c, place)
	return err
}

// WhyPath answers for a path on the host.
func WhyPath(s *statedir.Dir, c *contract.Contract, place statedir.Place, path string) (Answer, error) {
	l, err := layoutWithGit(s, c, place)
	if err != nil {
		return Answer{}, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return Answer{}, err
	}
	access, why := l.Explain(path)
	answer := Answer{Resource: path, Access: string(access), Decision: policy.Decision{Verdict: policy.Allow, Reason: why}}
	if real, _ := layout.Follow(path); access != layout.Hidden && layout.Within(real, place.Workspace) {
		shown, err := filesWithStandIns(s, c, place)
		if err != nil {
			return Answer{}, err
		} else if shown[real] != nil {
			answer.Reason += "; its credentials have stand-ins, unless files.reveal lists it"
		}
	}
	switch access {
	case layout.Absent:
		fixed := *c
		fixed.Files.Read = append(slices.Clone(c.Files.Read), path)
		answer.Decision = vet(policy.Denying(policy.PolicyDenied, why, fmt.Sprintf("add %q under files.read", path)), refusal(s, &fixed, place))
	case layout.Barred:
		answer.Decision = policy.Denying(policy.PolicyDenied, why, "")
	case layout.Hidden:
		fixed := *c
		fixed.Files.Hide = slices.DeleteFunc(slices.Clone(c.Files.Hide), func(glob string) bool { return l.Hides(glob, path) })
		answer.Decision = vet(policy.Denying(policy.PolicyDenied, why, "take that entry out of files.hide"), refusal(s, &fixed, place))
	case layout.Staged:
		rules, err := reach.HeldRules(reach.StageOptions(c, place))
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

// filesWithStandIns returns, by absolute path, what a run would see in place of each file that has credentials.
func filesWithStandIns(s *statedir.Dir, c *contract.Contract, place statedir.Place, held ...*redact.Redactor) (map[string][]byte, error) {
	git, err := workspace.FindGit(place.Workspace)
	if err != nil {
		return nil, err
	}
	options := reach.StageOptions(c, place)
	options.Held = held
	uncopied, err := live.OpenUncopied(s.Home, git, options)
	if err != nil {
		return nil, err
	}
	return uncopied.Search()
}
