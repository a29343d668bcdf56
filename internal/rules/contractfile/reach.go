package contractfile

import (
	"cmp"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// newReach has a name of its own, so that it shares no private home with the agent.
func newReach(t *contract.Target) *contract.Contract {
	return &contract.Contract{Version: contract.Version, Name: "target:" + t.Name, Files: contract.Files{Workspace: contract.ReadOnly}}
}

// reachSection reads some of a contract's keys into the contract of a target's sandbox.
func reachSection() shape {
	fields := section(
		key{"files", "What it sees beyond the system folders and the read-only workspace.", only(filesKeys(), "read", "write", "hide")},
		key{"network", "What it may contact.", only(networkKeys(), "allow", "resolve", "host_ports", "ca_files")},
		key{"env", "Its environment variables.", envSection()},
		key{"limits", "Bounds on what it may use.", only(limitsKeys(), "memory", "processes")},
		key{"secrets", "The contract's secrets for which it gets placeholders.", listOf(textual("API_KEY", namePattern, func(*file, string) error { return nil }))},
	)
	return shape{fields.schema, fields.example, func(f *file, name string, n *node) error {
		main, reach := f.Contract, newReach(f.target)
		f.Contract, f.target.Reach = reach, reach
		err := fields.read(f, name, n)
		f.Contract = main
		for _, path := range reach.Network.CAFiles {
			main.AddSpelling("sources", path, reach.Spellings("sources", path)[0])
		}
		return err
	}}
}

func only(keys []key, names ...string) shape {
	return section(slices.DeleteFunc(keys, func(k key) bool { return !slices.Contains(names, k.name) })...)
}

// finishReach adds what a target's sandbox takes from the main contract.
func (l *loader) finishReach(reach *contract.Contract, at site) error {
	reach.Waive, reach.Isolation = slices.Clone(l.Waive), l.Isolation
	reach.Network.Inherit(&l.Network)
	if names := at.node.get("secrets"); names != nil {
		for _, name := range names.items {
			i, found := l.FindSecret(name.text)
			if !found {
				return name.problem("there is no secret "+quote(name.text), "declare it under secrets, at the top level")
			}
			if j, repeated := reach.FindSecret(name.text); !repeated {
				reach.Secrets = slices.Insert(reach.Secrets, j, l.Secrets[i])
			}
		}
	}
	for at, spellings := range l.PathSpellings {
		if at.List == "secrets" || at.List == "network.ca_files" {
			reach.AddSpelling(at.List, at.Value, slices.Min(spellings))
		}
	}
	for _, theirs := range reach.Files.Write {
		if i := slices.IndexFunc(l.Files.Write, func(ours string) bool { return contract.Within(ours, theirs) || contract.Within(theirs, ours) }); i >= 0 {
			return at.at("files", "write").problem("files.write has "+quote(l.Files.Write[i])+", so the agent could change this target's "+quote(theirs)+" without the gate",
				"keep the two apart")
		}
	}
	n, inner := &reach.Network, &file{loader: &loader{Contract: reach}}
	return cmp.Or(n.CheckBarred(n.Endpoints()...), n.CheckProxy(), inner.checkVariables())
}
