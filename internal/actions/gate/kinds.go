package gate

import (
	"fmt"
	"slices"

	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
)

// The types of action, as the log spells them.
const (
	TypeConnect      = "connect"
	TypeRequest      = "request"
	TypeRefresh      = "refresh"
	TypeInbound      = "inbound"
	TypeAllow        = "allow"
	TypeExec         = "exec"
	TypeTool         = "tool"
	TypeDelegate     = "delegate"
	TypeTenantCreate = "tenant.create"
	TypeTenantReset  = "tenant.reset"
	TypeTenantDelete = "tenant.delete"
	TypeInspect      = "inspect"
	TypeProvision    = "provision"
	TypeExecute      = "execute"
	TypeDiscard      = "discard"
	TypeManage       = "manage"
	TypeVerify       = "verify"
	TypePromote      = "promote"
	TypeUndo         = "undo"
)

// An exemption is a set of the things that do not stop an operator. They always stop an agent.
type exemption uint8

const (
	afterRun    exemption = 1 << iota // the run was revoked, or has ended
	whilePaused                       // only for what sends nothing and starts nothing
)

type kindInfo struct {
	name   string
	roles  role // who may ask for it
	exempt exemption
}

// kinds registers every type of action. The gate refuses any other.
var kinds = [...]kindInfo{
	{TypeConnect, agent, 0},
	{TypeRequest, agent, 0},
	{TypeRefresh, agent, 0},
	{TypeInbound, agent | operator, 0},
	{TypeAllow, operator, whilePaused}, // each connection that follows is an action of its own
	{TypeExec, operator, 0},
	{TypeTool, agent | operator, afterRun}, // an operator's call undoes an agent's
	{TypeDelegate, agent, 0},
	{TypeTenantCreate, operator, afterRun},
	{TypeTenantReset, operator, afterRun},
	{TypeTenantDelete, operator, afterRun},
	{TypeInspect, operator, afterRun},
	{TypeProvision, agent | operator, afterRun}, // an operator's belongs to no run
	{TypeExecute, agent | operator, 0},
	{TypeDiscard, agent | operator, afterRun | whilePaused}, // a stopped agent must not destroy what it did
	{TypeManage, agent | operator, afterRun},
	{TypeVerify, operator, afterRun},
	{TypePromote, operator, 0},
	{TypeUndo, operator, afterRun}, // what a revoked run applied can still be taken back
}

// kindNamed returns a row that nobody may ask for, if the type is not registered.
func kindNamed(name string) kindInfo {
	for _, k := range &kinds {
		if k.name == name {
			return k
		}
	}
	return kindInfo{name: name}
}

// exemptions returns what does not stop by from an action of this kind.
func (k kindInfo) exemptions(by Principal) exemption {
	if by.IsOperator() {
		return k.exempt
	}
	return 0
}

// A Kind is the facts about one action, and the rule that decides on them. Only the types in this
// file implement it, so no caller brings a decision of its own.
type Kind interface {
	// Decide does no I/O. It is the only thing that can allow an action: the Action's functions can only refuse it, or ask.
	Decide() policy.Decision
	actionType() string
}

// MaxConnections bounds the connections and UDP flows that a run has open at once.
const MaxConnections = 4096

// Connect is a connection or a UDP flow from a sandbox to the outside.
type Connect struct {
	Network  *contract.Network
	Endpoint policy.Endpoint
	Open     int // how many the run has open, with this one
}

func (Connect) actionType() string { return TypeConnect }

// Decide goes by network.allow.
func (k Connect) Decide() policy.Decision {
	if k.Open > MaxConnections {
		return policy.Denying(policy.RateLimited, "this run already has 4096 connections open", "close some of them")
	}
	return policy.Connect(k.Network, k.Endpoint)
}

// Unlisted is an agent's wish for an endpoint that no rule lists.
type Unlisted struct {
	Network  *contract.Network
	Endpoint policy.Endpoint
}

func (Unlisted) actionType() string { return TypeConnect }

// Decide asks a reviewer only about an endpoint that could be added.
func (k Unlisted) Decide() policy.Decision {
	e := k.Endpoint
	if _, err := k.Network.With(contract.Rule{Host: e.Host, Port: e.Port, Protocol: e.Protocol}); err != nil {
		return policy.Denying(policy.NetworkDenied, e.String()+" cannot be allowed: "+err.Error(), "")
	}
	return policy.Connect(k.Network, e)
}

// Request is one HTTP request on an inspected connection.
type Request struct {
	Network  *contract.Network
	Endpoint policy.Endpoint
	HTTP     policy.Request
	Probe    bool // it is git's probe before a push, which the proxy answers and does not send
}

func (Request) actionType() string { return TypeRequest }

// Decide goes by network.requests.
func (k Request) Decide() policy.Decision {
	d := policy.HTTP(k.Network, k.Endpoint, k.HTTP)
	if d.Verdict == policy.Ask && k.Probe {
		return policy.Allowing("git's probe before a push, which is answered and not sent")
	}
	return d
}

// Inbound is a connection from the host to a sandbox.
type Inbound struct {
	Network *contract.Network
	Port    uint16
}

func (Inbound) actionType() string { return TypeInbound }

// Decide goes by network.publish.
func (k Inbound) Decide() policy.Decision { return policy.Inbound(k.Network, k.Port) }

// Preview is a harness's connection to a port of a disposable sandbox.
type Preview struct {
	Contract *contract.Contract
	Port     uint16
	Own      bool // Cordon listens on that port inside
}

func (Preview) actionType() string { return TypeInbound }

