package packet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/packet/page"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

type (
	part = page.Part
	cell = page.Cell
)

var claimMeanings = map[string]string{
	proof.DesignReviewed:    "Every question has an answer, and a trusted reviewer has signed them. That is their word: nothing need have been tried.",
	proof.IsolationVerified: "Each boundary and tool was tried: what is allowed arrived, and what is not was stopped.",
	proof.RecoveryProven:    "The reviewed configuration is installed, and each rehearsed failure stopped safely and was mended in time.",
	proof.ProductionReady:   "There is also evidence from the real service, and a reviewer has signed all of it.",
}

func answer(n *node) string {
	switch {
	case n.open():
		return "(unanswered)"
	case n.items != nil:
		return strings.ReplaceAll(strings.Join((&node{keys: map[string]*node{"": n}}).texts(""), "; "), ".; ", ". ")
	}
	return n.text
}

// answers takes labels and keys in turn.
func answers(n *node, pairs ...string) (facts [][2]string) {
	for pair := range slices.Chunk(pairs, 2) {
		facts = append(facts, [2]string{pair[0], answer(n.get(pair[1]))})
	}
	return facts
}

// listing shows a table of a record. It takes headings and keys in turn.
func listing(title string, all []*node, pairs ...string) part {
	t := part{Title: title, Minor: true}
	for _, n := range all {
		var row []cell
		t.Head = nil
		for _, fact := range answers(n, pairs...) {
			t.Head, row = append(t.Head, fact[0]), append(row, cell{Text: fact[1]})
		}
		t.Rows = append(t.Rows, row)
	}
	if len(all) == 0 {
		t.Intro = "None."
	}
	return t
}

// Page returns the packet as a person reads it.
func (p *Packet) Page(r *Result) page.Document {
	boundary, capability, placement, desired, recovery := p.records[Boundary], p.records[Capability], p.records[Placement], p.records[Desired], p.records[Recovery]
	d := page.Document{Workload: r.Workload, Revision: r.Revision, Fictional: r.Fictional, Date: time.Now().UTC().Format(time.DateOnly)}
	for _, claim := range proof.Claims() {
		d.Claims = append(d.Claims, page.Claim{Name: claim, Meaning: claimMeanings[claim], Holds: slices.Contains(r.Claims, claim), Lacks: r.Withheld[claim]})
	}
	if len(r.Claims) < len(d.Claims) {
		d.Next = &d.Claims[len(r.Claims)]
	}
	signed := func(record string) string {
		if s := r.gate(record).Review; s != nil {
			return fmt.Sprintf("Signed by %s on %s.", s.Reviewer, s.Time.UTC().Format(time.DateOnly))
		}
		return "Nobody has signed these answers."
	}
	d.Parts = slices.Concat([]part{glance(r)}, openFindings(r), []part{
		{Title: "What is not claimed", Items: slices.Concat(boundary.texts("non_claims"), recovery.texts("non_claims"), p.ownNonClaims())},
		{Title: "Part 1: what was observed", Half: "observed", Intro: "Each result here is worked out from a signed receipt. None can be typed into a record. Where the observer is not Cordon, the result is that observer's word."},
		{Title: "Zones and crossings", Map: p.zoneMap(), Intro: "Each column is a zone: a place with one level of trust. The agent is in the execution zone. Each arrow is something that may try to cross."},
		p.crossings(r.Gates[0]),
		{Title: "Failure drills", Timeline: timelineOf(r.Drills), Intro: "Each drill checks that all works, breaks one thing, sees that the agent is stopped, mends it and checks again."},
		drills(recovery, r),
		matrix(r),
	}, failureList(r), []part{{Title: "Not carried out", Items: r.NotExecuted}}, p.receiptList(r), []part{
		{Title: "Part 2: what rests on a person's word", Half: "word", Intro: "Nothing below was observed. People wrote it, or kept what Cordon offered or copied from the contract. A signature shows who stands for it, and not that it is true."},
		{Title: "The workload", Intro: signed(Boundary), Facts: answers(boundary, "Task", "task", "Data", "data_classification", "Risk tier", "risk_tier", "Asked for by", "requester", "Approver", "approver")},
		listing("Zones", boundary.rows("zones"), "Zone", "id", "Holds", "holds", "Owner", "owner"),
		listing("What goes in and out", boundary.rows("flows"), "Direction", "direction", "What", "what", "Zone", "zone"),
		{Title: "Tools", Intro: signed(Capability), Facts: answers(capability, "Approvals", "approval_path", "May connect to", "egress", "Credentials", "credential_custody")},
		listing("Allowed", capability.rows("tools"), "Tool", "id", "Effect", "effect", "Why", "justification", "Scope", "scope", "A person approves", "approval"),
		listing("Writes that can go with nobody asked", slices.DeleteFunc(slices.Clone(capability.rows("tools")), func(tool *node) bool { return !unattended(tool) }), "Tool", "id", "A person approves", "approval", "Why", "unattended_because"),
		listing("Refused", capability.rows("refusals"), "When", "case", "Expected", "expected"),
		{Title: "Placement", Intro: signed(Placement) + " A grouping says who administers the workload, and contains nothing. Only the isolation does.", Facts: slices.Concat(
			answers(placement.get("grouping"), "Grouped under", "name", "With", "members", "Because", "rationale"),
			answers(placement.get("isolation"), "Isolated in", "boundary", "Enforced by", "enforced_by", "Kept by", "owner", "Beside", "neighbours", "Sharing", "shared"),
			answers(placement, "Remaining risks", "residual_risks"))},
		listing("Rejected alternatives", placement.rows("alternatives"), "Alternative", "id", "Trade-off", "tradeoff"),
		{Title: "Configuration", Intro: signed(Desired), Facts: answers(desired, "Policy revision", "policy_revision", "Owner", "owner", "Approver", "approver", "Applied to", "target", "Before an apply", "preflight", "Rolls back to", "rollback_target")},
		{Title: "Also not carried out", Minor: true, Items: orNone(desired.texts("not_executed"))},
		listing("Secrets", desired.rows("secrets"), "Secret", "id", "Fetched from", "reference", "Owner", "owner", "Rotation", "rotation"),
		{Title: "Recovery", Intro: signed(Recovery), Facts: answers(recovery, "Rehearsed in", "scope", "Its task", "command", "Its checks", "checks", "Approver", "approver", "Restored from", "known_good", "If one fails", "on_failure")},
		decisions(r),
	})
	return d
}

