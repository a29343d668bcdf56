package proofdir

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// mostListed is how many items one claim spells out.
const mostListed = 10

func plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// listed spells the first few of n items.
func listed(n int, item func(int) string) string {
	var items []string
	for i := range min(n, mostListed) {
		items = append(items, item(i))
	}
	if n > mostListed {
		items = append(items, fmt.Sprintf("and %d more", n-mostListed))
	}
	return strings.Join(items, ", ")
}

func decodeCommand(words []byte) []string {
	return strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00")
}

func (r *Report) describeRun(unsealed int64) {
	r.describeOrigin()
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		r.claim("It has the label %q.", key+"="+r.Labels[key])
	}
	if r.BaseCommit != "" {
		r.claim("The workspace's HEAD was the commit %s.", r.BaseCommit)
	}
	if r.Continues != "" {
		r.disclaim("What run %s did, whose changes this run took over: that has a proof of its own.", r.Continues)
	}
	if r.Parent != "" {
		r.claim("It is a child of run %s.", r.Parent)
	}
	if n := len(r.Children) + r.MoreChildren; n > 0 {
		r.claim("It opened %s: %s.", plural(n, "child run"), listed(n, func(i int) string { return r.Children[i] }))
		r.disclaim("What its child runs did: each has a proof of its own.")
	}
	for _, p := range r.Protections {
		if p.Status == "enforced" {
			r.claim("Enforced: %s (%s).", p.Name, p.Mechanism)
		} else {
			r.disclaim("The protection %s, which was %s (%s).", p.Name, p.Status, p.Mechanism)
		}
	}
	r.describeContacts("Allowed", r.Allowed)
	r.describeContacts("Refused", r.Refused)
	if len(r.Allowed.List) > 0 {
		r.disclaim("What was sent or received: the log names endpoints and inspected requests, never content.")
	}
	r.describeCalls()
	r.describeStops()
	r.describeLive()
	r.describeEnding()
	if unsealed > 0 {
		r.disclaim("The %s that the host had stored after its last seal, which are left out.", plural(unsealed, "event"))
	}
}

func (r *Report) describeContacts(verb string, contacts Contacts) {
	if len(contacts.List) == 0 && (r.Kind == runGranted || r.Kind == runStdio) {
		r.claim("%s: the log records no call.", verb)
	} else if len(contacts.List) == 0 {
		r.claim("%s: the log records no connection or request.", verb)
	}
	rest := contacts.More
	for i, c := range contacts.List {
		if i >= mostLines {
			rest += c.Count
			continue
		}
		r.claim("%s: %s %q, %s.", verb, c.Type, c.Resource, strings.TrimSuffix(plural(c.Count, "time")+", "+c.Code, ", "))
	}
	if rest > 0 {
		r.claim("%s: %s aimed elsewhere; see %s.", verb, plural(rest, "more action"), eventsFile)
	}
}

func (r *Report) describeEnding() {
	for _, limit := range r.Ending.Limits {
		r.claim("It ran into its %s limit.", limit)
	}
	if r.Ending.Failed && r.Ending.Failure == "" {
		r.claim("It did not start.")
	} else if r.Ending.Failed {
		r.claim("It did not start: %q.", clip(r.Ending.Failure, 500))
	} else if r.Ending.ExitCode != nil {
		r.claim("It ended with status %d.", *r.Ending.ExitCode)
	} else if r.Ending.Why != "" {
		r.claim("It ended, for the reason %.200q.", r.Ending.Why)
	}
	if r.Ending.Revoked {
		r.claim("Its authority was revoked.")
	}
	if r.Open {
		r.NonClaims = slices.Insert(r.NonClaims, 0, "What the run did later: it was still open when its log was sealed for this proof.")
	}
	if r.Incomplete {
		r.NonClaims = slices.Insert(r.NonClaims, 0, "That every event is here: the log is incomplete, as it was sealed after a crash or a failed write.")
	}
}

func (r *Report) describeReceipt(receipt proof.Receipt, by string) {
	verb := "could not judge"
	switch receipt.Verdict {
	case proof.Accept:
		verb = "accepted"
	case proof.Reject:
		verb = "rejected"
	}
	text := fmt.Sprintf("verifier %q %s %s", receipt.Verifier, verb, receipt.Result)
	if receipt.Verdict != proof.Accept && len(receipt.Reasons) > 0 {
		text += ": " + listed(len(receipt.Reasons), func(i int) string { return fmt.Sprintf("%.200q", receipt.Reasons[i]) })
	}
	if by == "" {
		r.disclaim("That the %s: no verifier key was passed in.", text)
	} else {
		r.claim("The %s (profile %s, signed by %s).", text, receipt.Profile, by)
	}
	if receipt.RanResultCode {
		r.disclaim("That the verdict of %q is independent of the result: the result's own code ran.", receipt.Verifier)
	}
}

func describeEntries(entries []proof.Entry) string {
	if len(entries) == 0 {
		return "no paths"
	}
	return plural(len(entries), "path") + " (" + listed(len(entries), func(i int) string {
		if entries[i].Type == proof.TypeDeleted {
			return fmt.Sprintf("%.100q deleted", entries[i].Path)
		}
		return fmt.Sprintf("%.100q", entries[i].Path)
	}) + ")"
}

func describeRefs(refs map[string]string) string {
	if len(refs) == 0 {
		return ""
	}
	names := slices.Sorted(maps.Keys(refs))
	return " and the git refs " + listed(len(names), func(i int) string { return fmt.Sprintf("%q at %q", names[i], refs[names[i]]) })
}
