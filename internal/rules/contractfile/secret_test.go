package contractfile

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

const gated = `version: 1
files:
  settings: [~/.tool]
  seed: {~/.toolrc: "key = ${KEY}\n"}
network:
  allow:
    - {host: git.test, methods: [post, GET], paths: ["/acme/**"]}
    - {host: localhost, port: 8080, websocket: true}
    - {host: "*.a.test", websocket: false}
  proxy: https://proxy.test
  proxy_auth: "file:~/proxy"
  no_proxy: ["*.corp.test"]
secrets:
  KEY: {from: "file:key", hosts: [a.test, "localhost:8080"], in: ["header:X-Key", "query:Key"], plain_http: true}
  GIT: {from: "command:pass show git", hosts: [git.test], refresh: 90s}
`

func TestRequestRulesAndSecretsAreRead(t *testing.T) {
	dir := t.TempDir()
	c := mustLoad(t, write(t, dir, contract.FileName, gated), "/home/u")
	n := &c.Network
	equal(t, fmt.Sprint(n.Requests), `[{host: git.test, methods: [GET, POST], paths: ["/acme/**"]} `+
		`{host: localhost, port: 8080, websocket: true} {host: "*.a.test", websocket: false}]`)
	equal(t, fmt.Sprint(n.Allow, n.HostPorts, n.WholePort(8080), n.Proxy, n.ProxyAuth), "[] [8080] false https://proxy.test:443 file:/home/u/proxy")
	equal(t, c.Files.Seed, map[string]string{".toolrc": "key = ${KEY}\n"})
	git, key := c.Secrets[0], c.Secrets[1]
	equal(t, []any{git.From, git.In, git.Refresh}, []any{contract.SecretSource{Kind: contract.FromCommand, Value: "pass show git", Dir: dir}, []contract.Place{{Kind: contract.InHeader, Name: "authorization"}}, 90 * time.Second})
	equal(t, []any{key.From.Value, key.In, key.PlainHTTP}, []any{dir + "/key", []contract.Place{{Kind: contract.InHeader, Name: "x-key"}, {Kind: contract.InQuery, Name: "Key"}}, true})
	loopback, _ := contract.ParseHost("::1")
	equal(t, []bool{key.Binds(loopback, 8080), key.Binds(loopback, 443), git.Binds(loopback, 443)}, []bool{true, false, false})
	equal(t, mustLoad(t, write(t, t.TempDir(), contract.FileName, gated), "/home/other").Digest(), c.Digest())

	refused(t, c.Allow("proxy.test"), "reach the proxy")
	c = mustLoadText(t, gated)
	equal(t, []any{c.Allow("localhost:8080"), c.Network.WholePort(8080)}, []any{nil, true})
}

func TestLaterFileReplacesTheSourceAndAddsHosts(t *testing.T) {
	c := mustLoadText(t, v1+"extends: [preset:claude]\nsecrets: {ANTHROPIC_API_KEY: {from: 'env:OTHER', hosts: [a.test]}}")
	s := c.Secrets[0]
	equal(t, fmt.Sprint(s.From, s.Hosts, s.In), "env:OTHER [api.anthropic.com:443 a.test:443] [header:x-api-key]")
}

func TestPastedSecretIsNotEchoed(t *testing.T) {
	for _, text := range []string{
		"secrets: {K: made-up}", "secrets: {K: {from: made-up}}", "secrets: {K: {from: 'made-up:x'}}",
		"secrets: {K: {from: 'env:made-up'}}", "secrets: {K: {from: 'login:made-up'}}", "secrets: {K: {in: ['header:a: made-up']}}",
		"network: {proxy: 'http://u:made-up@p.test'}", "network: {proxy: 'http://u:made-up'}", "network: {proxy_auth: 'u:made-up'}",
	} {
		_, err := loadText(t, v1+text)
		if e := refused(t, err, ""); strings.Contains(e.Msg+e.Hint, "made-up") {
			t.Errorf("%s: %s; %s", text, e.Msg, e.Hint)
		}
	}
}

func TestPresetsLoadAloneAndTogether(t *testing.T) {
	for _, name := range append(Presets(), strings.Join(Presets(), ", preset:")) {
		c := mustLoadText(t, v1+"extends: [preset:"+name+"]")
		equal(t, len(c.Sources), 1)
		if first, _, _ := strings.Cut(name, ","); !strings.Contains(c.Text(), " preset:"+first+"\n") {
			t.Errorf("the digest does not cover %s", first)
		}
		for _, s := range c.Secrets {
			equal(t, s.From.Dir, "")
		}
	}
}

func TestDigestCoversRoots(t *testing.T) {
	root := func() string {
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{SerialNumber: big.NewInt(1)}
		der, err := x509.CreateCertificate(nil, template, template, public, private)
		if err != nil {
			t.Fatal(err)
		}
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	load := func(text string) *contract.Contract {
		dir := t.TempDir()
		write(t, dir, "ca.pem", text)
		return mustLoad(t, write(t, dir, contract.FileName, v1+"network: {ca_files: [ca.pem]}"), "/home/u")
	}
	first := root()
	c := load(first + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("made-up")})))
	equal(t, string(c.Network.CAPEM), first)
	equal(t, c.Sources[1].Path, c.Network.CAFiles[0])
	equal(t, load("\uFEFF"+strings.ReplaceAll(first, "\n", "\r\n")).Digest(), c.Digest())
	equal(t, load(root()).Digest() == c.Digest(), false)
}
