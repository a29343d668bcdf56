package contractfile

import (
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/rules/contract"
)

func TestTypedCredentialsAreRefused(t *testing.T) {
	const random = "Z3k9Qw7Lm2Xv8Rt5YpB4"
	for _, form := range []string{
		"env: {set: {A: ghp_@}}", "env: {set: {DB_PASSWORD: @}}", "# my key is @", "name: [ghp_@", "unknown-ghp_@ ghp_@: 1",
		`env: {set: {A: "gh\x70_@"}}`, "env: {set: {URL: 'postgres://u:@@db.test/a'}}",
		`files: {seed: {~/.netrc: "machine a.test login me password @"}}`, `files: {seed: {~/.pgpass: "db.test:1:a:b:@"}}`,
		"network: {allow: [{host: a.test, paths: [/hooks/@]}]}",
		"secrets: {K: {from: 'command:vault read --token @', hosts: [a.test]}}",
		"targets: {a: {url: 'https://a.test/mcp?key=@'}}", "targets: {a: {command: [server, --api-key, @]}}",
	} {
		text := v1 + strings.Replace(strings.Replace(form, "@@", random+"\x00", 1), "@", random, 2)
		_, err := loadText(t, strings.Replace(text, "\x00", "@", 1))
		if e := refused(t, err, "a credential is written here"); e.Line != 2 || strings.Contains(e.Msg+e.Hint, random) || !strings.Contains(e.Hint, `{from: "env:`) {
			t.Errorf("%s: %v; %s", form, e, e.Hint)
		}
	}
	mustLoadText(t, v1+`secrets: {KEY1234: {from: "env:OTHER_KEY", hosts: [a.test]}}
env: {set: {API_TOKEN: "${KEY1234}", DB_HOST: localhost, DB_PASSWORD: Summer2024!, SORT_KEY: last_modified_time}}`)
}

func TestAVerifierIsNotToldToBindASecret(t *testing.T) {
	const random = "Z3k9Qw7Lm2Xv8Rt5YpB4"
	for text, binds := range map[string]bool{
		"verify: [{name: a, run: [mysql, -p@]}]":                                false,
		"verify:\n- name: a\n  run: [sh, -c, 'DB_PASSWORD=@ ./check']\nname: a": false,
		"verify: [{name: a, run: [make]}]\nenv: {set: {DB_PASSWORD: @}}":        true,
	} {
		_, err := loadText(t, v1+strings.Replace(text, "@", random, 1))
		e := refused(t, err, "a credential is written here")
		if strings.Contains(e.Hint, "secrets: {") != binds || strings.Contains(e.Hint, "files.read") == binds || strings.Contains(e.Msg+e.Hint, random) {
			t.Errorf("%s: %s", text, e.Hint)
		}
	}
}

func TestOnlyAStoredContractMayHaveACredential(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "base.yaml", v1+"env: {set: {DB_PASSWORD: Summer2024!}}")
	path := write(t, dir, contract.FileName, v1+"extends: [base.yaml]")
	_, err := Load(path, dir)
	if e := refused(t, err, "a credential"); !strings.HasSuffix(e.File, "base.yaml") || !strings.Contains(e.Hint, "secrets: {DB_PASSWORD:") {
		t.Errorf("%v; %s", e, e.Hint)
	}
	if _, err := (Options{Home: dir, Stored: true}).Load(path); err != nil {
		t.Error(err)
	}
}

func TestFallbackAndGraphQLRulesCoverNoWiderOnes(t *testing.T) {
	const asks, queries = "{host: a.test, approve: true, fallback: true}", "{host: a.test, methods: [POST], graphql: [query]}"
	for _, c := range []struct {
		old, next string
		wider     bool
	}{
		{asks, asks, false}, {queries + ", " + asks, queries, false}, {asks, "{host: a.test, methods: [POST]}", true},
		{"{host: a.test, approve: true}, {host: a.test, methods: [GET]}", asks + ", {host: a.test, methods: [GET]}", true},
		{queries, "{host: a.test, methods: [POST]}", true}, {queries, `{host: a.test, methods: [POST], graphql: ["pull-requests:a/b"]}`, true},
	} {
		load := func(rules string) *contract.Contract { return mustLoadText(t, v1+"network: {allow: ["+rules+"]}") }
		if got := contract.Widenings(load(c.old), load(c.next)); len(got) > 0 != c.wider {
			t.Errorf("%s to %s: %q", c.old, c.next, got)
		}
	}
}
