package layout

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const placeholder = "sk-placeholder-0123456789abcdef"

// In these files «» marks a credential. All else must stay as it is.
var settingsFiles = []struct{ name, text string }{
	{"a.json", `{"apiKey": "«made-up-1»", "maxTokens": 4096, "key": "ctrl+x", "auth": {"type": "oauth"}, "pwd": "allow", "password": ""}`},
	{"a.json", `{"url": "https://u:«made-up»@a.test/x?page=1&api_key=«abc123»&b=2", "repo": "ssh://git@a.test/x", "token": "` + placeholder + `"}`},
	{"a.toml", "auth = \"oauth\" # don't\nenv_key = \"KEY\"\nargs = [\"--password\", \"«made-up»\"]\n"},
	{"a.py", "sort_key = \"last_modified_time\"\ntoken = \"«made-up-1»\"\n"},
}

func TestSettingsLoseCredentialsAndNothingElse(t *testing.T) {
	held := map[string]string{"KEY": placeholder}
	for _, file := range settingsFiles {
		var want string
		for part := range strings.SplitSeq(file.text, "»") {
			kept, _, marked := strings.Cut(part, "«")
			want += kept
			if marked {
				want += removed
			}
		}
		if got, _ := withoutCredentials(file.name, []byte(unmarked(file.text)), held); string(got) != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	if got, _ := withoutCredentials(".env", []byte("KEY=Z3k9Qw7Lm2Xv8Rt5Yp"), held); string(got) != "KEY="+placeholder {
		t.Errorf("a setting with a secret's name became %s", got)
	}
	if got, isText := withoutCredentials("a.json", []byte("{\x00}\x00"), held); isText {
		t.Errorf("kept %q, which it cannot read", got)
	}
}

func unmarked(text string) string { return strings.NewReplacer("«", "", "»", "").Replace(text) }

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
