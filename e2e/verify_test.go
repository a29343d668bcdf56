//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

type verdictList struct {
	Verdicts []struct {
		Verifier, Verdict, Result string
		Reasons                   []string
		RanResultCode             bool `json:"ran_result_code"`
	}
}

// verifierScript puts a program on the host, outside the workspace, and returns its path.
func (u *user) verifierScript(name, text string) string {
	path := u.top + "/verifiers/" + name
	u.write(path, text)
	u.ok("chmod 755 " + path)
	return path
}

func (u *user) digestOf(path string) string {
	return "sha256:" + u.ok(`sha256sum <"$(command -v `+path+`)" | cut -d' ' -f1`)
}

const acceptsOK = `verify: [{name: shape, run: [grep, -qx, ok, result]}]`

func TestOnlyAnAcceptPromotes(t *testing.T) {
	eachUser(t, func(u *user) {
		u.contract(acceptsOK)
		u.run("echo bad >result", "--apply").exits(123).says("shape: reject", "VERIFIER_REJECTED")
		u.cordon("apply", "last", "--force").exits(1).says("VERIFIER_REJECTED")
		u.contract("name: no-verifier-now") // the run keeps the terms that it started under
		u.cordon("apply", "last").exits(1).says("VERIFIER_REJECTED")
		u.cordon("verify", "last").exits(1).says("shape: reject")
		u.ok("not test -e result")
		u.contract(acceptsOK)
		u.run("echo ok >result", "--continue", "last", "--apply").exits(0).says("shape: accept")
		u.sh("cat result; ls ../.local/state/cordon/scratch").prints("ok")
	})
}

func TestAVerifierSeesExactlyWhatWouldBePromoted(t *testing.T) {
	for _, flags := range [][]string{nil, {"--copy"}} {
		u := newUser(t)
		u.ok("mkdir gone; echo 1 >gone/a; echo kept >kept; echo made-up >.env")
		show := u.verifierScript("show", "#!/bin/sh\ngrep -rs '' . | grep -v cordon.yaml | sort; ls -A ~; test -e second\n")
		u.contract("files: {hide: [.env]}\nverify: [{name: pair, run: [%s], profile: build}]", show)
		u.run("rm -r gone; echo 1 >first; echo 2 >second; echo held >.envrc; echo x >~/planted", flags...).exits(0)
		u.write("kept", "edited meanwhile\n")
		var part, whole verdictList
		u.cordon("apply", "last", "first", "gone", "--json").exits(1).decode(&part)
		seen := strings.Join(part.Verdicts[1].Reasons, "|")
		if !strings.HasPrefix(seen, "it exited with status 1|./first:1|./kept:edited meanwhile|.") || strings.Contains(seen, "planted") {
			t.Fatal(seen)
		}
		u.cordon("apply", "last", "--json").exits(0).decode(&whole)
		if whole.Verdicts[1].Verdict != "accept" || whole.Verdicts[1].Result == part.Verdicts[1].Result {
			t.Fatalf("%+v", whole)
		}
	}
}

const probe = `#!/usr/bin/env python3
import os, socket, subprocess, sys, threading
def can(what, do):
    try:
        do()
        print(what)
    except OSError:
        pass
can("write", lambda: open("result", "a").write("x"))
can("temp", lambda: open("/tmp/x", "w"))
can("home", lambda: open(os.path.expanduser("~/x"), "w"))
can("fork", lambda: os.fork() or os._exit(0))
can("spawn", lambda: subprocess.run("true"))
can("socket", socket.socket)
can("connect", lambda: socket.create_connection(("127.0.0.1", int(sys.argv[1]))))
can("thread", threading.Thread().start)
sys.exit(1)
`

func TestTheProfilesOfAVerifier(t *testing.T) {
	eachUser(t, func(u *user) {
		u.need("python3")
		mock := u.netServe("127.0.0.1", netCount)
		for profile, want := range map[string]string{"strict": "thread", "build": "write temp home fork spawn socket thread"} {
			u.contract("network: {host_ports: [%d]}\nverify: [{name: probe, run: [%s, '%[1]d'], profile: %[3]s}]", mock.port, u.verifierScript("probe", probe), profile)
			u.run("echo ok >result; echo 'raise SystemExit(0)' >threading.py").exits(0)
			var got verdictList
			u.cordon("verify", "last", "--json").exits(1).decode(&got)
			if v := got.Verdicts[1]; strings.Join(v.Reasons[1:], " ") != want || v.RanResultCode != (profile == "build") {
				u.Fatalf("%s: %+v", profile, v)
			}
			u.cordon("diff", "last").says("+ok\n").omits("+x")
		}
		u.netHeard(mock)
	})
}

