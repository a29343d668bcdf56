package cordon_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// script is a model's calls, each with what it must then be told.
var script = []struct{ tool, input, told string }{
	{"shell", `{"command": "grep hello greeting"}`, "error (command): "},
	{"read_file", `{"path": "greeting"}`, "helo"},
	{"deploy", `{}`, "error (policy): "},
	{"edit_file", `{"path": "greeting", "old": "helo", "new": "hello"}`, ""},
	{"shell", `{"command": "grep hello greeting"}`, "hello"},
}

func scriptedModel(t *testing.T) (url string) {
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Tools    []json.RawMessage
			Messages []struct {
				Content string
				CallID  string `json:"tool_call_id"`
			}
		}
		check(json.NewDecoder(r.Body).Decode(&request))
		turn, last := len(request.Messages)/2, request.Messages[len(request.Messages)-1]
		if len(request.Tools) != 6 || r.URL.Path != "/chat/completions" || r.Header.Get("Authorization") != "Bearer made-up" {
			t.Errorf("%s was offered %d tools, with the headers %v", r.URL, len(request.Tools), r.Header)
		} else if turn > 0 && (last.CallID != fmt.Sprint(turn-1) || !strings.Contains(last.Content, script[turn-1].told)) {
			t.Errorf("after %v, the model was told %+v", script[turn-1], last)
		}
		reply := `"content": "It is fixed."`
		if turn < len(script) {
			reply = fmt.Sprintf(`"content": null, "tool_calls": [{"id": "%d", "type": "function", "function": {"name": %q, "arguments": %q}}]`, turn, script[turn].tool, script[turn].input)
		}
		fmt.Fprintf(w, `{"choices": [{"message": {"role": "assistant", %s}}]}`, reply)
	}))
	t.Cleanup(model.Close)
	return model.URL
}

func exampleHost(t *testing.T) *host {
	return newHost(t, string(must(os.ReadFile("examples/agent/cordon.yaml"))))
}

func (h *host) fixesTheGreeting(program string, args ...string) {
	h.Env = append(h.Env, "MODEL_URL="+scriptedModel(h.T), "MODEL=scripted", "MODEL_KEY=made-up")
	patch, said := h.run(program, append(args, "Fix the greeting")...)
	has(h.T, patch, "-helo\n+hello\n")
	has(h.T, said, "It is fixed.")
	h.holds("greeting", "helo\n")
	_, run, _ := strings.Cut(said, "cordon apply ")
	h.cordon("apply", strings.TrimSpace(run))
	h.holds("greeting", "hello\n")
}

func TestTheGoExample(t *testing.T) {
	h := exampleHost(t)
	h.fixesTheGreeting(binDir+"/agent", "-c", h.Contract)
}

func TestThePythonExample(t *testing.T) {
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Skip("needs python3")
	}
	h := exampleHost(t)
	client := h.connect()
	h.Env = append(h.Env, "CORDON_URL="+client.URL(), "CORDON_TOKEN="+client.Token())
	// -S leaves only the standard library.
	h.fixesTheGreeting(python, "-B", "-S", must(filepath.Abs("examples/python/agent.py")))
}
