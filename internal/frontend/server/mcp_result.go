package server

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/cordon-run/cordon/internal/rules/policy"
	"github.com/cordon-run/cordon/internal/store"
)

const actionMeta = "cordon.run/action"

func (r refusal) text() string {
	text := string(r.Code) + ": " + r.Message
	if r.Fix != "" {
		text += ". What to do: " + r.Fix
	}
	return text
}

func textBlock(text string) any { return object{"type": "text", "text": text} }

// result makes a CallToolResult. It is an error unless the action did what was
// asked, or was shadowed, so that a pending one cannot be taken for done.
func (m *message) result(ctx context.Context, a *store.Action, replayed bool, err error) object {
	if err != nil {
		record(ctx, m.session, err)
		_, r := refusalOf(err)
		return object{"isError": true, "content": []any{textBlock(r.text())}, "_meta": object{actionMeta: r}}
	}
	result, content, meta := answerOf(a)
	switch note, targetErred := noteOn(a), result["isError"] == true; {
	case targetErred && a.Status == store.NoEffect: // its own error says enough
	case targetErred && note == "":
		content = append(content, textBlock(fmt.Sprintf("action %s is %s, although the target answered with an error", a.ID, a.Status)))
	case note != "" && a.Verbose == nil:
		content = append([]any{textBlock(note)}, content...)
	case note != "":
		content = append(content, textBlock(note))
	}
	if replayed && a.Status != store.InFlight {
		content = append(content, textBlock("this repeats action "+a.ID+" and was not sent again; to repeat on purpose pass a fresh "+keyArgument))
	}
	delete(result, "isError")
	if a.Status != store.Executed && a.Status != store.Verified && a.Status != store.Shadowed {
		result["isError"] = true
	}
	summary := object{"id": a.ID, "digest": a.Digest, "status": a.Status, "replayed": replayed}
	if a.Code != "" {
		summary["code"] = a.Code
	}
	if a.BlockedBy != "" {
		summary["blocked_by"] = a.BlockedBy
	}
	meta[actionMeta], result["_meta"], result["content"] = summary, meta, content
	return result
}

// answerOf returns what the target answered, without what only Cordon may say.
func answerOf(a *store.Action) (result object, content []any, meta object) {
	if a.Verbose == nil {
		result, content = object{}, []any{}
		if len(a.Result) > 0 {
			text := string(a.Result)
			switch a.Result[0] {
			case '{':
				result["structuredContent"] = a.Result
			case '"':
				_ = json.Unmarshal(a.Result, &text)
			}
			content = append(content, textBlock(text))
		}
		return result, content, object{}
	}
	var fields, given map[string]json.RawMessage
	var blocks []json.RawMessage
	_ = json.Unmarshal(a.Verbose, &fields) // what is not of its type is left out
	_ = json.Unmarshal(fields["content"], &blocks)
	_ = json.Unmarshal(fields["_meta"], &given)
	result, content, meta = object{"isError": string(fields["isError"]) == "true"}, make([]any, len(blocks)), object{}
	if structured, ok := fields["structuredContent"]; ok {
		result["structuredContent"] = structured
	}
	for i, block := range blocks {
		content[i] = block
	}
	for name, value := range given {
		if folded := strings.ToLower(name); !strings.HasPrefix(folded, "cordon.run/") && !strings.HasPrefix(folded, "io.modelcontextprotocol/") {
			meta[name] = value
		}
	}
	return result, content, meta
}

// noteOn says what a model must know of an action besides the target's answer.
func noteOn(a *store.Action) string {
	r := refusal{Code: policy.Code(a.Code), Message: a.Message, Fix: a.Fix}
	switch a.Status {
	case store.Executed, store.Verified:
		if a.Result == nil && a.Verbose == nil {
			return fmt.Sprintf("action %s is %s, and the target's answer was not kept", a.ID, a.Status)
		}
		return ""
	case store.Rejected, store.Expired:
		if r.Code == policy.ApprovalRejected && r.Fix != "" {
			r.Fix += fmt.Sprintf(", by calling %s with the id %s", appealTool, a.ID)
		}
	case store.Pending:
		r.Code, r.Message = policy.ApprovalRequired, fmt.Sprintf("pending, nothing ran: action %s: %s", a.ID, a.Message)
		r.Fix = fmt.Sprintf("call %s with this id; once approved it runs, and only once", waitTool)
		if a.BlockedBy != "" {
			r.Code = policy.Unavailable
			r.Fix = fmt.Sprintf("call %s with this id; it runs once the outcome of action %s is known, and only once", waitTool, a.BlockedBy)
		}
	case store.InFlight:
		if a.Question != nil { // to repeat it could be taken for a new call
			return fmt.Sprintf("running: action %s has not finished. What to do: call %s with this id", a.ID, waitTool)
		}
		return fmt.Sprintf("running: action %s has not finished. What to do: repeat the same call to wait for it; it is not sent again", a.ID)
	default:
		r.Message = fmt.Sprintf("action %s: %s", a.ID, a.Message)
		if r.Code == "" {
			r.Code = policy.Code(a.Status)
		} else {
			r.Message = string(a.Status) + ": " + r.Message
		}
	}
	return r.text()
}
