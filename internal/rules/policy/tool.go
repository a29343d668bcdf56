package policy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/evidence/proof"
	"github.com/cordon-run/cordon/internal/rules/condition"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// Facts are what conditions see. The values are as package canon gives them.
type Facts struct {
	Args          map[string]any
	Actor         proof.Actor
	Before, After any
}

func (f Facts) vars() condition.Vars {
	attrs := make(map[string]any, len(f.Actor.Attrs))
	for name, value := range f.Actor.Attrs {
		attrs[name] = value
	}
	actor := map[string]any{"name": f.Actor.Name, "tenant": f.Actor.Tenant, "attrs": attrs}
	return condition.Vars{"args": f.Args, "actor": actor, "before": f.Before, "after": f.After}
}

// Rules are one tool's rules, compiled. They are safe for concurrent use, and
// their messages hold no value of an argument or of the observed state.
type Rules struct {
	tool               *contract.Tool
	resourceAt         func(uri string) (*contract.Tool, map[string]any)
	network            *contract.Network
	input              *condition.Schema
	urls, pathArgs     []string
	conditions         map[string]*condition.Expr // by key; absent if not given
	watched, consulted fields                     // of the state: those that show whether the write had an effect, and all that matter to it
	mayAsk, alwaysAsks bool
	digest             string
}

// A SchemaError says that a schema cannot be used, whatever the conditions are.
type SchemaError struct{ error }

func (e *SchemaError) Unwrap() error { return e.error }

// CheckSchema returns why a schema cannot be used, or nil.
func CheckSchema(schema json.RawMessage) error {
	_, err := condition.ParseSchema(schema)
	return err
}

// Compile prepares the rules of t. input is the schema in force, or nil if
// there are no arguments. state is the output schema of its observe tool, or nil.
func Compile(c *contract.Contract, t *contract.Tool, input, state json.RawMessage) (*Rules, error) {
	if len(input) == 0 {
		input = json.RawMessage(contract.NoArguments)
	}
	args, err := condition.ParseSchema(input)
	if err != nil {
		return nil, &SchemaError{fmt.Errorf("the input schema of %s: %w", t.Name, err)}
	}
	observed, err := condition.ParseSchema(state)
	if err != nil {
		return nil, &SchemaError{fmt.Errorf("the schema of what %s observes: %w", t.Name, err)}
	}
	r := &Rules{tool: t, resourceAt: c.ResourceAt, network: &c.Network, input: args, urls: t.URLs, pathArgs: t.PathArgs(), digest: rulesDigest(c, t, input)}
	args.Open = t.Input != nil
	if args.Open { // a target cannot declare URLs for itself
		r.urls = slices.Concat(t.URLs, args.URLFields())
	}
	if r.conditions, err = t.Compile(args, observed); err != nil {
		return nil, err
	}
	// With no variables, only a constant has a value.
	asks, err := r.holds("approve", condition.Vars{}, !t.Read)
	r.mayAsk, r.alwaysAsks = asks || err != nil, c.NeedsApproval(t)
	r.findFields()
	return r, nil
}

func rulesDigest(c *contract.Contract, t *contract.Tool, input json.RawMessage) string {
	schema, _ := canon.ParseLoose(input) // it has been read once
	text := string(canon.Encode(schema)) + "\n"
	tools := []*contract.Tool{t}
	for i := 0; i < len(tools); i++ {
		text += tools[i].Entry()
		if target := c.Target(tools[i].Target); target != nil {
			text += c.TargetEntry(target)
		}
		for _, step := range []*contract.Step{tools[i].Observe, tools[i].Undo} {
			if step == nil {
				continue
			}
			if next := c.Tool(step.Tool); next != nil && !slices.Contains(tools, next) {
				tools = append(tools, next)
			}
		}
	}
	return proof.Digest([]byte(text))
}

// Digest covers the tool's entry, schema and target, and the entries and
// targets of the tools that it observes and undoes with.
func (r *Rules) Digest() string { return r.digest }

// Environment decides whether the contract lets t be called.
func Environment(c *contract.Contract, t *contract.Target) Decision {
	if c.Names(t.Environment) {
		return Allowing("environments: " + string(t.Environment))
	}
	code := TargetNotAllowed
	if t.Environment == contract.Production {
		code = ProductionDenied
	}
	return Denying(code, fmt.Sprintf("the target %s is in %s, which the contract does not name", t.Name, t.Environment),
		fmt.Sprintf("add %s under environments", t.Environment))
}

func (r *Rules) key(name string) string { return contract.KeyOf(r.tool.Name) + "." + name }

func (r *Rules) failure(key string, err error) error {
	return fmt.Errorf("%s could not be evaluated: %w", r.key(key), err)
}

func (r *Rules) holds(key string, vars condition.Vars, otherwise bool) (bool, error) {
	e := r.conditions[key]
	if e == nil {
		return otherwise, nil
	}
	holds, err := e.Bool(vars)
	if err != nil {
		return false, r.failure(key, err)
	}
	return holds, nil
}

