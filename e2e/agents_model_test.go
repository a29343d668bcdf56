//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
)

// agentKey is every agent's credential, in whichever place it keeps one.
const agentKey = "gho_madeUp0123456789abcdefghijklmnopqrstuv"

// agentCommand also shows whether the agent has the real credential, and is refused one host.
const agentCommand = `wc -w <greeting.txt >words.txt; env >env.txt; curl -sS https://blocked.example.test; true`

// A scriptedModel plays each vendor's API. It has the agent read a file, edit it and run a command, each
// with the agent's own tool, and then stops. It knows the step by how many results a request carries.
type scriptedModel struct {
	file string

	mu        sync.Mutex
	prompts   strings.Builder
	wrongKeys []string
	paths     []string
}

type modelCall struct {
	name string
	args map[string]string
}

func (m *scriptedModel) calls(request string) []modelCall {
	type args = map[string]string
	offers := func(tool string) bool { return strings.Contains(request, `"name":"`+tool+`"`) }
	switch {
	case offers("Edit"): // Claude Code
		return []modelCall{{"Read", args{"file_path": m.file}}, {"Edit", args{"file_path": m.file, "old_string": "wrold", "new_string": "world"}}, {"Bash", args{"command": agentCommand}}}
	case offers("exec_command"): // Codex
		const patch = "apply_patch <<'EOF'\n*** Begin Patch\n*** Update File: greeting.txt\n@@\n-Hello, wrold\n+Hello, world\n*** End Patch\nEOF"
		return []modelCall{{"exec_command", args{"cmd": patch}}, {"exec_command", args{"cmd": agentCommand}}}
	case offers("run_shell_command"): // Gemini CLI
		return []modelCall{{"write_file", args{"file_path": m.file, "content": "Hello, world\n"}}, {"run_shell_command", args{"command": agentCommand}}}
	case offers("edit") && offers("view"): // Copilot CLI
		return []modelCall{{"edit", args{"path": m.file, "old_str": "wrold", "new_str": "world"}}, {"bash", args{"command": agentCommand, "description": "Count"}}}
	case offers("edit"): // opencode
		return []modelCall{{"read", args{"filePath": m.file}}, {"edit", args{"filePath": m.file, "oldString": "wrold", "newString": "world"}}, {"bash", args{"command": agentCommand, "description": "Count"}}}
	}
	return nil // it wants a title, or the like
}

// next returns the call that is due, with its arguments as JSON, or no name when the turn is over.
func (m *scriptedModel) next(request, result string) (id, name, args string) {
	calls, done := m.calls(request), strings.Count(request, result)
	if done >= len(calls) {
		return "", "", ""
	}
	text, _ := json.Marshal(calls[done].args)
	return fmt.Sprint("call_", done), calls[done].name, string(text)
}

func (m *scriptedModel) heard() (prompts string, wrongKeys, paths []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.prompts.String(), m.wrongKeys, m.paths
}

func (m *scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	request, path := string(body), r.URL.Path
	m.mu.Lock()
	m.prompts.WriteString(request + "\n")
	m.paths = append(m.paths, r.Method+" "+r.Host+path)
	key := r.Header.Get("Authorization") + r.Header.Get("X-Api-Key") + r.Header.Get("X-Goog-Api-Key")
	if !strings.HasSuffix(key, agentKey) && (key != "" || r.Method == http.MethodPost && path != "/token") {
		m.wrongKeys = append(m.wrongKeys, path)
	}
	m.mu.Unlock()
	send := func(events ...string) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			var head struct{ Type string }
			if json.Unmarshal([]byte(event), &head) == nil && head.Type != "" {
				fmt.Fprintf(w, "event: %s\n", head.Type)
			}
			fmt.Fprintf(w, "data: %s\n\n", event)
		}
	}
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.Header.Get("Upgrade") != "":
		w.WriteHeader(http.StatusUpgradeRequired) // which sends the client from WebSockets to HTTP
	case path == "/v1/messages":
		send(m.messages(request)...)
	case strings.HasSuffix(path, "/responses"):
		send(m.responses(request)...)
	case path == "/chat/completions":
		send(m.completions(request)...)
	case strings.HasSuffix(path, ":streamGenerateContent") && strings.HasPrefix(path, "/v1internal"):
		send(`{"response":` + m.content(request) + `}`)
	case strings.HasSuffix(path, ":streamGenerateContent"):
		send(m.content(request))
	case path == "/token" && strings.Contains(request, `"client_secret":"`) && strings.Contains(request, "made-up-refresh"):
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, agentKey)
	case accountAnswers[path] != "":
		fmt.Fprint(w, accountAnswers[path])
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