func TestGoTestAsAVerifier(t *testing.T) {
	long(t)
	t.Parallel()
	u := newUser(t)
	u.need("go")
	u.write("go.mod", "module example.test/m\n\ngo 1.21\n")
	u.write("a_test.go", "package m\n\nimport \"testing\"\n\nfunc TestAnswer(t *testing.T) {\n\tif answer != 42 {\n\t\tt.Fatal(answer)\n\t}\n}\n")
	u.contract("verify: [{name: tests, run: [go, test, -vet=off, ./...], profile: build}]")
	u.run("printf 'package m\nconst answer = 42\n' >a.go", "--apply").exits(0).says("tests: accept (the result's own code ran)")
	u.sh("ls").prints("a.go\na_test.go\ncordon.yaml\ngo.mod")
}

func TestAVerifierComesFromTheHost(t *testing.T) {
	u := newUser(t)
	u.setenv("PATH", u.ws+"/bin:.:"+u.getenv("PATH"))
	plant := `mkdir -p bin; printf '#!/bin/sh\n' | tee bin/false bin/judge >judge; chmod +x bin/* judge`
	u.ok(plant)
	for run, want := range map[string]string{"'false'": "v: reject", "judge": "not a program on this host", "./judge": "where a run can write"} {
		u.contract("verify: [{name: v, run: [%s]}]", run)
		u.run(plant+"; touch result", "--apply").exits(123).says(want)
	}
	judge := u.verifierScript("judge", "#!/bin/sh\n")
	u.contract("verify: [{name: v, run: [%s], digest: %q}]", judge, u.digestOf(judge))
	u.run("touch result").exits(0)
	u.cordon("verify", "last").exits(0)
	u.write(judge, "#!/bin/sh\n# another\n")
	u.cordon("apply", "last").exits(1).says("v: indeterminate", "the contract pins")

	u.contract("verify: [{name: v, run: [sleep, '60'], time: 200ms}]")
	u.run("touch result", "--apply").exits(123).says("v: indeterminate", "time limit")
	u.contract("verify: [{name: v, run: [sh, check.sh]}]")
	u.run("echo : >check.sh", "--apply").exits(0).says("the result's own code ran")
}

func TestASecretsValueCannotRewriteAVerifier(t *testing.T) {
	u := newUser(t)
	u.contract(`verify: [{name: v, run: [test, "!", -e, postgres.lock]}]
secrets: {KEY: {from: "env:REAL_KEY", hosts: [api.test]}}`)
	u.setenv("REAL_KEY", "postgres")
	u.run("touch postgres.lock", "--apply").exits(125).says("also written in the contract")
	u.setenv("REAL_KEY", madeUp)
	u.run("touch postgres.lock", "--apply").exits(123).says("v: reject")
}

func TestACommitMustBeWhatWasJudgedIfAVerifierSaysSo(t *testing.T) {
	u := newUser(t)
	u.need("git")
	u.contract("verify: [{name: clean, run: [git, diff, --quiet, HEAD], profile: build}]")
	u.ok("git init -q; git add .; git commit -qm first")
	u.run("echo z >bad; git add bad; git commit -qm bad; rm bad", "--apply").exits(123).says("clean: reject")
	u.run("echo z >good; git add good; git commit -qm good", "--apply").exits(0)
	u.proved("last", "").says("only the ids of the commits are bound")
}

func TestTheStructuralCheck(t *testing.T) {
	u := newUser(t)
	u.contract("limits: {result_size: 1MiB, result_entries: 3}\n" + acceptsOK)
	for script, want := range map[string]string{"truncate -s 1T large": "limits.result_size", "touch a b c": "limits.result_entries", "mkfifo pipe": `"pipe"`} {
		u.run("echo ok >result; "+script, "--apply").exits(123).says("structure: reject", want).omits("shape:")
	}
	u.run("echo ok >result; ln -s /usr/bin/env link", "--apply").exits(0).says("structure: accept", `"link" points outside`)
}