// Admit decides whether args are of the form that the tool takes.
func (r *Rules) Admit(args map[string]any) Decision {
	if d, refused := r.screenURLs(args); refused {
		return d
	}
	if args == nil {
		args = map[string]any{}
	}
	if err := r.input.Validate(args); errors.Is(err, condition.ErrLimit) {
		return Denying(InvalidArguments, r.tool.Name+": "+err.Error(), sendLess)
	} else if err != nil {
		return Denying(InvalidArguments, "the arguments do not fit "+r.tool.Name+": "+err.Error(), "send what the tool's input schema describes")
	}
	for _, name := range r.pathArgs {
		if !isSegment(args[name]) {
			return Denying(InvalidArguments, fmt.Sprintf("the argument %q is missing, or cannot be one segment of a path", name),
				`send a number, or a string other than "", "." and ".."`)
		}
	}
	if r.tool.IsResource() {
		return r.admitURI(args)
	}
	return Allowing(r.key("input"))
}

// admitURI refuses values that would take a template outside itself, or to a URI on which another entry decides.
func (r *Rules) admitURI(args map[string]any) Decision {
	uri, err := r.tool.Expand(args)
	if err != nil {
		return Denying(InvalidArguments, err.Error(), `leave out dot segments, \, %, ? and #, and / unless the template has {+name}`)
	} else if entry, _ := r.resourceAt(uri); entry == nil || entry.Name != r.tool.Name {
		return Denying(InvalidArguments, "another entry of resources decides on that URI", "read it by that entry")
	}
	return Allowing(r.key("uri"))
}

func isSegment(v any) bool {
	switch v := v.(type) {
	case string:
		return v != "" && v != "." && v != ".."
	case bool, int64, uint64, float64:
		return true
	}
	return false
}

// Permit decides by allow alone.
func (r *Rules) Permit(f Facts) Decision { return r.permit(f.vars()) }

func (r *Rules) permit(vars condition.Vars) Decision {
	switch allowed, err := r.holds("allow", vars, true); {
	case err != nil:
		return unevaluated(err)
	case !allowed:
		return Denying(PolicyDenied, r.key("allow")+" is false: "+strings.Join(strings.Fields(r.tool.Allow), " "), "change the arguments, or "+r.key("allow"))
	}
	return Allowing(contract.KeyOf(r.tool.Name))
}

const sendLess = "send less, or have the contract ask less of it"

func unevaluated(err error) Decision {
	if errors.Is(err, condition.ErrLimit) {
		return Denying(PolicyDenied, err.Error(), sendLess)
	}
	return Denying(PolicyDenied, err.Error(), "supply what the condition reads, or guard it with has()")
}

// Judge decides by allow, and then by approve and writes_require. By default a write asks and a read does not.
func (r *Rules) Judge(f Facts) Decision {
	vars := f.vars()
	d := r.permit(vars)
	if !d.Allowed() {
		return d
	}
	switch asks, err := r.holds("approve", vars, !r.tool.Read); {
	case err != nil:
		return unevaluated(err)
	case asks:
		return Asking(r.key("approve") + ": " + strings.Join(strings.Fields(cmp.Or(r.tool.Approve, "true")), " "))
	case r.alwaysAsks:
		return Asking("writes_require: approval")
	}
	return d
}

// MayAsk reports whether Judge can ever ask.
func (r *Rules) MayAsk() bool { return r.mayAsk || r.alwaysAsks }

func (r *Rules) stepArgs(key string, vars condition.Vars) (map[string]any, error) {
	e := r.conditions[key]
	if e == nil {
		return map[string]any{}, nil
	}
	v, err := e.Value(vars)
	if err != nil {
		return nil, r.failure(key, err)
	}
	args, ok := v.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("%s did not give a map", r.key(key))
	}
	return args, nil
}

// ObserveArgs returns the arguments for the observe tool.
func (r *Rules) ObserveArgs(f Facts) (map[string]any, error) {
	return r.stepArgs("observe.args", f.vars())
}

// UndoArgs returns the arguments for the undo tool, if there is one and undo.when holds.
func (r *Rules) UndoArgs(f Facts) (args map[string]any, applies bool, err error) {
	vars := f.vars()
	applies, err = r.holds("undo.when", vars, r.tool.Undo != nil)
	if !applies {
		return nil, false, err
	}
	args, err = r.stepArgs("undo.args", vars)
	return args, err == nil, err
}

// Expect reports whether the write did what it should. With no expect, it did.
func (r *Rules) Expect(f Facts) (bool, error) { return r.holds("expect", f.vars(), true) }

// Undone reports whether f.After, the state after an undo, is as it should be.
func (r *Rules) Undone(f Facts) (bool, error) {
	if r.conditions["undo.expect"] != nil {
		return r.holds("undo.expect", f.vars(), false)
	}
	before, err := r.Bound(f.Before)
	if err != nil {
		return false, err
	}
	after, err := r.Bound(f.After)
	return err == nil && bytes.Equal(canon.Encode(before), canon.Encode(after)), err
}

// Bound returns the part of the state that an approval is bound to: all of it,
// or an object with each path of approval.bind for a key.
func (r *Rules) Bound(before any) (any, error) {
	if r.tool.Approval.Bind == nil {
		return before, nil
	}
	bound := map[string]any{}
	for _, path := range r.tool.Approval.Bind {
		v, found := condition.Lookup(before, strings.Split(path, "."))
		if !found {
			return nil, fmt.Errorf("%s names %s, which the observed state lacks", r.key("approval.bind"), path)
		}
		bound[path] = v
	}
	return bound, nil
}
