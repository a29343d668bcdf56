package tests

import (
	"os"
	"strings"
	"testing"

	"github.com/cordon-run/cordon/internal/secrets/redact"
	"github.com/cordon-run/cordon/internal/stage"
	"github.com/cordon-run/cordon/internal/stage/apply"
	"github.com/cordon-run/cordon/internal/stage/diff"
	"github.com/cordon-run/cordon/internal/stage/preview"
	"github.com/cordon-run/cordon/internal/stage/revise"
)

const (
	userKey    = "Zk3q9Qw7Lm2Xv8Rt5YpB4nHc"
	rotatedKey = "Hc4nBpY5tR8vX2mL7wQ9q3kZ"
	userEnv    = "PORT=1\nAPI_KEY=" + userKey + "\nMODE=a"
)

func withEnvFile(t *testing.T) *fixture {
	f := parallel(t)
	f.host("git init -q; echo '.env*' >.gitignore; git add .; git commit -qm first; echo '" + userEnv + "' >.env")
	return f
}

// wantNoKeyInside searches all that the run has, git's objects apart.
func (f *fixture) wantNoKeyInside() {
	f.Helper()
	f.wantInside("grep -rl -e "+userKey+" -e "+rotatedKey+" . || echo $?", "1")
}

func TestRunHasStandInsAndNothingToApply(t *testing.T) {
	f := withEnvFile(t)
	f.host("git remote add origin https://me:" + userKey + "@git.example.test/a.git; echo \"0 1 a <a> 1 +0\tpull $(git remote get-url origin)\" >>.git/logs/HEAD")
	f.wantNoKeyInside()
	f.wantInside("grep -v API_KEY .env; git status --short; git remote get-url origin | cut -d@ -f2", "PORT=1\nMODE=a\ngit.example.test/a.git")
	f.capture()
	f.wantPending(false)
	f.want("grep -rla "+userKey+" ../home || echo $?", "1")
}

func TestEditsAroundAStandInReachTheRealFile(t *testing.T) {
	const rotate = "sed -i s/" + userKey + "/" + rotatedKey + "/ .env"
	for name, c := range map[string]struct{ agent, user, want string }{
		"edit":                {"sed -i s/MODE=a/MODE=b/ .env", "true", "PORT=1\nAPI_KEY=" + userKey + "\nMODE=b"},
		"rewrite":             {"sort .env >sorted; mv sorted .env", "true", "API_KEY=" + userKey + "\nMODE=a\nPORT=1"},
		"rename the variable": {"sed -i s/API_KEY/SERVICE_KEY/ .env", "true", "PORT=1\nSERVICE_KEY=" + userKey + "\nMODE=a"},
		"both edit":           {"sed -i s/MODE=a/MODE=b/ .env", "sed -i s/PORT=1/PORT=2/ .env", "PORT=2\nAPI_KEY=" + userKey + "\nMODE=b"},
		"the user rotates":    {"sed -i s/MODE=a/MODE=b/ .env", rotate, "PORT=1\nAPI_KEY=" + rotatedKey + "\nMODE=b"},
	} {
		t.Run(name, func(t *testing.T) {
			f := withEnvFile(t)
			f.run(c.agent)
			f.host(c.user)
			before := f.host("cat .env")
			if patch := f.patch(diff.DiffOptions{Held: true}); strings.Contains(patch, userKey) || !strings.Contains(patch, "cordon") {
				f.Fatal(patch)
			}
			f.apply(withHeld)
			f.want("cat .env", c.want)
			f.wantPending(false)
			f.resume()
			f.wantNoKeyInside()
			f.capture()
			f.undo()
			f.equal("after the undo", f.host("cat .env"), before)
			if patch := f.patch(diff.DiffOptions{Held: true}); strings.Contains(patch, userKey) || strings.Contains(patch, rotatedKey) {
				f.Fatal(patch)
			}
			_, err := revise.Discard(f.Stage, []string{".env"}, proceed)
			must(f, err)
			f.resume()
			f.wantNoKeyInside()
		})
	}
}

