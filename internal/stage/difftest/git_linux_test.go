package difftest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// A flavor is a git program and a kind of repository.
type flavor struct {
	name   string
	newest bool
	init   string // more arguments for git init
}

var (
	systemGit = flavor{"system git", false, ""}
	newestGit = []flavor{
		{"newest git", true, "--ref-format=files"},
		{"newest git, reftable", true, "--ref-format=reftable"},
		{"newest git, SHA-256", true, "--ref-format=files --object-format=sha256"},
		{"newest git, reftable and SHA-256", true, "--ref-format=reftable --object-format=sha256"},
	}
)

// flavorOf gives the odd seeds to the system's git.
func flavorOf(seed int) flavor {
	if seed%2 == 1 {
		return systemGit
	}
	return newestGit[seed/2%len(newestGit)]
}

const gitConfig = `[user]
name = Ann Lee
email = ann@example.test
[core]
fsync = none
editor = :
[gc]
auto = 0
[maintenance]
auto = false
[pack]
threads = 1
`

// firstCommits makes the repository that every sequence starts from. Old is merged into main, and topic is not.
const firstCommits = `set -e
mkdir src doc
n=0
for f in a b src/c src/d doc/e; do
	for line in 1 2 3 4 5; do n=$((n+1)); echo "=base$n"; done >$f
done
git add -A; git commit -m first; git branch old; git tag v1
git checkout -b topic; echo =topic1 >>b; echo =topic2 >src/t; git add -A; git commit -m topic
git checkout main; echo =main1 >>a; git commit -am second
git gc`

// A git runs one flavor's program, and remembers its answers.
type git struct {
	flavor
	program  string
	template string
	answers  map[[32]byte]string // see ask
}

// scratch has all that the tests make. It is also their HOME.
var scratch string

var gits = map[flavor]*git{}

func gitFor(t *testing.T, f flavor) *git {
	if g := gits[f]; g != nil {
		return g
	}
	g := &git{flavor: f, program: systemProgram, answers: map[[32]byte]string{}}
	if f.newest {
		g.program = newestProgram
	}
	if g.program == "" && f.newest {
		t.Skip("needs a newer git")
	} else if g.program == "" {
		t.Skip("needs git")
	}
	var err error
	g.template, err = os.MkdirTemp(scratch, "template")
	if err != nil {
		t.Fatal(err)
	}
	out, err := g.shell(g.template, 0, "git init --template= -b main "+f.init+"\n"+firstCommits)
	if err != nil {
		t.Fatal(err, out)
	}
	gits[f] = g
	return g
}

// command fixes the time, so that a seed always makes the same commits.
func (g *git) command(dir string, clock int, program string, args ...string) *exec.Cmd {
	cmd, date := exec.Command(program, args...), fmt.Sprint(1_700_000_000+clock, " +0100")
	cmd.Dir = dir
	cmd.Env = []string{
		"HOME=" + scratch, "PATH=" + filepath.Dir(g.program) + ":/usr/bin:/bin", "LC_ALL=C",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir), "GIT_AUTHOR_DATE=" + date, "GIT_COMMITTER_DATE=" + date,
	}
	return cmd
}

func (g *git) shell(dir string, clock int, script string) (string, error) {
	out, err := g.command(dir, clock, "/bin/sh", "-c", script).CombinedOutput()
	return string(out), err
}

// read runs a git command that changes nothing.
func (g *git) read(dir string, args ...string) (string, error) {
	cmd := g.command(dir, 0, g.program, append([]string{"--no-optional-locks"}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("git %v: %w\n%s%s", args, err, out, &stderr)
	}
	return string(out), err
}
