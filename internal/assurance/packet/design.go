package packet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/secrets/credential"
)

// never is the approval rule of a tool about which nobody is asked.
const never = "never"

// A design gathers the findings against one record. docs/packet.md maps each rule to its source.
type design struct {
	*Packet
	kind     kind
	record   *node
	findings []Finding
}

var designRules = map[string]func(*design){
	Boundary: (*design).boundary, Capability: (*design).capability, Placement: (*design).placement, Desired: (*design).desired, Recovery: (*design).recovery,
}

// judgeDesign returns a gate without its runtime half. It is NOT RUN if only a reviewer's signature is lacking.
func (e *evidence) judgeDesign(k kind, facts *node) Gate {
	d := &design{Packet: e.Packet, kind: k, record: e.records[k.name], findings: []Finding{}}
	d.answered("header", k.fields(), d.record, "workload", "revision", "reviewer", "date", "evidence_level")
	for key, want := range map[string]string{"workload": e.now.Workload, "revision": e.now.Revision} {
		d.require("header", d.record.get(key), d.record.at(key) == want, "it differs from that of %s.yaml", Boundary)
	}
	if e.Contract != "" {
		d.agrees(k.fields(), d.record, facts)
	}
	d.record.walk(func(n *node) {
		d.require("no-values", n, credential.Kind(n.text) == "", "it looks like %s; a packet holds references, never values", credential.Kind(n.text))
	})
	designRules[k.name](d)
	g := Gate{Record: k.name}
	g.Review, g.Reopened = d.reviewed(e)
	switch {
	case len(d.findings) > 0:
		g.Design = certify.Fail
	case g.Review == nil:
		g.Design = certify.NotRun
		d.require("signed", d.record.get("reviewer"), false, "no trusted reviewer has signed these answers; one does so with: "+reviewCommand)
	default:
		g.Design = certify.Pass
	}
	slices.SortStableFunc(d.findings, func(a, b Finding) int { return cmp.Or(a.Line-b.Line, strings.Compare(a.Field, b.Field)) })
	g.Findings = slices.Compact(d.findings)
	return g
}

const reviewCommand = "cordon packet review --key FILE"

// reviewed returns the signature over the record, or what has changed since it had one.
func (d *design) reviewed(e *evidence) (s *Signature, reopened []string) {
	basis, then := d.record.get("basis"), Binding{Basis: map[aspect]string{}}
	for _, a := range d.kind.aspects {
		then.Basis[a] = basis.at(string(a))
	}
	s, signedOthers := e.reviewOf(d.kind)
	switch reopened = then.changes(e.now, d.kind.aspects); {
	case then.Basis[workload] == "":
		d.require("current", basis, false, "it has not been reviewed; answer the questions, then run: "+reviewCommand)
		return nil, nil
	case reopened != nil:
		changed := strings.Replace(strings.Join(reopened, ", "), string(workload), "workload (its name, its revision, or a file of its artifacts)", 1)
		d.require("current", basis, false, "reopened by a change of %s since its review; run cordon packet init, read it again, and run "+reviewCommand, changed)
	case s == nil && signedOthers:
		d.require("signed", d.record.get("reviewer"), false, "reopened by an edit since its review; read it again, and run "+reviewCommand)
		return nil, []string{"answers"}
	}
	return s, reopened
}

func (d *design) require(rule string, at *node, holds bool, format string, args ...any) {
	if !holds {
		d.findings = append(d.findings, Finding{rule, at.file, at.line, at.path, fmt.Sprintf(format, args...)})
	}
}

// answered requires the named keys of a group, or without names all that are not optional.
func (d *design) answered(rule string, f field, n *node, keys ...string) {
	for _, c := range f.fields {
		if !slices.Contains(keys, c.name) && (keys != nil || c.optional || c.name == "id") { // a tool may well be called todo
			continue
		}
		value := n.get(c.name)
		if c.shared != "" && (value.open() || value.inherited) { // it is asked once, where it is shared from
			c, value = d.sharedAnswer(c.shared)
		}
		d.require(rule, value, !value.open() && (c.fact || c.isName || !value.filler()), "unanswered: %s", c.question)
	}
}

func (d *design) top(rule string, keys ...string) {
	d.answered(rule, d.kind.fields(), d.record, keys...)
}

func (d *design) whole(rule, key string) {
	d.answered(rule, d.kind.fields().child(key), d.record.get(key))
}

// table requires each row of a table to be whole, and the named rows to be there.
func (d *design) table(rule, key string, needed ...string) []*node {
	for _, id := range needed {
		d.require(rule, d.record.get(key), d.record.row(key, id) != nil, "it has no row %q", id)
	}
	for _, row := range d.record.rows(key) {
		d.answered(rule, d.kind.fields().child(key), row)
	}
	return d.record.rows(key)
}

func some(rows []*node, key, value string) bool {
	return slices.ContainsFunc(rows, func(row *node) bool { return row.at(key) == value })
}

