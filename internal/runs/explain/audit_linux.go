package explain

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/runs/reach"
	"github.com/cordon-run/cordon/internal/runs/runsecrets"
	"github.com/cordon-run/cordon/internal/runs/statedir"
	"github.com/cordon-run/cordon/internal/sandbox/layout"
	"github.com/cordon-run/cordon/internal/secrets/secret"
)

// Bounds on the search of a workspace.
const (
	auditFileSize  = 64 << 20
	auditTime      = 30 * time.Second
	auditExposures = 100
)

// AuditSecrets resolves a contract's secrets, and looks for them where a workload could.
func AuditSecrets(s *statedir.Dir, c *contract.Contract, place statedir.Place) (Audit, error) {
	l, err := reach.LayoutFor(s, c, place)
	if err != nil {
		return Audit{}, err
	}
	set, err := runsecrets.Resolve(c, reach.SecretOptions(s, c, place))
	a := Audit{Unresolved: err, Conceal: set.Conceal, Warnings: unreachable(c)}
	if set.Redactor() != nil {
		a.searchVariables(set, c, l)
		shown, err := filesWithStandIns(s, c, place, set.Redactor())
		if err != nil {
			return a, err
		}
		a.searchFiles(set, place, l, shown)
	}
	return a, nil
}

func unreachable(c *contract.Contract) (warnings []string) {
	allowed := slices.Clone(c.Network.Allow)
	for _, rule := range c.Network.Requests {
		allowed = append(allowed, rule.Rule)
	}
	for _, s := range c.Secrets {
		for _, host := range s.Hosts {
			if c.TargetsUse(s.Name) && c.Network.Bars(host.Host, host.Port) || host.Host.IsLocalhost() && slices.Contains(c.Network.HostPorts, host.Port) || slices.ContainsFunc(allowed, func(rule contract.Rule) bool {
				return rule == host || rule.Reaches(host.Host, host.Port) || host.Reaches(rule.Host, rule.Port)
			}) {
				continue
			}
			warnings = append(warnings, fmt.Sprintf("secrets.%s: network.allow does not list %s, so nothing is sent there", s.Name, host))
		}
	}
	return warnings
}

func (a *Audit) searchVariables(set *secret.Set, c *contract.Contract, l *layout.Layout) {
	placeholders := set.Placeholders()
	for _, entry := range l.Env {
		variable, _, _ := strings.Cut(entry, "=")
		name, _ := set.Redactor().Find(strings.NewReader(entry))
		if name == "" || placeholders[variable] != "" {
			continue
		}
		fix := "take " + variable + " out of env.pass"
		if _, ok := c.Env.Set[variable]; ok {
			fix = "take " + variable + " out of env.set"
		} else if !slices.Contains(c.Env.Pass, variable) {
			fix = "unset " + variable + " before starting Cordon"
		}
		a.Exposures = append(a.Exposures, Exposure{Secret: name, Variable: set.Conceal(variable), Fix: set.Conceal(fix)})
	}
}

// searchFiles goes breadth first, so that a bound cuts off the deepest files. It follows no link.
func (a *Audit) searchFiles(set *secret.Set, place statedir.Place, l *layout.Layout, withStandIns map[string][]byte) {
	deadline, large := time.Now().Add(auditTime), 0
	for queue := []string{place.Workspace}; len(queue) > 0; queue = queue[1:] {
		entries, _ := os.ReadDir(queue[0]) // what the user cannot list, a workload cannot
		for _, entry := range entries {
			if time.Now().After(deadline) || len(a.Exposures) >= auditExposures {
				a.Warnings = append(a.Warnings, "the search for secrets stopped before the end of the workspace")
				return
			}
			path := filepath.Join(queue[0], entry.Name())
			if entry.IsDir() {
				if access, _ := l.Explain(path); access != layout.Hidden && !strings.HasSuffix(path, "/.git/objects") {
					queue = append(queue, path)
				}
				continue
			}
			name, whole := findInFile(set, path, entry)
			if shown, has := withStandIns[path]; has {
				name, _ = set.Redactor().Find(bytes.NewReader(shown))
			}
			if name == "" && whole {
				continue
			} else if access, _ := l.Explain(path); access == layout.Hidden && entry.Type().IsRegular() {
				continue
			} else if name == "" {
				large++
				continue
			}
			relative, _ := filepath.Rel(place.Workspace, path)
			relative = set.Conceal(relative)
			a.Exposures = append(a.Exposures, Exposure{Secret: name, Path: relative, Fix: fmt.Sprintf("add %q under files.hide", layout.Literal(relative))})
		}
	}
	if large > 0 {
		a.Warnings = append(a.Warnings, fmt.Sprintf("files over 64 MiB were searched for secrets only that far: %d", large))
	}
}

func findInFile(set *secret.Set, path string, entry fs.DirEntry) (name string, whole bool) {
	if !entry.Type().IsRegular() {
		return "", true
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", true
	}
	defer file.Close()
	rest := &io.LimitedReader{R: file, N: auditFileSize}
	name, _ = set.Redactor().Find(rest)
	return name, rest.N > 0
}
