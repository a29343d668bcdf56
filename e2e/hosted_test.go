//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
)

// These helpers speak E2B's routes without its SDK, so that a test can choose the gateway and the token of each request.

const shellOnly = "sandbox_tools: [shell]\n"

// A hosted is a sandbox, as one client sees it through one gateway.
type hosted struct {
	*user
	gateway *gateway
	key     string

	ID      string `json:"sandboxID"`
	Access  string `json:"envdAccessToken"`
	Traffic string `json:"trafficAccessToken"`
}

func (u *user) client(g *gateway, grantFlags ...string) hosted {
	return hosted{user: u, gateway: g, key: u.grantee(grantFlags...).Token}
}

func (s hosted) via(g *gateway) hosted  { s.gateway = g; return s }
func (s hosted) with(key string) hosted { s.key = key; return s }

type head struct {
	StatusCode int
	Header     http.Header
}

// send puts the sandbox's id for ID in the line.
func (s hosted) send(line string, body []byte, headers ...string) (head, string) {
	s.Helper()
	method, path, _ := strings.Cut(strings.ReplaceAll(line, "ID", s.ID), " ")
	request, err := http.NewRequest(method, s.gateway.url+path, bytes.NewReader(body))
	must(s, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	must(s, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(s, err)
	return head{response.StatusCode, response.Header}, string(text)
}

func (s hosted) try(line string, body any) (int, string) {
	s.Helper()
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body)
	}
	response, answer := s.send(line, text, "X-API-Key", s.key, "Authorization", "Bearer "+s.key)
	return response.StatusCode, answer
}

func (s hosted) gets(status int, line string, body any, texts ...string) string {
	s.Helper()
	got, answer := s.try(line, body)
	if got != status {
		s.Fatalf("%s: status %d, want %d: %s", line, got, status, answer)
	}
	for _, text := range texts {
		if !strings.Contains(answer, text) {
			s.Fatalf("%s: want %q: %s", line, text, answer)
		}
	}
	return answer
}

func (s hosted) create(options fields) hosted {
	s.Helper()
	must(s, json.Unmarshal([]byte(s.gets(201, "POST /v2/sandboxes", options)), &s))
	return s
}

func (s hosted) fork() hosted {
	s.Helper()
	var made []struct{ Sandbox json.RawMessage }
	must(s, json.Unmarshal([]byte(s.gets(201, "POST /sandboxes/ID/fork", nil)), &made))
	must(s, json.Unmarshal(made[0].Sandbox, &s))
	return s
}

func (s hosted) snapshot() string {
	s.Helper()
	var made struct{ SnapshotID string }
	must(s, json.Unmarshal([]byte(s.gets(201, "POST /sandboxes/ID/snapshots", nil)), &made))
	return made.SnapshotID
}

func (s hosted) exec(command string) (a boxAnswer) {
	s.Helper()
	must(s, json.Unmarshal([]byte(s.gets(200, "POST /v1/sandboxes/ID/execute", fields{"name": "shell", "input": command})), &a))
	return a
}

// shell wants the command to succeed, and its output to end so.
func (s hosted) shell(command, want string) boxAnswer {
	s.Helper()
	a := s.exec(command)
	if a.Error != "" || !strings.HasSuffix(strings.TrimSpace(string(a.Bytes)), want) {
		s.Fatalf("%s: want %q: %+v", command, want, a)
	}
	return a
}

func (s hosted) fails(command, layer, text string) {
	s.Helper()
	if a := s.exec(command); a.Error != layer || !strings.Contains(a.Output, text) {
		s.Fatalf("%s: want %s, %q: %+v", command, layer, text, a)
	}
}

func (s hosted) file(path string) (int, string) {
	s.Helper()
	response, text := s.send("GET /files?path="+path, nil, "E2b-Sandbox-Id", s.ID, "X-Access-Token", s.Access)
	return response.StatusCode, text
}

type hostedStatus struct {
	State, Run, Gateway string
	Checkpoint          string `json:"checkpoint_at"`
}

func (s hosted) status() (status hostedStatus) {
	s.Helper()
	must(s, json.Unmarshal([]byte(s.gets(200, "GET /v1/sandboxes/ID", nil)), &status))
	return status
}
