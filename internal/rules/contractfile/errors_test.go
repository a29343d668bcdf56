package contractfile

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

// A mistake is a refused text that follows "version: 1", with its mended twin.
type mistake struct {
	bad, good string
	line      int
	want      string
}

// formMistakes are refused by the schema too.
var formMistakes = []mistake{
	{"netwrok: {}", "network: {}", 2, `did you mean "network"?`},
	{"network:\n  alow: [a.test]", "network:\n  allow: [a.test]", 3, `did you mean "allow"?`},
	{"allow: [a.test]", "network: {allow: [a.test]}", 2, `belongs under "network"`},
	{"files:\n  commands: [sh]", "files:\ncommands: [sh]", 3, "top level"},
	{"network:\n  allow: a.test", "network:\n  allow: [a.test]", 3, "must be a list"},
	{"network: [a.test]", "network:", 2, "must be a mapping"},
	{"network: {allow: [https://a.test/x]}", "network: {allow: [a.test]}", 2, `write "a.test"`},
	{"network:\n  allow:\n  - a.test: 80", "network:\n  allow:\n  - a.test:80", 4, `write "a.test:80"`},
	{`network: {allow: ["*"]}`, `network: {allow: ["*.test"]}`, 2, "wildcard"},
	{"network: {allow: [{port: 1}]}", "network: {allow: [{port: 1, host: a.test}]}", 2, "has no host"},
	{"network: {allow: [{host: a.test, protocol: sctp}]}", "network: {allow: [{host: a.test, protocol: tcp}]}", 2, "protocol"},
	{"network: {publish: [65536]}", "network: {publish: [65535]}", 2, "1 to 65535"},
	{`network: {host_ports: ["80"]}`, "network: {host_ports: [80]}", 2, "without quotes"},
	{"network: {resolve: {a.test: b.test}}", `network: {resolve: {a.test: "::1"}}`, 2, "IP address"},
	{"network: {unlisted: allow}", "network: {unlisted: deny}", 2, "deny"},
	{"files: {workspace: read-only}", "files: {workspace: readonly}", 2, `did you mean "readonly"?`},
	{"files: {read: [~]}", `files: {read: ["~"]}`, 2, "quotes"},
	{"commands: []", "commands: [sh]", 2, "is empty"},
	{"commands:", "", 2, "is empty"},
	{"name: [a]", "name: 7", 2, "must be text"},
	{"env: {pass: [AWS_*]}", "env: {pass: [AWS_REGION]}", 2, "in full"},
	{"env: {set: {1A: b}}", "env: {set: {A1: b}}", 2, "variable"},
	{"env:\n  set:\n    A:", "env:\n  set:\n    A: |\n      two\n      lines", 4, "is empty"},
	{"limits: {time: 30}", "limits: {time: 1h30m}", 2, "unit"},
	{"limits: {time: -1s}", "limits: {time: 0.5s}", 2, "above zero"},
	{"limits: {memory: 4G}", "limits: {memory: 4 GB}", 2, "4GiB"},
	{"limits: {processes: 0}", "limits: {processes: 1}", 2, "from 1"},
	{"limits: {processes: 1.5}", "limits: {processes: 15}", 2, "whole number"},
	{"waive: [secomp]", "waive: [seccomp]", 2, `did you mean "seccomp"?`},
	{"network: {allow: [{host: a.test, approve: always}]}", "network: {unlisted: ask, allow: [{host: a.test, approve: true}]}", 2, "true or false"},
	{"network: {proxy: x}", "network: {proxy: http://p.test}", 2, "http://HOST:PORT"},
	{"network: {proxy: 'http://u:p@p.test'}", "network: {proxy: 'https://p.test:1/', proxy_auth: 'env:P'}", 2, "proxy_auth"},
	{"network: {allow: [{host: a.test, methods: []}]}", "network: {allow: [{host: a.test, methods: [get]}]}", 2, "is empty"},
	{"network: {allow: [{host: a.test, methods: ['*']}]}", "network: {allow: [{host: a.test, methods: [M-SEARCH]}]}", 2, "list each method"},
	{"network: {allow: [{host: a.test, paths: [v1]}]}", "network: {allow: [{host: a.test, paths: [/v1]}]}", 2, "slash"},
	{"network: {allow: [{host: a.test, websocket: 1}]}", "network: {allow: [{host: a.test, websocket: false}]}", 2, "true or false"},
	{"secrets: {K: {from: K, hosts: [a.test]}}", "secrets: {K: {from: 'env:K', hosts: [a.test]}}", 2, "must start with env:"},
	{"secrets: {K: {from: 'env:K', hosts: [a.test], in: [body]}}", "secrets: {K: {from: 'env:K', hosts: [a.test], in: ['query:k']}}", 2, "header:NAME"},
	{"files: {seed: {/etc/x: a}}", "files: {seed: {~/.x: a}}", 2, "under the home folder"},
	{"tools: []", "tools: {}", 2, "a mapping"},
	{"targets: []", "targets: {}", 2, "a mapping"},
	{"budgets: []", "budgets: {}", 2, "a mapping"},
	{"environments: [prod]", "environments: [production]", 2, "production"},
	{"sandbox_tools: [shel]", "sandbox_tools: [shell]", 2, "shell"},
	{"delegation: {depth: 5}", "delegation: {depth: 4}", 2, "0 to 4"},
	{"delegation: {depth: -1}", "delegation: {depth: 0}", 2, "0 to 4"},
}

