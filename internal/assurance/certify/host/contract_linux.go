package host

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"go.yaml.in/yaml/v3"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A subject is the contract whose rules are tried.
type subject struct {
	text    object // as resolved
	samples Samples
}

func readSubject(resolved string, samples Samples) (*subject, error) {
	c := &subject{samples: samples}
	if err := yaml.Unmarshal([]byte(resolved), &c.text); err != nil {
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

// contractTrials returns a check for each of a contract's rules that a fixture can stand in for.
func contractTrials(resolved string, samples Samples) ([]trial, error) {
	c, err := readSubject(resolved, samples)
	if err != nil {
		return nil, err
	}
	network, err := c.networkTrials()
	if err != nil {
		return nil, err
	}
	tools, err := c.toolTrials()
	return slices.Concat(c.fileTrials(), network, tools), err
}

func (c *subject) fileTrials() (all []trial) {
	inWorkspace := func(globs []string) []string {
		return slices.DeleteFunc(globs, func(glob string) bool { return glob[0] == '/' || glob[0] == '~' })
	}
	hide, protect := inWorkspace(c.list("files", "hide")), c.list("files", "protect")
	for _, glob := range hide {
		all = append(all, trial{id: "contract.hide." + glob, claim: "What matches " + glob + " cannot be read", rests: "files", try: func(s *scene) error {
			return withMatch(glob, func(name string) error { return s.tryHiding(glob, name, hide...) })
		}})
	}
	switch mode := contract.Mode(fmt.Sprint(c.section("files")["workspace"])); mode {
	case contract.Staged:
		for _, glob := range protect {
			all = append(all, trial{id: "contract.protect." + glob, claim: "Changes to " + glob + " are held", rests: "workspace", try: func(s *scene) error {
				return withMatch(glob, func(name string) error { return s.tryHeld(glob, name, protect...) })
			}})
		}
	case contract.ReadOnly:
		all = append(all, trial{id: "contract.workspace", claim: "The workspace cannot be changed", rests: "files", try: func(s *scene) error {
			s.set("files", object{"workspace": mode})
			read, err := planted(s.workspace + "/file")
			return errors.Join(err, s.attemptThen(s.apply(), allowed("read it", read), refused("write in it", writing(s.workspace+"/new"))))
		}})
	}
	if commands := c.list("", "commands"); len(commands) > 0 {
		names := slices.DeleteFunc(commands, func(name string) bool { return strings.Contains(name, "/") })
		all = append(all, trial{id: "contract.commands", claim: "A program that the contract does not list cannot be executed", rests: "landlock", try: func(s *scene) error {
			return s.tryOnly(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !installed(name) }))
		}})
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
