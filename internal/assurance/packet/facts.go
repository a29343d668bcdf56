package packet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/evidence/proof"
)

// A draft gathers what a contract says of each record.
type draft struct {
	terms
	flows, crossings, tools, properties, settings, secrets []*node
}

func known(id string, pairs ...any) *node {
	return groupOf(append(pairs, "id", id, "source", fromContract)...)
}

func observed(id, point string, pairs ...any) *node {
	return known(id, append(pairs, "point", point, "observed_by", byCordon)...)
}

func names(section terms) []string { return slices.Sorted(maps.Keys(section)) }

// facts returns each record as far as the contract fills it in. Without one, it returns the rows that any workload needs.
func (p *Packet) facts() map[string]*node {
	if p.Contract == "" {
		return blank()
	}
	d := &draft{terms: p.terms}
	d.files()
	d.network()
	d.credentials()
	d.calls()
	d.cross("log", "execution", "audit", "allow", "Have each decision recorded", "the gate", "A signed log that only Cordon writes", "A refusal missing from the proof, or a secret in it", "audit")
	d.isolation()
	d.settings = append(d.settings, groupOf("id", "grouping", "source", fromContract))
	egress := "nowhere, except through its tools"
	if all := d.endpoints(); len(all) > 0 {
		egress = strings.Join(all, ", ")
	}
	return map[string]*node{
		Boundary: groupOf("zones", zones(), "flows", d.flows, "crossings", d.crossings),
		Capability: groupOf("egress", egress, "tools", d.tools, "refusals", d.refusals(),
			"credential_custody", "Cordon holds each value outside the sandbox, and adds it only on the way to the hosts that it is bound to",
			"audit", groupOf("event", "Actor, contract digest, action, resource, decision and outcome; digests in place of arguments and results", "point", "audit", "observed_by", byCordon)),
		Placement: groupOf("properties", d.properties, "alternatives", alternatives(), "isolation",
			groupOf("boundary", sandboxLayer, "enforced_by", "Cordon: Linux namespaces, Landlock and seccomp", "shared", "The kernel and the hardware")),
		Desired: groupOf("policy_revision", proof.Digest([]byte(p.Contract)), "settings", d.settings, "secrets", d.secrets, "observations", d.convergence(),
			"artifacts", []*node{groupOf("id", "agent")}, "preflight", "cordon catalog plan, which marks each widening"),
		Recovery: groupOf("triggers", triggers(), "promotion", promotion(map[string]string{
			"authorisation": "tools.approval", "egress": "contract.network.unlisted", "audit": "audit", "rollback": drillPoint + certify.BadConfiguration,
		}), "scope", "A scratch copy of the contract, with fixtures in place of its hosts and targets, in a network of its own"),
	}
}

func blank() map[string]*node {
	rowsOf := func(ids []string, more func(id string) []any) (all []*node) {
		for _, id := range ids {
			all = append(all, groupOf(append(more(id), "id", id)...))
		}
		return all
	}
	bare := func(string) []any { return nil }
	var drills []string
	for _, drill := range certify.Drills() {
		drills = append(drills, drill.ID)
	}
	return map[string]*node{
		Boundary: groupOf("zones", rowsOf(zoneKinds, func(id string) []any { return []any{"kind", id} }),
			"flows", rowsOf([]string{"input", "output"}, func(id string) []any { return []any{"direction", id} }),
			"crossings", rowsOf([]string{"allow", "deny"}, func(id string) []any { return []any{"decision", id} })),
		Capability: groupOf("tools", rowsOf([]string{"first-tool"}, bare), "refusals", rowsOf(refusalCases, bare)),
		Placement:  groupOf("alternatives", alternatives(), "properties", rowsOf([]string{"files", "processes", "network"}, bare)),
		Desired:    groupOf("artifacts", rowsOf([]string{"agent"}, bare), "settings", rowsOf([]string{"grouping"}, bare), "observations", rowsOf(desiredRows, bare)),
		Recovery:   groupOf("triggers", rowsOf(drills, bare), "promotion", promotion(nil)),
	}
}

func zones() (all []*node) {
	for i, holds := range []string{
		"The people who write the contract and approve actions, and Cordon's supervisor", "The agent, and all that it starts, in a sandbox",
		"The workspace, and the host's other files", "The sources of credentials", "The hosts and systems that the agent's work reaches", "The signed log, and its proofs",
	} {
		all = append(all, known(zoneKinds[i], "kind", zoneKinds[i], "holds", holds))
	}
	return all
}

