package layout

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/contract"
)

const placeholder = "sk-placeholder-0123456789abcdef"

// In these files «» marks a credential. All else must stay as it is.
var settingsFiles = []struct{ name, text string }{
	{"a.json", `{"apiKey": "«x»", "maxTokens": 4096, "key": "ctrl+x", "auth": {"type": "oauth"}, "list": [{"a": 1}, "b"], "password": ""}`},
	{"a.json", `{"mcp": {"s": {"env": {"A": "«x1»", "EDITOR": "vim", "DEBUG": "1", "A_MODEL": "m", "B": "${B}"}, "headers": {"X-A": "«x\"y»"}, "command": "run"}}}`},
	{"a.json", `{"args": ["--api-key", "«x»", "--port", "80", "--token=«x»", "A_SECRET=«x»", "Authorization: Bearer «abc123def»"]}`},
	{"a.json", `{"url": "https://«u:p»@a.test/x?page=1&api_key=«abc123»&b=2", "repo": "ssh://git@a.test/x", "token": "` + placeholder + `"}`},
	{"a.jsonc", "{\n// it's \"token\": \"«x»\"\n/* \" */ \"secret\": \"«x»\", \"apiKey\": \"{env:KEY}\",\n}"},
	{"a.toml", "model = \"m\" # don't\nenv_key = \"KEY\"\nbearer_token = '«x\\»'\n[mcp.\"a.b\".env]\nA = \"\"\"«x\n\"y\"»\"\"\"\n[[other]]\nA = \"a\"\n"},
	{"a.toml", "s.http_headers = { A = \"«x1»\", B = \"«y1»\" }\nargs = [\n  \"--password\",\n  \"«x»\",\n]\nname = \"n\"\n"},
	{".env", "# note\nexport A=«x y»\nB=\"«x\ny»\"\nPORT=80\n"},
	{"a.md", "Use «ghp_0123456789abcdefghijklmn», not task-management-0123456789.\nThe token: a word. token = read()\n**Password:** «hunter22»\nBasic understanding"},
	{"a.sh", "export API_KEY=«x»\ncurl -H \"Authorization: Bearer $TOKEN\"\n«-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----»\n"},
}

func TestSettingsLoseCredentialsAndNothingElse(t *testing.T) {
	s := scrubber{map[string]string{"KEY": placeholder}}
	for _, file := range settingsFiles {
		var want string
		for part := range strings.SplitSeq(file.text, "»") {
			kept, _, marked := strings.Cut(part, "«")
			if want += kept; marked {
				want += removed
			}
		}
		if got, _ := s.settings(file.name, []byte(unmarked(file.text))); string(got) != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	if got, isText := s.settings("a.json", []byte("{\x00}\x00")); isText {
		t.Errorf("kept %q, which it cannot read", got)
	}
}

func unmarked(text string) string { return strings.NewReplacer("«", "", "»", "").Replace(text) }

func FuzzSettingsStayValid(f *testing.F) {
	for _, file := range settingsFiles {
		f.Add(unmarked(file.text))
	}
	f.Fuzz(func(t *testing.T, text string) {
		scrubber{}.settings("a.toml", []byte(text))
		scrubber{}.settings(".env", []byte(text))
		inside, _ := json.Marshal([]string{text})
		for _, data := range [][]byte{[]byte(text), inside} {
			if got, isText := (scrubber{}).settings("a.json", data); isText && json.Valid(data) && !json.Valid(got) {
				t.Errorf("%s became %s", data, got)
			}
		}
	})
}

func TestFilesWithPlaceholdersBelongToOneRun(t *testing.T) {
	home, private := t.TempDir(), t.TempDir()
	for name, text := range map[string]string{
		"held": "a made-up b", "plain": "password=\"kept\"",
		claudeState: `{"theme": "dark", "primaryApiKey": "x", "projects": {"/ws": {"a": 1}, "/other": {}}}`,
	} {
		if err := os.WriteFile(filepath.Join(home, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c := contract.Default()
	c.Files.Home, c.Files.Settings = []string{home + "/held", home + "/plain"}, []string{home + "/" + claudeState}
	c.Files.Seed = map[string]string{"a/seed": "${ANTHROPIC_API_KEY} ${HOME}"}
	c.Env = contract.Env{Pass: []string{"COPY"}, Set: map[string]string{"ALIAS": "${ANTHROPIC_API_KEY}"}}
	l, err := New(Input{
		Host: Host{Home: home, Env: []string{"COPY=made-up"}}, Contract: c, Workspace: "/ws",
		Placeholders: map[string]string{claudeKey: placeholder}, StandIns: map[string]string{"login": "stand-in"},
		Conceal: func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("made-up"), []byte(placeholder)) },
	})
	if err != nil {
		t.Fatal(err)
	}
	l.Root.Files = nil
	if err := l.AddHome(private, ""); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{claudeKey, "COPY", "ALIAS"} {
		if l.Get(name) != placeholder {
			t.Errorf("$%s is %q", name, l.Get(name))
		}
	}
	want := map[string]string{
		"held": "a " + placeholder + " b", "a/seed": placeholder + " ${HOME}", "login": "stand-in",
		claudeState: `{"customApiKeyResponses":{"approved":["der-0123456789abcdef"],"rejected":[]},"projects":{"/ws":{"a":1}},"theme":"dark"}` + "\n",
	}
	for _, file := range l.Root.Files {
		name := strings.TrimPrefix(file.Path, l.Home+"/")
		if shared, err := os.ReadFile(filepath.Join(private, name)); err != nil || len(shared) > 0 || string(file.Data) != want[name] {
			t.Errorf("%s holds %q over %q (%v), want %q", name, file.Data, shared, err, want[name])
		}
	}
	if plain, _ := os.ReadFile(private + "/plain"); string(plain) != `password="kept"` || len(l.Root.Files) != len(want) {
		t.Errorf("plain is %q, beside %d files of this run", plain, len(l.Root.Files))
	}
}
