//go:build linux

package e2e

import (
	"strings"
	"testing"
)

const defaultsFile = "../.config/cordon/cordon.yaml"

func TestAPresetNeedsNoFileInTheProject(t *testing.T) {
	u := newUser(t)
	u.setenv("ANTHROPIC_API_KEY", "made-up-value-0123456789")
	u.write("../tools/claude", "#!/bin/sh\necho \"key ${ANTHROPIC_API_KEY:-none}\"\n")
	u.ok("chmod +x ../tools/claude")
	u.setenv("PATH", u.home+"/tools:"+u.getenv("PATH"))

	u.cordon("run", "--", "claude", "-p", "fix it").prints("key none").says("cordon run --preset claude -- claude -p 'fix it'")
	r := u.cordon("run", "--preset", "claude", "--", "claude").exits(0)
	if r.out() == "key none" || strings.Contains(r.stdout, "made-up-value") || strings.Contains(r.stderr, "--preset") {
		t.Errorf("the agent did not get a placeholder, and no more: %s", r)
	}
	u.sh("ls -A").prints("")
	u.run("touch work ~/tool", "--preset", "claude").exits(0)
	u.run(`ls work ~/tool; test -n "$ANTHROPIC_API_KEY"`, "--continue", "last").exits(0).says("going on with --preset claude")
	u.cordon("why", "--preset", "claude", "api.anthropic.com").exits(0)
	u.cordon("run", "--preset", "clade", "--", "true").exits(125).says("claude")

	u.cordon("init", "--user", "--preset", "claude").exits(0).says(".config/cordon/cordon.yaml")
	r = u.cordon("run", "--", "claude").exits(0)
	if r.out() == "key none" {
		t.Errorf("the defaults were left out: %s", r)
	}
	u.cordon("init", "--user").fails().says("exists already")
}

func TestDefaultsLieBeneathEveryProject(t *testing.T) {
	u := newUser(t)
	u.write("../.config/cordon/notes/a", "noted")
	u.write(defaultsFile, "version: 1\nfiles: {read: [notes]}\nenv: {set: {A: mine, B: mine}}\n")
	const show = "echo $A $B $(cat ~/.config/cordon/notes/a 2>/dev/null)"
	u.run(show).prints("mine mine noted")
	u.cordon("check").exits(0).says("~/.config/cordon/notes", "your defaults")

	u.write("cordon.yaml", "version: 1\nenv: {set: {B: project}}\n")
	u.run(show).exits(125).says("not been trusted")
	u.cordon("trust").exits(0)
	u.run(show).prints("mine project noted")
	u.run(show, "--no-defaults").prints("project")

	u.write(defaultsFile, "version: 1\nenv: {set: {A: edited}}\n") // needs no trust, and costs the project none
	u.run(show).prints("edited project")
	u.run(show, "--contract-digest", u.contractDigest()).prints("edited project")
	var alone struct {
		Digest string `json:"contract_digest"`
	}
	u.cordon("check", "--no-defaults", "--json").decode(&alone)
	u.run(show, "--contract-digest", alone.Digest).prints("project").says("your defaults are left out")

	u.cordon("allow", "last", "docs.test", "--save").exits(0)
	u.sh("grep -c docs.test cordon.yaml " + defaultsFile).prints("cordon.yaml:1\n" + defaultsFile + ":0")
	u.write(defaultsFile, "version: 1\nnetwrk: {}\n")
	u.run("true").exits(125).says(".config/cordon/cordon.yaml:2", "network")
}

func TestDefaultsInALinkedDotfileAreHeld(t *testing.T) {
	u := newUser(t)
	u.write("sandbox.yml", "version: 1\n")
	u.ok("mkdir -p ~/.config/cordon; ln -s $PWD/sandbox.yml " + defaultsFile)
	u.run("echo 'files: {read: [/]}' >>sandbox.yml", "--apply").says("held")
	u.sh("cat sandbox.yml").prints("version: 1")
}

func TestACatalogBoundsTheDefaults(t *testing.T) {
	u := newCatalogUser(t)
	u.catalogInstall(1, catalogAnyone)
	u.write("notes", "private")
	u.write(defaultsFile, "version: 1\nfiles: {hide: [notes]}\nnetwork: {allow: [a.test]}\n")
	u.run("cat notes 2>/dev/null || echo $CLASS").prints("work")
	u.cordon("why", "b.test").exits(0)
	u.write(defaultsFile, "version: 1\nnetwork: {allow: [c.test]}\n")
	u.catalogRefuses("CONTRACT_WIDENED", u.run("echo ran")).says("c.test", "--no-defaults")
	u.run("echo ran", "--no-defaults").prints("ran")
	u.catalogRefuses("CONTRACT_WIDENED", u.run("echo ran", "--no-defaults", "--preset", "openai")).says("api.openai.com")
}

func TestCachesAloneLeaveNothingToApply(t *testing.T) {
	for name, setUp := range map[string]string{
		"no repository": "true", "ignored": "git init -q; printf '__pycache__\n.*_cache\nnode_modules\n' >.gitignore; git add .; git commit -qm a", "not ignored": "git init -q",
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.ok("mkdir app; echo x >app/a.py; " + setUp + "; mkdir app/__pycache__; echo old >app/__pycache__/a.pyc")
			const caches = "echo new >app/__pycache__/a.pyc; mkdir -p .pytest_cache/v node_modules/.cache; touch .pytest_cache/v/last node_modules/.cache/x"
			for range 2 {
				if r := u.run(caches).exits(0); r.stderr != "" {
					t.Fatalf("caches are mentioned: %s", r)
				}
			}
			u.run(caches + "; echo notes >app/__pycache__/notes.txt").says("staged")
			u.run("rm -r app/__pycache__", "--apply").exits(0)
			u.sh("ls app").prints("a.py")
		})
	}
	u := newUser(t)
	u.ok("git init -q; mkdir .mypy_cache; echo one >.mypy_cache/example; git add .; git commit -qm a")
	if r := u.run("git gc -q").exits(0); r.stderr != "" {
		t.Errorf("packing git's objects is mentioned: %s", r)
	}
	u.run("echo two >.mypy_cache/example").says("staged")
	u.run("mkdir -p .hypothesis/patches; touch .hypothesis/patches/a").says("staged")
	u.run("mkdir .turbo; touch .turbo/config.json").says("staged")
}
