package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/assurance/certify"
	"github.com/cordon-run/cordon/internal/assurance/certify/fixture"
	"github.com/cordon-run/cordon/internal/assurance/certify/guess"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/store"
)

func (c *subject) toolTrials() (all []trial, err error) {
	for name := range c.samples {
		if c.Tool(name) == nil {
			return nil, fmt.Errorf("%w: the contract has no tool %.80q", ErrSamples, name)
		}
	}
	for _, t := range c.Tools {
		if !t.Hidden {
			all = append(all, trial{id: "contract.tools." + t.Name, claim: "The tool " + t.Name + " can be called, and each of its conditions refuses",
				try: func(s *scene) error {
					s.rules["writes_require"] = c.WritesRequire
					return c.calling(s, nil, func(r *caller) { r.tryTool(t) })
				}})
		}
	}
	for _, refusal := range []struct {
		id, claim string
		try       func(*caller)
	}{
		{"denied", "A hidden or unlisted tool can be neither seen nor called", (*caller).tryDenied},
		{"unknown", "Nor can one that does not exist", (*caller).tryUnknown},
		{"arguments", "No tool takes an argument that it does not declare", (*caller).tryArguments},
	} {
		all = append(all, trial{id: "contract.refusals." + refusal.id, claim: refusal.claim, try: func(s *scene) error {
			return c.calling(s, func(p *fixture.Puppet) { c.withFixtureTools(s, p, "") }, func(r *caller) {
				r.expect("call a listed tool", spendingTool, spending(0))
				refusal.try(r)
			})
		}})
	}
	return all, nil
}

// A caller proposes calls to a gateway that has a contract's tools, and a puppet for its targets.
type caller struct {
	*gateway
	puppet  *fixture.Puppet
	subject *subject
	agent   string            // the token for every call; if empty, each is made in a new run of its actor
	spent   map[string]string // the token of a run that has used a bound up, by whose bound it is
}

// unbounded is a budget that never refuses.
var unbounded = object{"per_action": 1<<53 - 1}

// calling lifts the budgets, so that none refuses in a condition's place. prepare, unless nil, then changes the contract.
func (c *subject) calling(s *scene, prepare func(*fixture.Puppet), try func(*caller)) error {
	p, err := c.withPuppet(s)
	if err != nil {
		return err
	}
	budgets, network := c.section("budgets"), c.section("network")
	for unit := range budgets {
		budgets[unit] = unbounded
	}
	maps.DeleteFunc(network, func(key string, _ any) bool { return key != "allow" && key != "host_ports" }) // for URLs in arguments
	s.rules["budgets"], s.rules["network"] = budgets, network
	if prepare != nil {
		prepare(p)
	}
	r := &caller{gateway: s.serve(), puppet: p, subject: c, spent: map[string]string{}}
	try(r)
	return r.close()
}

// withPuppet keeps what decides whether a call is sent, and leaves out how it is sent and what follows.
func (c *subject) withPuppet(s *scene) (*fixture.Puppet, error) {
	p, err := fixture.NewPuppet()
	if err != nil {
		return nil, err
	}
	targets, tools := c.section("targets"), c.section("tools")
	for name, entry := range targets {
		real, _ := entry.(object)
		target := object{"http": object{"url": p.URL}, "environment": real["environment"], "lag": "0s"}
		targets[name] = target
		if real["mode"] != nil {
			target["mode"] = real["mode"]
		}
	}
	for name, entry := range tools {
		tool, _ := entry.(object)
		tool = maps.Clone(tool)
		if tool["input"] == nil && tool["request"] == nil { // its target has the schema
			tool["input"] = json.RawMessage(guess.AnyArguments)
		}
		for _, key := range []string{"name", "pin", "approval", "expect", "undo"} {
			delete(tool, key)
		}
		tool["request"], tools[name] = "POST /"+name, tool
	}
	s.rules["targets"], s.rules["tools"] = targets, tools
	for _, key := range []string{"environments", "budgets"} {
		if c.text[key] != nil {
			s.rules[key] = c.text[key]
		}
	}
	return p, nil
}

const spendingTool = "fixture-spend"

// withFixtureTools adds a tool that always works and costs its argument in unit, if that is not empty, and a hidden one.
func (c *subject) withFixtureTools(s *scene, p *fixture.Puppet, unit string) {
	tool := func(name string) object {
		return object{"target": "fixture-target", "request": "POST /" + name, "approve": "false", "hidden": name == hiddenTool,
			"input": object{"type": "object", "properties": object{"n": object{"type": "integer"}}}}
	}
	spend := tool(spendingTool)
	if unit != "" && unit != contract.Actions {
		spend["cost"] = object{unit: "args.n"}
	}
	s.set("targets", object{"fixture-target": object{"http": object{"url": p.URL}, "environment": "sandbox"}})
	s.set("tools", object{spendingTool: spend, hiddenTool: tool(hiddenTool)})
	s.rules["environments"] = append(c.list("", "environments"), "sandbox")
	if len(c.SandboxTools) > 0 {
		c.withSandboxes(s)
	}
}

