package contractfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func delegatingParent(t *testing.T) *contract.Contract {
	dir := t.TempDir()
	path := filepath.Join(dir, contract.FileName)
	err := os.WriteFile(path, []byte(`version: 1
files: {read: [~/sdk], write: [out], hide: [.env], seed: {~/.keyrc: "${KEY}", ~/.plainrc: plain}}
env: {pass: [CI], set: {ALIAS: "${KEY}", COLOR: "no"}}
commands: [git, sh]
waive: [memory]
limits: {time: 10m}
sandbox_tools: [shell, search]
network: {allow: [api.test, {host: docs.test, methods: [GET], paths: ["/v1/**"]}], publish: [8080]}
secrets: {KEY: {from: "file:~/key.txt", hosts: [api.test]}}
`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	c, err := Load(path, dir)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestDelegateNamesWhatGoesBeyond(t *testing.T) {
	parent := delegatingParent(t)
	for _, c := range []struct{ key, beyond, within string }{
		{"files.read", "files: {read: [~/sdk/link]}", "files: {read: [~/sdk, out]}"},
		{"files.write", "files: {write: [~/sdk]}", "files: {write: [out]}"},
		{"files.home", "files: {home: [~/.ssh]}", "files: {hide: [docs]}"},
		{"files.workspace", "files: {workspace: live}", "files: {workspace: readonly}"},
		{"env.pass", "env: {pass: [KEY]}", "env: {pass: [CI]}"},
		{"commands", "commands: [curl]", "commands: [git]"},
		{"waive", "waive: [seccomp]", "waive: []"},
		{"sandbox_tools", "sandbox_tools: [write_file]", "sandbox_tools: [search]"},
		{"network.allow", "network: {allow: [docs.test]}", "network: {allow: [{host: docs.test, methods: [GET], paths: [/v1/a]}]}"},
		{"network.unlisted", "network: {unlisted: ask}", "network: {unlisted: deny}"},
		{"network.ca_files", "network: {ca_files: [cordon.yaml]}", ""},
		{"network.publish", "network: {publish: [8080]}", ""},
		{"network.resolve", "network: {resolve: {api.test: 192.0.2.1}}", ""},
		{"network.proxy", "network: {proxy: 'http://proxy.test'}", ""},
		{"extends", "extends: [cordon.yaml]", ""},
		{"secrets", "secrets: {KEY: {from: 'file:~/key.txt', hosts: [api.test]}}", ""},
		{"verify", "verify: [{name: ok, run: [sh]}]", ""},
	} {
		if _, err := Delegate(parent, "version: 1\n"+c.beyond); err == nil || !strings.Contains(err.Error(), c.key) {
			t.Errorf("%s: got %v", c.beyond, err)
		}
		if _, err := Delegate(parent, "version: 1\n"+c.within); err != nil {
			t.Errorf("%s: %v", c.within, err)
		}
	}
}

func TestDelegateKeepsRestrictionsAndNoSecret(t *testing.T) {
	for _, text := range []string{"", "version: 1\nlimits: {time: 1h}\ndelegation: {depth: 4}\nnetwork: {allow: [api.test]}"} {
		child, err := Delegate(delegatingParent(t), text)
		if err != nil {
			t.Fatal(err)
		}
		got := child.Text()
		for _, want := range []string{"time: 10m", "depth: 0", ".env", "key.txt", "plainrc", "COLOR", "- git", "- shell", "{host: api.test, websocket"} {
			if !strings.Contains(got, want) {
				t.Errorf("%q is not in\n%s", want, got)
			}
		}
		if strings.Contains(got, "KEY") || strings.Contains(got, "publish") || len(child.Withheld) != 1 {
			t.Errorf("it has too much:\n%s", got)
		}
		if _, err := Delegate(child, ""); err == nil || !strings.Contains(err.Error(), "delegation.depth") {
			t.Errorf("a second generation: %v", err)
		}
	}
}
