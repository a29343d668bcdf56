//go:build unix

package toolimport

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/base/textenc"
	"github.com/cordon-run/cordon/internal/rules/contractfile"
	"github.com/cordon-run/cordon/internal/rules/preset"
)

// hush is in each made-up credential.
const hush = "hush"

// draft imports a file of a new project. It returns the contract, the notes and the entry, with HOME for the home folder.
func draft(t *testing.T, name, text string) (string, error) {
	t.Helper()
	home, _ := filepath.EvalSymlinks(t.TempDir())
	for path, content := range map[string]string{
		"p/notes/a": "", "p/.env": "MAIL_TOKEN=hush-from-file\n", "p/srv/package.json": "{}", "p/srv/dist/index.js": "",
		"p/parts.yaml": "Tag: {type: string, maxLength: 9}", "outside.yaml": "Tag: {type: string}",
		"bin/npm": "#!/bin/sh\necho '{\"registry\": \"https://npm.corp.test/\"}'", "bin/pip": "#!/bin/sh\necho \"global.index-url='https://py.test/simple'\"",
	} {
		path = filepath.Join(home, path)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(content), 0o700) != nil {
			t.Fatal("cannot write", path)
		}
	}
	p, err := Read([]byte(text), Options{
		File: home + "/p/" + name, Contract: home + "/p/cordon.yaml", SecretsDir: home + "/secrets", Dir: home + "/p",
		Host: preset.Host{Home: home, Workspace: home + "/p", Env: []string{"PATH=" + home + "/bin", "ODD=hush-odd", "DATA=" + home + "/p/notes"}},
		Lookup: func(name string) []netip.Addr {
			return map[string][]netip.Addr{"npm.corp.test": {netip.MustParseAddr("10.1.2.3")}, "py.test": {netip.MustParseAddr("169.254.1.1")}}[name]
		},
	})
	if err != nil {
		return "", err
	} else if _, err := contractfile.CheckText(p.Text("", p.Targets...), home); err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(p.Text("", p.Targets...)+strings.Join(p.Notes, "\n")+"\n"+p.Entry("cordon"), home, "HOME"), nil
}

func wants(t *testing.T, name, text string, parts ...string) {
	t.Helper()
	got, err := draft(t, name, text)
	if err != nil {
		got = err.Error()
	}
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("want %s\nin: %s", part, got)
		}
	}
	if strings.Contains(got, hush) {
		t.Errorf("a credential is in: %s", got)
	}
}