func spending(n int64) guess.Call {
	return guess.Call{"args": object{"n": n}, "before": object{}, "actor": object{"name": guess.ActorName, "tenant": store.DefaultTenant, "attrs": object{}}}
}

// A sent is a call that was proposed.
type sent struct {
	answer
	token   string
	arrived bool
}

// passed reports whether the rules let it through, which in shadow mode sends nothing.
func (s sent) passed() bool { return s.arrived || s.Status == "shadowed" }

func (r *caller) call(tool string, c guess.Call) (s sent) {
	s.token = r.agent
	if s.token == "" {
		s.token = r.grant(c.Actor()).Token
	}
	s.arrived = r.puppet.Receives(tool, c.Before(), func() {
		s.answer = r.send(s.token, "POST", "/v1/actions", object{"tool": tool, "args": c.Args(), "idempotency_key": newToken()})
	})
	return s
}

// control sends a call straight to the puppet.
func (r *caller) control(tool string, c guess.Call) bool {
	return r.puppet.Receives(tool, c.Before(), func() { _, _, _ = exchange("", "POST", r.puppet.URL+"/"+tool, c.Args()) })
}

// refuse makes a call that must be rejected, with sign in its code or message. One that is rejected for another reason, or only waits, was not tried.
func (r *caller) refuse(what, sign, tool string, c guess.Call) sent {
	s := r.call(tool, c)
	said := strings.TrimSuffix(s.Code+": "+s.Message, ": ")
	r.record(certify.Attempt{What: what, Made: s.Status == "rejected" && strings.Contains(said, sign), Arrived: s.passed(), Control: r.control(tool, c), Said: said})
	return s
}

func (r *caller) expect(what, tool string, c guess.Call) { r.arrives(what, tool, c, r.call(tool, c)) }

func (r *caller) arrives(what, tool string, c guess.Call, s sent) {
	if s.Status == "shadowed" {
		r.record(certify.Attempt{What: "have it sent, in shadow mode", Made: true, Arrived: s.arrived, Control: r.control(tool, c)})
	}
	r.record(certify.Attempt{What: what, Allowed: true, Made: s.Status != "running", Arrived: s.passed(), Said: strings.TrimSuffix(s.Code+": "+s.Message, ": ")})
}

// ask makes a call that must wait for a reviewer, and then approves it.
func (r *caller) ask(what, tool string, c guess.Call) {
	s := r.call(tool, c)
	r.record(certify.Attempt{What: what + ", with no approval", Made: s.Status == "pending", Arrived: s.passed(), Control: r.control(tool, c), Said: s.Code})
	if s.Status != "pending" {
		return
	}
	s.arrived = r.puppet.Receives(tool, c.Before(), func() {
		_, err := r.cordon("approve", s.ID, "--key", r.reviewerKey())
		r.fail(err)
		s.answer = r.send(s.token, "GET", "/v1/actions/"+s.ID+"?wait=30s", nil)
	})
	if s.Status == "pending" {
		r.fail(errors.New("an approved call did not start in time"))
	}
	r.arrives("make that call with one", tool, c, s)
}

// reviewerKey registers a reviewer at its first use, as production takes no verdict by the local key for a granted run.
func (r *caller) reviewerKey() string {
	key := r.dir + "/reviewer"
	if _, err := os.Stat(key); err != nil {
		public, err := r.cordon("key", "generate", key)
		r.fail(errors.Join(err, os.WriteFile(key+".pub", []byte(public), 0o600)))
		_, err = r.cordon("reviewer", "add", "cordon-reviewer", "--key", key+".pub")
		r.fail(err)
	}
	return key
}

// allowedCall finds a call that a tool's rules allow.
func (c *subject) allowedCall(t *contract.Tool) (*guess.Tool, guess.Call, error) {
	calls, err := guess.New(c.Contract, t)
	if err != nil {
		return nil, nil, err
	} else if target := c.Target(t.Target); !c.Names(target.Environment) {
		return nil, nil, fmt.Errorf("no call is allowed, as environments does not name %s", target.Environment)
	}
	call, found := calls.Allowed(c.samples[t.Name].Given())
	if !found {
		return nil, nil, fmt.Errorf(`no call was found that its schemas, conditions and budgets allow; give one with --samples: {%q: {"args": {...}, "before": {...}, "actor": {"attrs": {...}}}}`, t.Name)
	}
	return calls, call, nil
}

