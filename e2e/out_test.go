//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

func TestOutCarriesWhatTheVerifiersSaw(t *testing.T) {
	eachUser(t, func(u *user) {
		u.contract(`verify: [{name: sees, profile: build, run: [/bin/sh, -c, 'test "$(echo $(ls -A) $(ls src))" = ".git .gitignore cordon.yaml new src x.log"']}]`)
		u.ok(`mkdir src; echo '*.log' >.gitignore; seq 9 >src/a; touch src/x.log; git init -q; git add .; git commit -qm first; cordon key public >~/host.pem`)
		u.run(`mv src/a new; rm -r src; git add -A; git commit -qm second; mkdir -p empty out/x; touch .envrc a.log out/x/changes.patch`, "--out", "out/x").
			exits(0).says("sees: accept", "left out", ".envrc  (held", "ignored   a.log", "empty/", "out/x/changes.patch", "commits.bundle")
		u.sh("ls -A out/x; git status -s; grep ^diff out/x/changes.patch").prints("changes.patch\ncommits.bundle\ncommits.txt\nproof\n?? out/\ndiff --git a/src/a b/new")
		const verify = "cordon proof verify out/x/proof --key ~/host.pem"
		u.sh(verify).exits(0).says("accepted by: structure, sees", "beside the proof is that patch", "Nothing was promoted")
		u.sh("git fetch -q out/x/commits.bundle main; git log --format=%s FETCH_HEAD").prints("second\nfirst")
		u.sh("git apply out/x/changes.patch; wc -l <new").prints("9")
		u.sh("mv out/x/changes.patch ~/p; " + verify).exits(0).says("none was given")
		u.sh(verify + " --patch ~/p").exits(0).says("given patch is that patch")
		u.sh("echo >>~/p; " + verify + " --patch ~/p").exits(1).says("patch: its digest is")
	})
}

func TestOutOfEveryEnding(t *testing.T) {
	u := newUser(t)
	u.contract(`files: {write: [~/direct]}
verify: [{name: good, run: [/bin/sh, -c, "test ! -e bad"]}]`)
	u.ok("mkdir ~/direct; cordon key public >~/host.pem; ln -s ~/elsewhere link")
	for _, c := range []struct {
		script, files, shows string
		code                 int
	}{
		{"true", "changes.patch\nproof", "no verifier ran", 0},
		{"touch .envrc", "changes.patch\nproof", "leave out 1 path", 0},
		{"touch bad", "proof\nrejected.diff", "was not accepted", 123},
		{"touch a; exit 7", "proof", "No patch was handed over", 7},
	} {
		u.ok("rm -rf ~/out")
		u.run(c.script, "--out", "../out").exits(c.code)
		u.sh("ls -A ~/out").prints(c.files)
		const verify = "cordon proof verify ~/out/proof --key ~/host.pem"
		u.sh(verify).exits(0).says(c.shows)
		if c.code == 0 {
			u.ok("test ! -s ~/out/changes.patch")
		} else {
			u.sh("cd ~/out; mv rejected.diff changes.patch || touch changes.patch; " + verify).exits(1).says("no accepted patch")
		}
	}
	for dir, why := range map[string]string{"../out": "not an empty folder", "cordon.yaml": "not an empty folder", "../direct/out": "writes directly", "link/out": "leads out", ".": "is the workspace"} {
		u.run("touch ~/direct/ran", "--out", dir).exits(125).says(why)
	}
	u.run("true", "--out", "../new", "--apply").exits(125)
	u.run("true", "--out", "../new", "--live").exits(125)
	u.sh("ls -A ~/direct; ls -A").prints("cordon.yaml\nlink")
}

func TestOutRefusesAWorkspaceThatChangedToo(t *testing.T) {
	u := newUser(t)
	u.contract("files: {write: [~/direct]}")
	u.ok("mkdir ~/direct; seq 20 >a; git init -q; git add .; git commit -qm first")
	u.sh(`(until test -e ~/direct/edited; do sleep 0.05; done; sed -i 20d a; touch ~/direct/go) &
		cordon run --out ~/out -- sh -c "sed -i 1d a; touch $HOME/direct/edited; until test -e $HOME/direct/go; do sleep 0.05; done"`).
		exits(123).says("a patch cannot carry the result")
	u.sh("ls -A ~/out").prints("proof")
}