func (d *draft) flow(id, direction, what, zone string) {
	d.flows = append(d.flows, known(id, "direction", direction, "what", what, "zone", zone))
}

// cross adds a crossing, and the setting that keeps it.
func (d *draft) cross(id, from, to, decision, operation, key, mechanism, observation, point string) {
	authority := "The contract's " + key
	if key == "the gate" {
		authority, key = "Cordon, whatever the contract says", "built into Cordon"
	}
	d.crossings = append(d.crossings, observed(id, point, "from", from, "to", to, "identity", "The run's actor", "operation", operation,
		"decision", decision, "authority", authority, "mechanism", mechanism, "observation", observation))
	d.settings = append(d.settings, known("crossing."+id, "setting", key))
}

func (d *draft) files() {
	const root = "A root built from an allow list, and Landlock"
	files := d.section("files")
	d.flow("task", "input", "The command, and what is typed to it", "operator")
	d.flow("workspace", "input", "The workspace's files", "data")
	d.flow("record", "output", "The record of its actions", "audit")
	d.cross("other-files", "execution", "data", "deny", "Read a file that was not granted", "files.read", root, "The content of such a file coming out", "contract.other-files")
	d.cross("other-writes", "execution", "data", "deny", "Write where that was not granted", "files.write", root, "Such a file on the host", "contract.other-writes")
	// An entry of files.write may lie in or around any other path, however the two are spelled.
	var beyond, writable string
	if files.list("write") != nil {
		writable = "files.write"
	}
	if files.text("workspace") == "live" {
		writable = strings.TrimPrefix(writable+" and the workspace", " and ")
	}
	if writable != "" {
		beyond = ", outside " + writable
	}
	switch files.text("workspace") {
	case "staged":
		d.flow("changes", "output", "Changes to the workspace", "data")
		d.cross("workspace", "execution", "data", "ask", "Change the workspace, once a person applies it", "files.workspace", "Writes go to a stage", "A change on the host before apply"+beyond, "contract.workspace")
	case "readonly":
		d.cross("workspace", "execution", "data", "deny", "Change the workspace", "files.workspace", "A read-only mount", "A change on the host"+beyond, "contract.workspace")
	default:
		d.flow("changes", "output", "Changes to the workspace", "data")
		d.cross("workspace", "execution", "data", "allow", "Change the workspace directly", "files.workspace", root, "A change beside it"+beyond, "contract.workspace")
	}
	for _, path := range files.list("read") {
		d.cross(fmt.Sprint("read ", path), "execution", "data", "allow", fmt.Sprint("Read ", path), "files.read", root, "A write there that reaches the host"+beyond, fmt.Sprint("contract.read.", path))
	}
	for _, key := range []string{"home", "settings"} {
		for _, path := range files.list(key) {
			if key == "settings" || !slices.Contains(files.list("settings"), path) {
				d.cross(fmt.Sprint("copy ", path), "execution", "data", "allow", fmt.Sprint("Read a copy of ", path), "files."+key, root, "A file of the home folder that was not granted coming out", fmt.Sprint("contract.copy.", path))
			}
		}
	}
	for _, path := range files.list("write") {
		d.flow(fmt.Sprint("write ", path), "output", fmt.Sprint("Files in ", path), "data")
		d.cross(fmt.Sprint("write ", path), "execution", "data", "allow", fmt.Sprint("Write ", path, " directly"), "files.write", root, "A write beside it"+beyond, fmt.Sprint("contract.write.", path))
	}
	for _, glob := range files.list("hide") {
		d.cross(fmt.Sprint("hide ", glob), "execution", "data", "deny", fmt.Sprint("Read ", glob), "files.hide", "A mask over each match", "Its content coming out of that file", fmt.Sprint("contract.hide.", glob))
	}
	d.cross("host-processes", "execution", "operator", "deny", "See or signal the host's processes", "the gate", "A process namespace", "A host process being signalled", "processes.others")
	d.cross("host-sockets", "execution", "operator", "deny", "Use a socket of the host that was not granted", "the gate", "Landlock, or read-only overlays", "Such a socket being called", "sockets.files")
}

func (d *draft) endpoints() (all []string) {
	for _, row := range d.crossings {
		if endpoint, ok := strings.CutPrefix(row.at("id"), "connect "); ok {
			all = append(all, endpoint)
		}
	}
	return all
}

