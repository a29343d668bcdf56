package packet

import (
	"fmt"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/assurance/certify"
)

// drafted returns the contract's facts, and beside them the answers that hold for any workload in Cordon.
// Those are only offered: a person may change them, and a reviewer signs for them as for any other.
func (p *Packet) drafted() map[string]*node {
	all := p.facts()
	if p.Contract == "" {
		return all
	}
	offer := func(n *node, pairs ...any) { maps.Copy(n.keys, groupOf(pairs...).keys) }
	offer(all[Boundary], "non_claims", []string{"That the agent's work is right, or that what it may do is harmless."})
	offer(all[Capability], "approval_path", "The reviewers that the contract names, or else any of this host's, by cordon approve or in the console")
	offer(all[Placement], "residual_risks", []string{"A flaw in the shared kernel could let the agent out.", "It can send whatever it may read to any host or tool that it may use."},
		"grouping", groupOf("members", []string{"This workload alone"}, "rationale", "One owner administers its contract"))
	offer(all[Placement].get("isolation"), "neighbours", "The host's other runs and processes")
	offer(all[Placement].row("alternatives", "virtual machine"), "tradeoff", "It would share no kernel with the host, but starts more slowly, and its image must be kept up")
	offer(all[Desired], "target", "Each host on which the catalog is installed", "rollback_target", "The catalog's previous version, by cordon catalog rollback")
	offer(all[Desired].row("settings", "grouping"), "manual_control", "Its owner keeps this record current")
	offer(all[Recovery],
		"scope", "A scratch state folder with the real command and contract, and a copy of the contract with fixtures in a network of its own",
		"known_good", "The contract and artifacts whose digests the approver signs, and a back-up of the store from just before the fault",
		"on_failure", "The workload is paused until the failed check has passed again",
		"non_claims", []string{"That people would notice a failure, or be as quick as a script."})
	for _, id := range []string{"canary", "service-objective"} {
		offer(all[Recovery].row("promotion", id), "point", id)
	}
	for _, name := range p.terms.list("sandbox_tools") {
		offer(all[Capability].row("tools", fmt.Sprint(name)), "justification", "The task's work is done in a disposable sandbox",
			"unattended_because", "It acts inside that sandbox alone, and whatever leaves it is an action of its own")
	}
	tools := all[Capability].rows("tools")
	if at := slices.IndexFunc(tools, func(tool *node) bool { return tool.at("approval") != never }); at >= 0 {
		offer(all[Recovery].row("promotion", "authorisation"), "point", tools[at].at("point"))
	}
	return all
}

func triggers() (all []*node) {
	for _, drill := range certify.Drills() {
		all = append(all, known(drill.ID, "fault", drill.Fault, "expected", drill.Expected, "restore", drill.Restore, "checks", certify.DrillChecks(), "observed_by", byCordon))
	}
	return all
}

func promotion(points map[string]string) (all []*node) {
	for _, id := range promotionKinds {
		row := groupOf("id", id)
		if points[id] != "" {
			row = groupOf("id", id, "point", points[id], "observed_by", byCordon)
		}
		all = append(all, row)
	}
	return all
}
