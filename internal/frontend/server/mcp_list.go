package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/cordon-run/cordon/internal/actions/toolcall"
	"github.com/cordon-run/cordon/internal/evidence/canon"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

const (
	keyArgument = "idempotency_key"
	waitTool    = "cordon_wait"
	appealTool  = "cordon_appeal"
)

type listed struct {
	Name        string          `json:"name"`
	Title       string          `json:"title,omitempty"`
	Description string          `json:"description"`
	Input       any             `json:"inputSchema"`
	Output      json.RawMessage `json:"outputSchema,omitempty"`
	Annotations object          `json:"annotations,omitempty"`
}

func (m *message) list(ctx context.Context) (object, error) {
	_, err := m.cursor() // the tools come in one page, as not every client asks for more
	if err := cmp.Or(err, over(m.session)); err != nil {
		return nil, err
	}
	c, _ := m.session.Contract()
	tools, asks := []listed{}, false
	for _, l := range m.session.Tools(ctx) {
		t := listed{Name: l.Name, Title: l.Title, Description: l.Description, Input: inputOf(l), Annotations: members(l.Annotations)}
		t.Annotations["readOnlyHint"] = l.Read
		if keepsOutput(c, l) {
			t.Output = l.Output
		}
		tools, asks = append(tools, t), asks || l.MayAsk
	}
	for _, t := range ownTools() {
		if asks && m.isOwn(t.Name) {
			tools = append(tools, t)
		}
	}
	return object{"tools": append(tools, m.listSandboxTools()...), "cacheScope": "private", "ttlMs": 0}, nil
}

// members returns those of a JSON object, and none of anything else.
func members(raw json.RawMessage) object {
	value, _ := canon.ParseLoose(raw)
	if all, ok := value.(object); ok {
		return all
	}
	return object{}
}

func inputOf(l toolcall.Listing) object {
	schema := members(l.Input)
	schema["type"] = "object"
	if l.Read { // MCP requires the type, and arguments have no other
		return schema
	}
	properties, _ := schema["properties"].(object)
	if properties == nil {
		properties = object{}
	}
	if _, declared := properties[keyArgument]; !declared {
		about := "Optional. An identical call within ten minutes, with no other write between, is taken for a retry and is not sent again. To repeat one on purpose, pass a fresh key."
		if l.NeedsKey {
			about = "Required. Make up a new unique string, such as a UUID, for each write. Send the same one only to retry that very call, which is then not sent twice."
		} else if l.Repeats {
			about = "Optional. Every call is sent, unless it has the key of an earlier one."
		}
		schema["properties"], properties[keyArgument] = properties, object{"type": "string", "maxLength": maxKey, "description": about}
	}
	if required, _ := schema["required"].([]any); l.NeedsKey && !slices.Contains(required, any(keyArgument)) {
		schema["required"] = append(required, keyArgument)
	}
	return schema
}

func declaresKey(l toolcall.Listing) bool {
	if !bytes.Contains(l.Input, []byte(keyArgument)) {
		return false
	}
	properties, _ := members(l.Input)["properties"].(object)
	_, declared := properties[keyArgument]
	return declared
}

// keepsOutput reports whether every answer but an error is one that the target itself gave under
// that schema. A write may succeed with no result: when it is shadowed, or settled by reading back.
func keepsOutput(c *contract.Contract, l toolcall.Listing) bool {
	return l.Read && members(l.Output)["type"] == "object" && slices.ContainsFunc(c.Tools, func(t *contract.Tool) bool {
		return t.Name == l.Name && t.Output == nil
	})
}

func ownTools() []listed {
	id := object{"type": "string", "description": "The id of the action."}
	reason := object{"type": "string", "description": "Why another reviewer should decide otherwise."}
	return []listed{{
		Name: waitTool, Description: "Wait for an action that is pending or running, and get its result. It sends nothing again.",
		Input: object{"type": "object", "properties": object{"id": id}, "required": []string{"id"}}, Annotations: object{"readOnlyHint": true},
	}, {
		Name: appealTool, Description: "Put an action that a reviewer denied to another reviewer. This is possible once, and is on record.",
		Input: object{"type": "object", "properties": object{"id": id, "reason": reason}, "required": []string{"id", "reason"}},
	}}
}

// isOwn reports whether a name is one of ownTools, which give way to the contract's.
func (m *message) isOwn(name string) bool {
	return (name == waitTool || name == appealTool) && !m.isTaken(name)
}
