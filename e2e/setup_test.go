//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestLinkedHooksAndIncludesAreAsOutside(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.need("git")
	u.ok(`git init -q; mkdir ~/dot; printf '#!/bin/sh\necho hook refuses; exit 1\n' >~/dot/check; chmod +x ~/dot/check; ln -s dot ~/linked
		ln -s ~/linked/check .git/hooks/pre-commit
		printf '[user]\nemail = included@example.test\n[github]\ntoken = made-up\n' >~/dot/own; printf '[user]\nemail = nested@example.test\n' >~/dot/nested
		git config user.email earlier@example.test; git config include.path '~/linked/own'
		for d in sub other; do git init -q $d; done; git config --global 'includeIf.gitdir:~/project/sub/.path' '~/dot/nested'`)
	const script = `for d in . sub other; do git -C $d config user.email; done; git commit --allow-empty -m x 2>&1 || true`
	u.sh(script).says("included@", "nested@", "user@", "hook refuses")
	u.run(script + `; not grep -rs made-up ~/dot`).prints(u.ok(script))

	u.ok(`ln -s ~/dot/check check; ln -sf ../../check .git/hooks/pre-commit`)
	u.contract("%s", advised(u.run(`test ! -s ~/dot/check`).exits(0), "hook pre-commit, a link to a file that the run lacks; to show it, add to the contract: "))
	u.run(script).says("hook refuses")
}

func TestToolSettingsReachACommandAndNoVerifier(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.write(u.home+"/.npmrc", "ignore-scripts=true\nregistry=https://other.test/\n//other.test/:_authToken=made-up\n")
	u.setenv("NODE_OPTIONS", "--max-old-space-size=999")
	const script = `cat ~/.npmrc; echo $NODE_OPTIONS`
	u.run(script).prints("ignore-scripts=true\n--max-old-space-size=999").says(`add "other.test" under network.allow`)
	u.contract(`files: {seed: {"~/.npmrc": "registry=https://seed.test/"}}
verify: [{name: plain, run: [sh, -c, 'test -z "$NODE_OPTIONS"']}]`)
	u.run(script+"; touch new", "--apply").prints("ignore-scripts=true\nregistry=https://seed.test/\n--max-old-space-size=999")
}

func TestWhyAdvisesOnlyAHostThatARunAccepts(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	for host, key := range map[string]string{"a.test": "allow", "a.test:8080": "allow", "udp://a.test:123": "allow", "localhost:5432": "host_ports"} {
		u.contract("")
		var entry string
		_, err := fmt.Sscan(advisedOn(u.cordon("why", host).exits(1).says("under network."+key), "add "), &entry)
		must(t, err)
		u.contract("network: {%s: [%s]}", key, entry)
		u.cordon("why", host).exits(0)
		u.run("true").exits(0)
	}
	const target = "targets: {shop: {environment: staging, mcp: {url: 'http://localhost:4100/mcp'}}}\n"
	u.contract(target)
	for _, host := range []string{"localhost:4100", "127.0.0.1:4100"} {
		u.cordon("why", host).exits(1).omits("under network.")
	}
	u.run("true", "--allow", "localhost:4100").exits(125).says("round the gate")
}

// advisedOn returns what follows some words in a command's output.
func advisedOn(r result, words string) string {
	_, rest, _ := strings.Cut(r.stdout+r.stderr, words)
	return rest
}
