//go:build linux

package e2e

import (
	"strings"
	"testing"
)

const mergeRepo = `git config --global user.name Test; git config --global user.email test@example.test
	git init -qb main; seq 9 >a; git add .; git commit -qm start`

// whileRunning runs a script in Cordon, and another as the user before the run ends. It returns the run's id.
func (u *user) whileRunning(flags []string, agent, user string) string {
	u.Helper()
	u.setenv("AGENT", agent)
	u.ok(`mkfifo ../in ../out
		cordon run ` + strings.Join(flags, " ") + ` -- sh -ec "$AGENT; sleep 1; echo ready; read go" <../in >../out &
		exec 3>../in 4<../out; read ready <&4
		` + user + `
		echo >&3; wait $!; rm ../in ../out`)
	return u.reviewLastID()
}

func TestThreeCommitsOnOneBranchSurvive(t *testing.T) {
	long(t)
	eachStaging(t, func(u *user, flags ...string) {
		u.need("git")
		commit := func(line, who string) string {
			return "sed -i s/" + line + "/" + who + "/ a; mkdir -p new; echo >new/" + who + "; git add .; git commit -qm " + who
		}
		const refresh = "touch a; git status -s"
		u.ok(mergeRepo)
		const identity = "export GIT_AUTHOR_NAME=A GIT_COMMITTER_NAME=A EMAIL=a@example.test; "
		first := u.whileRunning(flags, identity+commit("1", "first"), refresh)
		second := u.whileRunning(flags, identity+commit("5", "second"), refresh+"; "+commit("9", "user")+"; "+refresh)
		for _, id := range []string{first, second} {
			u.ok(refresh)
			applied := u.cordon("apply", id).exits(0).says("git merge cordon/" + id)
			_, command, _ := strings.Cut(applied.stderr, "workspace: ")
			u.sh(refresh).prints("")
			u.ok(strings.Split(command, "\n")[0])
		}
		u.sh(`git log --no-merges --format=%s | sort | paste -sd' '`).prints("first second start user")
		u.sh(`paste -sd' ' a; echo new/*`).prints("first 2 3 4 second 6 7 8 user\nnew/first new/second new/user")
		u.sh(`git fsck --strict --no-dangling --no-progress; git status -s`).exits(0).prints("")
	})
}

func TestVerifiersSeeTheMergedText(t *testing.T) {
	long(t)
	eachStaging(t, func(u *user, flags ...string) {
		u.need("git")
		u.ok(mergeRepo)
		u.contract("verify:\n  - name: all\n    profile: build\n    run: [sh, -c, 'grep agent a && grep during a && grep after b && grep agent b']\n")
		u.ok("seq 9 >b")
		u.whileRunning(flags, "sed -i s/1/agent/ a b", "sed -i s/9/during/ a")
		u.cordon("apply", "last").fails()
		u.ok("sed -i s/9/after/ b")
		u.cordon("apply", "last").exits(0).says("merged with your edits: a, b")
		u.sh(`paste -sd' ' a b`).prints("agent 2 3 4 5 6 7 8 during\nagent 2 3 4 5 6 7 8 after")
		u.cordon("undo", "last").exits(0)
		u.sh(`paste -sd' ' a b`).prints("1 2 3 4 5 6 7 8 during\n1 2 3 4 5 6 7 8 after")
		u.ok("sed -i s/1/user/ b")
		u.cordon("apply", "last").fails().says("conflict: b", "line 1")
	})
}
