package layout

import (
	"bytes"
	"encoding/json"
	"maps"
)

// Claude Code's files, and the variable of its API key.
const (
	claudeState    = ".claude.json"
	claudeSettings = ".claude/settings.json"
	claudeKey      = "ANTHROPIC_API_KEY"
)

type object = map[string]json.RawMessage

// trimClaudeState drops what the file says of other projects, and of the user's keys.
// One that cannot be read is dropped whole.
func (l *Layout) trimClaudeState(data []byte) []byte {
	var state, projects object
	if json.Unmarshal(data, &state) != nil || state == nil {
		state = object{}
	}
	_ = json.Unmarshal(state["projects"], &projects) // else none are kept
	maps.DeleteFunc(projects, func(dir string, _ json.RawMessage) bool { return !Within(dir, l.in.Workspace) })
	for _, name := range []string{"projects", "githubRepoPaths", "primaryApiKey", "customApiKeyResponses"} {
		delete(state, name)
	}
	if len(projects) > 0 {
		state["projects"] = encode(projects)
	}
	// It asks before it uses a key whose end it has not seen, and each run has a new one.
	if key := l.in.Placeholders[claudeKey]; key != "" {
		state["customApiKeyResponses"] = encode(map[string][]string{"approved": {key[max(len(key)-20, 0):]}, "rejected": {}})
	}
	return encode(state)
}

// trimClaudeSettings drops the command that fetches a key, which would take the placeholder's place.
func trimClaudeSettings(data []byte) []byte {
	var settings object
	if json.Unmarshal(data, &settings) != nil || settings["apiKeyHelper"] == nil {
		return data
	}
	delete(settings, "apiKeyHelper")
	return encode(settings)
}

func encode(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it holds only strings and what was decoded
	return out.Bytes()
}
