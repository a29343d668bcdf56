package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// A card is one action as a reviewer is shown it.
type card struct {
	*store.Action
	Name                  string
	Search                string       // the queue's, from which the reviewer came
	Review                proof.Review // empty if no reviewer was asked
	Arguments, Bound, All []field
	Bars                  []bar
	Outcome               outcome

	Waits, Unknown, Passkey bool
	Damaged                 *problem // the review cannot be read, though the outcome can
	NoApprove, NoDeny       *problem
}

// Commands gives the verdicts as a terminal takes them.
func (c card) Commands() string {
	return gate.VerdictHint(c.Action, proof.Approve) + "\n" + gate.VerdictHint(c.Action, proof.Deny)
}

// A field is one member of a JSON object, or a whole value with no name.
type field struct{ Name, JSON string }

// A bar is a cost against one budget. Its widths are percentages.
type bar struct {
	Unit, Budget         string
	Amount, Spent, Limit int64
	Limited              bool
	SpentWidth, Width    string
}

func (v *visit) card(a *store.Action) (c card, err error) {
	c = card{Action: a, Name: a.Resource, Search: v.query("q"), Unknown: a.Status == store.Unknown, Passkey: len(v.person.Passkeys) > 0}
	if c.Outcome, err = v.outcome(a); err != nil {
		return c, err
	} else if a.Question == nil {
		c.Arguments, c.Bound = fieldsOf(a.Args), fieldsOf(a.Before)
		return c, nil
	}
	c.Review, err = gate.Review(v.store, a)
	c.Waits, c.Damaged, c.Name = waits(a), problemOf(err), cmp.Or(c.Review.Proposal.Resource, a.Question.Resource)
	c.NoApprove, c.NoDeny = problemOf(v.mayAnswer(a, proof.Approve)), problemOf(v.mayAnswer(a, proof.Deny))
	c.Arguments, c.Bound, c.All = fieldsOf(c.Review.Proposal.Args), fieldsOf(c.Review.Proposal.Before), fieldsOf(c.Review.State)
	for _, cost := range c.Review.Costs {
		c.Bars = append(c.Bars, barsOf(cost)...)
	}
	return c, nil
}

// fieldsOf keeps each value in JSON, so that 5 and "5" differ.
func fieldsOf(raw json.RawMessage) (all []field) {
	var members map[string]json.RawMessage
	if len(raw) == 0 {
		return nil
	} else if json.Unmarshal(raw, &members) != nil || len(members) == 0 {
		return []field{{JSON: indent(raw)}}
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		shown := name
		if name == "" || strings.ContainsAny(name, ` "`) {
			shown = `"` + name + `"`
		}
		all = append(all, field{shown, indent(members[name])})
	}
	return all
}

// indent leaves alone what is short, and what could be nested so deeply that its indentation would fill memory.
func indent(raw []byte) string {
	const short, mostNested = 60, 1000
	var out bytes.Buffer
	if len(raw) <= short || bytes.Count(raw, []byte("["))+bytes.Count(raw, []byte("{")) > mostNested || len(raw) > 64<<10 || json.Indent(&out, raw, "", "  ") != nil {
		return string(raw)
	}
	return out.String()
}

func barsOf(cost proof.Cost) (bars []bar) {
	add := func(budget string, spent int64, limit *int64) {
		if limit == nil {
			return
		}
		share := func(n int64) float64 { return 100 * float64(n) / float64(max(1, *limit)) }
		percent := func(f float64) string { return strconv.FormatFloat(min(f, 100), 'f', 1, 64) + "%" }
		const visible = 0.8
		bars = append(bars, bar{cost.Unit, budget, cost.Amount, spent, *limit, true, percent(share(spent)), percent(max(visible, share(cost.Amount)))})
	}
	add("this run", cost.SpentRun, cost.PerRun)
	add("the tenant in 24 h", cost.SpentDay, cost.PerDay)
	if len(bars) == 0 {
		return []bar{{Unit: cost.Unit, Amount: cost.Amount, Spent: cost.SpentRun}}
	}
	return bars
}
