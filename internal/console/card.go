package console

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon-run/cordon/internal/gate"
	"github.com/cordon-run/cordon/internal/proof"
	"github.com/cordon-run/cordon/internal/store"
)

// A card is one action as a reviewer is shown it.
type card struct {
	*store.Action
	Review                proof.Review
	Arguments, Bound, All []field
	Bars                  []bar
	Verdicts              []store.Answer

	Whole, Cut, Waits, Paused bool
	Damaged                   *problem // one must not hide the others
	NoApprove, NoDeny         *problem
	Passkey                   bool
	CSRF                      string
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

func (v *visit) card(a *store.Action, whole bool) card {
	c := card{Action: a, Whole: whole, Waits: waits(a), CSRF: v.person.Session.CSRF, Passkey: len(v.person.Passkeys) > 0,
		Verdicts: slices.Concat(a.Question.Barred, a.Question.Answers)}
	standing, err := v.store.Standing(a.Run)
	if err == nil {
		c.Review, err = gate.Review(v.store, a)
	}
	c.Damaged, c.Paused = problemOf(err), standing.Pause != nil && a.Status == store.Pending
	c.NoApprove, c.NoDeny = problemOf(v.mayAnswer(a, proof.Approve)), problemOf(v.mayAnswer(a, proof.Deny))
	c.Arguments, c.Bound = c.fields(c.Review.Proposal.Args), c.fields(c.Review.Proposal.Before)
	if len(c.Review.State) <= cardBytes || whole {
		c.All = c.fields(c.Review.State)
	}
	r := &c.Review
	for _, text := range []*string{&r.Proposal.Resource, &r.What, &r.Target, &r.Undo} { // each may quote the agent
		c.clip(text)
	}
	for i := range r.Details {
		c.clip(&r.Details[i])
	}
	for _, cost := range c.Review.Costs {
		c.Bars = append(c.Bars, barsOf(cost)...)
	}
	return c
}

// clip cuts what is too long for the queue, which then takes no verdict on the card.
func (c *card) clip(text *string) bool {
	long := len(*text) > cardBytes && !c.Whole
	if long {
		*text, c.Cut = strings.ToValidUTF8((*text)[:cardBytes/4], "")+"...", true
	}
	return long
}

// fields keeps each value in JSON, so that 5 and "5" differ.
func (c *card) fields(raw json.RawMessage) (all []field) {
	var members map[string]json.RawMessage
	if len(raw) == 0 {
		return nil
	} else if text := string(raw); c.clip(&text) {
		return []field{{JSON: text}}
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
