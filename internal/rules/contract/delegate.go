package contract

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// MaxDepth is the most generations of child runs that a contract can allow.
const MaxDepth = 4

// Depth returns how many generations of child runs may descend from a run.
func (c *Contract) Depth() int64 {
	if c.DelegationDepth == nil {
		return 1
	}
	return *c.DelegationDepth
}

func delegationSection() shape {
	depth := scalar(schema{"type": "integer", "minimum": 0, "maximum": MaxDepth}, "a number without quotes", "2", []kind{number}, func(f *file, s string) error {
		n, err := strconv.ParseInt(s, 10, 64)
		if err != nil || len(s) != 1 || n > MaxDepth {
			return problem(quote(s)+" is not a depth", fmt.Sprintf("write a whole number from 0 to %d", MaxDepth))
		}
		f.DelegationDepth = lowest(f.DelegationDepth, &n)
		return nil
	})
	return section(key{"depth", "Generations of child runs. Default: 1. Zero forbids them.", depth})
}

func (c *Contract) delegationText() string {
	if c.DelegationDepth == nil {
		return ""
	}
	return block("delegation", fmt.Sprintf("depth: %d\n", *c.DelegationDepth))
}

// operatorKeys are those that read the host's files, or grant what cannot be a part of a parent's reach.
var operatorKeys = []string{
	"extends", "name", "secrets", "verify", "promote", "environments", "targets", "tools", "budgets",
	"network.resolve", "network.publish", "network.ca_files", "network.proxy", "network.proxy_auth", "network.no_proxy",
}

// Delegate returns the contract of a child of a run under parent. text may be
// hostile, and says what the child gets; if it is empty, that is all that can be
// delegated. No file is read, and parent is not changed. The error is an *Error.
func Delegate(parent *Contract, text string) (*Contract, error) {
	if parent.Depth() <= 0 {
		return nil, problem("delegation.depth allows no further delegation", "raise delegation.depth in the operator's contract")
	}
	whole := parent.delegable()
	if strings.TrimSpace(text) == "" {
		return whole, nil
	}
	child, err := whole.readPart(text)
	if err != nil {
		return nil, inFile("contract", err)
	}
	asked := child.Files.Workspace
	child.Files.Workspace = cmp.Or(asked, Staged)
	child.Inherit(whole)
	child.Files.Workspace = cmp.Or(asked, child.Files.Workspace)
	child.Limits, child.DelegationDepth = child.Limits.atMost(whole.Limits), lowest(child.DelegationDepth, whole.DelegationDepth)
	if len(whole.Verify) > 0 { // the verifiers read these
		child.Files.Read = addAll(child.Files.Read, whole.Files.Read)
	}
	child.KeepInspected(whole)
	wider := Widenings(whole, child)
	if child.Network.AskUnlisted && !inspectsAll(whole, child) {
		wider = append(wider, "network.unlisted: ask would cover a host whose requests the parent inspects")
	}
	if len(wider) > 0 {
		return nil, problem(fmt.Sprintf("the contract goes beyond the parent's: %.2000s", strings.Join(wider, "; ")), "name only what the parent has")
	}
	if child.Files.Workspace == ReadOnly { // it has no result
		if child.Promote != nil {
			child.hide(child.Promote.To)
		}
		child.Verify, child.Promote = nil, nil
	}
	return child, child.CheckStaged()
}

// delegable returns all of c that a child can have.
func (c *Contract) delegable() *Contract {
	depth := c.Depth() - 1
	d := &Contract{
		Version: c.Version, Commands: slices.Clone(c.Commands), Waive: slices.Clone(c.Waive), SandboxTools: slices.Clone(c.SandboxTools),
		DelegationDepth: &depth, Withheld: slices.Concat(c.Withheld, c.Secrets), tilde: c.tilde, Env: Env{Pass: slices.Clone(c.Env.Pass)},
		Files: Files{
			Workspace: c.Files.Workspace, Read: slices.Clone(c.Files.Read), Write: slices.Clone(c.Files.Write),
			Home: slices.Clone(c.Files.Home), Settings: slices.Clone(c.Files.Settings), Reveal: slices.Clone(c.Files.Reveal),
		},
		Network: Network{
			Allow: slices.Clone(c.Network.Allow), Requests: slices.Clone(c.Network.Requests), AskUnlisted: c.Network.AskUnlisted,
			HostPorts: slices.Clone(c.Network.HostPorts), wholePorts: slices.Clone(c.Network.wholePorts),
		},
	}
	d.Inherit(c) // which hides the secrets' files
	holdsPlaceholder := func(_, text string) bool {
		return slices.ContainsFunc(c.Secrets, func(s Secret) bool { return strings.Contains(text, "${"+s.Name) })
	}
	maps.DeleteFunc(d.Files.Seed, holdsPlaceholder)
	maps.DeleteFunc(d.Env.Set, holdsPlaceholder)
	d.KeepInspected(c)
	d.Network.AskUnlisted = d.Network.AskUnlisted && inspectsAll(c, d)
	return d
}

// readPart reads text as if it lay beside c's file.
func (c *Contract) readPart(text string) (*Contract, error) {
	text, err := readText(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	root, err := parseYAML(text)
	if err != nil {
		return nil, err
	}
	for _, name := range operatorKeys {
		if n := root.find(name); n != nil {
			return nil, n.problem("a delegated contract cannot have "+name, "remove it; only an operator's contract can")
		}
	}
	part := &Contract{Version: Version, Withheld: c.Withheld, tilde: c.tilde}
	f := &file{loader: &loader{Contract: part, home: c.tilde, grammar: grammar(), sites: map[string]site{}}}
	if len(c.Sources) > 0 {
		f.dir = place{filepath.Dir(c.Sources[0].Path), ".", "."}
	}
	if err := f.merge(text); err != nil {
		return nil, err
	}
	if root.find("sandbox_tools") == nil {
		part.SandboxTools = c.SandboxTools
	}
	if root.find("waive") == nil { // they describe the host, where no sandbox might start without them
		part.Waive = c.Waive
	}
	return part, nil
}

// find returns the value under a dotted key, or nil.
func (n *node) find(name string) *node {
	for part := range strings.SplitSeq(name, ".") {
		n = n.get(part)
		if n == nil {
			break
		}
	}
	return n
}

func (c *Contract) hide(path string) {
	c.Files.Hide = addNew(c.Files.Hide, EscapeGlob(filepath.ToSlash(path)))
}

// atMost lowers each limit of l, which has inherited those it lacked, to that of most.
func (l Limits) atMost(most Limits) Limits {
	return Limits{
		Time: capped(l.Time, most.Time), Memory: capped(l.Memory, most.Memory), Disk: capped(l.Disk, most.Disk),
		Processes: capped(l.Processes, most.Processes), ResultSize: capped(l.ResultSize, most.ResultSize), ResultEntries: capped(l.ResultEntries, most.ResultEntries),
		KeepDefault: l.KeepDefault,
	}
}

func capped[T ~int | ~int64](limit, most T) T { return min(limit, cmp.Or(most, limit)) }