func orNone(items []string) []string {
	if len(items) == 0 {
		return []string{"None is recorded."}
	}
	return items
}

func failureList(r *Result) []part {
	t := part{Title: "Failures that no newer pass has made good", Head: []string{"Enforcement point", "What went wrong", "When", "Since then"}}
	for _, f := range r.Failures {
		since := cell{Status: certify.Fail}
		if f.Settled() {
			since = cell{Text: "Rolled back, on the word of " + f.Decision.Reviewer}
		}
		t.Rows = append(t.Rows, []cell{{Code: f.Point}, {Text: f.Detail}, {Text: f.Observed.UTC().Format(minutes)}, since})
	}
	if t.Rows == nil {
		return nil
	}
	return []part{t}
}

const minutes = "2006-01-02 15:04 UTC"

func decisions(r *Result) part {
	t := part{Title: "Decisions"}
	note := func(point string, d *Decision) {
		if d != nil {
			t.Items = append(t.Items, strings.TrimSuffix(fmt.Sprintf("%s: %s decided %q on %s: %s", point, d.Reviewer, d.Verdict, d.Time.UTC().Format(minutes), d.Note), ": "))
		}
	}
	for _, d := range r.Drills {
		if d.ApprovedBy != "" {
			t.Items = append(t.Items, fmt.Sprintf("%s%s: %s approved it on %s", drillPoint, d.Trigger, d.ApprovedBy, d.Approved.UTC().Format(minutes)))
		}
		note(drillPoint+d.Trigger, d.Decision)
	}
	for _, f := range r.Failures {
		note(f.Point, f.Decision)
	}
	if r.SignedBy != "" {
		t.Items = append(t.Items, r.SignedBy+" has signed off the whole packet as it is now.")
	}
	t.Items = orNone(t.Items)
	return t
}