// Decide lets whoever has the shell reach the sandbox's own servers, as a command could.
func (k Preview) Decide() policy.Decision {
	if k.Own || slices.Contains(k.Contract.Network.HostPorts, k.Port) {
		return policy.Denying(policy.NetworkDenied, fmt.Sprintf("port %d is Cordon's or the host's, and not the sandbox's", k.Port), "")
	}
	return Execute{Contract: k.Contract, Tool: "shell"}.Decide()
}

// ToolCall is a call of a target's tool. Its arguments are checked in Action.Validate, as that needs the target's schema.
type ToolCall struct {
	Name         string
	Tool         *contract.Tool // nil if the caller may name none such
	OtherTenant  bool           // the request names a tenant that is not the run's
	Outdated     bool           // the contract failed to reload
	Lapsed       *Refusal       // set while the catalog that chose the contract is missing, damaged or expired
	Compensating bool           // Cordon sends it unasked, to undo a write that did not do what was expected
}

func (ToolCall) actionType() string { return TypeTool }

// Decide goes by the contract's list of tools.
func (k ToolCall) Decide() policy.Decision {
	switch {
	case k.OtherTenant:
		return policy.Denying(policy.TenantMismatch, "the request names a tenant that is not this run's", "leave the tenant out")
	case k.Tool == nil:
		section, key := contract.SplitName(k.Name)
		return policy.Denying(policy.UnknownTool, fmt.Sprintf("there is no %s %.80q", section[:len(section)-1], key), "list it under "+section+" in the contract")
	case k.Lapsed != nil && !k.Compensating:
		return k.Lapsed.Decision
	case k.Outdated && !k.Tool.Read && !k.Compensating:
		return outdated("writes are refused")
	}
	return policy.Allowing("tools")
}

// outdated refuses what would begin under a contract that is no longer the one that is meant.
func outdated(what string) policy.Decision {
	return policy.Denying(policy.Unavailable, what+", as the gateway's contract failed to reload", "have an operator correct it and reload")
}

// Delegate opens a child run.
type Delegate struct {
	Outdated bool
	Lapsed   *Refusal
}

func (Delegate) actionType() string { return TypeDelegate }

// Decide refuses under a lapsed catalog or an outdated contract.
func (k Delegate) Decide() policy.Decision {
	if k.Lapsed != nil {
		return k.Lapsed.Decision
	} else if k.Outdated {
		return outdated("new work is refused")
	}
	return policy.Allowing("delegation.depth")
}

// TenantChange creates, resets or deletes a tenant in an adapter.
type TenantChange struct {
	Type     string // TypeTenantCreate, TypeTenantReset or TypeTenantDelete
	Contract *contract.Contract
	Target   *contract.Target
	Outdated bool
	Lapsed   *Refusal
}

func (k TenantChange) actionType() string {
	if k.Type != TypeTenantCreate && k.Type != TypeTenantReset && k.Type != TypeTenantDelete {
		return ""
	}
	return k.Type
}

// Decide goes by the environments that the contract names.
func (k TenantChange) Decide() policy.Decision {
	if k.Lapsed != nil && k.Type != TypeTenantCreate {
		return k.Lapsed.Decision
	} else if k.Outdated && k.Type != TypeTenantCreate {
		return outdated("the tenant cannot be changed")
	}
	return policy.Environment(k.Contract, k.Target)
}

// Provision opens a disposable sandbox.
type Provision struct {
	Outdated bool
	Implied  bool // nobody asked for it by name, so it may be wanted for a read
}

func (Provision) actionType() string { return TypeProvision }

// Decide refuses under an outdated contract.
func (k Provision) Decide() policy.Decision {
	if k.Outdated && !k.Implied {
		return outdated("new work is refused")
	}
	return policy.Allowing("sandbox_tools")
}

// Execute is a call of a tool in a disposable sandbox.
type Execute struct {
	Contract *contract.Contract
	Tool     string
	Recipe   bool // it puts a recipe's resources in place, which was decided as a Provision
}

func (Execute) actionType() string { return TypeExecute }

// Decide goes by sandbox_tools.
func (k Execute) Decide() policy.Decision {
	if !k.Recipe && !slices.Contains(k.Contract.SandboxTools, k.Tool) {
		return policy.Denying(policy.UnknownTool, fmt.Sprintf("there is no tool %.80q", k.Tool), "")
	}
	return policy.Allowing("sandbox_tools")
}

// A ByRole is a kind that no rule of a contract covers: whoever the table lets ask for it may have it.
type ByRole struct{ name string }

// The kinds that have no facts.
var (
	Refresh = ByRole{TypeRefresh} // Cordon renews a login that it holds for the run
	Allow   = ByRole{TypeAllow}   // a live run may reach one more endpoint, or publish one more port
	Exec    = ByRole{TypeExec}    // a person starts a command inside a live run
	Inspect = ByRole{TypeInspect} // a certification is given a target's client
	Discard = ByRole{TypeDiscard} // a disposable sandbox's changes are dropped
	Manage  = ByRole{TypeManage}  // a disposable sandbox is renewed, paused, resumed or narrowed
	Verify  = ByRole{TypeVerify}  // verifiers judge a result that is not promoted here
	Promote = ByRole{TypePromote} // a result is applied or published
	Undo    = ByRole{TypeUndo}    // that is taken back
)

func (k ByRole) actionType() string { return k.name }

// Decide allows.
func (k ByRole) Decide() policy.Decision { return policy.Allowing(k.name) }

// rejected is the kind behind Gate.Reject.
type rejected struct {
	name string
	why  policy.Decision
}

func (k rejected) actionType() string      { return k.name }
func (k rejected) Decide() policy.Decision { return denial(k.why).Decision }