func TestStandInNeverReplacesAValue(t *testing.T) {
	f := withEnvFile(t)
	f.run("sed -i s/MODE=a/MODE=b/ .env")
	const theirs = "PORT=1\nNEW_KEY=" + rotatedKey + "\nMODE=a"
	f.host("echo '" + theirs + "' >.env")
	f.wantConflict(f.tryApply(withHeld), ".env")
	f.wantConflict(f.tryApply(apply.Selection{IncludeHeld: true, Force: true}), ".env")
	f.want("cat .env", theirs)
}

func TestBothChangingACredentialIsAConflict(t *testing.T) {
	f := withEnvFile(t)
	f.run("sed -i 's/API_KEY=.*/API_KEY=/' .env")
	f.host("sed -i s/" + userKey + "/" + rotatedKey + "/ .env")
	f.wantConflict(f.tryApply(withHeld), ".env")
}

func TestCredentialGoesWithItsFileAndNowhereElse(t *testing.T) {
	f := withEnvFile(t)
	f.host("mkdir api; echo 'token: " + rotatedKey + "' >api/secrets.yaml; echo 'pay(\"sk_live_" + rotatedKey + "\")' >app.js")
	f.run("mv api server; cp .env .env.local; mkdir public; cp .env public/config.ini; cp .env notes; mv app.js main.js")
	f.wantHeld(".env.local api/secrets.yaml app.js main.js server/secrets.yaml")
	f.apply(withHeld)
	f.want("grep -rl -e "+userKey+" -e "+rotatedKey+" . | sort", "./.env\n./.env.local\n./main.js\n./server/secrets.yaml")
}

func TestRemovingACredentialIsHeldAndKeepsACopy(t *testing.T) {
	f := parallel(t)
	f.host("printf 'port: 1\\ntoken: " + userKey + "\\n' >local.yaml")
	f.run("echo 'port: 2' >local.yaml")
	f.wantHeld("local.yaml")
	plan := f.apply(withHeld)
	f.want("cat local.yaml; grep -h token "+plan.KeptIn+"/local.yaml", "port: 2\ntoken: "+userKey)
}

func TestRunCannotMoveACredentialOutOfTheDetectorsSight(t *testing.T) {
	f := parallel(t)
	f.host("echo 'DB_PASSWORD=Summer2024x' >.env")
	f.run("sed -i 's/DB_PASSWORD=/# we met in /' .env")
	f.wantConflict(f.tryApply(withHeld), ".env")
}

func TestGitSettingsMergeAroundAToken(t *testing.T) {
	f := withEnvFile(t)
	const url = "https://me:" + userKey + "@git.example.test/a.git"
	f.host("git remote add origin " + url)
	f.run("git config branch.main.remote origin; git config branch.main.merge refs/heads/main; git config alias.s status")
	f.apply(apply.Selection{})
	f.want("git config branch.main.remote; git remote get-url origin", "origin\n"+url)
	f.apply(withHeld)
	f.want("git config alias.s; git remote get-url origin", "status\n"+url)
}

func TestOnlyWhatGitLacksIsReplacedInATrackedFile(t *testing.T) {
	f := parallel(t)
	f.host("git init -q; echo _authToken=" + rotatedKey + " >.npmrc; cp .npmrc .env; git add .; git commit -qm first; echo //r.test/:_authToken=" + userKey + " >>.npmrc")
	f.wantInside("grep -c "+rotatedKey+" .env .npmrc; grep -c "+userKey+" .npmrc || git status --short", ".env:1\n.npmrc:1\n0\n M .npmrc")
	f.capture()
	f.host("git rm -q --cached .env")
	f.equal("once it is untracked", f.again("grep -c "+rotatedKey+" .env || true"), "0")
}