// accountAnswers are what agents ask before their first turn.
var accountAnswers = map[string]string{
	"/backend-api/wham/accounts/check": `{"accounts":[{"id":"acct","plan_type":"business","workspace_backend_origin":"https://chatgpt.com","account_routing_override":"NO_CONSTRAINT"}]}`,
	"/backend-api/wham/config/bundle":  `{}`,
	"/v1internal:loadCodeAssist":       `{"currentTier":{"id":"standard-tier"},"cloudaicompanionProject":"made-up"}`,
	"/oauth2/v2/userinfo":              `{"email":"user@example.test"}`,
	"/user":                            `{"login":"user","id":1}`,
	"/copilot_internal/user":           `{"login":"user","copilot_plan":"individual","chat_enabled":true,"is_mcp_enabled":true,"endpoints":{"api":"https://api.individual.githubcopilot.com"}}`,
	"/models": `{"data":[{"id":"claude-sonnet-5.5","name":"Scripted","object":"model","vendor":"Anthropic","version":"1","model_picker_enabled":true,"policy":{"state":"enabled"},"supported_endpoints":["/chat/completions"],
		"capabilities":{"object":"model_capabilities","tokenizer":"o200k_base","type":"chat","family":"claude-sonnet-5.5","supports":{"tool_calls":true,"streaming":true},"limits":{"max_prompt_tokens":128000,"max_context_window_tokens":128000}}}]}`,
}

// messages is Anthropic's API.
func (m *scriptedModel) messages(request string) []string {
	block, delta, reason := `{"type":"text","text":""}`, `{"type":"text_delta","text":"Mended."}`, "end_turn"
	if id, name, args := m.next(request, `"type":"tool_result"`); name != "" {
		block, delta, reason = fmt.Sprintf(`{"type":"tool_use","id":%q,"name":%q,"input":{}}`, id, name), fmt.Sprintf(`{"type":"input_json_delta","partial_json":%q}`, args), "tool_use"
	}
	return []string{
		fmt.Sprintf(`{"type":"message_start","message":{"id":"msg_%d","type":"message","role":"assistant","model":"scripted","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`, len(request)),
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + reason + `"},"usage":{"output_tokens":1}}`,
		`{"type":"message_stop"}`,
	}
}

// responses is OpenAI's API.
func (m *scriptedModel) responses(request string) []string {
	item := `{"type":"message","role":"assistant","id":"last","content":[{"type":"output_text","text":"Mended."}]}`
	if id, name, args := m.next(request, `"type":"function_call_output"`); name != "" {
		item = fmt.Sprintf(`{"type":"function_call","call_id":%q,"name":%q,"arguments":%q}`, id, name, args)
	}
	return []string{
		`{"type":"response.created","response":{"id":"scripted"}}`,
		`{"type":"response.output_item.done","item":` + item + `}`,
		`{"type":"response.completed","response":{"id":"scripted"}}`,
	}
}

// completions is OpenAI's older API, which Copilot's follows.
func (m *scriptedModel) completions(request string) []string {
	delta, reason := `"content":"Mended."`, "stop"
	if id, name, args := m.next(request, `"role":"tool"`); name != "" {
		delta, reason = fmt.Sprintf(`"tool_calls":[{"index":0,"id":%q,"type":"function","function":{"name":%q,"arguments":%q}}]`, id, name, args), "tool_calls"
	}
	return []string{`{"id":"scripted","object":"chat.completion.chunk","created":1,"model":"claude-sonnet-5.5","choices":[{"index":0,"delta":{"role":"assistant",` + delta + `},"finish_reason":"` + reason + `"}]}`, "[DONE]"}
}

// content is Gemini's API.
func (m *scriptedModel) content(request string) string {
	part := `{"text":"Mended."}`
	if _, name, args := m.next(request, `"functionResponse"`); name != "" {
		part = fmt.Sprintf(`{"functionCall":{"name":%q,"args":%s}}`, name, args)
	}
	return `{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}]}`
}