func glance(r *Result) part {
	t := part{Title: "Gates at a glance", Head: []string{"Record", "On a person's word", "Observed", "Signed by"},
		Intro: "On a person's word: a reviewer has signed an answer to every question, for the workload as it is now. Observed: signed receipts bear the rows out. NOT RUN means that nothing is known."}
	for _, g := range r.Gates {
		k, signer := kindOf(g.Record), cell{Text: "nobody"}
		if g.Review != nil {
			signer = cell{Text: g.Review.Reviewer, Note: g.Review.Time.UTC().Format(time.DateOnly)}
		}
		passed := len(slices.DeleteFunc(slices.Clone(g.Rows), func(row Row) bool { return row.Status != certify.Pass }))
		design := cell{Status: g.Design}
		if g.Reopened != nil {
			design.Note = "reopened: " + strings.Join(g.Reopened, ", ") + " changed"
		}
		t.Rows = append(t.Rows, []cell{{Text: k.title, Note: k.purpose}, design, {Status: g.Runtime, Note: fmt.Sprintf("%d of %d observed", passed, len(g.Rows))}, signer})
	}
	return t
}

func openFindings(r *Result) []part {
	t := part{Title: "Open points"}
	for _, g := range r.Gates {
		for _, f := range g.Findings {
			t.Items = append(t.Items, f.String())
		}
	}
	if t.Items == nil {
		return nil
	}
	return []part{t}
}

func (p *Packet) ownNonClaims() []string {
	all := []string{"That people's answers are true, or that nothing has failed since the newest receipt. Whoever holds a trusted key could make a receipt up."}
	if p.Contract != "" {
		all = append(all, "That a boundary holds against anything but the attempts listed here, such as a flaw in the kernel.",
			"That the real services keep to any rule. Cordon, the program that confines the agent, tried its rules against stand-ins with made-up secrets; only the drills used the real ones.",
			"Anything about the files in a granted folder but those listed, or about a secret in the system folders, the private home or an archive.")
	}
	return all
}

func (p *Packet) crossings(g Gate) part {
	t := part{Title: "Crossings", Minor: true, Head: []string{"No.", "What", "Rule", "What stops anything else", "When tried"}}
	for i, n := range p.records[Boundary].rows("crossings") {
		rule := cell{Text: decisionWords[p.decisionOf(n)], Note: n.at("authority")}
		if tool := p.toolOf(n); sometimesAsks(tool) {
			rule.Text = "Allowed, but a person decides " + tool.at("approval")
		}
		t.Rows = append(t.Rows, []cell{{Text: fmt.Sprint(i + 1)}, {Text: answer(n.get("operation")), Note: n.at("from") + " to " + n.at("to")},
			rule, {Text: answer(n.get("mechanism")), Note: "Disproved by: " + answer(n.get("observation"))}, {Status: g.Rows[i].Status}})
	}
	return t
}

func (p *Packet) zoneMap() *page.ZoneMap {
	var zones []page.Zone
	var crossings []page.Crossing
	for _, n := range p.records[Boundary].rows("zones") {
		zones = append(zones, page.Zone{ID: n.at("id"), Agent: n.at("kind") == "execution"})
	}
	for _, n := range p.records[Boundary].rows("crossings") {
		crossings = append(crossings, page.Crossing{From: n.at("from"), To: n.at("to"), Operation: n.at("operation"), Decision: p.decisionOf(n)})
	}
	return page.DrawZones(zones, crossings)
}

func timelineOf(drills []Drill) *page.Timeline {
	var all []page.Drill
	for _, d := range drills {
		all = append(all, page.Drill{Rehearsal: d.Rehearsal, Status: d.Status, Objective: d.Objective})
	}
	return page.DrawDrills(all)
}

func (p *Packet) toolOf(crossing *node) *node {
	if name, calls := strings.CutPrefix(crossing.at("id"), "call "); calls {
		return p.records[Capability].row("tools", name)
	}
	return nil
}

// decisionOf adds what the capability record knows: that a person is always asked about a tool.
func (p *Packet) decisionOf(crossing *node) string {
	if tool := p.toolOf(crossing); tool != nil && tool.at("approval") != never && !sometimesAsks(tool) {
		return "ask"
	}
	return crossing.at("decision")
}

var decisionWords = map[string]string{"allow": "Allowed", "deny": "Denied", "ask": "A person decides", "": "(unanswered)"}

