package actioncmd

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/frontend/cli/invoke"
	"github.com/cordon-run/cordon/internal/store"
)

// A card that is not whole shows this much of each JSON value.
const cardLines, cardRunes = 40, 4000

// A card is labelled rows about one action. No value can begin a row of its own.
type card struct {
	bytes.Buffer
	seeAll string // the command that shows long values whole, or "" if this card does
}

func (c *card) row(label, value string) {
	if value != "" {
		fmt.Fprintf(c, "  %-10s %s\n", label, invoke.Escape(value))
	}
}

// data shows JSON behind a bar, which sets an agent's or a target's words apart from Cordon's.
func (c *card) data(label string, raw []byte) {
	if len(raw) == 0 {
		return
	}
	var indented bytes.Buffer
	text := raw
	if json.Indent(&indented, raw, "", "  ") == nil {
		text = foldShort(indented.Bytes())
	}
	lines, runes := 0, 0
	for line := range strings.SplitSeq(string(invoke.EscapeJSON(text)), "\n") {
		letters := []rune(line)
		if c.seeAll != "" && (lines == cardLines || runes+len(letters) > cardRunes) {
			if lines < cardLines {
				c.row(label, "| "+string(letters[:cardRunes-runes]))
			}
			c.row("", fmt.Sprintf("NOT ALL SHOWN: it has %d bytes. See all with: %s", len(raw), c.seeAll))
			return
		}
		c.row(label, "| "+line)
		label, lines, runes = "", lines+1, runes+len(letters)
	}
}

// foldShort puts on one line each list of indented JSON that has a single short item, as most headers do.
func foldShort(indented []byte) []byte {
	return regexp.MustCompile(`\[\n +([^\n]{1,80})\n +\]`).ReplaceAll(indented, []byte("[$1]"))
}

func (c *card) verdicts(q *store.Question) {
	for _, answer := range slices.Concat(q.Barred, q.Answers) {
		label, text := "denied", "by "+answer.Reviewer
		if answer.Verdict == proof.Approve {
			label = "approved"
			switch answer.Separation {
			case proof.SeparationNone:
				text += " (nothing separated that key from the agent)"
			case proof.SeparationSession:
				text += " (attested by the server only)"
			}
		}
		c.row(label, invoke.Because(text, answer.Reason))
	}
	if q.Appeal != "" {
		c.row("appeal", fmt.Sprintf("| %q", q.Appeal))
	}
}

func describeActor(actor proof.Actor, run string) string {
	text := fmt.Sprintf("%s, of the tenant %s, in run %s", actor.Name, actor.Tenant, run)
	for _, key := range slices.Sorted(maps.Keys(actor.Attrs)) {
		text += fmt.Sprintf(", %s=%q", key, actor.Attrs[key])
	}
	return text
}

func (q question) card(whole bool) *card {
	c, r := new(card), q.review
	if !whole {
		c.seeAll = "cordon approvals " + q.ID
	}
	fmt.Fprintf(c, "action %s: %s\n", q.ID, invoke.Escape(r.Proposal.Type+" "+r.Proposal.Resource))
	c.row("who asks", describeActor(r.Proposal.Actor, q.Run))
	c.row("what", r.What)
	c.row("to", r.Target)
	c.row("why", r.Why)
	for _, detail := range r.Details {
		c.row("note", detail)
	}
	c.data("arguments", r.Proposal.Args)
	c.data("before", r.Proposal.Before)
	if r.State != nil {
		c.row("", "The approval holds only while that much is unchanged.")
		c.data("all state", r.State)
	}
	for _, cost := range r.Costs {
		c.row("cost", describeCost(cost))
	}
	c.row("undo", r.Undo)
	c.row("if denied", r.Denial)
	c.row("needs", q.needs())
	c.verdicts(q.Question)
	c.row("blocked by", describeBlock(q.Action))
	if q.pause != nil {
		c.row("PAUSED", DescribePause(*q.pause))
	}
	c.row("expires", invoke.Deadline(q.Expires))
	c.row("digest", q.Digest)
	return c
}

func (q question) needs() string {
	text := invoke.Count(q.Question.Count, "approval")
	if len(q.Question.Reviewers) > 0 {
		text += " from " + strings.Join(q.Question.Reviewers, " or ")
	}
	if q.Question.Production {
		text += ", for PRODUCTION, by a key that the agent cannot read"
	}
	return text
}

func describeCost(c proof.Cost) string {
	text := fmt.Sprintf("%d %s", c.Amount, c.Unit)
	if c.PerRun != nil {
		text += fmt.Sprintf("; the run had spent %d of %d", c.SpentRun, *c.PerRun)
	}
	if c.PerDay != nil {
		text += fmt.Sprintf("; the tenant had spent %d of %d in 24 hours", c.SpentDay, *c.PerDay)
	}
	if c.PerRun == nil && c.PerDay == nil {
		text += fmt.Sprintf("; the run had spent %d, and no budget limits the total", c.SpentRun)
	}
	return text
}