// otherMistakes are in the YAML itself, or beyond what the schema says.
var otherMistakes = []mistake{
	{"extends: [preset:claud]", "extends: [preset:claude]", 2, `did you mean "claude"?`},
	{"network: {allow: [{host: a.test, methods: [CONNECT]}]}", "", 2, "always refused"},
	{"network: {allow: [{host: a.test, methods: [GET], protocol: udp}]}", "network: {allow: [{host: a.test, protocol: udp}]}", 2, "TCP only"},
	{"network: {allow: [{host: a.test, paths: ['/a?b=c']}]}", `network: {allow: [{host: a.test, paths: ['/a\?']}]}`, 2, "query"},
	{"network: {allow: [{host: a.test, paths: [/a%20b]}]}", "network: {allow: [{host: a.test, paths: [/a b, /1%]}]}", 2, "decoded"},
	{"network: {allow: [{host: a.test, paths: [/a/..]}]}", "network: {allow: [{host: a.test, paths: [/a/..b]}]}", 2, "two ways"},
	{"network: {allow: [p.test:80], proxy: http://p.test}", "network: {allow: [p.test], proxy: http://p.test}", 2, "reach the proxy"},
	{"network: {allow: [{host: '*.test', methods: [GET]}], proxy: https://p.test}", "", 2, "reach the proxy"},
	{"network: {allow: [a.test:80], resolve: {a.test: 192.0.2.1}, proxy: http://192.0.2.1}", "", 2, "reach the proxy"},
	{"network: {host_ports: [80], resolve: {p.test: 127.0.0.1}, proxy: http://p.test}", "network: {host_ports: [80], proxy: http://p.test}", 2, "reach the proxy"},
	{"network: {proxy_auth: 'env:P'}", "", 2, "no proxy"},
	{"network: {proxy: http://p.test, proxy_auth: 'login:claude'}", "", 2, "login cannot"},
	{"network: {proxy: http://p.test, proxy_auth: 'env:P'}\nenv: {pass: [P]}", "", 2, "would reveal"},
	{"network: {no_proxy: [a.test:80]}", "network: {no_proxy: [a.test, '*.a.test', '::1']}", 2, "host alone"},
	{"network: {ca_files: [cordon.yaml]}", "network: {ca_files: []}", 2, "no PEM certificate"},
	{"secrets: {K: {hosts: [a.test]}}", "", 2, "no source"},
	{"secrets: {K: {from: 'env:K'}}", "", 2, "no hosts"},
	{"secrets: {K: {from: 'env:K', hosts: [a.test], in: ['header:Host']}}", "secrets: {K: {from: 'env:K', hosts: [a.test], in: ['query:host']}}", 2, "cannot carry"},
	{"secrets: {K: {from: 'env:K', hosts: [a.test], refresh: 1m}}", "secrets: {K: {from: 'command:k', hosts: [a.test], refresh: 1m}}", 2, "command: sources only"},
	{"secrets: {K: {from: 'login:codex', hosts: [api.anthropic.com]}}", "secrets: {K: {from: 'login:codex', hosts: [chatgpt.com]}}", 2, "its provider"},
	{"secrets: {K: {from: 'login:codex', hosts: ['*.chatgpt.com']}}", "", 2, "its provider"},
	{"secrets: {K: {from: 'env:J', hosts: [a.test]}}\nenv: {pass: [J]}", "secrets: {K: {from: 'env:J', hosts: [a.test]}}\nenv: {pass: [I]}", 3, "would reveal"},
	{"extends: [preset:claude]\nenv: {pass: [ANTHROPIC_API_KEY]}", "", 3, "also under env"},
	{"files: {seed: {../x: a}}", "files: {seed: {..x: a}}", 2, "under the home folder"},
	{"files: {seed: {a: a, a/b: b}}", "files: {seed: {a: a, ab: b}}", 2, "inside the other"},
	{"files: {settings: [/etc/x]}", "files: {settings: [~/x]}", 2, "under the home folder"},
	{"name: a\nname: b", "name: a", 3, "first given on line 2"},
	{"env: {set: {A: 1, \"A\": 2}}", "env: {set: {A: 1, a: 2}}", 2, "duplicate"},
	{"network: {resolve: {a.test: 10.0.0.1, A.test.: 10.0.0.2}}", "", 2, "duplicate"},
	{"---\nname: a", "# ---\nname: a", 2, "more than one"},
	{"---\n---\nname: a", "", 2, "more than one"},
	{"...\nname: a", "...\n", 3, "more than one"},
	{"files:\n\tread: [a]", "files:\n\t\n\t# note\n  read:\t[a]", 3, "tab"},
	{"files:\n\u00a0\u00a0read: [a]", "files: # a\u00a0b", 3, "U+00A0"},
	{"name:\u00a0a", "name: a", 2, "U+00A0"},
	{"name: a\u202eb", "name: ab", 2, "U+202E"},
	{"name: caf\xe9", "name: café", 2, "UTF-8"},
	{"files:\n  hide:\n  - a\n   - b", "files:\n  hide:\n  - a\t# note\n\n  - b", 5, "runs on"},
	{"files:\n  hide: [a\n    b]", "files:\n  hide: [\n    a,\n    b\n  ]", 3, "runs on"},
	{"name: !!str a", `name: "!a"`, 2, "tag"},
	{"name: \"a", `name: "a"`, 2, "invalid YAML"},
	{"name: ../a", "name: a.b", 2, "no slash"},
	{"env: {<<: {pass: [A]}}", "env: {pass: &p [A]}\ncommands: *p", 2, "merge key"},
	{"network:\n  allow:\n  - *.a.test", "network:\n  allow:\n  - '*.a.test'", 4, `"*.a.test"`},
	{"network: {allow: [localhost]}", "network: {allow: [localhost:80]}", 2, "needs a port"},
	{"network: {allow: [{host: localhost}]}", "network: {allow: [{host: localhost, port: 80}]}", 2, "needs a port"},
	{"network: {allow: [{host: a.test:80}]}", "", 2, "own key"},
	{"network: {publish: [80], host_ports: [80]}", "network: {publish: [80], host_ports: [81]}", 2, "both"},
	{"network: {publish: [010]}", "network: {publish: [10]}", 2, "not a port"},
	{"files: {home: [~/../x]}", "files: {home: [/home/u/x]}", 2, "under the home folder"},
	{`files: {home: ["~"]}`, "", 2, "under the home folder"},
	{"files: {read: [~bob/x]}", "files: {read: [./~bob/x]}", 2, "another user"},
	{"files: {read: [$HOME/x]}", "", 2, "not expanded"},
	{"files: {read: [a/*]}", "files: {hide: [a/*]}", 2, "glob"},
	{`files: {hide: ["[a"]}`, `files: {hide: ["[a]"]}`, 2, "valid glob"},
	{`files: {hide: ["!a"]}`, "", 2, "negated"},
	{"files: {hide: [../a]}", "files: {hide: [..a]}", 2, "contains .."},
	{"files: {protect: [/a]}", "files: {protect: [a/]}", 2, "workspace"},
	{"commands: [git status]", "commands: [g++]", 2, "name alone"},
	{"limits: {disk: 0B}", "limits: {disk: 1B}", 2, "above zero"},
	{"limits: {disk: 99999999TiB}", "limits: {disk: 99TiB}", 2, "size limit"},
}

