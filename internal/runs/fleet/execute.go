package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cordon-run/cordon/internal/actions/gate"
	"github.com/cordon-run/cordon/internal/rules/contract"
	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/sandbox/guest"
	"github.com/cordon-run/cordon/internal/stage"
)

// A Layer says where a call failed. Harnesses rely on the spellings.
type Layer string

// The layers. A client adds transport.
const (
	InCommand      Layer = "command"      // it ran and failed, or its input was wrong
	InPolicy       Layer = "policy"       // the gate refused it, or something that it tried
	InSandbox      Layer = "sandbox"      // the sandbox died or is gone
	InProvisioning Layer = "provisioning" // the sandbox could not be made
	InCredential   Layer = "credential"   // a secret could not be read, or was not accepted
)

// An Outcome is the answer to a call.
type Outcome struct {
	Output string `json:"output"`
	Layer  Layer  `json:"error,omitempty"`
	Run    string `json:"run,omitempty"`
	// Exit is the status of a command or a job that has ended. After a signal it is 128 and the signal's number.
	Exit *int `json:"exit_code,omitempty"`
	// Bytes is what the tool gave, with no byte spelled out and no line of Cordon's about a failure.
	Bytes []byte `json:"output_base64,omitempty"`
}

// Fail adds the line that says what went wrong.
func (o Outcome) Fail(layer Layer, err error) Outcome {
	text := err.Error()
	if refusal, ok := errors.AsType[*gate.Refusal](err); ok {
		text = explain(refusal.Decision)
	}
	o.Layer = layer
	return o.add(fmt.Sprintf("error (%s): %s", layer, text))
}

func (o Outcome) add(line string) Outcome {
	if o.Output != "" && !strings.HasSuffix(o.Output, "\n") {
		o.Output += "\n"
	}
	o.Output += guest.Text([]byte(line)) + "\n"
	return o
}

func explain(d policy.Decision) string {
	if d.Fix == "" {
		return fmt.Sprintf("%s: %s", d.Code, d.Reason)
	}
	return fmt.Sprintf("%s: %s; %s", d.Code, d.Reason, d.Fix)
}

// A layerError is a failure whose layer is known.
type layerError struct {
	layer Layer
	error
}

func (e layerError) Unwrap() error { return e.error }

func layerOf(err error) Layer {
	if known, ok := errors.AsType[layerError](err); ok {
		return known.layer
	} else if errors.Is(err, ErrPaused) {
		return InSandbox
	} else if _, refused := errors.AsType[*gate.Refusal](err); refused {
		return InPolicy
	}
	return InProvisioning
}

// Tools lists what the sandbox can execute.
func (b *Sandbox) Tools(by Caller) ([]guest.Tool, error) {
	b.starting.Lock()
	defer b.starting.Unlock()
	if b.contract == nil {
		if _, err := b.renew(by); err != nil {
			return nil, err
		}
	}
	return ToolsNamed(b.contract.SandboxTools), nil
}

// ToolsNamed returns the sandbox tools with these names.
func ToolsNamed(names []string) []guest.Tool {
	return slices.DeleteFunc(guest.Tools(), func(t guest.Tool) bool { return !slices.Contains(names, t.Name) })
}

func parseCall(c *contract.Contract, name string, input map[string]any) (guest.Call, error) {
	for _, t := range ToolsNamed(c.SandboxTools) {
		if t.Name != name {
			continue
		}
		call, err := t.Parse(input)
		if err != nil {
			return call, layerError{InCommand, gate.Refuse(policy.InvalidArguments, err.Error(), "")}
		}
		return call, nil
	}
	return guest.Call{}, gate.Refuse(policy.UnknownTool, fmt.Sprintf("there is no tool %.80q", name), "sandbox_tools has "+strings.Join(c.SandboxTools, ", "))
}

// Execute runs a tool, and never more than once. An error is for With, and says that it did not run here.
func (b *Sandbox) Execute(ctx context.Context, by Caller, name string, input map[string]any) (o Outcome, err error) {
	defer b.touch()
	var call guest.Call
	w, err := b.prepare(ctx, by, func(c *contract.Contract) (err error) {
		if call, err = parseCall(c, name, input); err == nil && b.isNewWork(call) {
			err = b.all.gateway.CheckNewWork()
		}
		if err != nil {
			return err
		}
		return b.checkTold()
	})
	if _, elsewhere := errors.AsType[*Elsewhere](err); elsewhere || isMoved(err) {
		return o, err
	} else if _, refused := errors.AsType[*gate.Refusal](err); refused {
		return b.refuse(ctx, by, name, err), nil
	} else if err != nil {
		return o.Fail(layerOf(err), err), nil
	}
	var ended string
	err = b.change(noSync, func(e *entry) { ended, e.Ended, call.Env = e.Ended, "", e.Recipe.Env })
	if err != nil {
		return o, err
	}
	o = w.executeAs(ctx, by, call, false)
	if ended != "" {
		o.Output = "[this is a fresh sandbox, as the last one ended: " + ended + ". Its files are here; its processes are not]\n" + o.Output
	}
	return o, nil
}

// refuse puts on the owner's record a call that reached no sandbox.
func (b *Sandbox) refuse(ctx context.Context, by Caller, name string, why error) Outcome {
	if by.isAgent() {
		by.session.Reject(ctx, gate.TypeExecute, gate.Action{Resource: name, Detail: map[string]any{"sandbox": b.id}}, refusalIn(why, policy.InvalidRequest).Decision)
	}
	return Outcome{}.Fail(layerOf(why), why)
}

// isNewWork is false for a call that only reads, or that follows or ends a background job. The
// first call of all also clones and writes what the recipe names.
func (b *Sandbox) isNewWork(call guest.Call) bool {
	if !b.entry().Ready {
		return true
	}
	reads := slices.ContainsFunc(ToolsNamed([]string{call.Tool}), func(t guest.Tool) bool { return t.Read })
	return !reads && (call.Job == 0 || call.Command != "")
}

// blame names the layer of a failed command, and adds what the gate refused while it ran.
func blame(o Outcome, failure []byte, before, after []gate.Refused) Outcome {
	const most = 5
	var layer Layer
	shown := 0
	for i, r := range after {
		if i < len(before) && before[i].Count == r.Count || r.Type == gate.TypeExecute {
			continue
		} else if r.Decision.Code == policy.ForeignCredential || r.Decision.Code == policy.InsecureSecret || r.Decision.Code == policy.SecretNotBound {
			layer = InCredential
		}
		layer, shown = cmp.Or(layer, InPolicy), shown+1
		if shown <= most {
			o = o.add("[refused: " + explain(r.Decision) + "]")
		}
	}
	if failure == nil {
		return o
	}
	return o.Fail(cmp.Or(layer, InCommand), errors.New(string(failure)))
}

// A SandboxDiff is what a sandbox has staged.
type SandboxDiff struct {
	Run     string
	Changes []stage.Change
	Patch   []byte
}
