package catalog

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// PreflightContract returns the contract of a trial run for a caller whose class
// is not known yet. It has the restrictions of all of the caller's classes,
// reads only what each of them may, and has no network, secret or direct write.
func (c *Catalog) PreflightContract(caller Caller, home string) (*contract.Contract, error) {
	trial := contract.Default()
	trial.Limits.Time = c.Analyzers[caller.Analyzer].Preflight
	for i, name := range caller.Classes {
		class, err := c.Contract(name, home)
		if err != nil {
			return nil, err
		}
		if i == 0 {
			trial.Files.Read, trial.Waive, trial.Env = class.Files.Read, class.Waive, class.Env
			trial.Image = class.Image
		} else if !trial.Image.Same(class.Image) {
			return nil, refuse(AnalyzerFailed, "the caller's classes differ in their image, so there can be no preflight")
		}
		if i == 0 || trial.Isolation.Weaker(class.Isolation) {
			trial.Isolation = class.Isolation
		}
		trial.Files.Read, trial.Waive, trial.Env.Pass = shared(trial.Files.Read, class.Files.Read), shared(trial.Waive, class.Waive), shared(trial.Env.Pass, class.Env.Pass)
		maps.DeleteFunc(trial.Env.Set, func(name, value string) bool { return class.Env.Set[name] != value })
		if trial.Commands == nil {
			trial.Commands = class.Commands
		} else if class.Commands != nil {
			trial.Commands = shared(trial.Commands, class.Commands)
			if len(trial.Commands) == 0 {
				return nil, refuse(AnalyzerFailed, "the caller's classes have no command in common, so there can be no preflight")
			}
		}
		trial.Files.Hide = slices.Concat(trial.Files.Hide, class.Files.Hide, guarded(class))
		l, o := &trial.Limits, class.Limits
		keep := &l.KeepDefault // one class's stated limit may be above another's default
		keep.Memory, keep.Disk, keep.Processes = keep.Memory || o.Memory == 0, keep.Disk || o.Disk == 0, keep.Processes || o.Processes == 0
		l.CPU = lowest(l.CPU, o.CPU)
		l.Time, l.Memory, l.Disk, l.Processes = lowest(l.Time, o.Time), lowest(l.Memory, o.Memory), lowest(l.Disk, o.Disk), lowest(l.Processes, o.Processes)
	}
	slices.Sort(trial.Files.Hide)
	trial.Files.Hide = slices.Compact(trial.Files.Hide)
	return trial, nil
}

// guarded returns globs for the places that a contract keeps out of reach by naming them.
func guarded(c *contract.Contract) (globs []string) {
	add := func(path string) { globs = append(globs, contract.EscapeGlob(filepath.ToSlash(path))) }
	for _, s := range c.Secrets {
		if s.From.Kind == contract.FromFile {
			add(s.From.Value)
		}
	}
	if auth := c.Network.ProxyAuth; auth != nil && auth.Kind == contract.FromFile {
		add(auth.Value)
	}
	if c.Promote != nil {
		add(c.Promote.To)
	}
	return globs
}

func shared[T comparable](a, b []T) []T {
	return slices.DeleteFunc(slices.Clone(a), func(item T) bool { return !slices.Contains(b, item) })
}

func lowest[T ~int | ~int64](a, b T) T {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}
