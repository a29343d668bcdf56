package layout

import (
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
	u := newAgentHome(t)
	u.write("held", "a made-up b", "plain", `password="kept"`)
	u.contract.Files.Home = []string{u.home + "/held", u.home + "/plain"}
	u.contract.Files.Seed = map[string]string{"a/seed": "${ANTHROPIC_API_KEY} ${HOME}"}
	u.contract.Env = contract.Env{Pass: []string{"COPY"}, Set: map[string]string{"ALIAS": "${ANTHROPIC_API_KEY}"}}
	u.env, u.standIns = []string{"COPY=made-up"}, map[string]string{"login": "stand-in"}
	l := u.start()
	for _, name := range []string{"ANTHROPIC_API_KEY", "COPY", "ALIAS"} {
		if l.Get(name) != u.key {
			t.Errorf("$%s is %q", name, l.Get(name))
		}
	}
	want := map[string]string{"held": "a " + u.key + " b", "a/seed": u.key + " ${HOME}", "login": "stand-in"}
	for _, file := range l.Root.Files {
		name := strings.TrimPrefix(file.Path, l.Home+"/")
		if shared, err := os.ReadFile(filepath.Join(u.private, name)); err != nil || len(shared) > 0 || string(file.Data) != want[name] {
			t.Errorf("%s holds %q over %q (%v), want %q", name, file.Data, shared, err, want[name])
		}
	}
	if plain := u.inside("plain"); plain != `password="kept"` || len(l.Root.Files) != len(want) {
		t.Errorf("plain is %q, beside %d files of this run", plain, len(l.Root.Files))
	}
}
