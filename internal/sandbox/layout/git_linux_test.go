package layout

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/gitconfig"
	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A testHome has the workspace job/app.
type testHome struct {
	*testing.T
	path     string
	env      []string
	contract *contract.Contract
}

func newTestHome(t *testing.T) *testHome {
	path, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	h := &testHome{t, path, []string{"GIT_CONFIG_NOSYSTEM=1"}, contract.Default()}
	h.write("job/app/.git/HEAD", "ref: refs/heads/topic/a\n")
	return h
}

func (h *testHome) write(name, text string) {
	h.Helper()
	path := filepath.Join(h.path, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		h.Fatal(err)
	}
}

func (h *testHome) layout() *Layout {
	h.Helper()
	l, err := New(Input{Host: Host{Home: h.path, Env: h.env, UID: 1}, Contract: h.contract, Workspace: h.path + "/job/app"})
	if err != nil {
		h.Fatal(err)
	}
	return l
}

// git returns the layout, and the text and settings of the run's ~/.gitconfig.
func (h *testHome) git() (*Layout, string, gitconfig.Config) {
	l := h.layout()
	text := l.takeGit(h.path + "/job/app/.git").text.String()
	return l, text, gitconfig.Config{Settings: gitconfig.Parse([]byte(text))}
}

func TestGitSettingsComeByEveryKindOfInclude(t *testing.T) {
	h := newTestHome(t)
	h.write("work", "[user]\nname = Work\n")
	h.write("job/app/.git/config", "[remote \"origin\"]\nurl = https://git.example.test/acme/app\n")
	for text, want := range map[string]string{
		"\ufeff[User] Name=\" A;\\\"B\\\" \"\r\n":                    ` A;"B" `,
		"[user]\nname = A\n[user \"x\\\"\"]\nname = C\n":             "A",
		"[user]\nname = A\n[include]\npath = work\n":                 "Work",
		"[include]\npath = .gitconfig\n[user]\nname = A\n":           "A",
		"[includeIf \"gitdir:~/job/\"]\npath = ~/work\n":             "Work",
		"[includeIf \"gitdir/i:JOB/\"]\npath = ~/work\n":             "Work",
		"[includeIf \"onbranch:topic/\"]\npath = ~/work\n":           "Work",
		"[user]\nname = A\n[includeIf \"gitdir:~/x/\"]\npath=work\n": "A",

		"[includeIf \"hasconfig:remote.*.url:https://*/acme/**\"]\npath = work\n": "Work",
	} {
		h.write(".gitconfig", text)
		_, _, config := h.git()
		if got, _ := config.Last("user.name"); got != want {
			t.Errorf("%q: %q, want %q", text, got, want)
		}
	}
	h.write(".gitconfig", "")
	for _, variable := range []string{"GIT_CONFIG_GLOBAL=" + h.path + "/work", "GIT_CONFIG_SYSTEM=" + h.path + "/work"} {
		h.env = []string{variable}
		if _, text, _ := h.git(); !strings.Contains(text, "Work") {
			t.Errorf("with %s:\n%s", variable, text)
		}
	}
}

func TestGitSettingsLoseCredentials(t *testing.T) {
	h := newTestHome(t)
	const token = "Z3k9Qw7Lm2Xv8Rt5YpB4nC6d"
	h.write(".gitconfig", strings.ReplaceAll(`[credential "https://a.test"]
helper = fetch-§
[url "https://§@a.test/"]
insteadOf = a:
[url "git@a.test:"]
insteadOf = https://a.test/§
insteadOf = short:
[http "https://a.test"]
extraHeader = X: §
postBuffer = 5
[tool]
token = §
[alias]
api = !curl -H 'Authorization: Bearer §' a.test
token = log --author=me
[core]
sshCommand = ssh -i §
[user]
email = me@a.test
`, "§", token))
	l, text, config := h.git()
	if strings.Contains(text+fmt.Sprint(l.Gaps), token) || !strings.Contains(fmt.Sprint(l.Gaps), "alias.api") {
		t.Errorf("%s\n%v", text, l.Gaps)
	}
	for _, key := range []string{"url.git@a.test:.insteadof", "http.https://a.test.postbuffer", "alias.token", "user.email"} {
		if _, ok := config.Last(key); !ok {
			t.Errorf("%s is missing from\n%s", key, text)
		}
	}
}

func TestOnlyTheUsersSettingsChooseFilesToShow(t *testing.T) {
	h := newTestHome(t)
	h.write("notes", "private")
	h.write("cloud", "[default]\nregion = private\n")
	h.write("out/settings", "[commit]\ntemplate = ~/notes\n[include]\npath = ~/cloud\n")
	h.contract.Files.Write = []string{h.path + "/out"}
	for file, text := range map[string]string{
		"job/app/.git/config": "[commit]\ntemplate = ~/notes\n[include]\npath = ~/cloud\n",
		".gitconfig":          "[include]\npath = ~/out/settings\n",
	} {
		h.write(file, text)
		if l, text, _ := h.git(); l.shows(h.path+"/notes") || strings.Contains(text+l.madeFiles(), "region") || !strings.Contains(fmt.Sprint(l.Gaps), "/notes\"]}") {
			t.Errorf("from %s:\n%s\n%v", file, text, l.Gaps)
		}
		h.write(file, "")
	}
	h.write(".gitconfig", "[commit]\ntemplate = ~/notes\n")
	if l, _, _ := h.git(); !l.shows(h.path+"/notes") || len(l.Gaps) > 0 {
		t.Errorf("the user's own template is not shown: %v", l.Gaps)
	}
}

func TestSigningStaysOnWithAGrantedKey(t *testing.T) {
	h := newTestHome(t)
	h.write("key", "made up")
	h.write(".gitconfig", "[gpg]\nformat = ssh\n[user]\nsigningKey = ~/key.pub\n[commit]\ngpgSign\n")
	if _, text, config := h.git(); config.Enabled("commit.gpgsign") {
		t.Errorf("it signs with no key:\n%s", text)
	}
	h.contract.Files.Read = []string{h.path + "/key"}
	if _, text, config := h.git(); !config.Enabled("commit.gpgsign") {
		t.Errorf("it does not sign:\n%s", text)
	}
}

func TestAVirtualEnvChoosesOnlyAmongKnownPythons(t *testing.T) {
	for prefix, known := range map[string]bool{
		".local/share/uv/python/a": true, ".pyenv/versions/a": true, ".local/share/mise/installs/python/a": true, "conda/envs/a": true,
		"private": false, "conda/envs/unlisted": false, ".pyenv/versions/../../private": false, ".pyenv/versions/a/deeper": false,
	} {
		h := newTestHome(t)
		for _, name := range []string{"bin/python3", "lib/x", "conda-meta/x"} {
			h.write(prefix+"/"+name, "")
		}
		h.write(".conda/environments.txt", h.path+"/conda/envs/a\n")
		h.write("job/app/api/.venv/pyvenv.cfg", "home = "+h.path+"/"+prefix+"/bin\n")
		if l := h.layout(); l.shows(filepath.Join(h.path, prefix, "lib/x")) != known || (len(l.Gaps) == 0) != known {
			t.Errorf("%s: want shown to be %v; gaps: %v", prefix, known, l.Gaps)
		}
	}
}
