//go:build linux

package e2e

import (
	"slices"
	"strings"
	"testing"
)

func (u *user) reviewLastID() string {
	u.Helper()
	var shown struct{ ID string }
	u.cordon("show", "last", "--json").exits(0).decode(&shown)
	return shown.ID
}

func reviewRefused(r result, texts ...string) {
	r.Helper()
	if r.says(texts...).code == 0 || strings.Contains(r.stderr, "could not be checked") {
		r.Fatalf("want a plain refusal: %s", r)
	}
}

func TestReviewContinueKeepsHeldRules(t *testing.T) {
	u := newUser(t)
	u.contract(`files: {protect: ["deploy/**"]}`)
	u.run(`mkdir -p deploy; echo x >deploy/x`).exits(0)
	u.write("../other.yaml", "version: 1\n")
	u.run(`echo y >y`, "--continue", "last", "-c", u.home+"/other.yaml").exits(0)
	u.cordon("apply", "last").exits(0).says("deploy/x", "held")
	u.ok(`test -e y; test ! -e deploy/x`)
}

func TestReviewHeldPathsInGitData(t *testing.T) {
	u := newUser(t)
	u.seedRepo()
	const warning = "stages held files, which a checkout would write: .envrc"
	u.run(`echo x >.mcp.json; git add .; git commit -qm run; echo x >.envrc; git add .envrc; rm .envrc`).exits(0).says(warning)
	u.cordon("diff", "last").exits(0).says(warning)
	var out struct{ Refs, Indexes []struct{ Held []string } }
	r := u.cordon("diff", "last", "--json").exits(0)
	r.decode(&out)
	if len(out.Refs) != 1 || !slices.Equal(out.Refs[0].Held, []string{".mcp.json"}) || len(out.Indexes) != 1 || !slices.Contains(out.Indexes[0].Held, ".envrc") {
		t.Fatalf("want the held paths of the commit and the index: %s", r)
	}
	u.sh("cordon apply last; git log --format=%s; git ls-files; ls -A").prints("first\nsrc/a\n.git\nsrc").says("cordon/")
	u.sh("cordon apply last --include-held; git log --format=%s; git status -s").prints("run\nfirst\nAD .envrc")
}

func TestReviewOverriddenVersionsOutliveTheStage(t *testing.T) {
	u := newUser(t)
	u.write("d/a", "base")
	u.run(`echo run >d/a; echo x >.envrc`).exits(0)
	kept := func(verb string) string {
		var out struct {
			In string `json:"kept_in"`
		}
		u.cordon(verb, "last", "--force", "--json").exits(0).says("your versions are in", "/kept/"+u.reviewLastID()).decode(&out)
		return out.In + "/d/a"
	}
	u.write("d/a", "first")
	first := kept("apply")
	u.cordon("gc").exits(0).says("only held changes keep run " + u.reviewLastID())
	u.write("d/a", "second")
	second := kept("undo")
	u.cordon("discard", "last").exits(0)
	u.cordon("gc", "--older-than", "0s").exits(0)
	u.sh("cat " + first + " " + second).prints("firstsecond")
	reviewRefused(u.cordon("gc", "--older-than=-1h"), "negative")
}

func TestReviewForcedTagIsNamedAndComesBack(t *testing.T) {
	u := newUser(t)
	u.seedRepo()
	u.run(`git tag v1`).exits(0)
	mine := u.ok(`git tag v1 $(git commit-tree -m mine HEAD^{tree}); git rev-parse v1`)
	u.cordon("apply", "last").exits(1).says("both changed a ref")
	u.cordon("apply", "last", "--force").exits(0).says("was at " + mine)
	u.sh(`git log -1 --format=%s v1`).prints("first")
	u.cordon("apply", "last").exits(0).says("nothing to apply")
	u.sh(`cordon undo last; git rev-parse v1`).prints(mine)
}

func TestReviewDiffHeld(t *testing.T) {
	u := newUser(t)
	u.seedRepo()
	u.run(`git config alias.x status; echo hooked >.git/hooks/pre-commit; echo env >.envrc; echo plain >b`).exits(0).says("--held")
	r := u.cordon("diff", "last", "--held").exits(0).says("+[alias]", "+hooked", "+env")
	if strings.Contains(r.stdout, "plain") {
		t.Fatalf("want held changes only: %s", r)
	}
}

func TestReviewApplyMessages(t *testing.T) {
	u := newUser(t)
	u.need("git")
	u.run(`echo x >a`).exits(0)
	id := u.reviewLastID()
	reviewRefused(u.cordon("apply", "last", ""), "empty")
	reviewRefused(u.cordon("apply", "last", "nope"), `no staged change matches "nope"`)
	u.run(`true`).exits(0)
	u.cordon("apply", "last").exits(0).says("cordon apply " + id)
	u.ok(`test ! -e a; mv ../project ../moved`)
	u.ws = u.home + "/moved"
	reviewRefused(u.cordon("apply", id), "move it back", "cordon diff "+id+" | git apply")
	u.sh("cordon diff " + id + " | git apply; cat a").prints("x")
}