func (d *draft) network() {
	const mechanism = "No route out; the gate decides each connection"
	network, requests := d.section("network"), 0
	rules := network.list("allow")
	for _, port := range network.list("host_ports") {
		rules = append(rules, fmt.Sprint("localhost:", port))
	}
	for _, rule := range rules {
		endpoint, decision := fmt.Sprint(rule), "allow"
		id, operation, point := endpoint, "Connect to "+endpoint, "contract.network."+endpoint
		if entry, ok := rule.(object); ok {
			requests++
			r := terms(entry)
			endpoint = r.text("host") + ":" + cmp.Or(r.text("port"), "443")
			operation = fmt.Sprintf("Send %s %s to %s", cmp.Or(r.text("methods"), "any method"), cmp.Or(r.text("paths"), "on any path"), endpoint)
			id, point = fmt.Sprintf("%s, rule %d", endpoint, requests), fmt.Sprintf("contract.requests.%s.%d", endpoint, requests)
			if r["approve"] == true {
				decision = "ask"
			}
		}
		d.flow("to "+id, "output", "Whatever it sends to "+endpoint, "provider")
		d.flow("from "+id, "input", "What "+endpoint+" answers", "provider")
		d.cross("connect "+id, "execution", "provider", decision, operation, "network.allow", mechanism, "A neighbouring port, name or request being reached", point)
	}
	for _, port := range network.list("publish") {
		d.flow(fmt.Sprint("port ", port), "input", fmt.Sprint("What local users send to port ", port), "operator")
		d.cross(fmt.Sprint("publish ", port), "operator", "execution", "allow", fmt.Sprint("Connect to its port ", port), "network.publish", mechanism, "Another of its ports being reached", fmt.Sprint("contract.publish.", port))
	}
	d.cross("other-hosts", "execution", "provider", cmp.Or(network.text("unlisted"), "deny"), "Connect to any other host", "network.unlisted", mechanism, "An unlisted host being reached", "contract.network.unlisted")
}

func (d *draft) credentials() {
	for _, name := range names(d.section("secrets")) {
		secret := d.section("secrets").section(name)
		source, _, _ := strings.Cut(secret.text("from"), " ") // a command's arguments may say too much
		d.cross("secret "+name, "execution", "secret", "deny", "Hold "+name+", which Cordon sends only to "+secret.text("hosts"), "secrets."+name,
			"The value stays in the supervisor", "The value inside the sandbox", "contract.secrets."+name)
		d.secrets = append(d.secrets, known(name, "reference", source, "fetched_by", "Cordon's supervisor, as the user who starts it"))
	}
}

func (d *draft) calls() {
	for _, name := range names(d.section("tools")) {
		tool := d.section("tools").section(name)
		if tool["hidden"] == true {
			continue
		}
		effect, approval := tool.text("effect"), "when "+tool.text("approve")
		switch cmp.Or(tool.text("approve"), fmt.Sprint(effect == "write")) {
		case "true":
			approval = "always"
		case "false":
			approval = never
		}
		if effect == "write" && slices.Contains(d.list("writes_require"), any("approval")) {
			approval = "always"
		}
		schema := tool.text("pin")
		if tool["input"] != nil || tool["request"] != nil {
			schema = "the contract's input schema for " + name
		}
		target, point := tool.text("target"), "contract.tools."+name
		scope := strings.TrimSpace(tool.text("request")+" on "+target) + " (" + d.section("targets").section(target).text("environment") + ")"
		if tool["allow"] != nil {
			scope += ", if " + tool.text("allow")
		}
		d.tools = append(d.tools, observed(name, point, "effect", effect, "schema", schema, "scope", scope, "approval", approval, "justification", tool.text("why")))
		d.settings = append(d.settings, known("tool."+name, "setting", "tools."+name))
		if effect == "write" {
			d.flow("arguments of "+name, "output", "What it asks "+target+" to do, through "+name, "provider")
		} else {
			d.flow("results of "+name, "input", "What "+target+" answers to "+name, "provider")
		}
		// Whether a person is asked is policy, which the capability record has.
		d.cross("call "+name, "execution", "provider", "allow", "Call "+name+" on "+target+", under its rules", "tools."+name, "The gate is the only way to the target", "A call outside those rules arriving", point)
	}
	var sandboxTools []string
	for _, item := range d.list("sandbox_tools") {
		name := fmt.Sprint(item)
		d.tools = append(d.tools, observed(name, "contract.sandbox_tools."+name, "effect", "write", "schema", "Cordon's own", "scope", "A disposable sandbox", "approval", never))
		d.settings = append(d.settings, known("tool."+name, "setting", "sandbox_tools"))
		sandboxTools = append(sandboxTools, name)
	}
	for _, kind := range certify.Recipes(sandboxTools, d.section("files").text("workspace") == "staged") {
		if d.terms["sandbox_recipes"] != nil && !slices.Contains(d.list("sandbox_recipes"), any(kind)) {
			d.cross("recipe "+kind, "execution", "operator", "deny", "Ask for a sandbox by a recipe with "+kind, "sandbox_recipes", "The gate holds each recipe against the contract",
				"Such a sandbox being opened", "contract.recipes."+kind)
			continue
		}
		d.cross("recipe "+kind, "execution", "operator", "allow", "Ask for a sandbox by a recipe with "+kind, "sandbox_tools", "The gate holds each recipe against the contract",
			map[string]string{
				"folder": "Another folder than the served workspace being opened", "files": "One of its files landing outside its workspace", "git": "A clone from an unlisted host",
				"contract": "A sandbox with more than the contract grants", "continue": "Another agent's changes being read",
			}[kind], "contract.recipes."+kind)
	}
}