// agrees keeps anybody from dropping what the contract has, or from pointing a row at an easier check.
func (d *design) agrees(f field, n, facts *node) {
	const mend = "; run: cordon packet init"
	for _, c := range f.fields {
		switch value, fact := n.get(c.name), facts.get(c.name); {
		case c.shape == group:
			d.agrees(c, value, fact)
		case c.shape == rows:
			for _, want := range facts.rows(c.name) {
				if row := n.row(c.name, want.at("id")); want.at("source") != "" && row != nil {
					d.agrees(c, row, want)
				} else {
					d.require("facts", value, want.at("source") == "", "it lacks the contract's row %q"+mend, want.at("id"))
				}
			}
			for _, row := range value.items {
				d.require("facts", row, row.at("source") == "" || facts.row(c.name, row.at("id")) != nil, "the contract no longer has this"+mend)
			}
		case c.fact && !fact.open():
			d.require("facts", value, value.same(fact), "it is not what the contract says"+mend)
		}
	}
}

func (d *design) boundary() {
	d.top("B1", "task", "data_classification", "requester", "approver", "risk_tier", "non_claims")
	zones := d.table("B2", "zones")
	for _, kind := range zoneKinds {
		d.require("B2", d.record.get("zones"), some(zones, "kind", kind), "no zone is of the kind %s", kind)
	}
	inZone := func(rule string, named *node) {
		d.require(rule, named, named.open() || some(zones, "id", named.text), "%.60q is not under zones", named.text)
	}
	flows := d.table("B3", "flows")
	for _, direction := range []string{"input", "output"} {
		d.require("B3", d.record.get("flows"), some(flows, "direction", direction), "there is no %s", direction)
	}
	crossings := d.table("B4", "crossings")
	for _, flow := range flows {
		inZone("B3", flow.get("zone"))
		zone := flow.at("zone")
		d.require("B3", flow, zone == "" || some(crossings, "from", zone) || some(crossings, "to", zone), "no crossing leads to or from its zone")
	}
	for _, crossing := range crossings {
		inZone("B4", crossing.get("from"))
		inZone("B4", crossing.get("to"))
	}
	d.require("B5", d.record.get("crossings"), some(crossings, "decision", "deny"), "no crossing is denied; list what must not cross too")
}

// unattended reports whether a tool can write with nobody asked: always, or whenever its condition does not hold.
func unattended(tool *node) bool {
	return tool.at("effect") == "write" && (strings.EqualFold(tool.at("approval"), never) || sometimesAsks(tool))
}

func sometimesAsks(tool *node) bool {
	return strings.HasPrefix(strings.ToLower(tool.at("approval")), "when ")
}

func (d *design) capability() {
	for _, tool := range d.table("C1", "tools") {
		firstFormat := d.Contract != "" && d.records[Boundary].at("packet") == "" // which was not asked about conditions
		if unattended(tool) && (!firstFormat || !sometimesAsks(tool)) {
			d.answered("C3", d.kind.fields().child("tools"), tool, "unattended_because")
		}
	}
	d.table("C2", "refusals", refusalCases...)
	d.top("C4", "approval_path", "egress", "credential_custody")
	d.whole("C4", "audit")
}

func (d *design) placement() {
	d.whole("P1", "grouping")
	d.whole("P1", "isolation")
	isolation, name := d.record.get("isolation"), d.record.get("grouping").at("name")
	notGrouping := func(mechanism *node) {
		d.require("P1", mechanism, name == "" || !strings.EqualFold(mechanism.text, name), "that is the grouping, which contains nothing")
	}
	notGrouping(isolation.get("enforced_by"))
	d.require("P2", d.record.get("alternatives"), len(d.table("P2", "alternatives")) > 0, "no alternative is recorded")
	properties := d.table("P3", "properties")
	for _, property := range properties {
		notGrouping(property.get("mechanism"))
	}
	boundary := isolation.get("boundary")
	d.require("P3", boundary, boundary.open() || some(properties, "layer", boundary.text), "no property with a probe is claimed at the layer %s", boundary.text)
	d.top("P4", "residual_risks")
}

func (d *design) desired() {
	decisions := []string{"grouping"}
	for _, table := range [][3]string{{Boundary, "crossings", "crossing."}, {Capability, "tools", "tool."}, {Placement, "properties", "property."}} {
		for _, row := range d.records[table[0]].rows(table[1]) {
			decisions = append(decisions, table[2]+row.at("id"))
		}
	}
	for _, row := range d.table("D1", "settings", decisions...) {
		d.require("D1", row, !row.get("setting").open() || !row.get("manual_control").open(), "it has neither a setting nor a manual_control")
	}
	d.table("D2", "secrets")
	d.top("D3", "owner", "approver", "target", "preflight", "rollback_target")
	d.top("D4", "policy_revision", "artifacts")
	for _, row := range d.record.rows("artifacts") {
		d.require("D4", row, !row.get("path").open() || proof.IsDigest(row.at("digest")), "it has neither a path nor a digest")
	}
	if d.Contract == "" {
		d.answered("D4", d.kind.fields().child("pins"), d.record.get("pins"), string(permission), string(runtime), string(provider))
	}
	d.table("D5", "observations", desiredRows...)
}

func (d *design) recovery() {
	d.require("R1", d.record.get("triggers"), len(d.table("R1", "triggers")) > 0, "no failure is to be rehearsed")
	d.top("R2", "scope", "approver", "known_good", "on_failure", "non_claims")
}
