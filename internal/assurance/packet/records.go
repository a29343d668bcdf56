package packet

import "slices"

// The records. Each name is also that of its file, and of its gate.
const (
	Boundary   = "boundary"
	Capability = "capability"
	Placement  = "placement"
	Desired    = "desired-state"
	Recovery   = "recovery"
)

const (
	fromContract = "contract" // the source of a row that init keeps current
	byCordon     = "cordon"   // the observer that is the host's own key
	sandboxLayer = "sandbox"  // the only layer that Cordon observes
)

var (
	zoneKinds      = []string{"operator", "execution", "data", "secret", "provider", "audit"}
	layers         = []string{"shared-process", sandboxLayer, "container", "vm", "host"}
	refusalCases   = []string{"denied", "unknown", "arguments", "destinations"}
	desiredRows    = []string{"apply", "drift", "secrets"}
	promotionKinds = []string{"canary", "authorisation", "egress", "audit", "rollback", "service-objective"}
)

// A kind is one of the five records.
type kind struct {
	name, title, purpose string
	aspects              []aspect // whose change reopens its gate
	own                  func() []field
}

var kinds = []kind{
	{Boundary, "Boundary", "Where the agent runs, and everything that crosses into or out of that place.",
		[]aspect{workload, permission, provider}, boundaryFields},
	{Capability, "Capability contract", "Each tool that the agent may use, why, and what becomes of any other.",
		[]aspect{workload, permission, policy, provider}, capabilityFields},
	{Placement, "Placement", "What the workload is grouped with, and what really isolates it.",
		[]aspect{workload, runtime}, placementFields},
	{Desired, "Desired state", "The reviewed configuration, who applies it, and how drift is seen.",
		[]aspect{workload, permission, policy, runtime, provider, configuration}, desiredFields},
	{Recovery, "Recovery rehearsal", "The failures that are rehearsed, and how soon each must be mended.",
		[]aspect{workload, permission, policy, runtime, provider}, recoveryFields},
}

func kindOf(name string) kind {
	return kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.name == name })]
}

func (k kind) fields() field {
	var basis []field
	for _, a := range k.aspects {
		basis = append(basis, ask(string(a), "A digest.").may())
	}
	return section("", k.purpose, slices.Concat([]field{
		ask("workload", "What is the workload called?").short(),
		ask("revision", "Which revision of it is this? Raise it, in all five records, when the workload itself changes.").short(),
		ask("reviewer", "Who reviewed this record? cordon packet review fills this in.").short(),
		ask("date", "On which day?").as(aDate),
		oneOf("evidence_level", "What does this record rest on? The gates work that out, whatever stands here.", "design", "runtime"),
	}, k.own(), []field{section("basis", "What was reviewed. cordon packet review sets it, and a change reopens the gate.", basis...)})...)
}

// probed is what a row needs in order to be observed.
func probed(fields ...field) []field {
	return append(fields, ask("point", "At which enforcement point is it observed? Give the id of the check.").known(),
		ask("observed_by", "Who observes that: cordon, or which observer of the trust file?").short())
}

func boundaryFields() []field {
	return []field{
		ask("packet", "The packet's id, under which its receipts are logged. cordon packet init sets it.").may(),
		ask("fictional", "Is this a teaching example? Then write yes; it can never be ready for production.").may(),
		ask("task", "What is the agent there to do?"),
		ask("data_classification", "How sensitive is the data that it can reach?"),
		ask("requester", "Who asks for its work?"),
		ask("owner", "Who owns it, and keeps it working? This stands for each owner that is left out.").may(),
		ask("approver", "Which registered reviewer approves its writes, configuration and drills? This stands for each approver that is left out.").short(),
		oneOf("risk_tier", "How bad is the worst that it could do?", "low", "medium", "high", "critical"),
		table("zones", "Which zones are there? One of each kind is needed.",
			oneOf("kind", "Which kind of zone is it?", zoneKinds...).known(), ask("holds", "What is in it?").known(), ask("owner", "Who owns what is in it?").unless(theOwner)),
		table("flows", "What goes into the agent, and what comes out?",
			oneOf("direction", "Into the agent, or out of it?", "input", "output").known(), ask("what", "What is it?").known(), ask("zone", "Which zone does it come from, or go to?").known()),
		table("crossings", "What may cross between zones, and what is refused?", probed(
			ask("from", "From which zone?").known(), ask("to", "To which zone?").known(), ask("identity", "As whom?").known(), ask("operation", "What is done?").known(),
			oneOf("decision", "Is it allowed, denied, or left to a person?", "allow", "deny", "ask").known(), ask("authority", "Who or what decides that?").known(),
			ask("mechanism", "What refuses anything else?").known(), ask("observation", "What would show that this is false?").known())...),
		many("non_claims", "What does this packet not claim?"),
		section("public", "Text for cordon packet declassify, written afresh for strangers.",
			ask("title", "What may the workload be called in public?").may(), ask("summary", "What may be said of it?").may(),
			many("lessons", "What was learned?").may(), many("non_claims", "What should a stranger not conclude?").may()),
	}
}

