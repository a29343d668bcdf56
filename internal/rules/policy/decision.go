// Package policy answers whether a contract allows something.
//
// Its functions are pure: values in, a Decision out. They assume that the
// caller then acts on exactly the values that were judged. Allowing an
// endpoint says nothing about what is sent to it.
package policy

import "net/netip"

// A Verdict is the answer to a request. The zero value denies.
type Verdict int

// The verdicts.
const (
	Deny Verdict = iota
	Allow
	Ask
)

// String returns "allow", "ask" or, for any other value, "deny".
func (v Verdict) String() string {
	switch v {
	case Allow:
		return "allow"
	case Ask:
		return "ask"
	default:
		return "deny"
	}
}

// A Code names the kind of a refusal. Scripts rely on the spellings.
type Code string

// The refusal codes.
const (
	NetworkDenied    Code = "NETWORK_DENIED"    // no rule lists the endpoint
	AddressRefused   Code = "ADDRESS_REFUSED"   // a listed name led to an address that is off limits
	NameMismatch     Code = "NAME_MISMATCH"     // the TLS server name is not the host that was dialled
	Conflict         Code = "CONFLICT"          // the target changed since it was observed
	VerifierRejected Code = "VERIFIER_REJECTED" // a verifier did not accept the result
	PolicyDenied     Code = "POLICY_DENIED"     // a rule or condition said no, or none said yes
	ApprovalRequired Code = "APPROVAL_REQUIRED" // a person must agree, and none has
	Expired          Code = "EXPIRED"           // the run or the request is over
	Unavailable      Code = "UNAVAILABLE"       // the action could not be observed or recorded
	Unauthenticated  Code = "UNAUTHENTICATED"   // the action has no identity
	InvalidRequest   Code = "INVALID_REQUEST"   // the request is malformed, or can be read two ways
	RateLimited      Code = "RATE_LIMITED"      // too much at once

	ForeignCredential Code = "FOREIGN_CREDENTIAL" // a host that has a secret bound was sent another credential
	InsecureSecret    Code = "INSECURE_CHANNEL"   // a secret would have travelled without TLS
	SecretNotBound    Code = "SECRET_NOT_BOUND"   // a held secret's value was about to go to a host that it is not bound to
	SecretInChange    Code = "SECRET_IN_CHANGE"   // a changed file contains a held secret

	NotFound  Code = "NOT_FOUND" // there is no such thing, or none that the caller may see
	Forbidden Code = "FORBIDDEN" // the token is not for this route

	IdempotencyRequired Code = "IDEMPOTENCY_REQUIRED" // a write came without a key
	IdempotencyConflict Code = "IDEMPOTENCY_CONFLICT" // the key was used for other content
	GlobalKillSwitch    Code = "GLOBAL_KILL_SWITCH"   // everything is paused
	TenantKillSwitch    Code = "TENANT_KILL_SWITCH"   // the tenant is paused
	RunPaused           Code = "RUN_PAUSED"           // the run is paused
	Revoked             Code = "REVOKED"              // the run's authority was taken away
	TenantMismatch      Code = "TENANT_MISMATCH"      // the request names another tenant than its token's
	UnknownTool         Code = "UNKNOWN_TOOL"         // the contract lists no such tool, or hides it
	ProductionDenied    Code = "PRODUCTION_DENIED"    // the target is in production, which the contract does not name
	TargetNotAllowed    Code = "TARGET_NOT_ALLOWED"   // the target is in another environment that it does not name, or was dialled directly
	SchemaChanged       Code = "SCHEMA_CHANGED"       // the target's definition of the tool is not the pinned one
	InvalidArguments    Code = "INVALID_ARGUMENTS"    // the arguments do not fit the schema
	InvalidAmount       Code = "INVALID_AMOUNT"       // a cost is negative, or no whole number
	ActionLimit         Code = "ACTION_LIMIT_EXCEEDED"
	AmountLimit         Code = "AMOUNT_LIMIT_EXCEEDED"
	RunAmountLimit      Code = "RUN_AMOUNT_LIMIT_EXCEEDED"
	DayAmountLimit      Code = "DAY_AMOUNT_LIMIT_EXCEEDED"
	ProposalLimit       Code = "PROPOSAL_BUDGET_EXCEEDED" // it would cost more than its own budget
	ApprovalRejected    Code = "APPROVAL_REJECTED"        // a reviewer said no
	ApprovalStale       Code = "APPROVAL_STALE"           // what was approved is no longer what would happen
)

// A Decision is a verdict with its grounds. The zero value denies.
type Decision struct {
	Verdict Verdict
	Code    Code   // set unless allowed
	Reason  string // a sentence, in lower case and with no full stop
	Fix     string // the smallest change that would allow it, if there is one
	Rule    string // what allowed it, or asks about it
	Need    *Need  // set if a change to the contract would cure the denial
}

// A Need is what a contract lacks to allow something.
type Need struct {
	Endpoint Endpoint
	// Method is set if one request was refused, and not the connection. Path is
	// as rules match it, with escapes decoded, and is not a glob.
	Method, Path string
	WebSocket    bool
	// Pin is set if the endpoint is listed, but led to this address.
	Pin netip.Addr
}

func (d Decision) needing(need Need) Decision {
	d.Need = &need
	return d
}

// Allowed reports whether the verdict is Allow.
func (d Decision) Allowed() bool { return d.Verdict == Allow }

// Allowing returns the decision that rule allows the request.
func Allowing(rule string) Decision {
	return Decision{Verdict: Allow, Rule: rule, Reason: "allowed by " + rule}
}

// Asking returns the decision that rule leaves the request to a reviewer.
func Asking(rule string) Decision {
	return Decision{Verdict: Ask, Code: ApprovalRequired, Rule: rule, Reason: "a reviewer must agree, under " + rule}
}

// Denying returns a refusal.
func Denying(code Code, reason, fix string) Decision {
	return Decision{Code: code, Reason: reason, Fix: fix}
}

// Codes lists every Code.
var Codes = []Code{
	NetworkDenied, AddressRefused, NameMismatch, Conflict, VerifierRejected, PolicyDenied, ApprovalRequired, Expired, Unavailable,
	Unauthenticated, InvalidRequest, RateLimited, ForeignCredential, InsecureSecret, SecretNotBound, SecretInChange, NotFound, Forbidden,
	IdempotencyRequired, IdempotencyConflict, GlobalKillSwitch, TenantKillSwitch, RunPaused, Revoked, TenantMismatch, UnknownTool,
	ProductionDenied, TargetNotAllowed, SchemaChanged, InvalidArguments, InvalidAmount, ActionLimit, AmountLimit, RunAmountLimit,
	DayAmountLimit, ProposalLimit, ApprovalRejected, ApprovalStale,
}