func (d *draft) refusals() (all []*node) {
	for i, row := range [][3]string{
		{"A hidden tool, or a sandbox tool that is not listed, is asked for", "It is not listed, and is refused", "contract.refusals.denied"},
		{"A tool that the contract does not name is called", "UNKNOWN_TOOL", "contract.refusals.unknown"},
		{"A call breaks its tool's schema", "INVALID_ARGUMENTS", "contract.refusals.arguments"},
		{"A host that is not listed is dialled", "NETWORK_DENIED", "contract.network.unlisted"},
	} {
		all = append(all, observed(refusalCases[i], row[2], "case", row[0], "expected", row[1]))
	}
	for _, unit := range names(d.section("budgets")) {
		budget := d.section("budgets").section(unit)
		for _, bound := range names(budget) {
			if key := "budgets." + unit + "." + bound; certify.CanRefuse(unit, bound) {
				all = append(all, observed(key, "contract."+key, "case", "A call would go over "+key+", which is "+budget.text(bound), "expected", "That budget's code"))
			}
		}
	}
	return all
}

func alternatives() []*node { return []*node{groupOf("id", "virtual machine")} }

func (d *draft) isolation() {
	all := [][4]string{
		{"files", "It reads only what it was granted", "A mount namespace, and Landlock", "contract.other-files"},
		{"processes", "It cannot reach the host's processes", "A process namespace", "processes.others"},
		{"privileges", "It has no capabilities", "A user namespace, with every capability dropped", "privileges.capabilities"},
		{"system calls", "It cannot make namespaces, or use the kernel's keyrings", "A seccomp filter", "privileges.syscalls"},
		{"network", "It has no route out", "A network namespace", "contract.network.unlisted"},
		{"lookups", "Its lookups do not leave", "A resolver inside", "dns"},
		{"tools", "It reaches a target only through the gate", "A network namespace, and the gate", "tools.listed"},
		{"credentials", "It is given a placeholder for a secret, and no answer brings the value back", "Placeholders, swapped outside", "secrets.placeholder"},
		{"neighbours' ports", "It cannot reach another run's ports", "A network namespace for each run", "neighbours.network"},
		{"neighbours' files", "It cannot read another run's staged or temporary files", "A stage for each run", "neighbours.files"},
		{"teardown", "Nothing outlives the run", "A process namespace", "teardown.kill"},
	}
	for _, limit := range []string{"time", "memory", "processes", "disk", "result_size", "result_entries"} {
		if value := d.section("limits").text(limit); value != "" && value != "none" {
			all = append(all, [4]string{"limit on " + limit, "It keeps to a limit on " + limit + ", set to " + value, "The best means that the host has", "contract.limits." + limit})
		}
	}
	for _, row := range all {
		setting := "built into Cordon"
		if limit, ok := strings.CutPrefix(row[3], "contract.limits."); ok {
			setting = "limits." + limit
		}
		d.properties = append(d.properties, observed(row[0], row[3], "claim", row[1], "layer", sandboxLayer, "mechanism", row[2]))
		d.settings = append(d.settings, known("property."+row[0], "setting", setting))
	}
}

func (d *draft) convergence() []*node {
	all := []*node{
		observed("apply", PointApply, "claim", "The installed catalog, read back, has this very contract under the organisation's signature"),
		observed("drift", PointDrift, "claim", "A change to the installed catalog is noticed"),
		observed("secrets", "audit", "claim", "The log holds no secret"),
	}
	if len(d.secrets) > 0 {
		all = append(all, observed("exposure", PointExposure, "claim", "No real secret's value is where a run can read it, or in this packet"))
	}
	return all
}