func TestAProductBecomesAVersion(t *testing.T) {
	eachUser(t, func(u *user) {
		to := u.top + "/results"
		u.contract("promote: {product: build/site, to: %s}\nverify: [{name: page, run: [test, -s, build/site/page]}]", to)
		make := func(text string) string {
			return "mkdir -p build/site; touch beside; ln -s page build/site/index; echo " + text + " >build/site/page"
		}
		u.run(make("one"), "--apply").exits(0).says("current now points to")
		u.sh("cd " + to + "/current; cat site/index; stat -c %a . site site/page; ls " + u.ws).prints("one\n555\n555\n444\ncordon.yaml")
		u.run("not ls " + to + "/current; mkdir -p " + to + "; echo planted >" + to + "/current; " + make("two")).exits(0)
		second := u.events("last")[0].Detail["run"].(string)
		u.run(make("three"), "--apply").exits(0)
		third := u.events("last")[0].Detail["run"].(string)
		u.cordon("apply", second).exits(1).says("CONFLICT", "--force")
		u.cordon("apply", second, "--force").exits(0)
		u.cordon("undo", third).exits(1).says("CONFLICT")
		u.cordon("undo", second).exits(0)
		u.sh("cat " + to + "/current/site/page").prints("three")
		u.cordon("undo", third).exits(0)
		u.cordon("undo", third).exits(1).says("promoted nothing")

		u.run(make("four")+"; ln -s ../../beside build/site/out", "--apply").exits(123).says("points outside")
		u.run("true", "--apply").exits(123).says("did not produce")
		u.run("touch beside", "--apply").exits(123).says("did not produce")
		u.run("mkdir build; ln -s /etc build/site", "--apply").exits(123)
		u.run("ln -s /etc build", "--apply").exits(123)
		u.sh("cat " + to + "/current/site/page; ls " + to + "/versions | wc -l").prints("one\n3")
		for _, reach := range []string{"files: {read: [" + to + "]}\npromote: {product: a, to: " + to + "}", "promote: {product: a, to: out}"} {
			u.contract("%s", reach)
			u.run("true").exits(125).says("promote.to")
		}
	})
}

func TestAVerifierElsewhere(t *testing.T) {
	u, far := newUser(t), newUser(t)
	far.ok("cordon key generate ../verifier.key >../verifier.pub; cordon key generate ../other.key >/dev/null")
	u.contract("verify: [{name: far, key: %q}]", far.publicKey("../verifier.pub"))
	ask := func(name string, paths ...string) {
		u.cordon(append([]string{"verify", "last", "--request", u.top + "/" + name}, paths...)...).exits(0)
		far.ok(fmt.Sprintf("cp -Rp %s/%s .", u.top, name))
	}
	answer := func(name, key string) result {
		return far.cordon("receipt", name, "--key", key, "-o", far.top+"/"+name+".json", "--", "grep", "-qx", "ok", "result")
	}
	apply := func(name string) result { return u.cordon("apply", "last", "--receipt", far.top+"/"+name+".json") }

	u.run("echo ok >result").exits(0)
	ask("earlier")
	answer("earlier", "../verifier.key").exits(0)
	u.run("echo ok >result; touch more").exits(0)
	u.cordon("apply", "last").exits(1).says("has given no receipt")
	apply("earlier").exits(1).says("another run")
	ask("part", "more")
	answer("part", "../verifier.key").exits(1).says("far: reject")
	u.cordon("apply", "last", "more", "--receipt", far.top+"/part.json").exits(1).says("the verdict of far is reject")
	apply("part").exits(1).says("another selection")
	ask("whole")
	answer("whole", "../other.key").exits(1).says("does not ask the holder")
	far.ok("echo bad >whole/result/more")
	answer("whole", "../verifier.key").exits(1).says("the files have the digest")
	far.ok(": >whole/result/more; mkdir whole/result/.git")
	answer("whole", "../verifier.key").exits(1).says("the files have the digest")
	far.ok("rmdir whole/result/.git")
	answer("whole", "../verifier.key").exits(0)
	u.ok("not test -e result")
	apply("whole").exits(0).says("far: accept")
	u.sh("cat result").prints("ok")
	u.write("../trust", u.ok("cordon key trust")+"\nverifier far "+far.publicKey("../verifier.pub")+"\n")
	u.cordon("proof", "export", "last", "-o", "../proof").exits(0)
	u.cordon("proof", "verify", "../proof", "--trust", "../trust", "--tree", ".").exits(0).says("far")
}

// publicKey returns the one line of base64 in a PEM public key.
func (u *user) publicKey(path string) string { return u.ok("grep -v -e ----- " + path) }
