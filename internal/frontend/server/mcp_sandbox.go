package server

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/runs/fleet"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
)

const (
	sandboxArgument = "sandbox"
	provisionTool   = "cordon_provision"
	diffTool        = "cordon_diff"
	closeTool       = "cordon_close"
	outcomeMeta     = "cordon.run/execute"
)

func (m *message) listSandboxTools() (all []listed) {
	text := func(about string) object { return object{"type": "string", "description": about} }
	takes := func(properties object) object { return object{"type": "object", "properties": properties} }
	which := text("An id from " + provisionTool + ". Default: this run's own sandbox.")
	for _, t := range fleet.ToolsNamed(m.offered()) {
		schema := t.Schema()
		members, _ := schema["properties"].(object)
		members[sandboxArgument] = which
		all = append(all, listed{Name: t.Name, Description: t.Description, Input: schema, Annotations: object{"readOnlyHint": t.Read}})
	}
	if all == nil {
		return nil
	}
	all = append(all, listed{
		Name: provisionTool, Description: "Open another sandbox, and get its id. With no resources it shows the workspace, without the changes of other sandboxes.",
		Input: takes(object{
			"template": text("The name of another contract that the operator offers."),
			"contract": text("YAML that narrows what the sandbox may do."), "ttl": text("Its lease. Default: 1h."), "continue": text("An earlier sandbox's run, to start from its changes."),
			"resources": takes(object{
				"git":   takes(object{"url": text("An https URL."), "revision": text("A branch, tag or commit.")}),
				"files": object{"type": "object", "description": "Text, by path.", "additionalProperties": object{"type": "string"}},
			}),
		}),
	}, listed{
		Name: diffTool, Description: "Show a sandbox's staged changes as a patch.", Input: takes(object{sandboxArgument: which}), Annotations: object{"readOnlyHint": true},
	}, listed{
		Name: closeTool, Description: "End a sandbox. Its changes stay staged for the user to apply, unless they are discarded.",
		Input: takes(object{sandboxArgument: which, "discard": object{"type": "boolean"}}),
	})
	return slices.DeleteFunc(all, func(t listed) bool { return m.isTaken(t.Name) })
}

func (m *message) offered() []string {
	if m.Sandboxes == nil {
		return nil
	}
	return m.Sandboxes.Offered(fleet.Agent(m.session))
}

func (m *message) isTaken(name string) bool {
	_, taken := m.session.Listed(name)
	return taken
}

// isSandboxTool takes also those that the contract leaves out, so that their refusal names its layer.
func (m *message) isSandboxTool(name string) bool {
	known := name == provisionTool || name == diffTool || name == closeTool || len(fleet.ToolsNamed([]string{name})) > 0
	return known && !m.isTaken(name) && len(m.offered()) > 0
}

func (m *message) callSandbox(ctx context.Context, name string, args object) object {
	o, err := m.useSandbox(ctx, name, args)
	if there, ok := errors.AsType[*fleet.Elsewhere](err); ok {
		m.elsewhere = there
	} else if _, malformed := errors.AsType[*malformedError](err); malformed {
		record(ctx, m.session, err)
		o = o.Fail(fleet.InCommand, err)
	} else if refusal, ok := errors.AsType[*gate.Refusal](err); ok && refusal.Decision.Code != policy.NotFound {
		o = o.Fail(fleet.InPolicy, err)
	} else if err != nil {
		o = o.Fail(fleet.InSandbox, err)
	}
	meta := object{"run": o.Run}
	if o.Layer != "" {
		meta["error"] = o.Layer
	}
	if o.Exit != nil {
		meta["exit_code"] = *o.Exit
	}
	return object{"isError": o.Layer != "", "content": []any{textBlock(o.Output)}, "_meta": object{outcomeMeta: meta}}
}

func (m *message) useSandbox(ctx context.Context, name string, args object) (o fleet.Outcome, err error) {
	if args == nil {
		args = object{}
	}
	f := &form{fields: args}
	switch name {
	case provisionTool:
		f = formOf(args, "the call", recipeFields...)
		if r := f.recipe(); f.err == nil {
			return statusText(m.Sandboxes.Provision(ctx, fleet.Agent(m.session), r))
		}
	case diffTool:
		f = formOf(args, "the call", sandboxArgument)
	case closeTool:
		f = formOf(args, "the call", sandboxArgument, "discard")
	}
	id, discard := f.filled(sandboxArgument), name == closeTool && field[bool](f, "discard", "true or false")
	if f.err != nil {
		return o, f.err
	}
	by := fleet.Agent(m.session)
	args = maps.Clone(args)
	delete(args, sandboxArgument)
	use := func(b *fleet.Sandbox) (err error) {
		if name == diffTool || name == closeTool && !discard {
			err = m.session.Live()
		}
		switch {
		case err != nil:
		case discard:
			err = b.Discard(ctx, by)
			o, err = statusText(b.Status(), err)
		case name == closeTool:
			err = b.Kill(ctx, by)
			o, err = statusText(b.Status(), err)
		case name == diffTool:
			var d fleet.SandboxDiff
			d, err = b.Diff(ctx, by)
			o = fleet.Outcome{Output: guest.Text(guest.Cut(d.Patch)), Run: d.Run}
		default:
			o, err = b.Execute(ctx, by, name, args)
		}
		return err
	}
	if id == "" {
		err = m.Sandboxes.WithDefault(ctx, by, use)
	} else {
		err = m.Sandboxes.With(by, id, use)
	}
	return o, err
}

func statusText(status fleet.Status, err error) (fleet.Outcome, error) {
	if err != nil {
		return fleet.Outcome{}, err
	}
	return fleet.Outcome{Output: string(encode(status)), Run: status.Run}, nil
}