func TestServers(t *testing.T) {
	for entry, parts := range map[string][]string{
		`"command": "npx", "args": ["-y", "fs", "./notes"]`:    {`[npx, "-y", fs, HOME/p/notes]`, `write: ["~/p/notes"]`, `allow: [npm.corp.test], resolve: {npm.corp.test: "10.1.2.3"}`},
		`"command": "uvx", "args": ["git", "${DATA}"]`:         {`write: ["~/p/notes"]`, `{allow: [py.test]}`, `UV_DEFAULT_INDEX: "https://py.test/simple"`},
		`"command": "cmd", "args": ["/c", "fs", ".", "~"]`:     {`[fs, HOME/p, HOME]`, `{files: {read: ["~/p"], hide: ["~/p/.mcp.json"]}}`, "may only read", "HOME is not granted"},
		`"command": "node srv/dist/index.js"`:                  {`read: ["~/p/srv"]`},
		`"command": "x", "cwd": "notes", "args": ["$(id)"]`:    {`cd \"HOME/p/notes\" && exec \"x\" \"\\$(id)\"`},
		`"command": "x", "env": {"GITHUB_TOKEN": "hush-1234"}`: {`GITHUB_TOKEN: {from: "file:~/secrets/GITHUB_TOKEN-`, `hosts: [api.github.com]`, `secrets: [GITHUB_TOKEN]`},
		`"command": "x", "env": {"A_KEY": "${B_KEY:-hush-default}", "A_URL": "https://a.test/v1", "PORT": 80}`: {
			`A_KEY: {from: "env:B_KEY", hosts: [a.test]`, `PORT: "80"`, `"env":{"B_KEY":"${B_KEY}"}`,
		},
		`"command": "x", "env": {"ODD": "${ODD}", "MODE": "${M:-fast}"}`:                   {`{pass: [ODD], set: {MODE: fast}}`},
		`"command": "x", "env": {"NONCE": "hush0123456789abcdefghij0123"}`:                 {`NONCE: {from: "file:`, noHost},
		`"command": "x", "args": ["--api-key", "hush-1234", "--token=hush-5678"]`:          {`\"--api-key\" \"${S_API_KEY}\" \"--token=${S_TOKEN}\"`},
		`"command": "x", "args": ["postgresql://ann:hush-1234@db.test/shop"]`:              {`pass: [S_ARG]`, `allow: ["db.test:5432"]`},
		`"command": "x", "envFile": "${workspaceFolder}/.env"`:                             {`secrets: [MAIL_TOKEN]`},
		`"url": "https://a.test/mcp", "headers": {"Authorization": "Bearer hush-1234"}`:    {`authorization: "Bearer ${S_AUTHORIZATION}"`, "environment: production"},
		`"url": "http://localhost:9/mcp", "headers": {"X-Api-Key": "${K}", "X-Team": "a"}`: {`in: ["header:x-api-key"], plain_http: true`, "x-team: a"},
		`"url": "https://a.test/mcp", "oauth": {"clientId": "c", "callbackPort": 8080}`:    {`oauth: {client_id: c, port: 8080}`},
		`"command": "npx", "args": ["mcp-remote", "https://a.test/mcp", "--header", "Authorization:${A}"], "env": {"A": "Bearer hush-1234"}`: {
			`{url: "https://a.test/mcp", headers: {authorization: "Bearer ${S_AUTHORIZATION}"}}`,
		},
		`"url": "https://a.test/mcp?apiKey=hush"`:                                                                                         {"left out s: its url seems to hold a credential"},
		`"url": "http://a.test/mcp", "headers": {"Token": "hush-123"}`:                                                                    {"left out s", "without TLS"},
		`"command": "x", "env": {"PASSWORD": "hush"}`:                                                                                     {"left out s", "at least 6 bytes"},
		`"command": "x", "args": ["--header", "Authorization: Bearer hush"]`:                                                              {"left out s", "among other words"},
		`"command": "x", "args": ["--config", "{\"apiKey\":\"hush\"}", "owner/pkg@1.2"]`:                                                  {`pass: [S_CONFIG]`, "owner/pkg@1.2"},
		`"command": "x", "env": {"A": "host=a password=hush", "B": "root:hush@tcp(a:1)/x", "C": "u/hush@a:1521/x", "PGPASSWORD": "hush"}`: {`pass: [S_A, S_B, S_C, S_PGPASSWORD]`},
		`"url": "https://a.test/mcp", "headers": {"Authorization": "Basic ${U}:hushpw"}`:                                                  {"left out s", "both a variable"},
		`"command": "x", "env": {"GITHUB_TOKEN": "hush-1234", "DOCS": "https://docs.test/x"}`:                                             {`hosts: [api.github.com]`},
		`"command": "x", "env": {"GITLAB_TOKEN": "hush-1234", "GITLAB_URL": "https://code.test/"}`:                                        {`hosts: [code.test]`},
		`"command": "docker"`:                          {"left out s", "no container engine"},
		`"command": "x", "args": "y"`:                  {"left out s: its args is not a list"},
		`"command": "x", "args": ["a\n  b: {c\u202e"]`: {`[x, "a\n  b: {c\u202e"]`},
	} {
		wants(t, ".mcp.json", `{"mcpServers": {"neighbour": {"command": "y"}, "s": {`+entry+`}}}`, append(parts, "  neighbour: {mcp")...)
	}
}

func TestAKeptSecretIsNeverReplaced(t *testing.T) {
	first := filepath.Join(t.TempDir(), "KEY")
	if err := os.WriteFile(first, []byte("one"), 0o600); err != nil {
		t.Fatal(err)
	} else if same, other := freeFile(first, "one"), freeFile(first, "on"); same != first || other != first+"-2" {
		t.Error(same, other)
	}
}

const codexSettings = `model = "m"
[mcp_servers.docs]
url = "https://docs.test/mcp"
bearer_token_env_var = "DOCS_TOKEN"
tool_timeout_sec = 90
[mcp_servers.off]
command = "x"
enabled = false
`

