package contract

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"
)

// What a target and an approval have if the contract does not say.
const (
	DefaultLag    = 3 * time.Second
	DefaultExpiry = 24 * time.Hour
)

// An Environment says how real a target is.
type Environment string

// The environments. There are no others.
const (
	Sandbox    Environment = "sandbox"
	Staging    Environment = "staging"
	Production Environment = "production"
)

// A Requirement is something that a contract can ask of every write.
type Requirement string

// The requirements.
const (
	RequireKey      Requirement = "idempotency_key" // also over MCP, which has none of its own
	RequireApproval Requirement = "approval"
)

// A TargetKind says which protocol a target speaks.
type TargetKind string

// The kinds of target.
const (
	HTTPTarget    TargetKind = "http"
	MCPTarget     TargetKind = "mcp"
	AdapterTarget TargetKind = "adapter"
)

// An Instance says who shares one process, or one MCP session, of a target.
type Instance string

// The ways to share a target.
const (
	PerTenant Instance = "tenant"
	PerRun    Instance = "run"
	Shared    Instance = "shared"
)

// A Target is a system on which Cordon acts for the agent.
type Target struct {
	Name        string
	Kind        TargetKind
	Environment Environment
	Shadow      bool          // writes are decided and recorded, and not sent
	Timeout     time.Duration // of one call; never zero
	Recheck     time.Duration // how long its list of tools is relied on
	Lag         time.Duration // how long after a write its reads may still show the earlier state
	Instance    Instance      // Shared for an HTTP target, which keeps no session
	Idle        time.Duration // an instance that is unused for this long is ended; zero if not given

	// A target has either a URL or a Command.
	URL               string
	Headers           map[string]string // by name in lower case; ${NAME} stands for a secret
	IdempotencyHeader string
	// ActorHeader and TenantHeader, if set, tell the target for whom a call is made.
	ActorHeader, TenantHeader string
	OAuth                     *OAuth `json:",omitempty"` // set if an MCP server takes a sign-in

	Command []string
	Dir     string // the folder of the file that declared it, where relative words start
	// Reach is the contract of the command's sandbox. It is set if Command is.
	Reach *Contract
}

// A Tool is something that an agent may ask a target to do. Conditions are
// CEL, and one that is empty was not given.
type Tool struct {
	Name, Target string
	Upstream     string // the target's name for it; never empty
	Read         bool   // it has no effect
	Hidden       bool   // it serves observe and undo only
	Repeats      bool   // an identical write without a key is meant, and is no retry
	Description  string
	Why          string
	Pin          string // the digest that the target's definition must have, if given
	Lock         string `json:"-"` // the lock file that gave Pin, if one did

	Method, Path  string          // for an HTTP target; {name} in Path is an argument, and a query is fixed
	Input, Output json.RawMessage `json:",omitempty"` // JSON Schemas in canonical form, or nil
	URLs          []string        // arguments that may hold a URL that network.allow covers
	Text          []string        // arguments in which the target follows no URL

	Observe, Undo          *Step
	Allow, Approve, Expect string
	Approval               Approval
	Cost                   map[string]string // by unit
}

// A Step is a call that Cordon makes on a tool's behalf.
type Step struct {
	Tool, Args   string
	When, Expect string // for undo only
}

// Approval says whose agreement an action needs.
type Approval struct {
	Expires   time.Duration // never zero
	Reviewers []string      // names or groups; empty: any reviewer
	Count     int           // at least 1
	Bind      []string      // the fields of before that must not change; nil: all of it
}

// Actions is the budget that counts tool calls.
const Actions = "actions"

// A Budget bounds the spending of one unit. A nil bound is none.
type Budget struct {
	PerAction, PerRun, PerDay *int64
}

// Tool returns the tool with this name, hidden or not, or else the resource or prompt, or nil.
func (c *Contract) Tool(name string) *Tool {
	for _, list := range [...][]*Tool{c.Tools, c.Content} {
		if i := slices.IndexFunc(list, func(t *Tool) bool { return t.Name == name }); i >= 0 {
			return list[i]
		}
	}
	return nil
}

// Target returns the target with this name, or nil.
func (c *Contract) Target(name string) *Target {
	if i := slices.IndexFunc(c.Targets, func(t *Target) bool { return t.Name == name }); i >= 0 {
		return c.Targets[i]
	}
	return nil
}

// NeedsKey reports whether a call of t must have an idempotency key over every protocol.
func (c *Contract) NeedsKey(t *Tool) bool {
	target := c.Target(t.Target)
	return !t.Read && (slices.Contains(c.WritesRequire, RequireKey) || target != nil && target.Environment == Production)
}

// NeedsApproval reports whether each call of t waits for a reviewer, whatever its approve says.
func (c *Contract) NeedsApproval(t *Tool) bool {
	return !t.Read && slices.Contains(c.WritesRequire, RequireApproval)
}

// Private reports whether no other instance of the target can see what one has been sent.
func (t *Target) Private() bool {
	return t.Instance != Shared && t.Reach != nil && len(t.Reach.Files.Write)+len(t.Reach.Network.Endpoints()) == 0
}

// Names reports whether targets in e may be called.
func (c *Contract) Names(e Environment) bool {
	return slices.Contains(c.Environments, e) || c.Environments == nil && e == Sandbox
}

// TargetsUse reports whether a target's headers or reach name a secret.
func (c *Contract) TargetsUse(secret string) bool {
	return slices.ContainsFunc(c.Targets, func(t *Target) bool {
		return slices.ContainsFunc(slices.Collect(maps.Values(t.Headers)), func(value string) bool { return strings.Contains(value, "${"+secret+"}") }) ||
			t.Reach != nil && slices.ContainsFunc(t.Reach.Secrets, func(s Secret) bool { return s.Name == secret })
	})
}

// DefaultInstance returns what Instance is if the contract does not say.
func (t *Target) DefaultInstance() Instance {
	if t.Kind == HTTPTarget {
		return Shared
	}
	return PerTenant
}
