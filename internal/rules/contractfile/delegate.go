package contractfile

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func delegationSection() shape {
	depth := scalar(schema{"type": "integer", "minimum": 0, "maximum": contract.MaxDepth}, "a number without quotes", "2", []kind{number}, func(f *file, s string) error {
		n, err := strconv.ParseInt(s, 10, 64)
		if err != nil || len(s) != 1 || n > contract.MaxDepth {
			return problem(quote(s)+" is not a depth", fmt.Sprintf("write a whole number from 0 to %d", contract.MaxDepth))
		}
		f.DelegationDepth = contract.Lowest(f.DelegationDepth, &n)
		return nil
	})
	return section(key{"depth", "Generations of child runs. Default: 1. Zero forbids them.", depth})
}

// operatorKeys are those that read the host's files, or grant what cannot be a part of a parent's reach.
var operatorKeys = []string{
	"extends", "name", "secrets", "verify", "promote", "environments", "writes_require", "targets", "tools", "resources", "prompts", "budgets", "issuers",
	"lock", "network.resolve", "network.publish", "network.ca_files", "network.proxy", "network.proxy_auth", "network.no_proxy",
}

// Delegate returns the contract of a child of a run under parent. text may be
// hostile, and says what the child gets; if it is empty, that is all that can be
// delegated. No file is read, and parent is not changed. The error is an *Error.
func Delegate(parent *contract.Contract, text string) (*contract.Contract, error) {
	if parent.Depth() <= 0 {
		return nil, problem("delegation.depth allows no further delegation", "raise delegation.depth in the operator's contract")
	}
	whole := delegable(parent)
	if strings.TrimSpace(text) == "" {
		return whole, nil
	}
	child, err := readPart(whole, text)
	if err != nil {
		return nil, inFile("contract", err)
	}
	asked := child.Files.Workspace
	child.Files.Workspace = cmp.Or(asked, contract.Staged)
	child.Inherit(whole)
	child.Files.Workspace = cmp.Or(asked, child.Files.Workspace)
	child.Limits, child.DelegationDepth = atMost(child.Limits, whole.Limits), contract.Lowest(child.DelegationDepth, whole.DelegationDepth)
	if len(whole.Verify) > 0 { // the verifiers read these
		child.Files.Read = contract.AddAll(child.Files.Read, whole.Files.Read)
	}
	child.KeepInspected(whole)
	wider := contract.Widenings(whole, child)
	if child.Network.AskUnlisted && !contract.InspectsAll(whole, child) {
		wider = append(wider, "network.unlisted: ask would cover a host whose requests the parent inspects")
	}
	if len(wider) > 0 {
		return nil, problem(fmt.Sprintf("the contract goes beyond the parent's: %.2000s", strings.Join(wider, "; ")), "name only what the parent has")
	}
	if child.Files.Workspace == contract.ReadOnly { // it has no result
		if child.Promote != nil {
			hide(child, child.Promote.To)
		}
		child.Verify, child.Promote = nil, nil
	}
	return child, child.CheckStaged()
}

// delegable returns all of c that a child can have.
func delegable(c *contract.Contract) *contract.Contract {
	depth := c.Depth() - 1
	d := &contract.Contract{
		Version: c.Version, Commands: slices.Clone(c.Commands), Waive: slices.Clone(c.Waive), SandboxTools: slices.Clone(c.SandboxTools),
		Nested: c.Nested, User: c.User, DelegationDepth: &depth, Withheld: slices.Concat(c.Withheld, c.Secrets), HomeDir: c.HomeDir, Env: contract.Env{Pass: slices.Clone(c.Env.Pass)},
		Files: contract.Files{
			Workspace: c.Files.Workspace, Read: slices.Clone(c.Files.Read), Write: slices.Clone(c.Files.Write),
			Home: slices.Clone(c.Files.Home), Settings: slices.Clone(c.Files.Settings), Reveal: slices.Clone(c.Files.Reveal),
		},
		Network: contract.Network{
			Allow: slices.Clone(c.Network.Allow), Requests: slices.Clone(c.Network.Requests), AskUnlisted: c.Network.AskUnlisted,
			HostPorts: slices.Clone(c.Network.HostPorts), WholePorts: slices.Clone(c.Network.WholePorts),
		},
	}
	d.Inherit(c) // which hides the secrets' files
	holdsPlaceholder := func(_, text string) bool {
		return slices.ContainsFunc(c.Secrets, func(s contract.Secret) bool { return strings.Contains(text, "${"+s.Name) })
	}
	maps.DeleteFunc(d.Files.Seed, holdsPlaceholder)
	maps.DeleteFunc(d.Env.Set, holdsPlaceholder)
	d.KeepInspected(c)
	d.Network.AskUnlisted = d.Network.AskUnlisted && contract.InspectsAll(c, d)
	return d
}

// readPart reads text as if it lay beside c's file.
func readPart(c *contract.Contract, text string) (*contract.Contract, error) {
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
	part := &contract.Contract{Version: contract.Version, Withheld: c.Withheld, HomeDir: c.HomeDir}
	f := &file{loader: &loader{Contract: part, home: c.HomeDir, grammar: grammar(), sites: map[string]site{}}}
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

func hide(c *contract.Contract, path string) {
	c.Files.Hide = contract.AddNew(c.Files.Hide, contract.EscapeGlob(filepath.ToSlash(path)))
}

// atMost lowers each limit of l, which has inherited those it lacked, to that of most.
func atMost(l contract.Limits, most contract.Limits) contract.Limits {
	return contract.Limits{
		Time: capped(l.Time, most.Time), Memory: capped(l.Memory, most.Memory), Disk: capped(l.Disk, most.Disk),
		Processes: capped(l.Processes, most.Processes), ResultSize: capped(l.ResultSize, most.ResultSize), ResultEntries: capped(l.ResultEntries, most.ResultEntries),
		CPU: capped(l.CPU, most.CPU), KeepDefault: l.KeepDefault,
	}
}

func capped[T ~int | ~int64](limit, most T) T { return min(limit, cmp.Or(most, limit)) }