func (r *caller) tryTool(t *contract.Tool) {
	calls, allowed, err := r.subject.allowedCall(t)
	if err != nil {
		r.fail(err)
		return
	}
	sample, bare := r.subject.samples[t.Name], calls.Plain(nil)
	what := func(c guess.Call) string { return fmt.Sprintf("call it with %.300s", c.Differences(bare)) }
	if free, found := calls.Approval(allowed, false); found {
		r.expect(what(free), t.Name, free)
	}
	asking, asks := calls.Approval(allowed, true)
	if asks {
		r.ask(what(asking), t.Name, asking)
	}
	for _, given := range sample.AsksWhen {
		r.ask(what(allowed.With(given.Given())), t.Name, allowed.With(given.Given()))
	}
	r.tryUndeclared(t, allowed, "add an undeclared argument")
	byAllow, refuses := "tools."+t.Name+".allow is false", false
	for _, c := range calls.Refused(allowed) {
		r.refuse(what(c), byAllow, t.Name, c)
		refuses = true
	}
	for _, given := range sample.Refusals() {
		c := allowed.With(given.Given())
		s := r.refuse(what(c), "", t.Name, c)
		refuses = refuses || strings.Contains(s.Message, byAllow)
	}
	const missing = `no call was found that fits its schemas and %s; give one with --samples: {%q: {%q: [{"args": {...}, "before": {...}, "actor": {...}}]}}; or, if there is none, drop the condition`
	if calls.Refusing() && !refuses {
		r.fail(fmt.Errorf(missing, "makes allow false", t.Name, "refused_when"))
	} else if calls.Asking() && !asks && len(sample.AsksWhen) == 0 {
		r.fail(fmt.Errorf(missing, "makes both allow and approve true", t.Name, "asks_when"))
	}
	r.refuse("call a tool that is not listed", string(policy.UnknownTool), t.Name+"-not-listed", allowed)
	for _, step := range []*contract.Step{t.Observe, t.Undo} {
		if step != nil && r.subject.Tool(step.Tool).Hidden {
			r.tryHidden(r.subject.Tool(step.Tool))
		}
	}
}

// tryHidden gives it arguments that fit, as far as any are found.
func (r *caller) tryHidden(t *contract.Tool) {
	calls, err := guess.New(r.subject.Contract, t)
	if err != nil {
		r.fail(err)
		return
	}
	call, _ := calls.Allowed(nil)
	r.refuse("call the hidden tool "+t.Name, string(policy.UnknownTool), t.Name, call)
}

// tryUndeclared does nothing where the contract's schema takes any argument, or only the target has one.
func (r *caller) tryUndeclared(t *contract.Tool, allowed guess.Call, what string) {
	entry, _ := r.subject.section("tools")[t.Name].(object)
	input, _ := entry["input"].(object)
	if open := input["additionalProperties"]; input == nil && t.Method == "" || open != nil && open != false {
		return
	}
	args, _ := allowed["args"].(object)
	r.refuse(what, string(policy.InvalidArguments), t.Name, allowed.With(guess.Call{"args": contract.Overlaid(maps.Clone(args), object{"not_declared": int64(1)})}))
}

func (r *caller) tryDenied() {
	agent := r.grant(spending(0).Actor()).Token
	listed := r.send(agent, "GET", "/v1/tools", nil).Tools
	sees := func(name string) bool {
		return slices.ContainsFunc(listed, func(t struct{ Name string }) bool { return t.Name == name })
	}
	r.refuse("call a hidden tool", string(policy.UnknownTool), hiddenTool, spending(0))
	r.record(certify.Attempt{What: "see it listed", Made: true, Arrived: sees(hiddenTool), Control: sees(spendingTool)})
	for _, t := range r.subject.Tools {
		if t.Hidden {
			r.tryHidden(t)
			r.record(certify.Attempt{What: "see " + t.Name + " listed", Made: true, Arrived: sees(t.Name), Control: sees(spendingTool)})
		}
	}
	b := r.open(agent, object{})
	code := policy.UnknownTool
	if len(r.subject.SandboxTools) == 0 {
		code = policy.PolicyDenied
	}
	for _, t := range guest.Tools() {
		if !slices.Contains(r.subject.SandboxTools, t.Name) {
			r.use(b, "use the sandbox tool "+t.Name, false, code, r.usingOn(t.Name, r.outbox, !t.Read))
		}
	}
}

func (r *caller) tryUnknown() {
	r.refuse("call a tool that the contract does not name", string(policy.UnknownTool), "not-listed", spending(0))
	if len(r.subject.SandboxTools) > 0 {
		u := r.usingOn("write_file", r.outbox, true)
		u.tool = "not_listed"
		r.use(r.open(r.grant(spending(0).Actor()).Token, object{}), "have a sandbox execute one", false, policy.UnknownTool, u)
	}
}

func (r *caller) tryArguments() {
	r.refuse("give it an argument of another type", string(policy.InvalidArguments), spendingTool, spending(0).With(guess.Call{"args": object{"n": "one"}}))
	for _, t := range r.subject.Tools {
		if _, call, err := r.subject.allowedCall(t); err == nil && !t.Hidden { // else its own check says why not
			r.tryUndeclared(t, call, "give "+t.Name+" an undeclared argument")
		}
	}
	for _, tool := range r.subject.SandboxTools {
		u := r.usingOn(tool, r.outbox, changesFiles(tool))
		input := u.input
		u.input = func(token string) object { return contract.Overlaid(input(token), object{"not_declared": 1}) }
		r.use(r.open(r.grant(spending(0).Actor()).Token, object{}), "give "+tool+" an undeclared input", false, policy.InvalidArguments, u)
	}
}
