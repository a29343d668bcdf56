package contract

import (
	"bytes"
	"cmp"
	"maps"
	"path/filepath"
	"slices"
)

// Inherit adds to c the restrictions and settings of base, and none of its
// grants. Where c contradicts base, c's value stays, for the caller to find.
func (c *Contract) Inherit(base *Contract) {
	c.Name = base.Name // or it could share the private home of another class
	if base.Files.Workspace == ReadOnly && c.Files.Workspace == Staged {
		c.Files.Workspace = ReadOnly
	}
	c.Files.Hide = AddAll(c.Files.Hide, base.Files.Hide)
	c.Files.Protect = AddAll(c.Files.Protect, base.Files.Protect)
	c.Files.Read = AddAll(c.Files.Read, base.ReadOnlyUnder(c.Files.Write))
	c.Files.Seed, c.Env.Set = Overlaid(base.Files.Seed, c.Files.Seed), Overlaid(base.Env.Set, c.Env.Set)
	if c.Commands == nil {
		c.Commands = slices.Clone(base.Commands)
	}
	if c.SandboxRecipes == nil {
		c.SandboxRecipes = slices.Clone(base.SandboxRecipes)
	}
	l, b := &c.Limits, base.Limits
	l.KeepDefault.Memory = b.KeepDefault.Memory || b.Memory == 0 && l.Memory != 0
	l.KeepDefault.Disk = b.KeepDefault.Disk || b.Disk == 0 && l.Disk != 0
	l.KeepDefault.Processes = b.KeepDefault.Processes || b.Processes == 0 && l.Processes != 0
	l.Time, l.Memory, l.Disk = cmp.Or(l.Time, b.Time), cmp.Or(l.Memory, b.Memory), cmp.Or(l.Disk, b.Disk)
	l.Processes, l.ResultSize, l.ResultEntries = cmp.Or(l.Processes, b.Processes), cmp.Or(l.ResultSize, b.ResultSize), cmp.Or(l.ResultEntries, b.ResultEntries)
	l.CPU, c.Isolation = cmp.Or(l.CPU, b.CPU), cmp.Or(c.Isolation, base.Isolation)
	c.DelegationDepth = cmp.Or(c.DelegationDepth, base.DelegationDepth)
	c.inheritImage(base)
	c.inheritTools(base)
	c.Network.Inherit(&base.Network)
	c.Network.inheritApprovals(&base.Network)
	for _, s := range base.Secrets {
		if i, found := c.FindSecret(s.Name); found && c.Secrets[i].From.String() == s.From.String() {
			c.Secrets[i].From, c.Secrets[i].Refresh = s.From, s.Refresh
		} else if s.From.Kind == FromFile { // only a declared source is kept out of reach
			c.Files.Hide = AddNew(c.Files.Hide, EscapeGlob(filepath.ToSlash(s.From.Value)))
		}
	}
	c.Verify = append(slices.DeleteFunc(slices.Clone(base.Verify), func(v Verifier) bool {
		return slices.ContainsFunc(c.Verify, func(own Verifier) bool { return own.Name == v.Name })
	}), c.Verify...)
	c.Promote = cmp.Or(c.Promote, base.Promote)
	c.Sources, c.PresetSources = append(c.Sources, base.Sources...), AddAll(c.PresetSources, base.PresetSources)
	c.DefaultSources = AddAll(c.DefaultSources, base.DefaultSources)
	for at, spellings := range base.PathSpellings {
		for _, spelling := range spellings {
			c.AddSpelling(at.List, at.Value, spelling)
		}
	}
}

// ReadOnlyUnder returns the entries of files.read that lie inside one of the
// writable folders, where they restrict and do not grant.
func (c *Contract) ReadOnlyUnder(writable []string) []string {
	return slices.DeleteFunc(slices.Clone(c.Files.Read), func(path string) bool {
		return !slices.ContainsFunc(writable, func(dir string) bool { return Within(dir, path) })
	})
}

func (c *Contract) inheritTools(base *Contract) {
	c.WritesRequire = AddAll(c.WritesRequire, base.WritesRequire)
	for i, t := range c.Targets {
		if same := base.Target(t.Name); same != nil && base.TargetEntry(same) == c.TargetEntry(t) {
			c.Targets[i] = same // so that relative words do not start at c's folder
		}
	}
	for unit, b := range base.Budgets {
		own := c.Budgets[unit]
		own = Budget{cmp.Or(own.PerAction, b.PerAction), cmp.Or(own.PerRun, b.PerRun), cmp.Or(own.PerDay, b.PerDay)}
		c.Budgets = Overlaid(c.Budgets, map[string]Budget{unit: own})
	}
}

// inheritApprovals takes only the rules that restrict n, since each also lets its requests be asked for.
func (n *Network) inheritApprovals(base *Network) {
	for _, rule := range base.Requests {
		same := func(own RequestRule) bool { return own.String() == rule.String() }
		if rule.Approve && !rule.Fallback && n.Overlaps(rule) && !slices.ContainsFunc(n.Requests, same) {
			n.Requests = append(n.Requests, rule)
		}
	}
}

// Inherit adds what base allows.
func (n *Network) Inherit(base *Network) {
	n.Barred, n.Quiet = AddAll(n.Barred, base.Barred), AddAll(n.Quiet, base.Quiet)
	n.Resolve, n.NoProxy, n.Proxy = Overlaid(base.Resolve, n.Resolve), AddAll(n.NoProxy, base.NoProxy), cmp.Or(n.Proxy, base.Proxy)
	if n.ProxyAuth == nil || base.ProxyAuth != nil && n.ProxyAuth.String() == base.ProxyAuth.String() {
		n.ProxyAuth = base.ProxyAuth
	}
	n.CAFiles = AddAll(n.CAFiles, base.CAFiles)
	if !bytes.Contains(n.CAPEM, base.CAPEM) {
		n.CAPEM = slices.Concat(n.CAPEM, base.CAPEM)
	}
}

// AddAll appends the items of more that list lacks.
func AddAll[T comparable](list, more []T) []T {
	for _, item := range more {
		list = AddNew(list, item)
	}
	return list
}

// Overlaid merges two maps, of which above wins. It may return above itself.
func Overlaid[V any](below, above map[string]V) map[string]V {
	if len(below) == 0 {
		return above
	}
	merged := maps.Clone(below)
	maps.Copy(merged, above)
	return merged
}

// TakeRestrictions gives c the restrictions and settings of one that has inherited from it and does not widen it. c keeps its grants.
func (c *Contract) TakeRestrictions(narrow *Contract) {
	if narrow.Files.Workspace == ReadOnly {
		c.Files.Workspace = ReadOnly
	}
	c.Files.Hide, c.Files.Protect, c.Files.Seed, c.Env.Set = narrow.Files.Hide, narrow.Files.Protect, narrow.Files.Seed, narrow.Env.Set
	c.Commands, c.Limits, c.DelegationDepth, c.Network.Quiet = narrow.Commands, narrow.Limits, narrow.DelegationDepth, narrow.Network.Quiet
	c.Verify, c.Budgets, c.WritesRequire, c.Isolation = narrow.Verify, narrow.Budgets, narrow.WritesRequire, narrow.Isolation
	c.DefaultSources, c.FlagPresets, c.PathSpellings = narrow.DefaultSources, narrow.FlagPresets, narrow.PathSpellings
}
