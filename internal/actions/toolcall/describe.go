package toolcall

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// describe puts a call in plain words. None of them is the agent's: its arguments are shown as data.
func (c *call) describe(context.Context) (proof.Review, error) {
	spec, to := c.tool.spec, c.tool.link.spec
	proposal, err := c.proposal()
	r := proof.Review{
		Proposal: proposal, Why: spec.Why, Undo: c.undoInWords(),
		What:   "Cordon calls " + spec.Name + " once, with these arguments.",
		Target: fmt.Sprintf("%s (%s), %s", to.Name, to.Environment, whereIs(spec, to)),
		Denial: "Nothing is sent or spent. The agent is told your reason, and may appeal once to another reviewer.",
	}
	if about, _, _ := strings.Cut(cmp.Or(spec.Description, c.rules.definition.Description), "\n"); about != "" {
		r.Details = append(r.Details, fmt.Sprintf("The tool: %.300s", about))
	}
	if c.loaded.contract.NeedsApproval(spec) {
		r.Details = append(r.Details, "It needs approval because the contract requires that of every write.")
	} else if spec.Approve != "" && spec.Approve != "true" {
		r.Details = append(r.Details, "It needs approval because: "+strings.Join(strings.Fields(spec.Approve), " "))
	}
	for _, unit := range slices.Sorted(maps.Keys(proposal.Budget)) { // each is one of the contract's
		r.Details = append(r.Details, fmt.Sprintf("Its own budget is %d %s, and it is held to that.", proposal.Budget[unit], unit))
	}
	if spec.Expect != "" {
		r.Details = append(r.Details, "Afterwards Cordon checks: "+strings.Join(strings.Fields(spec.Expect), " "))
	}
	if to.Shadow && !spec.Read {
		r.What = "Cordon records this call of " + spec.Name + " and sends nothing, as the target is in shadow mode."
	}
	if !bytes.Equal(proposal.Before, c.entry.Before) {
		r.State = c.entry.Before
	}
	return r, err
}

func whereIs(spec *contract.Tool, to *contract.Target) string {
	switch {
	case to.Kind == contract.HTTPTarget:
		return spec.Method + " " + strings.TrimSuffix(to.URL, "/") + spec.Path
	case to.URL != "":
		return spec.Upstream + " at " + to.URL
	}
	return spec.Upstream + ", served by the command " + strings.Join(to.Command, " ")
}

func (c *call) undoInWords() string {
	spec := c.tool.spec
	switch {
	case spec.Read:
		return "It changes nothing, but the agent keeps what it reads."
	case spec.Undo == nil:
		return "No. The contract names no way to undo it."
	}
	how := "calls " + spec.Undo.Tool
	if args, applies, _ := c.rules.UndoArgs(c.facts); applies && !strings.Contains(spec.Undo.Args, "after") {
		how += fmt.Sprintf(" with %.500s", canon.Encode(args))
	}
	if spec.Undo.When != "" {
		how += ", if " + spec.Undo.When
	}
	return "Yes: cordon undo " + how + "."
}