func TestRevealAndHeldValuesChangeBetweenRuns(t *testing.T) {
	f := withEnvFile(t)
	f.host("echo 'ask for plain-words-only' >notes")
	sees := func(o stage.Options, want string) {
		t.Helper()
		g := f.another()
		g.options = o
		g.wantInside("grep -c "+userKey+" .env || true; cat notes", want)
		g.capture()
	}
	holding := func(placeholder string) stage.Options {
		return stage.Options{Held: []*redact.Redactor{redact.New(redact.Pair{Name: "KEY", Real: []byte("plain-words-only"), Stand: []byte(placeholder)})}}
	}
	sees(stage.Options{}, "0\nask for plain-words-only")
	sees(stage.Options{Reveal: []string{".env"}}, "1\nask for plain-words-only")
	sees(holding("first-placeholder"), "0\nask for first-placeholder")
	sees(holding("other-placeholder"), "0\nask for other-placeholder")
	sees(stage.Options{}, "0\nask for plain-words-only")
}

func TestLargeIgnoredFolderWithCredentialsIsRead(t *testing.T) {
	f := withEnvFile(t)
	f.host("echo .next >>.gitignore; " + enlarge(".next/static") + "mkdir .next/standalone; cp .env .next/standalone")
	f.wantNoKeyInside()
	f.equal("the parts", strings.Join(f.Parts(), " "), ".next/static")
}

func TestViewAndManifestHaveStandIns(t *testing.T) {
	f := withEnvFile(t)
	f.run("sed -i s/MODE=a/MODE=b/ .env")
	f.host("echo NEW_KEY=" + rotatedKey + " | cat - .env >both; mv both .env; echo _authToken=" + rotatedKey + " >.npmrc")
	plan := f.plan(withHeld)
	trees, err := preview.Build(f.Stage, plan, f.root+"/view")
	must(f, err)
	f.equal("the view", f.shellIn(trees[0].Dir, "grep -rl -e "+userKey+" -e "+rotatedKey+" . || cut -d= -f1 .env .npmrc; tail -1 .env"), "NEW_KEY\nPORT\nAPI_KEY\nMODE\n_authToken\nMODE=b")
	entries, err := diff.Manifest(f.Stage, plan, 1<<20)
	must(f, err)
	if _, err := os.Stat(trees[0].Dir + "/.env"); err != nil || !strings.Contains(entries[0].Digest, f.shellIn(trees[0].Dir, "sha256sum .env | cut -c-64")) {
		f.Fatalf("the manifest has %+v: %v", entries, err)
	}
}

func TestFileThatASettingsLinkLeadsToHasStandIns(t *testing.T) {
	f := parallel(t)
	f.host("mkdir app stages; echo '" + userEnv + "' >stages/dev; ln -s ../stages/dev app/.env")
	f.wantNoKeyInside()
	f.run("echo MORE=1 >>app/.env")
	f.apply(withHeld)
	f.want("cat app/.env", userEnv+"\nMORE=1")
}

func TestCommittedStandInIsToldOfAndMergesWithoutTheValue(t *testing.T) {
	for name, setup := range map[string]string{"untracked": "true", "tracked": "mv .env mine; echo PORT=1 >.env; git add -f .env; git commit -qm env; mv mine .env"} {
		t.Run(name, func(t *testing.T) {
			f := withEnvFile(t)
			f.host(setup)
			f.run("echo work >file; git add -f .env file; git commit -qm all")
			plan := f.apply(apply.Selection{Run: "R"})
			if notes := strings.Join(plan.Notes, "\n"); !strings.Contains(notes, "committed .env with stand-ins") {
				f.Fatal(notes)
			}
			f.host(plan.Branches[0].Command)
			f.want("cat file .env; git status --short; git cat-file --batch-all-objects --batch | grep -ac "+userKey+" || true", "work\n"+userEnv+"\n M .env\n0")
		})
	}
}
