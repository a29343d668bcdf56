package tests

import (
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
)

func TestPathsThatTheHostObeysAreHeld(t *testing.T) {
	t.Parallel()
	const repo = "git init -q; "
	for _, c := range []struct{ name, setup, script, held string }{
		{"new", repo, `echo x >.git/hooks/pre-commit; git config core.pager evil; echo x >.envrc; mkdir -p .vscode s/.Claude; echo x >.vscode/tasks.json; echo x >s/.Claude/settings.json`,
			".envrc .git/config .git/hooks/pre-commit .vscode/tasks.json s/.Claude/settings.json"},
		{"changed and deleted", "echo a >.envrc; echo a >AGENTS.md", `echo x >>.envrc; rm AGENTS.md`, ".envrc AGENTS.md"},
		{"own rules", "mkdir deploy; echo c >ci.yaml; echo s >.env", `echo x >deploy/new; echo x >ci.yaml; echo x >.env`, ".env ci.yaml deploy/new"},
		{"link for a parent", "", `ln -s evil .github; ln -s evil deploy`, ".github deploy"},
		{"link over a parent", "mkdir s; echo a >s/.envrc", `rm -r s; ln -s evil s`, "s s/.envrc"},
		{"target of a link", "mkdir -p docs s/t conf; echo a >docs/ai; ln -s ../../hop s/t/CLAUDE.md; ln -s docs/ai hop; ln -s conf .vscode",
			`echo x >docs/ai; ln -sfn evil hop; echo x >conf/tasks.json`, "conf/tasks.json docs/ai hop"},
		{"target of a hook", repo + "ln -s ../../check .git/hooks/pre-push; git config core.hooksPath hk; mkdir hk", `echo x >check; echo x >hk/pre-commit`, "check hk/pre-commit"},
		{"git plumbing", repo, `echo /x >.git/objects/info/alternates; ln -s /etc .git/refs/l; echo x >.git/info/attributes`,
			".git/info/attributes .git/objects/info/alternates .git/refs/l"},
		{"git file and case", "mkdir -p s t u/.GIT", `echo 'gitdir: ../x' >s/.git; ln -s ../x t/.git; echo x >u/.GIT/config`, "s/.git t/.git u/.GIT/config"},
		{"folder made a repository", "mkdir s; echo evil >s/config", `mkdir s/objects s/refs; echo 'ref: refs/heads/main' >s/HEAD`, "s/HEAD"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := parallel(t)
			f.options.Protect, f.options.Hide, f.options.Hold = []string{"deploy/**"}, []string{".env"}, []string{f.ws + "/ci.yaml"}
			f.host(c.setup)
			before := f.tree()
			f.run(c.script + "; echo ok >plain")
			f.wantHeld(c.held)
			f.apply(apply.Selection{})
			f.want("cat plain", "ok")
			after := f.tree()
			for _, path := range strings.Fields(c.held) {
				if before[path] != after[path] {
					f.Errorf("%s was applied", path)
				}
			}
			f.wantPending(true)
			f.apply(apply.Selection{IncludeHeld: true})
			f.wantPending(false)
			after = f.tree()
			for _, path := range strings.Fields(c.held) {
				if before[path] == after[path] {
					f.Errorf("%s was not applied with IncludeHeld", path)
				}
			}
		})
	}
}

func TestHooksInAPackageFileAreHeld(t *testing.T) {
	t.Parallel()
	const (
		plain      = `echo '{"husky": {"hooks": {"pre-push": "a"}}}' >package.json; `
		dependency = `echo '{"husky": {"hooks": {"pre-push": "a"}}, "dependencies": {"a": "1"}}' >package.json; `
		hook       = `echo '{"husky": {"hooks": {"pre-push": "planted"}}}' >package.json; `
	)
	for _, c := range []struct {
		name, script string
		held         bool
	}{
		{"edited", hook, true},
		{"staged", hook + "git add .; " + plain, true},
		{"committed", hook + "git commit -qam two; " + plain, true},
		{"linked", hook + "mv package.json planted.json; ln -s planted.json package.json", true},
		{"a dependency", dependency, false},
		{"a staged dependency", dependency + "git add .", false},
		{"a committed dependency", dependency + "git commit -qam two", false},
		{"copies", dependency + "mkdir -p dist node_modules/a; cp package.json dist; cp package.json node_modules/a", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := parallel(t)
			f.host(plain + "echo dist >.gitignore; " + baseRepo)
			f.run(c.script)
			f.apply(apply.Selection{})
			if c.held {
				f.want("test ! -L package.json; { cat package.json; git show :package.json HEAD:package.json; } | grep -c planted || :", "0")
				return
			}
			f.wantPending(false)
			f.want("grep -c dependencies package.json", "1")
		})
	}
}

func TestUnreadableGitStateIsSkipped(t *testing.T) {
	f := parallel(t)
	f.host(baseRepo)
	before := f.tree()
	f.run(`echo x >.git/refs/heads/bad; echo x >.git/index`)
	if skipped := f.review().Skipped; len(skipped) != 2 {
		t.Fatalf("skipped: %+v", skipped)
	}
	f.apply(apply.Selection{IncludeHeld: true, Force: true})
	f.wantTree(before)
}

func TestHiddenTextStaysOutOfThePatch(t *testing.T) {
	f := parallel(t)
	f.options.Hide = []string{"secrets"}
	f.host(`mkdir secrets; echo made-up-secret >secrets/key; echo public >open`)
	f.run(`rm -r secrets open`)
	if text := f.patch(diff.DiffOptions{}); strings.Contains(text, "made-up-secret") || !strings.Contains(text, "-public") {
		t.Fatal(text)
	}
}

func TestResumeRefreshesTheRules(t *testing.T) {
	f := parallel(t)
	f.run(`echo x >a`)
	f.wantHeld("")
	f.options.Protect = []string{"a"}
	f.resume()
	f.run(`true`)
	f.wantHeld("a")
}