const vscodeSettings = `// mine
{"inputs": [{"id": "shop-login", "password": true}],
 "servers": {"shop": {"command": "shop", /* here */ "args": ["${workspaceFolder}${/}notes",], "env": {"LOGIN": "${input:shop-login}"},},},
}`

func TestClientsAsTheirFilesAreSaved(t *testing.T) {
	for _, mark := range []string{"", "\uFEFF", "\xff\xfe", "\xfe\xff"} {
		saved := func(text string) string {
			return string(textenc.Like([]byte(mark), strings.ReplaceAll(text, "\n", "\r\n")))
		}
		wants(t, "config.toml", saved(codexSettings), `"Bearer ${DOCS_TOKEN}"`, `timeout: "90s"`, `"off", which is turned off`, `env_vars = ["DOCS_TOKEN"]`)
		wants(t, ".vscode/mcp.json", saved(vscodeSettings), `LOGIN: {from: "env:SHOP_LOGIN"`, `[shop, HOME/p/notes]`, `{"servers":{"cordon"`, `"${env:SHOP_LOGIN}"`)
	}
}

func TestErrorsQuoteNothing(t *testing.T) {
	wants(t, "a.json", "{\n\"key\": hush}", "not valid JSON near line 2")
	wants(t, "a.toml", "\nkey = hush", "not valid TOML at line 2")
	wants(t, "a.yaml", "hush", "not a JSON, TOML or YAML mapping")
	wants(t, "a.json", "null", "it has no servers")
	wants(t, "a.json", `{"swagger": "2.0"}`, "convert it")
}

const shopAPI = `openapi: 3.0.3
info: {title: Pét Shop}
servers: [{url: "https://{region}.shop.test/v1", variables: {region: {default: eu}}}]
security: [{query: []}, {key: []}]
paths:
  /pets/{id}:
    parameters: [{name: id, in: path, schema: {type: integer, minimum: 0, exclusiveMinimum: true, maximum: 9223372036854775807}}]
    get: {operationId: getPet, summary: One pet, parameters: [{name: since, in: query, schema: {enum: [2020-01-01]}}], responses: {200: {}}}
    put:
      requestBody: {content: {application/json: {schema: {allOf: [{$ref: "#/components/schemas/Pet"}, {properties: {password: {type: string, example: hush}}}]}}}}
    post: {requestBody: {content: {multipart/form-data: {}}}}
    delete: {parameters: [{name: If-Match, in: header, required: true}]}
  /a: {get: {parameters: [{$ref: "https://elsewhere.test/a.yaml"}]}}
  /b: {get: {parameters: [{name: t, in: query, schema: {$ref: "../outside.yaml#/Tag"}}]}}
  /c: {get: {parameters: [{$ref: "#/paths/~1c/get/parameters/0"}]}}
components:
  securitySchemes: {query: {type: apiKey, in: query, name: k}, key: {type: apiKey, in: header, name: X-Api-Key}}
  schemas:
    Pet:
      type: object
      required: [name, born]
      properties: {born: {readOnly: true}, name: {type: string, nullable: true}, tag: {$ref: "parts.yaml#/Tag"}, mother: {$ref: "#/components/schemas/Pet"}}
`

func TestOpenAPI(t *testing.T) {
	wants(t, "shop.yaml", shopAPI,
		`{url: "https://eu.shop.test/v1", headers: {x-api-key: "${PET_SHOP_API_KEY}"}}`,
		`getPet: {target: pet_shop, request: "GET /pets/{id}", effect: read, description: "One pet", input: {type: object, properties: `+
			`{id: {exclusiveMinimum: 0, type: integer}, since: {enum: ["2020-01-01"]}}, required: [id]}}`,
		`put_pets_id: {target: pet_shop, request: "PUT /pets/{id}", input:`,
		`mother: {}, name: {type: [string, "null"]}, password: {type: string}, tag: {maxLength: 9, type: string}}, required: [id, name]}`,
		"sent only as application/json", `header parameter "If-Match"`, "nothing is fetched", "in the document's folder", "form a circle")
	wants(t, "shop.json", `{"openapi": "3.1.0", "servers": [{"url": "/v1"}]}`, "give one with --url")
}