func TestMistakesAreLocatedAndExplained(t *testing.T) {
	for _, m := range append(formMistakes, otherMistakes...) {
		t.Run(m.want, func(t *testing.T) {
			_, err := loadText(t, v1+m.bad)
			if e := refused(t, err, m.want); e.Line != m.line || e.Column < 1 || !strings.HasSuffix(e.File, contract.FileName) {
				t.Errorf("%q: got %v, want line %d", m.bad, e, m.line)
			}
			mustLoadText(t, v1+m.good)
		})
	}
}

func TestVersionIsRequired(t *testing.T) {
	for text, want := range map[string]string{
		"": "empty", "# only this": "empty", "name: a": "version is missing", "- a": "must be a mapping",
		"new: key\nversion: 2": `version "2"`, `version: "1"`: "without quotes",
	} {
		_, err := loadText(t, text)
		refused(t, err, want)
	}
	for _, text := range []string{"---\n" + v1, "# note\n%YAML 1.2\n---\n" + v1, `{"version": 1}`} {
		equal(t, mustLoadText(t, text).Version, 1)
	}
}

func TestLimitsRefuseQuickly(t *testing.T) {
	laughs, indented := "a0: &a0 [x, x]\n", ""
	for i := 1; i < 25; i++ {
		laughs += fmt.Sprintf("a%d: &a%d [*a%d, *a%d, *a%d]\n", i, i, i-1, i-1, i-1)
	}
	for i := range 500 {
		indented += strings.Repeat(" ", i) + "a:\n"
	}
	for name, c := range map[string]struct{ text, want string }{
		"size":     {strings.Repeat("#", 2<<20), "limit of 256 KiB"},
		"lists":    {"a: " + strings.Repeat("[", 200_000), "limit of 32 levels"},
		"maps":     {"a: " + strings.Repeat("{a: ", 50_000), "limit of 32 levels"},
		"dashes":   {"a:\n" + strings.Repeat("- ", 100_000), "limit of 32 levels"},
		"indented": {indented, "limit of 32 levels"},
		"anchors":  {"a: " + strings.Repeat("&a ", 50_000), "invalid YAML"},
		"laughs":   {laughs, "aliases expand"},
		"bytes":    {"a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a, ", 20) + "]", "aliases expand"},
		"values":   {"a: [" + strings.Repeat("x,", 100_000) + "]", "limit of 20000 values"},
		"key":      {strings.Repeat("k", 1000) + ": [" + strings.Repeat("x,", 9000) + "]", "limit of 256 bytes"},
		"huge key": {strings.Repeat("k", 100_000) + ": [" + strings.Repeat("x,", 9000) + "]", "invalid YAML"},
		"keys":     {strings.Repeat("k: v\n", 6000), "duplicate"},
	} {
		t.Run(name, func(t *testing.T) {
			start := time.Now()
			_, err := loadText(t, v1+c.text)
			refused(t, err, c.want)
			if took := time.Since(start); took > 10*time.Second {
				t.Errorf("took %v", took)
			}
		})
	}
	long := v1 + "network:\n  allow:\n"
	for i := range 2000 {
		long += fmt.Sprintf("  - h%d.test\n", i)
	}
	equal(t, len(mustLoadText(t, long).Network.Allow), 2000)
}

func FuzzMerge(f *testing.F) {
	f.Add(sample)
	f.Add(gated)
	for _, m := range append(formMistakes, otherMistakes...) {
		f.Add(v1 + m.bad)
	}
	merge := func(raw string) (*contract.Contract, error) {
		text, err := readText(strings.NewReader(raw))
		if err != nil {
			return nil, err
		}
		l := &loader{Contract: contract.Default(), home: "/home/u", grammar: grammar()}
		return l.Contract, (&file{loader: l, dir: place{"/p", ".", "."}}).merge(text)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		if strings.Contains(raw, "extends") || strings.Contains(raw, "ca_files") {
			return // it would read files
		}
		c, err := merge(raw)
		if err != nil {
			refused(t, err, "")
			return
		}
		again, err := merge(c.Text())
		if err != nil {
			t.Fatalf("%v in:\n%s", err, c.Text())
		}
		equal(t, again.Text(), c.Text())
	})
}
