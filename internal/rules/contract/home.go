package contract

import "strings"

// ReachKey is the same for two contracts that let a run reach the same things, and is
// empty for the reach of Default. Runs share a private home only if their keys are equal.
// Limits, settings, verifiers, comments and the order of entries play no part.
func (c *Contract) ReachKey() string {
	reach := *c
	reach.Version, reach.Name, reach.Sources, reach.PresetSources = Version, "", nil, nil
	reach.FlagPresets, reach.Issuers = nil, nil
	reach.Limits, reach.Budgets, reach.Verify, reach.Env.Set = Limits{}, nil, nil, nil
	reach.Files.Seed, reach.Files.Protect, reach.Network.Quiet, reach.DefaultSources = nil, nil, nil, nil
	if reach.Isolation != GVisor { // what was run only there must not be obeyed on the host's kernel
		reach.Isolation = ""
	}
	reach.PathSpellings = nil // the same words can name other paths from another folder
	text := reach.Text()
	if text == Default().Text() {
		return ""
	}
	return strings.TrimPrefix(TextDigest(text), "sha256:")[:24]
}