const workflowFile = "../examples/ci/cordon.yml"

func TestOutWorkflowPassesActionlint(t *testing.T) {
	if _, err := exec.LookPath("actionlint"); err != nil {
		t.Skip("needs actionlint")
	}
	commands := [][]string{{"actionlint", workflowFile}}
	if _, err := exec.LookPath("shellcheck"); err == nil {
		commands = append(commands, []string{"shellcheck", "../examples/ci/cordon.sh"})
	}
	for _, argv := range commands {
		if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", argv[0], err, out)
		}
	}
}

func workflowStep(t *testing.T, name string) string {
	var workflow struct {
		Jobs map[string]struct{ Steps []struct{ Name, Run string } }
	}
	text, err := os.ReadFile(workflowFile)
	must(t, err)
	must(t, yaml.Unmarshal(text, &workflow))
	for _, step := range workflow.Jobs["cordon"].Steps {
		if step.Name == name && !strings.Contains(step.Run, "${{") {
			return step.Run
		}
	}
	t.Fatalf("no step %q without expressions", name)
	return ""
}

func TestOutWorkflowTrustsOnlyTheBase(t *testing.T) {
	u := newUser(t)
	u.need("bash", "make")
	script, err := os.ReadFile("../examples/ci/cordon.sh")
	must(t, err)
	u.write(".github/cordon.sh", string(script))
	u.write("cordon.yaml", "version: 1\nextends: [checks.yaml]\n")
	u.write("checks.yaml", "version: 1\nverify: [{name: answer, profile: build, run: [./check]}]\n")
	u.write("check", "#!/bin/sh\ngrep -qx 42 answer\n")
	u.write("Makefile", "fix:\n\ttest ! -e "+u.top+"/runner/cordon.key\n\tcp guess answer\n")
	u.setenv("BASE", u.ok("chmod +x check; git init -q; git add .; git commit -qm base; git rev-parse HEAD"))
	u.setenv("RUNNER_TEMP", u.top+"/runner")
	u.setenv("CI", "true")
	u.ok("mkdir $RUNNER_TEMP; cordon key generate ~/key >~/host.pem; KEY=$(cat ~/key)\n" + workflowStep(t, "Write the host key"))
	job := workflowStep(t, "Run confined, and verify")
	const verify = "cordon proof verify $RUNNER_TEMP/out/proof --key ~/host.pem"

	u.ok(`echo 'version: 1' | tee cordon.yaml >checks.yaml; echo 'exit 0' >.github/cordon.sh; echo '#!/bin/sh' >check; echo 41 >guess; git add .; git commit -qm cheat`)
	u.sh(job).exits(123).says("answer: reject", "status 1")
	u.sh("test ! -e $RUNNER_TEMP/out/changes.patch; " + verify).exits(0).says("was not accepted")

	u.ok("rm -r $RUNNER_TEMP/out; echo 42 >guess; git commit -qam honest")
	u.sh(job).exits(0).says("answer: accept")
	u.sh("git status -s").prints("")
	u.sh(verify).exits(0).says("is that patch", "base="+u.getenv("BASE"), u.ok("git rev-parse HEAD"))
	u.sh("git apply $RUNNER_TEMP/out/changes.patch; cat answer").prints("42")
	u.sh("sed -i s/^+42/+43/ $RUNNER_TEMP/out/changes.patch; " + verify).exits(1).says("patch: its digest")

	const direct = " bash $RUNNER_TEMP/cordon.sh $BASE ~/out true"
	u.sh("cp ~/key key; CORDON_KEY_FILE=key" + direct).exits(125).says("outside the workspace")
	u.sh(direct).exits(125).says("must name the host key")
}
