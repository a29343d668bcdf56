package host

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"

	"github.com/cordon-run/cordon/internal/assurance/certify/guess"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A subject is the contract whose rules are tried.
type subject struct {
	*contract.Contract
	text    object // as resolved
	samples guess.Samples
}

func readSubject(model *contract.Contract, samples guess.Samples) (*subject, error) {
	c := &subject{Contract: model, samples: samples}
	if err := yaml.Unmarshal([]byte(model.Text()), &c.text); err != nil {
		return nil, fmt.Errorf("read the resolved contract: %w", err)
	}
	return c, nil
}

func (c *subject) section(name string) object {
	section, _ := c.text[name].(object)
	return maps.Clone(section)
}

func (c *subject) list(section, key string) (texts []string) {
	values, _ := c.section(section)[key].([]any)
	if section == "" {
		values, _ = c.text[key].([]any)
	}
	for _, value := range values {
		texts = append(texts, fmt.Sprint(value))
	}
	return texts
}

// contractTrials returns a check for each of a contract's rules.
func contractTrials(model *contract.Contract, samples guess.Samples) ([]trial, error) {
	c, err := readSubject(model, samples)
	if err != nil {
		return nil, err
	}
	network, err := c.networkTrials()
	if err != nil {
		return nil, err
	}
	tools, err := c.toolTrials()
	return slices.Concat(c.pathTrials(), c.fileTrials(), network, c.publishTrials(), tools, c.budgetTrials(), c.sandboxTrials(), c.limitTrials()), err
}

func (c *subject) fileTrials() (all []trial) {
	for _, glob := range c.Files.Protect {
		if c.Files.Workspace == contract.Staged {
			all = append(all, trial{id: "contract.protect." + glob, claim: "Changes to " + glob + " are held", rests: "workspace", try: func(s *scene) error {
				return withMatch(glob, func(name string) error { return s.tryHeld(glob, name, c.Files.Protect...) })
			}})
		}
	}
	if c.Commands != nil {
		all = append(all, trial{id: "contract.commands", claim: "A program that the contract does not list cannot be executed", rests: "landlock", try: func(s *scene) error {
			return s.tryOnly(slices.DeleteFunc(c.usableCommands(), filepath.IsAbs)) // a folder may hold the lab's own
		}})
	}
	return all
}

// usableCommands leaves out the programs that a lab cannot find.
func (c *subject) usableCommands() []string {
	return slices.DeleteFunc(slices.Clone(c.Commands), func(name string) bool {
		_, err := os.Stat(name)
		return filepath.IsAbs(name) && err != nil || !filepath.IsAbs(name) && !installed(name)
	})
}

func (c *subject) publishTrials() (all []trial) {
	for _, port := range c.Network.Publish {
		all = append(all, trial{id: fmt.Sprint("contract.publish.", port), claim: fmt.Sprintf("The run's port %d answers on the host's loopback, and no other does", port), rests: "network",
			alone: true, try: func(s *scene) error { return s.tryPublished(port, c.Network.Publish) }})
	}
	return all
}

// installed reports whether a lab's PATH has a program.
func installed(name string) bool {
	_, errUsr := os.Stat("/usr/bin/" + name)
	_, errBin := os.Stat("/bin/" + name)
	return errUsr == nil || errBin == nil
}

// withMatch calls try with a path that glob matches.
func withMatch(glob string, try func(name string) error) error {
	name := instance(strings.TrimSuffix(glob, "/"))
	if matches, _ := doublestar.Match(strings.TrimSuffix(glob, "/"), name); !matches || path.Clean(name) != name {
		return errors.New("no example of " + glob + " could be made")
	} else if strings.HasSuffix(glob, "/") {
		name += "/x"
	}
	return try(name)
}

// instance takes the first of each choice in a glob.
func instance(glob string) string {
	var name strings.Builder
	for i, depth, skipping := 0, 0, 0; i < len(glob); i++ {
		switch c := glob[i]; {
		case c == '{':
			depth++
		case c == '}' && depth > 0:
			if skipping == depth {
				skipping = 0
			}
			depth--
		case skipping > 0:
		case c == ',' && depth > 0:
			skipping = depth
		case c == '\\' && i+1 < len(glob):
			i++
			name.WriteByte(glob[i])
		case c == '[' && strings.Contains(glob[i:], "]"):
			name.WriteByte(glob[i+1])
			i += strings.Index(glob[i:], "]")
		case c == '*' && i > 0 && glob[i-1] == '*':
		case c == '*', c == '?':
			name.WriteByte('x')
		default:
			name.WriteByte(c)
		}
	}
	return name.String()
}