func capabilityFields() []field {
	return []field{
		ask("approval_path", "Who is asked about a call that needs approval, and where?"),
		ask("egress", "Where may the agent connect?").known(),
		ask("credential_custody", "How do credentials stay out of its reach?").known(),
		table("tools", "Which tools may it call?", probed(
			oneOf("effect", "Does it read or write?", "read", "write").known(), ask("schema", "What identifies its schema? For a target's own, pin it in the contract.").known(),
			ask("scope", "What may it touch?").known(), ask("approval", "When must a person agree? Write never if nobody is asked.").known(),
			ask("justification", "Why does the task need it?"), ask("unattended_because", "Why may this write go without a person's decision?").may())...),
		table("refusals", "What becomes of other calls? The rows denied, unknown, arguments and destinations are needed.",
			probed(ask("case", "What is tried?").known(), ask("expected", "Which refusal is expected?").known())...),
		section("audit", "The record of each decision.", probed(ask("event", "What does an event hold?").known())...),
	}
}

func placementFields() []field {
	return []field{
		section("grouping", "Whom it is administered with. A grouping contains nothing.",
			ask("name", "Which team, project or tenant is it grouped under?").unless(theOwner), many("members", "What else is in that group?"), ask("rationale", "Why is it grouped so?")),
		section("isolation", "What contains it.",
			oneOf("boundary", "Which kind of boundary does it run in?", layers...), ask("enforced_by", "What enforces that boundary?"), ask("owner", "Who keeps that working?").unless(theOwner),
			ask("neighbours", "What else runs beside it?"), ask("shared", "What does it share with them?")),
		table("alternatives", "Which other placements were weighed? At least one is needed.", ask("tradeoff", "What would it gain and cost, and why was it rejected?")),
		table("properties", "Which kinds of isolation are claimed?", probed(
			ask("claim", "What cannot cross?").known(), oneOf("layer", "At which layer?", layers...).known(), ask("mechanism", "What enforces it?").known())...),
		many("residual_risks", "Which risks remain with this placement?"),
	}
}

func desiredFields() []field {
	return []field{
		ask("contract", "Where is the contract, from this folder? Leave it out if Cordon does not run the workload.").may(),
		ask("policy_revision", "Which immutable revision of the policy is this?").known(),
		section("pins", "Without a contract: a version of each, whose change reopens the gates that it affects.",
			ask(string(permission), "Of its permissions?").may(), ask(string(runtime), "Of its runtime?").may(), ask(string(provider), "Of its routes to providers?").may()),
		table("artifacts", "Which programs or images make up the workload?",
			ask("path", "Where is the file or folder with its program? In this record, start from the packet's folder. It is digested at each check.").may(), ask("digest", "Or what is its digest?").as(aDigest).may()),
		ask("owner", "Who owns this configuration, and applies it?").unless(theOwner),
		ask("approver", "Who authorises an apply?").unless(theApprover),
		ask("target", "Where is it applied?"),
		ask("preflight", "How is the difference reviewed before an apply?"),
		ask("rollback_target", "Which known-good revision would be put back?"),
		many("not_executed", "Which operations have not been carried out, beside those that Cordon lists?").may(),
		table("settings", "Where is each decision kept? Needed: crossing.ID, tool.ID, property.ID and grouping.",
			ask("setting", "Which versioned setting has it?").known().may(), ask("manual_control", "Or who does what by hand?").may()),
		table("secrets", "Which secrets are used? Never write a value.",
			ask("reference", "Where is it fetched from?").known(), ask("fetched_by", "Who may fetch it?").known(), ask("owner", "Who owns it?").unless(theOwner), ask("rotation", "How is it rotated and revoked?")),
		table("observations", "What shows convergence? The rows apply, drift and secrets are needed.", probed(ask("claim", "What must be seen?").known())...),
	}
}

func recoveryFields() []field {
	return []field{
		ask("scope", "In which safe environment are failures rehearsed?"),
		ask("approver", "Which registered reviewer approves a rehearsal?").unless(theApprover).short(),
		ask("known_good", "What is restored from?"),
		ask("command", "Which command does a short, typical task of the workload? Drills run it under the contract, from the workspace's top.").may(),
		many("checks", "Which commands exit 0 only if that task was done right? Each runs on what it left.").may(),
		ask("objective", "How soon must it work again after a failure? Write a time such as 5m. This stands for each objective that is left out.").as(aDuration).may(),
		ask("observer", "For production-ready alone: which observer of the trust file watches the real service?").may(),
		table("triggers", "Which failures are rehearsed?",
			ask("fault", "What goes wrong?").known(), ask("expected", "How should that fail closed?").known(), ask("restore", "How is it mended?").known(),
			many("checks", "Which checks are made before, and again after?").known(), ask("owner", "Who mends it?").unless(theOwner),
			ask("objective", "How soon must it work again? Write a time such as 5m.").as(aDuration).unless(theObjective), ask("observed_by", "Who rehearses it: cordon, or which observer of the trust file?")),
		table("promotion", "For production-ready alone: the evidence of each kind.",
			ask("point", "At which enforcement point is it observed?").may(), ask("observed_by", "Who observes that?").unless(theObserver).may()),
		ask("on_failure", "What is stopped or rolled back if a check fails?"),
		many("non_claims", "What would a successful rehearsal still not show?"),
	}
}
