//go:build linux

package e2e

import (
	"bufio"
	"encoding/binary"
	"io"
	"strings"
	"testing"
)

func (u *user) contractDigest(flags ...string) string {
	u.Helper()
	var checked struct {
		Digest string `json:"contract_digest"`
	}
	u.cordon(append([]string{"check", "--json"}, flags...)...).exits(0).decode(&checked)
	return checked.Digest
}

func TestContractInit(t *testing.T) {
	eachUser(t, func(u *user) {
		u.cordon("trust").exits(2).says("cordon init")
		u.cordon("init").exits(0)
		u.cordon("check", "--json").exits(0).says(`"trusted": true`, `"name": "project"`)
		u.run("echo ran").prints("ran")
		u.cordon("init").exits(1).says("exists already")
		u.sh(`mkdir "../odd: näme #1"; cd ../odd*; cordon init; cordon run -- echo ran`).prints("ran")
	})
}

func TestContractTrust(t *testing.T) {
	u := newUser(t)
	stops := func(texts ...string) {
		t.Helper()
		if r := u.run("echo $WORD").exits(125).says(texts...).says("cordon trust"); r.stdout != "" {
			t.Fatalf("it ran: %s", r)
		}
		u.cordon("trust").exits(0)
	}
	u.write("../base.yaml", "version: 1\nenv: {set: {WORD: one}}\n")
	u.write("cordon.yaml", "version: 1\nextends: [../base.yaml]\n")
	stops("is new", "WORD")
	u.sh(`mkdir sub; cd sub; cordon run -- printenv WORD`).prints("one")
	u.ok(`echo 'network: {allow: [api.test]}' >>cordon.yaml`)
	stops("has changed", "\n+", "api.test")
	u.ok(`sed -i s/one/two/ ../base.yaml`)
	stops("has changed", "\n-", "one", "two")
	u.run("echo $WORD").prints("two")
}

func TestContractNamedInCI(t *testing.T) {
	u := newUser(t)
	u.write("in.yaml", "version: 1\nname: in\n")
	u.write("../out.yaml", "version: 1\nname: out\n")
	u.write("../via.yaml", "version: 1\nextends: [project/in.yaml]\n")
	u.ok("ln -s ../out.yaml link.yaml; ln -s .. up")
	u.run("true", "-c", "in.yaml").exits(0)
	u.setenv("CI", "true")
	u.run("true", "-c", "../out.yaml").exits(0)
	for _, file := range []string{"in.yaml", "link.yaml", "../via.yaml", "up/out.yaml"} {
		u.run("true", "-c", file).exits(125).says("--contract-digest")
		u.run("true", "-c", file, "--contract-digest", u.contractDigest("-c", file)).exits(0)
	}
	digest := u.contractDigest("-c", "in.yaml")
	u.ok(`echo 'network: {allow: [api.test]}' >>in.yaml`)
	u.run("true", "-c", "in.yaml", "--contract-digest", digest).exits(125).says("not " + digest)
}

func TestContractWhy(t *testing.T) {
	u := newUser(t)
	u.ok("touch .env main.go; mkdir ../.ssh")
	u.contract("files: {hide: [.env]}\nnetwork: {allow: [api.test, '[2001:db8::1]:80'], host_ports: [5432]}")
	for subject, code := range map[string]int{
		"api.test": 0, "API.test.:443": 0, "https://user@api.test/x?y": 0, "http://[2001:db8::1]/": 0, "localhost:5432": 0, "main.go": 0, "/usr/bin/env": 0,
		"api.test:80": 1, "http://api.test": 1, "udp://api.test:443": 1, "localhost:22": 1, ".env": 1, u.home + "/.ssh": 1,
		"*.test": 2, "gopher://api.test": 2, "api.test:99999": 2, "": 2,
	} {
		u.cordon("why", subject).exits(code)
	}
	u.cordon("why", "other.test", "--json").says(`"decision": "deny"`, "NETWORK_DENIED", "network.allow")
	if r := u.cordon("why", "https://user:made-up-secret@api.test:x/").exits(2); strings.Contains(r.stderr, "made-up-secret") {
		t.Fatalf("it echoed a password: %s", r)
	}
}

