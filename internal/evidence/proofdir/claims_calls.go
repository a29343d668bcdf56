package proofdir

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// mostLines is how many claims one list may take up.
const mostLines = 40

// describeOrigin says who or what the run was opened for.
func (r *Report) describeOrigin() {
	when := r.Started.Format(time.RFC3339)
	switch r.Kind {
	case runGranted:
		r.claim("Run %s was granted to %q at %s, with a lease until %s.", r.Run, r.Actor, when, r.Expires.Format(time.RFC3339))
		r.disclaim("What else the agent did: Cordon did not confine it, and saw only the calls that were made with its token.")
	case runStdio:
		r.claim("Run %s served the MCP client %q, from %s.", r.Run, r.Actor, when)
		r.disclaim("What else the agent did: Cordon did not confine it, and saw only the calls that it made here.")
	default:
		r.claim("Run %s of %q was opened by %q in %q at %s.", r.Run, r.Program, r.Actor, r.Workspace, when)
		if r.Command != nil {
			r.claim("The command was %q.", r.Command)
		} else {
			r.disclaim("The command's arguments: the proof has only their digest, %s.", r.CommandDigest)
		}
	}
	if r.Kind == runTarget {
		r.claim("That command was a target's server, not an agent.")
	}
	if r.Tenant != "" {
		r.claim("Its tenant was %q.", r.Tenant)
	}
	for _, key := range slices.Sorted(maps.Keys(r.Attrs)) {
		r.claim("Its actor had the attribute %q.", key+"="+r.Attrs[key])
	}
}

func (r *Report) describeCalls() {
	c := r.Calls
	rest, ran := c.More, false
	for i, n := range c.List {
		ran = ran || n.Status != statusRejected
		if i >= mostLines {
			rest += n.Count
		} else {
			r.claim("Tool %q: %s %s.", n.Tool, plural(n.Count, "call"), n.Status)
		}
	}
	if rest > 0 {
		r.claim("Tools: %s; see %s.", plural(rest, "more call"), eventsFile)
	}
	if units := slices.Sorted(maps.Keys(c.Spent)); len(units) > 0 {
		r.claim("Spent, without what was released: %s.", listed(len(units), func(i int) string { return fmt.Sprintf("%d %s", c.Spent[units[i]], units[i]) }))
	}
	if m := c.Models; m.Requests > 0 {
		r.claim("Models: %s, with %d tokens of input and %d of output. For %d of them that is an estimate.", plural(m.Requests, "request"), m.Input, m.Output, m.Estimated)
	}
	if m := c.Models; m.Unsettled > 0 {
		r.claim("Of those, %d were cut off with the run. What was set aside for them counts as spent, and not as input or output.", m.Unsettled)
	}
	if c.Retries > 0 {
		r.claim("Repeats of an earlier call, for which nothing was sent: %d.", c.Retries)
	}
	if c.Undone+c.UndoFailed > 0 {
		r.claim("At an operator's request, %d of those calls were later rolled back, and %d attempts at that failed.", c.Undone, c.UndoFailed)
	}
	if n := len(c.Unknown); n > 0 {
		r.disclaim("Whether %s took effect: the log has no known outcome for %s.",
			plural(int64(n)+c.MoreUnknown, "admitted call"), listed(n, func(i int) string { return c.Unknown[i] }))
	}
	if ran {
		r.disclaim("That a target did what it said: reading back asks that same target.")
	}
}

func (r *reading) describeApprovals() {
	a := r.Approvals
	if a.Asked == 0 {
		return
	}
	r.claim("Reviewers were asked about %s and %d ran, each at most once and on the signed approvals that it needed.", plural(a.Asked, "action"), a.Admitted)
	for _, s := range a.List[:min(len(a.List), mostLines)] {
		verb, note := "approved", ""
		if s.Verdict == proof.Deny {
			verb = "denied"
		} else if s.Separation == proof.SeparationNone {
			note = "; nothing separated that key from the agent"
		}
		r.claim("%q %s action %s, %s %q, %s%s.", s.Reviewer, verb, s.Action, s.Type, s.Resource, s.means(), note)
	}
	if rest := int64(max(0, len(a.List)-mostLines)) + a.More; rest > 0 {
		r.claim("Reviewers gave %s; see %s.", plural(rest, "more verdict"), eventsFile)
	}
	if a.Appeals > 0 {
		r.claim("Denials that were appealed to another reviewer: %d.", a.Appeals)
	}
	if a.Unseparated > 0 {
		r.disclaim("That a person gave %s: nothing separated the key from the agent, which could have signed by itself.", plural(a.Unseparated, "approval"))
	}
	if a.Attested > 0 {
		r.disclaim("That the named reviewer gave %s: no passkey signed, so it is attested by the server only.", plural(a.Attested, "approval"))
	}
	attested := a.Attested > 0 || slices.ContainsFunc(a.List, func(s Signed) bool { return s.Key == "" })
	listed := slices.ContainsFunc(r.Trust, func(k proof.TrustedKey) bool { return k.Role == proof.RoleReviewer })
	if len(a.List) == 0 {
		return
	} else if listed && attested {
		r.claim("Each reviewer's name is in the trust file, with the key that signed or as one for whom the server's word is accepted.")
	} else if listed {
		r.claim("Each reviewer's name and key are in the trust file.")
	} else {
		r.disclaim("Who the reviewers were: no reviewer key was passed in, so the host vouches for their names.")
	}
	r.disclaim("That reviewers read what they signed, kept their keys from the agent, or were the ones that the contract calls for: only the host checked the last two.")
}

// means says what stands behind a verdict.
func (s Signed) means() string {
	if s.Passkey {
		return "with the passkey " + proof.PasskeyID(s.Key)
	} else if s.Key == "" {
		return "attested by the server only"
	}
	key, _ := proof.DecodeKey(s.Key) // the tally has checked it
	return "with the key " + proof.KeyID(key)
}

func (r *Report) describeStops() {
	for _, s := range r.Stops.List[:min(len(r.Stops.List), mostLines)] {
		verb := map[string]string{proof.KindPause: "paused", proof.KindResume: "resumed", proof.KindRevoke: "revoked"}[s.Kind]
		reason := ""
		if s.Reason != "" {
			reason = fmt.Sprintf(": %q", s.Reason)
		}
		r.claim("%q %s %s at %s%s.", s.By, verb, s.Scope, s.Time.Format(time.RFC3339), reason)
	}
	if rest := int64(max(0, len(r.Stops.List)-mostLines)) + r.Stops.More; rest > 0 {
		r.claim("Operators paused, resumed or revoked it %s; see %s.", plural(rest, "more time"), eventsFile)
	}
}