func drills(recovery *node, r *Result) part {
	t := part{Title: "The drills", Minor: true, Head: []string{"Failure", "Expected", "Mended by", "Time", "Result"}}
	for i, n := range recovery.rows("triggers") {
		row, took := r.Gates[len(r.Gates)-1].Rows[i], "not measured"
		if at := slices.IndexFunc(r.Drills, func(d Drill) bool { return d.Trigger == row.ID && d.Seconds > 0 }); at >= 0 {
			took = fmt.Sprintf("%.2f s", r.Drills[at].Seconds)
		}
		t.Rows = append(t.Rows, []cell{{Text: answer(n.get("fault")), Code: row.ID}, {Text: answer(n.get("expected"))}, {Text: answer(n.get("restore")), Note: answer(n.get("owner"))},
			{Text: took, Note: "objective " + answer(n.get("objective"))}, {Status: row.Status}})
	}
	return t
}

// receiptFiles numbers the receipts that decide a row.
func receiptFiles(r *Result) (files []string, first []Row) {
	for _, g := range append(slices.Clone(r.Gates), Gate{Rows: r.Promotion}) {
		for _, row := range g.Rows {
			if row.Receipt != "" && !slices.Contains(files, row.Receipt) {
				files, first = append(files, row.Receipt), append(first, row)
			}
		}
	}
	return files, first
}

// matrix has each enforcement point once, with the rows that rest on it.
func matrix(r *Result) part {
	t := part{Title: "What was tried", Head: []string{"Enforcement point", "Must arrive", "Must be stopped", "Result"},
		Intro: "A point passes only if an allowed attempt arrived and a forbidden one did not. Each result names the signed receipt that it comes from."}
	files, _ := receiptFiles(r)
	seen := map[[3]string]bool{}
	for _, g := range append(slices.Clone(r.Gates), Gate{Rows: r.Promotion}) {
		for _, row := range g.Rows {
			key := [3]string{cmp.Or(row.Point, row.ID), string(row.Status), row.Receipt}
			if seen[key] || row.Rule == "receipts" {
				continue
			}
			seen[key] = true
			result := cell{Status: row.Status, Note: row.Detail}
			if row.Receipt != "" {
				result.Note = strings.TrimSuffix(fmt.Sprintf("receipt %d, by %s: %s", 1+slices.Index(files, row.Receipt), row.Observer, row.Detail), ": ")
			} else if row.Detail == NoReceipt {
				result.Note = "no receipt"
			}
			t.Rows = append(t.Rows, []cell{{Text: row.Claim, Code: key[0]}, tried(row, true), tried(row, false), result})
		}
	}
	return t
}

func tried(row Row, allowed bool) cell {
	var all []string
	repeated := 0
	for _, a := range row.Attempts {
		if phase, _, _ := strings.Cut(a.What, ": "); a.Allowed == allowed && (phase == "before" || phase == "after") {
			repeated++
		} else if a.Allowed == allowed && a.Made {
			all = append(all, a.What)
		}
	}
	if repeated > 0 {
		all = append(all, fmt.Sprintf("%d attempts before and after", repeated))
	}
	return cell{Text: strings.Join(all, "; ")}
}

func (p *Packet) receiptList(r *Result) []part {
	t := part{Title: "Receipts", Head: []string{"No.", "File", "Observed by", "When"}}
	files, first := receiptFiles(r)
	for i, row := range first {
		t.Rows = append(t.Rows, []cell{{Text: fmt.Sprint(i + 1)}, {Code: files[i], Note: proof.Digest(p.receipts[files[i]])},
			{Text: row.Observer, Note: "as " + row.Identity}, {Text: row.Observed.UTC().Format(minutes)}})
	}
	t.Intro = "This page is not evidence itself. To work it all out again, ask for an export and run: cordon packet verify DIR --trust FILE"
	if len(files) == 0 {
		t.Intro, t.Head = "There is none for the workload as it is now.", nil
	}
	refused := part{Title: "Receipts that count for nothing", Minor: true}
	for _, one := range r.Refused {
		refused.Items = append(refused.Items, fmt.Sprintf("%s is %s: %s", one.File, one.Reason, one.Detail))
	}
	if refused.Items == nil {
		return []part{t}
	}
	return []part{t, refused}
}