func TestContractUnsupportedKeys(t *testing.T) {
	u := newUser(t)
	for text, key := range map[string]string{
		"sandbox_tools: [browser]":        "sandbox_tools",
		"budgets: {cents: {per_run: 1}}":  "cents",
		"tools: {refund: {target: shop}}": "shop",
		"limts: {time: 1m}":               "limits",
	} {
		u.write("c.yaml", "version: 1\n"+text+"\n")
		u.cordon("check", "-c", "c.yaml").exits(2).says("c.yaml:2", key)
		u.run("true", "-c", "c.yaml").exits(125).says("c.yaml:2", key)
	}
}

func TestContractEncodingChangesNothing(t *testing.T) {
	u := newUser(t)
	const text = "version: 1\nenv:\n  set:\n    WORD: größe\n"
	u.write("cordon.yaml", text)
	u.cordon("trust").exits(0)
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	var little, big []byte
	for _, r := range "\ufeff" + crlf {
		little, big = binary.LittleEndian.AppendUint16(little, uint16(r)), binary.BigEndian.AppendUint16(big, uint16(r))
	}
	for _, spelling := range []string{crlf, "\ufeff" + text, string(little), string(big)} {
		u.write("cordon.yaml", spelling)
		u.run("echo $WORD").prints("größe")
	}
}

func TestCommandUsageErrors(t *testing.T) {
	u := newUser(t)
	u.run("true").exits(0)
	for code, lines := range map[int][]string{
		2: {"", "bogus", "--bogus", "help bogus", "key", "key bogus", "show", "show ffffffffffff", "log last more", "log last --follow --verify", "runs -n x", "runs -n -1",
			"why", "check -c missing.yaml", "check -c .", "init more", "apply", "runs --workspace missing"},
		125: {"run", "run --bogus true", "run --allow a..b true", "run --label x true", "run -c missing.yaml true", "run --continue ffffffffffff true"},
	} {
		for _, line := range lines {
			if r := u.cordon(strings.Fields(line)...); r.code != code || r.stdout != "" || r.stderr == "" {
				t.Errorf("want status %d, and a complaint alone: %s", code, r)
			}
		}
	}
	for _, line := range []string{"--help", "help", "help run", "run --help", "help key public"} {
		u.cordon(strings.Fields(line)...).exits(0).says("Usage:")
	}
}

func TestCommandLogFollow(t *testing.T) {
	u := newUser(t)
	input, _, wait := u.netStart(`ask("first.test", 443); print("up"); sys.stdin.read(); ask("second.test", 443)`)
	follow := u.command("cordon", "log", "last", "--follow", "--json")
	pipe, err := follow.StdoutPipe()
	must(t, err)
	must(t, follow.Start())
	var seen strings.Builder
	output := bufio.NewReader(io.TeeReader(pipe, &seen))
	for !strings.Contains(seen.String(), "first.test:443") {
		_, err := output.ReadString('\n')
		must(t, err)
	}
	must(t, input.Close())
	must(t, wait())
	_, err = io.Copy(io.Discard, output)
	must(t, err)
	must(t, follow.Wait())
	u.cordon("log", "last", "--json").prints(strings.TrimSpace(seen.String())).says("second.test:443")
}

func TestCommandRunsAndShow(t *testing.T) {
	u := newUser(t)
	u.cordon("runs", "--json").exits(0).says(`"runs": []`)
	u.run("true").exits(0)
	id := u.run("echo $CORDON_RUN; touch new; exit 3", "--label", "job=7").exits(3).out()
	type shown struct {
		ID, State   string
		ExitCode    int    `json:"exit_code"`
		Digest      string `json:"contract_digest"`
		Labels      map[string]string
		Protections []struct{ Name, Mechanism, Status string }
	}
	var r shown
	u.cordon("show", id[:8], "--json").exits(0).decode(&r)
	if r.ID != id || r.State != "staged" || r.ExitCode != 3 || r.Digest != u.contractDigest() || r.Labels["job"] != "7" || len(r.Protections) == 0 {
		t.Fatalf("%+v", r)
	}
	for _, p := range r.Protections {
		if p.Name == "" || p.Mechanism == "" || p.Status == "" {
			t.Errorf("%+v", p)
		}
	}
	var list struct{ Runs []shown }
	u.cordon("runs", "--json").decode(&list)
	if len(list.Runs) != 2 || list.Runs[0].ID != id || list.Runs[1].State != "finished" {
		t.Fatalf("%+v", list)
	}
	u.sh("mkdir ../other; cd ../other; cordon runs; cordon runs --all | wc -l").prints("3")
}
